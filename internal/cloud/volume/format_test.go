package volume

import (
	"bytes"
	"io"
	"math/rand/v2"
	"strings"
	"syscall"
	"testing"
)

// sparseDevice is a device of any size that is blank except for one sector.
type sparseDevice struct {
	randomFill    bool
	contentOffset int64
	content       []byte
	err           error
	bytesRead     int64
}

func (s *sparseDevice) ReadAt(p []byte, offset int64) (int, error) {
	s.bytesRead += int64(len(p))
	if clear(p); s.randomFill {
		_, _ = io.ReadFull(rand.NewChaCha8([32]byte{byte(offset >> 20)}), p)
	}
	if s.contentOffset < offset || s.contentOffset >= offset+int64(len(p)) {
		return len(p), nil
	}
	copy(p[s.contentOffset-offset:], s.content)
	return len(p), s.err
}

func TestVerifyBlank(t *testing.T) {
	const size, huge = 32 << 20, 16 << 40
	text := bytes.Repeat([]byte("the last copy of it "), 25)
	taggedAsNew, used := Volume{MayReadAsRandom: true}, Volume{Used: true, MayReadAsRandom: true}
	for name, c := range map[string]struct {
		device sparseDevice
		size   int64
		volume Volume
		want   string
	}{
		"zeros":                        {size: size},
		"16 TiB of zeros":              {size: huge},
		"a new encrypted volume":       {sparseDevice{randomFill: true}, size, taggedAsNew, ""},
		"random bytes on any other":    {sparseDevice{randomFill: true}, size, Volume{}, "tag it quorate-used=false"},
		"random bytes on a used one":   {sparseDevice{randomFill: true}, size, used, "holds something at byte 0"},
		"a used one, between samples":  {sparseDevice{contentOffset: 300 << 20, content: text}, 350 << 20, used, "holds something at byte 314572800"},
		"a used one that was erased":   {size: 350 << 20, volume: used},
		"one byte":                     {sparseDevice{contentOffset: 20 << 20, content: []byte{1}}, size, Volume{}, "holds something at byte 20971520"},
		"text on an encrypted volume":  {sparseDevice{randomFill: true, contentOffset: 4096, content: text}, size, taggedAsNew, "holds something at byte 4096"},
		"a RAID label at the end":      {sparseDevice{contentOffset: huge - 65536, content: text}, huge, Volume{}, "holds something"},
		"a superblock's backup":        {sparseDevice{contentOffset: 3 * 128 << 20, content: text}, 100 << 30, Volume{}, "holds something"},
		"a sector that cannot be read": {sparseDevice{contentOffset: 9 << 20, err: syscall.EIO}, size, Volume{}, "cannot be read"},
	} {
		err := verifyBlank(t.Context(), &c.device, c.size, c.volume)
		if (err == nil) != (c.want == "") || err != nil && !strings.Contains(err.Error(), c.want) || c.device.bytesRead > 400<<20 {
			t.Errorf("%s: %v, after reading %d MiB", name, err, c.device.bytesRead>>20)
		}
	}
}
