package compat_test

import (
	"crypto/rand"
	"crypto/x509"
	"encoding/pem"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"filippo.io/age"

	"github.com/quorate-io/quorate/test/lab"
)

// This test is not parallel, so it finishes before the parallel tests that read its files.
func TestGenerateStoredFiles(t *testing.T) {
	if !*shouldUpdate {
		t.Skip("requires -update")
	}
	t.Run("PKI", generatePKI)
	t.Run("cluster", captureCluster)
	t.Run("dev", generateDevState)
	t.Run("backups", func(t *testing.T) {
		identity, err := age.GenerateX25519Identity() //nolint:staticcheck // Existing backups are encrypted to X25519 keys, so the golden backup must be too.
		lab.NoError(t, err)
		lab.NoError(t, os.RemoveAll(goldenPath("stored/backups")))
		writeFile(t, goldenPath("stored/backups/identity.txt"), []byte(identity.String()+"\n"))
		generateBackup(t, "plain")
		generateBackup(t, "encrypted", "--backup-recipients", identity.Recipient().String())
	})
}

// generatePKI stores the result of `quorate init`, with each certificate signed again for a validity of 100 years.
func generatePKI(t *testing.T) {
	host := lab.NewLoopback(t).AddHost("client")
	pkiDir := host.Path("pki")
	requireSuccess(t, runQuorate(t, host, "init", "--pki", pkiDir))
	for name, issuerName := range map[string]string{"ca": "ca", "peer-ca": "peer-ca", "client": "ca"} {
		certificate, issuer := loadKeyPair(t, pkiDir, name).Leaf, loadKeyPair(t, pkiDir, issuerName)
		certificate.NotBefore = time.Date(2025, time.January, 1, 0, 0, 0, 0, time.UTC)
		certificate.NotAfter = certificate.NotBefore.AddDate(100, 0, 0)
		der, err := x509.CreateCertificate(rand.Reader, certificate, issuer.Leaf, certificate.PublicKey, issuer.PrivateKey)
		lab.NoError(t, err)
		writeFile(t, filepath.Join(pkiDir, name+".crt"), pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: der}))
	}
	copyDir(t, pkiDir, goldenPath("stored/pki"))
}

// captureCluster stores the leader's state and API responses, and then the PKI directory in the rotation phase trust.
func captureCluster(t *testing.T) {
	f := newFixture(t, 3, 4)
	f.startCluster(t)
	time.Sleep(updateSettleDelay)
	leader := f.waitForLeader(t)
	for name, content := range map[string][]byte{
		"agent-state": readFile(t, leader.Path("data/agent.json")),
		"report":      f.retryGet(t, formatAgentURL(leader, "/v1/report")),
	} {
		writeFile(t, goldenPath("wire/"+name+".captured.json"), []byte(strings.ReplaceAll(string(content), f.addressPrefix(), documentationPrefix)))
	}
	f.retryCommand(t, "rotate-ca", "trust", "--yes")
	copyDir(t, f.pkiDir, goldenPath("stored/pki-rotation"))
}

func generateDevState(t *testing.T) {
	host := lab.NewLoopback(t).AddHost("workstation")
	startDev(t, host, "--size", "1", "--spares", "3")
	waitUntil(t, "quorate dev to bootstrap its cluster", func() error {
		content, err := os.ReadFile(host.Path("dev/dev.json"))
		if err != nil {
			return err
		}
		if isBootstrapped, _ := lookupJSON(decodeJSON(t, content), "founded").(bool); !isBootstrapped {
			return fmt.Errorf("dev.json is %s, want founded=true", content)
		}
		writeFile(t, goldenPath("stored/dev.json"), content)
		return nil
	})
}

// generateBackup stores one backup under its store name in stored/backups/KIND, and its description in KIND.json.
func generateBackup(t *testing.T, kind string, agentFlags ...string) {
	t.Helper()
	f := newFixture(t, 1, 1)
	f.startCluster(t, agentFlags...)
	lab.PutWithRetry(t, f.client.NewEtcdClient(f.tlsConfig, f.endpoints()...), backupKey, backupValue)
	description := f.retryCommand(t, "backup", "now", "-o", "json")
	name := fmt.Sprint(lookupJSON(decodeJSON(t, description), "name"))
	writeFile(t, goldenPath("stored/backups/"+kind+"/"+name), readFile(t, filepath.Join(f.backupDir(), name)))
	writeFile(t, goldenPath("stored/backups/"+kind+".json"), description)
}
