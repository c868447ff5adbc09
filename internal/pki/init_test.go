package pki

import (
	"maps"
	"os"
	"path/filepath"
	"testing"
	"time"

	"golang.org/x/sync/errgroup"
)

func readDirFiles(t *testing.T, dir string) map[string]string {
	t.Helper()
	entries, err := os.ReadDir(dir)
	requireNoError(t, err)
	files := map[string]string{}
	for _, entry := range entries {
		data, err := os.ReadFile(filepath.Join(dir, entry.Name()))
		requireNoError(t, err)
		files[entry.Name()] = string(data)
	}
	return files
}

func TestInitKeepsKeysPrivate(t *testing.T) {
	f := newTestPKIDir(t)
	m := openTestMachine(t, f)
	for _, path := range []string{string(f), f.keyPath(clientCAName), f.keyPath(peerCAName), f.keyPath(adminName), m.Files().ServerKey, m.Files().PeerKey} {
		info, err := os.Stat(path)
		requireNoError(t, err)
		if info.Mode().Perm()&0o077 != 0 {
			t.Errorf("%s has mode %v", path, info.Mode())
		}
	}
}

func TestInitResumesAfterCrashAtAnyPoint(t *testing.T) {
	writeOrder := []string{"format", "ca.key", "ca.crt", "peer-ca.key", "peer-ca.crt", "client.key", "client.crt"}
	for written := range len(writeOrder) + 1 {
		f := newTestPKIDir(t)
		for _, name := range writeOrder[written:] {
			requireNoError(t, os.Remove(f.filePath(name)))
		}
		before := readDirFiles(t, string(f))
		_, err := Init(string(f), time.Now())
		requireNoError(t, err)
		after := readDirFiles(t, string(f))
		for name := range before {
			if before[name] != after[name] {
				t.Errorf("after %d files, %s was overwritten", written, name)
			}
		}
		if len(after) != len(writeOrder) {
			t.Errorf("after a crash with %d files written, the directory has %d files", written, len(after))
		}
		_, err = runHandshake(t, openTestMachine(t, f).AgentServerConfig(), loadClientConfig(t, AdminFiles(string(f))))
		requireNoError(t, err)
	}
}

func TestInitConcurrentRunsAgree(t *testing.T) {
	dir := filepath.Join(t.TempDir(), "pki")
	var group errgroup.Group
	for range 8 {
		group.Go(func() error {
			_, err := Init(dir, time.Now())
			return err
		})
	}
	requireNoError(t, group.Wait())
	_, err := runHandshake(t, openTestMachine(t, pkiDir(dir)).AgentServerConfig(), loadClientConfig(t, AdminFiles(dir)))
	requireNoError(t, err)
}

func TestInitLeavesInconsistentDirUnchanged(t *testing.T) {
	for want, corrupt := range map[string]func(pkiDir) error{
		"exists without":  func(f pkiDir) error { return os.Remove(f.keyPath(clientCAName)) },
		`says format "2"`: func(f pkiDir) error { return os.WriteFile(f.filePath(formatFile), []byte("2\n"), 0o600) },
		"is not the key": func(f pkiDir) error {
			return os.Rename(newTestPKIDir(t).keyPath(clientCAName), f.keyPath(clientCAName))
		},
		"does not lead to a CA": func(f pkiDir) error {
			other := newTestPKIDir(t)
			requireNoError(t, os.Rename(other.certPath(adminName), f.certPath(adminName)))
			return os.Rename(other.keyPath(adminName), f.keyPath(adminName))
		},
		"a new CA would not match": func(f pkiDir) error {
			requireNoError(t, os.Remove(f.keyPath(peerCAName)))
			return os.Remove(f.certPath(peerCAName))
		},
	} {
		t.Run(want, func(t *testing.T) {
			f := newTestPKIDir(t)
			requireNoError(t, corrupt(f))
			before := readDirFiles(t, string(f))
			_, err := Init(string(f), time.Now())
			requireErrorContains(t, err, want)
			if !maps.Equal(before, readDirFiles(t, string(f))) {
				t.Error("the directory changed")
			}
		})
	}
}

func TestIssueClientNeedsOnlyClientCA(t *testing.T) {
	f := newTestPKIDir(t)
	requireNoError(t, os.Remove(f.certPath(peerCAName)))
	for _, created := range []bool{true, false} {
		pair, err := IssueClient(string(f), ClientRequest{Name: "app", Lifetime: time.Hour, OutDir: string(f)}, time.Now())
		if err != nil || pair.Created != created {
			t.Errorf("got %+v, %v", pair, err)
		}
	}
}
