package aws

import (
	"testing"

	"github.com/aws/aws-sdk-go-v2/service/ec2/types"

	"github.com/quorate-io/quorate/internal/cloud/volume"
)

func TestConvertVolumeAllowsRandomBytesOnlyWithTag(t *testing.T) {
	usedTags := func(value string) []types.Tag { return []types.Tag{{Key: new(volume.UsedTag), Value: &value}} }
	for name, c := range map[string]struct {
		volume types.Volume
		want   string
	}{
		"encrypted":       {types.Volume{Encrypted: new(true)}, "unknown"},
		"tagged as new":   {types.Volume{Tags: usedTags("False")}, "new"},
		"mounted once":    {types.Volume{Tags: usedTags("true")}, "used"},
		"from a snapshot": {types.Volume{Tags: usedTags("false"), SnapshotId: new("snap-1")}, "used"},
		"a copy":          {types.Volume{Tags: usedTags("false"), SourceVolumeId: new("vol-1")}, "used"},
	} {
		got := "unknown"
		if v := convertVolume(c.volume, "i-1"); v.Used {
			got = "used"
		} else if v.MayReadAsRandom {
			got = "new"
		}
		if got != c.want {
			t.Errorf("%s: classified as %s, want %s", name, got, c.want)
		}
	}
}
