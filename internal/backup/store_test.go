package backup_test

import (
	"context"
	"crypto/sha256"
	"errors"
	"io"
	"math/rand/v2"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/quorate-io/quorate/internal/backup"
	"github.com/quorate-io/quorate/internal/cluster"
)

// randomSnapshot returns size incompressible bytes, plus the length of a SHA-256 as in a snapshot.
func randomSnapshot(size int) []byte {
	content := make([]byte, size+sha256.Size)
	_, _ = rand.NewChaCha8([32]byte{}).Read(content)
	return content
}

// backupReader is a Store or a ClusterStore.
type backupReader interface {
	List(context.Context) ([]cluster.Backup, error)
	Read(ctx context.Context, name string) (io.ReadCloser, error)
}

// runStoreSuite tests the behavior that every backend must have, on the store at url.
func runStoreSuite(t *testing.T, url string) {
	ctx, unscoped := t.Context(), must(backup.Open(url))(t)
	store, otherNaming := unscoped.ForCluster(testNaming), testNaming
	otherNaming.Service = "events"
	requireListed := func(store backupReader, want ...cluster.Backup) {
		t.Helper()
		if got := must(store.List(ctx))(t); !slices.Equal(got, want) {
			t.Fatalf("listed %+v\nwant %+v", got, want)
		}
	}
	otherBackup := must(unscoped.ForCluster(otherNaming).Write(ctx, newBackupAt(monday), nil, newSnapshotWriter(randomSnapshot(512))))(t)
	old := must(store.Write(ctx, newBackupAt(monday.Add(time.Minute)), nil, newSnapshotWriter(randomSnapshot(512))))(t)

	large := randomSnapshot(2*backup.PartSize + 1<<20)
	for _, size := range []int{1000, len(large) - sha256.Size} {
		_, err := store.Write(ctx, newBackupAt(monday.Add(time.Hour)), nil, func(_ context.Context, w io.Writer) error {
			must(w.Write(large[:size]))(t)
			requireListed(store, old)
			return io.ErrUnexpectedEOF
		})
		requireErrorContains(t, err, "cannot take a snapshot")
	}
	_, err := store.Write(ctx, newBackupAt(monday.Add(time.Hour)), nil, newSnapshotWriter(large[:512]))
	requireErrorContains(t, err, "ended early")

	latest := must(store.Write(ctx, newBackupAt(monday.Add(48*time.Hour)), nil, newSnapshotWriter(large)))(t)
	if stored := readBackup(t, unscoped, latest.Name); int64(len(stored)) != latest.Bytes || !strings.Contains(string(stored), string(large[len(large)-1000:len(large)-sha256.Size])) {
		t.Errorf("wrote %d bytes, but read %d different bytes", latest.Bytes, len(stored))
	}
	requireListed(unscoped, otherBackup, old, latest)

	wrongSize := latest
	wrongSize.Bytes++
	requireErrorContains(t, store.Prune(ctx, backup.Retention{}, wrongSize), "nothing older was deleted")
	requireListed(store, old, latest)
	requireErrorContains(t, store.Prune(ctx, backup.Retention{}, latest), "")
	requireListed(unscoped, otherBackup, latest)
	_, err = store.Read(ctx, old.Name)
	requireErrorContains(t, err, "cannot read from")
	_, err = store.Read(ctx, "../"+old.Name)
	requireErrorContains(t, err, "not the name of a backup")
}

func TestStoreOnFileSystem(t *testing.T) {
	dir := filepath.Join(t.TempDir(), "not yet", "made")
	store := must(backup.Open("file://" + dir))(t).ForCluster(testNaming)
	if _, err := store.List(t.Context()); !errors.Is(err, backup.ErrMissing) {
		t.Fatal(err)
	}
	runStoreSuite(t, "file://"+dir)

	clusterDir := filepath.Join(dir, testNaming.Domain)
	for _, name := range []string{"notes.txt", ".quorate-unfinished-1"} {
		must(0, errors.Join(os.WriteFile(filepath.Join(clusterDir, name), nil, 0o600), os.Chtimes(filepath.Join(clusterDir, name), time.Time{}, time.Unix(1, 0))))(t)
	}
	latest := must(store.Write(t.Context(), newBackupAt(monday.AddDate(1, 0, 0)), nil, newSnapshotWriter(randomSnapshot(512))))(t)
	requireErrorContains(t, store.Prune(t.Context(), backup.Retention{}, latest), "")
	files := must(os.ReadDir(clusterDir))(t)
	if len(files) != 2 || files[1].Name() != "notes.txt" || must(files[0].Info())(t).Mode() != 0o600 {
		t.Errorf("the directory contains %v", files)
	}
}

func TestStoreOnGCS(t *testing.T) {
	startFakeGCS(t)
	runStoreSuite(t, "gs://backups/some/path/")
	_, err := must(backup.Open("gs://other"))(t).List(t.Context())
	requireErrorContains(t, err, "cannot list gs://other: The specified bucket does not exist")
}

func TestStoreOnAzure(t *testing.T) {
	startFakeAzure(t)
	runStoreSuite(t, "azblob://backups/some/path")
	_, err := must(backup.Open("azblob://other"))(t).List(t.Context())
	requireErrorContains(t, err, "cannot list azblob://other: Not Found (ContainerNotFound)")
}

func TestWriteAbortsSnapshotWhenStoreStalls(t *testing.T) {
	released := make(chan struct{})
	server := httptest.NewServer(http.HandlerFunc(func(http.ResponseWriter, *http.Request) { <-released }))
	defer server.Close()
	defer close(released)
	setAzureEndpoint(t, server.URL)
	store := must(backup.Open("azblob://backups"))(t).ForCluster(testNaming)
	store.SetStallTimeout(200 * time.Millisecond)
	_, err := store.Write(t.Context(), newBackupAt(monday), nil, newSnapshotWriter(randomSnapshot(4*backup.PartSize)))
	requireErrorContains(t, err, "no progress for 200ms")
}

func TestOpenExplainsInvalidURLs(t *testing.T) {
	t.Setenv("AZURE_STORAGE_CONNECTION_STRING", "")
	t.Setenv("AZURE_STORAGE_ACCOUNT", "")
	for url, want := range map[string]string{
		" S3://bucket?region=eu-west-1\n":  "",
		"/mnt/backups":                     "file:///DIR",
		"file://mnt/backups":               "three slashes",
		"file://":                          "three slashes",
		"file:///mnt/a#b":                  "%23",
		"s3:///path":                       "s3://BUCKET",
		"s3://key:hunter2@bucket":          "no credentials",
		"s3://bucket?secret=hunter2":       "only region and endpoint",
		"s3://bucket?endpoint=example.org": "https://s3.example.org",
		"gs://bucket?region=x":             "takes none",
		"azblob://container":               "?account=NAME",
	} {
		_, err := backup.Open(url)
		if requireErrorContains(t, err, want); err != nil && strings.Contains(err.Error(), "hunter2") {
			t.Error(err)
		}
	}
}
