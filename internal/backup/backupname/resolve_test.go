package backupname

import (
	"errors"
	"testing"

	"github.com/quorate-io/quorate/internal/cluster"
)

func TestResolveSelectsByNameOrLatest(t *testing.T) {
	const (
		older   = "20260101T000000.000Z_g1_abc_c1_r5_manual.db.zst"
		newer   = "20260102T000000.000Z_g1_abc_c1_r9_manual.db.zst"
		missing = "20260103T000000.000Z_g1_abc_c1_r9_manual.db.zst"
	)
	var stored []cluster.Backup
	for _, name := range []string{"a.test/" + older, "a.test/" + newer, "b.test/" + older} {
		b, _ := Parse(name)
		stored = append(stored, b)
	}
	for _, test := range []struct {
		storedCount         int
		requested, wantName string
		wantErr             error
	}{
		{2, "Latest", "a.test/" + newer, nil}, {2, older, "a.test/" + older, nil}, {0, "b.test/" + older, "b.test/" + older, nil},
		{2, missing, "", ErrUnknownName}, {0, "latest", "", ErrNoBackups}, {3, "latest", "", ErrMixedClusters},
	} {
		if got, err := Resolve(stored[:test.storedCount], test.requested); got.Name != test.wantName || !errors.Is(err, test.wantErr) {
			t.Errorf("%+v: got %q, %v", test, got.Name, err)
		}
	}
}
