package backup

import (
	"bufio"
	"context"
	"crypto/sha256"
	"io"
	"math"

	"github.com/klauspost/compress/zstd"
)

// MeasureDatabase returns the size of the database in the backup src, and stops reading once that exceeds maxBytes.
// It writes and verifies nothing: for a backup that Unpack would reject, it counts the bytes before the first error.
func MeasureDatabase(ctx context.Context, src io.Reader, identities string, maxBytes int64) int64 {
	in := bufio.NewReaderSize(&sourceReader{ctx: ctx, reader: src}, bufferSize)
	if hasMagic(in, ageMagic) {
		var err error
		if in, err = newDecryptingReader(in, identities); err != nil {
			return 0
		}
	}
	var snapshot io.Reader = in
	if hasMagic(in, nameMagic) || hasMagic(in, zstdMagic) {
		decoder, err := zstd.NewReader(in, zstd.WithDecoderMaxWindow(maxWindowSize), zstd.WithDecoderLowmem(false))
		if err != nil {
			return 0
		}
		defer decoder.Close()
		snapshot = decoder
	}
	readLimit := min(maxBytes, math.MaxInt64-sha256.Size-1) + sha256.Size + 1
	snapshotBytes, _ := io.CopyN(io.Discard, snapshot, readLimit)
	return max(0, snapshotBytes-sha256.Size)
}
