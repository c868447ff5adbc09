// Package fuzztest contains helpers for fuzz targets. Go's fuzzer itself fails an input that takes 10 s.
package fuzztest

import (
	"os"
	"path/filepath"
	"testing"
)

// FuzzText checks property on seeds and, under `make fuzz`, on the inputs generated from them.
func FuzzText(f *testing.F, property func(*testing.T, string), seeds ...string) {
	f.Helper()
	for _, seed := range seeds {
		f.Add(seed)
	}
	f.Fuzz(property)
}

// ReadSeedFiles returns the contents of the files that match pattern. It fails the test if none match.
func ReadSeedFiles(tb testing.TB, pattern string) []string {
	tb.Helper()
	paths, err := filepath.Glob(pattern)
	if err != nil || len(paths) == 0 {
		tb.Fatalf("no file matches %s: %v", pattern, err)
	}
	texts := make([]string, len(paths))
	for i, path := range paths {
		text, err := os.ReadFile(path)
		if err != nil {
			tb.Fatal(err)
		}
		texts[i] = string(text)
	}
	return texts
}
