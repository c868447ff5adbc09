package backup

import (
	"bufio"
	"bytes"
	"crypto/sha256"
	"io"
	"slices"
	"strings"
	"testing"

	"filippo.io/age"

	"github.com/quorate-io/quorate/internal/backup/backupname"
	"github.com/quorate-io/quorate/internal/fuzztest"
)

const fuzzedName = "etcd.example.test/20270104T000000.000Z_g2_first_c1d_r7_manual.db.zst"

func FuzzName(f *testing.F) {
	fuzztest.FuzzText(f, func(t *testing.T, name string) {
		b, ok := backupname.Parse(name)
		if !ok {
			return
		}
		clusterPrefix, file, _ := strings.Cut(name, "/")
		if clusterPrefix == ".." || strings.ContainsAny(file, "/\\\n") {
			t.Fatalf("%q escapes its directory", name)
		}
		b.Name = backupname.Format(clusterPrefix, b)
		if reparsed, ok := backupname.Parse(b.Name); !ok || reparsed != b {
			t.Fatalf("%+v round-tripped to %+v", b, reparsed)
		}
	}, fuzzedName, fuzzedName+".age", "../"+fuzzedName)
}

// FuzzUnpack checks that every accepted input yields exactly the database that was packed.
func FuzzUnpack(f *testing.F) {
	// A fixed key, so that an input that fails here fails in the next run too.
	const identity = "AGE-SECRET-KEY-1GFPYYSJZGFPYYSJZGFPYYSJZGFPYYSJZGFPYYSJZGFPYYSJZGFPQ4EGAEX"
	key, err := age.ParseX25519Identity(identity)
	if err != nil {
		f.Fatal(err)
	}
	database := make([]byte, 512)
	copy(database[16:], boltMagic)
	sum := sha256.Sum256(database)
	snapshot := slices.Concat(database, sum[:])
	f.Add(snapshot)
	for _, recipients := range []Recipients{nil, {key.Recipient()}} {
		var packed bytes.Buffer
		if err := writeBackup(&packed, fuzzedName, recipients, func(w io.Writer) error { _, err := w.Write(snapshot); return err }); err != nil {
			f.Fatal(err)
		}
		f.Add(packed.Bytes())
	}
	f.Fuzz(func(t *testing.T, stored []byte) {
		got := sha256.New()
		_, err := unpackStream(bufio.NewReaderSize(bytes.NewReader(stored), bufferSize), identity, got)
		if err == nil && !bytes.Equal(got.Sum(nil), sum[:]) || err != nil && strings.Contains(err.Error(), identity) {
			t.Fatalf("a different database was accepted, or the error contains the key: %v", err)
		}
	})
}
