package compat_test

import (
	"bytes"
	"context"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"

	clientv3 "go.etcd.io/etcd/client/v3"

	"github.com/quorate-io/quorate/test/lab"
)

// Both stored backups contain this key and value.
const (
	backupKey   = "greeting"
	backupValue = "written by " + goldenCommit
)

func requireEqualDirs(t *testing.T, gotDir, wantDir string) {
	t.Helper()
	for _, name := range listFiles(t, wantDir) {
		got, want := readFile(t, filepath.Join(gotDir, name)), readFile(t, filepath.Join(wantDir, name))
		if filepath.Ext(name) == ".json" {
			requireEqualJSON(t, got, want)
		} else if !bytes.Equal(got, want) {
			t.Errorf("%s differs from its golden file in %s", name, wantDir)
		}
	}
}

// Every fixture also runs its agents and commands with the stored PKI directory.
func TestPKIOpensStoredDirectory(t *testing.T) {
	t.Parallel()
	f := newFixture(t, 1, 1)
	requireSuccess(t, runQuorate(t, f.client, "init", "--pki", f.pkiDir))
	requireSuccess(t, runQuorate(t, f.client, "cert", "--pki", f.pkiDir, "application"))
	requireEqualDirs(t, f.pkiDir, goldenPath("stored/pki"))

	requireSuccess(t, runQuorate(t, f.client, "init", "--pki", "new-pki"))
	requireListing(t, "stored/pki-files.txt", listFiles(t, f.client.Path("new-pki")))
}

// Repeating the current phase reads rotation.json and rewrites the directory from it. That checks no expiry date.
func TestPKIOpensStoredRotation(t *testing.T) {
	t.Parallel()
	f := newFixture(t, 1, 1)
	copyDir(t, goldenPath("stored/pki-rotation"), f.pkiDir)
	requireSuccess(t, f.runCommand(t, "rotate-ca", "trust", "--yes"))
	requireEqualDirs(t, f.pkiDir, goldenPath("stored/pki-rotation"))
}

func TestAgentOpensStoredState(t *testing.T) {
	t.Parallel()
	f := newFixture(t, 3, 4)
	// The agent connects to the addresses in its state, so they must be the fixture's own.
	content := strings.ReplaceAll(string(readGolden(t, "wire/agent-state.captured.json")), documentationPrefix, f.addressPrefix())
	stored := decodeJSON(t, []byte(content))
	host := f.agents[0]
	writeFile(t, host.Path("data/agent.json"), []byte(content))
	f.startAgent(t, host)

	report := decodeJSON(t, f.retryGet(t, formatAgentURL(host, "/v1/report")))
	for _, keyPath := range []string{"disk.id", "disk.generation", "disk.seat.member", "disk.seat.slot", "disk.memory.record", "disk.memory.membership"} {
		expected := lookupJSON(stored, keyPath)
		if expected == nil {
			t.Fatalf("the stored state has no %s", keyPath)
		}
		requireEqualJSON(t, encodeJSON(t, lookupJSON(report, keyPath)), encodeJSON(t, expected))
	}
}

func TestBackupOpensStoredFiles(t *testing.T) {
	t.Parallel()
	for _, kind := range []string{"plain", "encrypted"} {
		t.Run(kind, func(t *testing.T) {
			t.Parallel()
			f := newFixture(t, 1, 1)
			f.startAgent(t, f.agents[0], "--await-restore")
			copyDir(t, goldenPath("stored/backups/"+kind), f.backupDir())
			storeFlags := []string{"--backup", "file://" + f.backupDir(), "--domain", clusterDomain}
			readFlags := append([]string{"--identity", f.client.WriteFile("identity.txt", string(readGolden(t, "stored/backups/identity.txt")))}, storeFlags...)

			expected := readGolden(t, "stored/backups/"+kind+".json")
			listed := requireSuccess(t, runQuorate(t, f.client, append([]string{"backup", "list", "-o", "json"}, storeFlags...)...))
			requireEqualJSON(t, listed, fmt.Appendf(nil, "[%s]", expected))
			verified := requireSuccess(t, runQuorate(t, f.client, append([]string{"backup", "verify", "latest", "-o", "json"}, readFlags...)...))
			requireEqualJSON(t, verified, expected)

			f.retryGet(t, formatAgentURL(f.agents[0], "/v1/report"))
			requireSuccess(t, f.runCommand(t, append([]string{"restore", "latest", "--yes"}, readFlags...)...))
			var response *clientv3.GetResponse
			lab.CallWithRetry(t, f.client.NewEtcdClient(f.tlsConfig, f.endpoints()...), func(ctx context.Context, client *clientv3.Client) (err error) {
				response, err = client.Get(ctx, backupKey)
				return err
			})
			if len(response.Kvs) != 1 || string(response.Kvs[0].Value) != backupValue {
				t.Errorf("restored key %q is %v, want value %q", backupKey, response.Kvs, backupValue)
			}
		})
	}
}

func startDev(t *testing.T, host *lab.Host, extraFlags ...string) {
	t.Helper()
	host.Start("dev", append([]string{
		buildQuorate(t), "dev", "--data-dir", host.Path("dev"), "--first-address", host.IP.String(), "--listen", "127.0.0.1:0",
	}, extraFlags...)...)
}

// The stored size (1) and machine count (4) must override the default of 3 for both.
func TestDevOpensStoredState(t *testing.T) {
	t.Parallel()
	host := lab.NewLoopback(t).AddHost("workstation")
	stored := readGolden(t, "stored/dev.json")
	writeFile(t, host.Path("dev/dev.json"), stored)
	startDev(t, host)
	waitUntil(t, "the fourth agent to write its state", func() error {
		_, err := os.Stat(host.Path("dev/machine-3/data/agent.json"))
		return err
	})
	requireEqualJSON(t, readFile(t, host.Path("dev/dev.json")), stored)
}
