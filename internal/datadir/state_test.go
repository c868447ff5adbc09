package datadir

import (
	"bytes"
	"errors"
	"os"
	"reflect"
	"testing"

	"github.com/quorate-io/quorate/internal/cluster"
	"github.com/quorate-io/quorate/internal/fuzztest"
)

const releasedStateFile = "../../test/e2e/agent/testdata/format-1/agent.json"

func readReleasedState(tb testing.TB) ([]byte, stateContent) {
	tb.Helper()
	text, err := os.ReadFile(releasedStateFile)
	if err != nil {
		tb.Fatal(err)
	}
	content, err := decodeState(text)
	if err != nil {
		tb.Fatal(err)
	}
	return text, content
}

func loadText(t *testing.T, d *Dir, text []byte) (*Dir, error) {
	t.Helper()
	if err := os.WriteFile(d.join(stateFile), text, 0o600); err != nil {
		t.Fatal(err)
	}
	loaded := &Dir{Path: d.Path, naming: d.naming}
	err := loaded.load()
	if after, _ := os.ReadFile(d.join(stateFile)); !bytes.Equal(after, text) {
		t.Fatal("load changed the file")
	}
	return loaded, err
}

func writeReleasedState(t *testing.T) (*Dir, cluster.PersistentState, []byte) {
	t.Helper()
	_, content := readReleasedState(t)
	d := &Dir{Path: t.TempDir(), naming: content.Naming}
	if err := d.Write(content.State); err != nil {
		t.Fatal(err)
	}
	text, err := os.ReadFile(d.join(stateFile))
	if err != nil {
		t.Fatal(err)
	}
	return d, content.State, text
}

func TestFlippedBitInAnyByteLoadsOriginalState(t *testing.T) {
	d, expected, text := writeReleasedState(t)
	for index := range text {
		damaged := bytes.Clone(text)
		damaged[index] ^= 1 << (index % 8)
		if loaded, err := loadText(t, d, damaged); err != nil || !reflect.DeepEqual(loaded.Stored, &expected) || !loaded.NeedsRewrite() {
			t.Fatalf("byte %d: loaded %+v, %v", index, loaded.Stored, err)
		}
	}
}

func TestDamagedStateWithoutCopyIsRejected(t *testing.T) {
	d, _, text := writeReleasedState(t)
	if err := os.Remove(d.join(stateCopyFile)); err != nil {
		t.Fatal(err)
	}
	if _, err := loadText(t, d, bytes.ReplaceAll(text, []byte(`"generation": `), []byte(`"generation": 1`))); !errors.Is(err, errChecksumMismatch) {
		t.Errorf("got %v, expected a checksum mismatch", err)
	}
}

func TestChecksumIgnoresLineEndings(t *testing.T) {
	d, _, text := writeReleasedState(t)
	if loaded, err := loadText(t, d, bytes.ReplaceAll(text, []byte("\n"), []byte("\r\n\r\n"))); err != nil || loaded.Damage != nil {
		t.Errorf("got %v, with damage %v", err, loaded.Damage)
	}
}

// FuzzState checks that load only reads, and that a state which loads still does once it has been encoded.
func FuzzState(f *testing.F) {
	released, content := readReleasedState(f)
	d := &Dir{Path: f.TempDir(), naming: content.Naming}
	fuzztest.FuzzText(f, func(t *testing.T, text string) {
		first, err := loadText(t, d, []byte(text))
		if err != nil || first.Stored == nil {
			return
		}
		encoded, err := encodeState(d.naming, *first.Stored)
		if err != nil {
			t.Fatal(err)
		}
		second, err := loadText(t, d, encoded)
		if err != nil || second.Stored.ID != first.Stored.ID || second.Stored.Member() != first.Stored.Member() || second.Stored.Identity() != first.Stored.Identity() {
			t.Fatalf("%s loaded as %+v, %v", encoded, second.Stored, err)
		}
	}, string(released), `{"format": 2}`, `{"format": 1, "disk": {`)
}
