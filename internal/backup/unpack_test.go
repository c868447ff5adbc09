package backup_test

import (
	"bytes"
	"context"
	"crypto/sha256"
	"errors"
	"io"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"testing/iotest"
	"time"

	"filippo.io/age"
	"github.com/klauspost/compress/zstd"
	"go.etcd.io/bbolt"

	"github.com/quorate-io/quorate/internal/backup"
	"github.com/quorate-io/quorate/internal/cluster"
)

var (
	testNaming = cluster.DefaultNaming("etcd.example.test")
	monday     = time.Date(2027, 1, 4, 0, 0, 0, 0, time.UTC)
)

func newBackupAt(at time.Time) cluster.Backup {
	return cluster.Backup{TakenAt: at, Generation: 2, Lineage: "first", ClusterID: 0xc1d, Revision: 7, Reason: cluster.BackupScheduled}
}

// createSnapshot returns a database at revision 9, followed by its SHA-256.
func createSnapshot(t *testing.T) []byte {
	path := filepath.Join(t.TempDir(), "db")
	db := must(bbolt.Open(path, 0o600, nil))(t)
	must(0, errors.Join(db.Update(func(tx *bbolt.Tx) error {
		must(tx.CreateBucket([]byte("meta")))(t)
		return must(tx.CreateBucket([]byte("key")))(t).Put([]byte("\x00\x00\x00\x00\x00\x00\x00\x09_\x00\x00\x00\x00\x00\x00\x00\x00"), []byte("value"))
	}), db.Close()))(t)
	content := must(os.ReadFile(path))(t)
	sum := sha256.Sum256(content)
	return append(content, sum[:]...)
}

func newSnapshotWriter(content []byte) func(context.Context, io.Writer) error {
	return func(_ context.Context, w io.Writer) error {
		_, err := w.Write(content)
		return err
	}
}

func readBackup(t *testing.T, store backupReader, name string) []byte {
	t.Helper()
	content := must(store.Read(t.Context(), name))(t)
	defer content.Close()
	return must(io.ReadAll(content))(t)
}

func TestUnpackRoundTripsAndRejectsCorruptInput(t *testing.T) {
	key, plain := must(age.GenerateHybridIdentity())(t), createSnapshot(t)
	store := must(backup.Open("file://" + t.TempDir()))(t).ForCluster(testNaming)
	unencrypted := must(store.Write(t.Context(), newBackupAt(monday), nil, newSnapshotWriter(plain)))(t)
	encrypted := must(store.Write(t.Context(), newBackupAt(monday), backup.Recipients{key.Recipient()}, newSnapshotWriter(plain)))(t)
	for name, c := range map[string]struct {
		stored []byte
		want   cluster.Backup
		step   int
	}{
		"unencrypted":  {readBackup(t, store, unencrypted.Name), unencrypted, 1},
		"encrypted":    {readBackup(t, store, encrypted.Name), encrypted, 1},
		"from etcdctl": {plain, cluster.Backup{Bytes: int64(len(plain))}, 32},
	} {
		t.Run(name, func(t *testing.T) {
			db := filepath.Join(t.TempDir(), "db")
			got := must(backup.Unpack(t.Context(), iotest.HalfReader(bytes.NewReader(c.stored)), key.String(), db))(t)
			if c.want.Revision = 9; got != c.want || !bytes.Equal(must(os.ReadFile(db))(t), plain[:len(plain)-sha256.Size]) {
				t.Fatalf("got %+v, want %+v and the same database", got, c.want)
			}
			must(0, os.Remove(db))(t)
			requireRejected := func(corruption string, offset int, corrupted []byte) {
				_, err := backup.Unpack(t.Context(), bytes.NewReader(corrupted), key.String(), db)
				if _, statErr := os.Stat(db); err == nil || statErr == nil {
					t.Fatalf("%s at offset %d of %d: Unpack returned %v, and Stat returned %v", corruption, offset, len(c.stored), err, statErr)
				}
			}
			for offset := 0; offset < len(c.stored); offset += c.step {
				changed := slices.Clone(c.stored)
				changed[offset] ^= 1 << (offset % 8)
				requireRejected("bit flip", offset, changed)
				requireRejected("truncation", offset, c.stored[:offset])
			}
			requireRejected("appended byte", len(c.stored), append(slices.Clone(c.stored), 0))
		})
	}
}

func TestUnpackErrorsIncludeCause(t *testing.T) {
	key, other, plain := must(age.GenerateHybridIdentity())(t), must(age.GenerateHybridIdentity())(t), createSnapshot(t)
	store := must(backup.Open("file://" + t.TempDir()))(t).ForCluster(testNaming)
	encrypted := readBackup(t, store, must(store.Write(t.Context(), newBackupAt(monday), backup.Recipients{key.Recipient()}, newSnapshotWriter(plain)))(t).Name)
	for _, c := range []struct {
		src              io.Reader
		identities, want string
	}{
		{bytes.NewReader(encrypted), "# a comment\r\n\r\n  " + other.String() + "\r\n\t" + key.String() + " \r\n", ""},
		{bytes.NewReader(must(zstd.NewWriter(nil))(t).EncodeAll(plain, nil)), "", ""},
		{bytes.NewReader(encrypted), "", "--identity"},
		{bytes.NewReader(encrypted), other.String(), "another key"},
		{bytes.NewReader(encrypted), key.String()[:40], "not as age-keygen writes it"},
		{bytes.NewReader(encrypted[:len(encrypted)-1]), key.String(), "truncated or altered"},
		{bytes.NewReader(plain[:len(plain)-sha256.Size]), "", "a copy of member/snap/db"},
		{strings.NewReader(strings.Repeat("text ", 99)), "", "neither a backup"},
		{io.MultiReader(bytes.NewReader(encrypted[:300]), iotest.ErrReader(io.ErrUnexpectedEOF)), key.String(), "reading the backup"},
	} {
		_, err := backup.Unpack(t.Context(), c.src, c.identities, filepath.Join(t.TempDir(), "db"))
		requireErrorContains(t, err, c.want)
	}
	_, err := backup.ParseRecipients([]string{" " + strings.ToUpper(key.Recipient().String()), key.String()})
	if requireErrorContains(t, err, "entry 2 is not a public key"); strings.Contains(strings.ToUpper(err.Error()), "SECRET") {
		t.Error(err)
	}
}

// requireErrorContains requires that err contains text, or is nil if text is empty.
func requireErrorContains(t *testing.T, err error, text string) {
	t.Helper()
	if (err == nil) != (text == "") || err != nil && !strings.Contains(err.Error(), text) {
		t.Fatalf("got %v, want %q", err, text)
	}
}

func must[T any](value T, err error) func(*testing.T) T {
	return func(t *testing.T) T {
		t.Helper()
		if err != nil {
			t.Fatal(err)
		}
		return value
	}
}
