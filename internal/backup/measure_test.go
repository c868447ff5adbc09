package backup

import (
	"bytes"
	"crypto/sha256"
	"math"
	"testing"

	"github.com/klauspost/compress/zstd"
)

func TestMeasureDatabaseStopsAtLimit(t *testing.T) {
	const databaseBytes = 1 << 20
	plain := make([]byte, databaseBytes+sha256.Size)
	for _, content := range [][]byte{plain, zstd.EncodeTo(nil, plain)} {
		for maxBytes, want := range map[int64]int64{math.MaxInt64: databaseBytes, databaseBytes: databaseBytes, 1000: 1001} {
			if got := MeasureDatabase(t.Context(), bytes.NewReader(content), "", maxBytes); got != want {
				t.Errorf("maxBytes %d: got %d, want %d", maxBytes, got, want)
			}
		}
	}
}
