package atomicfile

import (
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"testing"
)

func requireNoError(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// requireOnlyFile checks that path has content and mode, and is the only entry in its directory.
func requireOnlyFile(t *testing.T, path, content string, mode fs.FileMode) {
	t.Helper()
	data, err := os.ReadFile(path)
	requireNoError(t, err)
	info, err := os.Stat(path)
	requireNoError(t, err)
	entries, err := os.ReadDir(filepath.Dir(path))
	requireNoError(t, err)
	if string(data) != content || info.Mode() != mode || len(entries) != 1 {
		t.Errorf("got %q with mode %v among %v, want only %q with mode %v", data, info.Mode(), entries, content, mode)
	}
}

func TestWriteFileDoesNotAffectOpenReaders(t *testing.T) {
	path := filepath.Join(t.TempDir(), "f")
	requireNoError(t, WriteFile(path, []byte("old"), 0o644))
	reader, err := os.Open(path)
	requireNoError(t, err)
	defer reader.Close()

	requireNoError(t, WriteFile(path, []byte("new"), 0o600))
	requireOnlyFile(t, path, "new", 0o600)
	got := make([]byte, 3)
	if _, err := reader.Read(got); err != nil || string(got) != "old" {
		t.Errorf("an earlier reader got %q, %v", got, err)
	}
}

func TestCreateFileNeverReplaces(t *testing.T) {
	path := filepath.Join(t.TempDir(), "f")
	requireNoError(t, CreateFile(path, []byte("first"), 0o600))
	if err := CreateFile(path, []byte("second"), 0o644); !errors.Is(err, fs.ErrExist) {
		t.Errorf("got %v, want fs.ErrExist", err)
	}
	requireOnlyFile(t, path, "first", 0o600)
}

func TestMkdirAllAndRename(t *testing.T) {
	root := t.TempDir()
	dir := filepath.Join(root, "a", "b")
	requireNoError(t, MkdirAll(dir, 0o700))
	requireNoError(t, MkdirAll(dir, 0o700))
	requireNoError(t, WriteFile(filepath.Join(dir, "f"), []byte("x"), 0o600))
	if MkdirAll(filepath.Join(dir, "f"), 0o700) == nil {
		t.Error("MkdirAll succeeded on the path of a regular file")
	}
	requireNoError(t, Rename(dir, filepath.Join(root, "c")))
	requireOnlyFile(t, filepath.Join(root, "c", "f"), "x", 0o600)
}
