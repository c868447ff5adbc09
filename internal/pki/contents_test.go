package pki

import (
	"bytes"
	"crypto/tls"
	"maps"
	"os"
	"path/filepath"
	"testing"
	"time"
)

func TestGenerateContentsIsCompletePKIDirectory(t *testing.T) {
	contents, err := GenerateContents(time.Now())
	if err != nil {
		t.Fatal(err)
	}
	dir := t.TempDir()
	for name, content := range contents {
		if err := os.WriteFile(filepath.Join(dir, name), content, keyMode); err != nil {
			t.Fatal(err)
		}
	}
	if _, err := Init(dir, time.Now()); err != nil {
		t.Fatal(err)
	}
	if entries, _ := os.ReadDir(dir); len(entries) != len(contents) {
		t.Errorf("Init added files: got %d, want %d", len(entries), len(contents))
	}
}

func TestContentsIssuesOnlyWithUsableCA(t *testing.T) {
	contents, err := GenerateContents(time.Now())
	if err != nil {
		t.Fatal(err)
	}
	issued, err := contents.IssueClient(ClientRequest{Name: "app", Lifetime: time.Hour}, time.Now())
	if err != nil {
		t.Fatal(err)
	}
	if pair, err := tls.X509KeyPair(issued.Cert, issued.Key); err != nil || isAdmin(pair.Leaf) || pair.Leaf.Subject.CommonName != "app" {
		t.Errorf("the issued pair is not a plain client certificate for app: %v", err)
	}
	for name, content := range map[string][]byte{"ca.crt": nil, "ca.key": contents["peer-ca.key"], formatFile: []byte("2\n")} {
		damaged := maps.Clone(contents)
		damaged[name] = content
		if err := damaged.RenewAdmin(time.Now()); err == nil || !bytes.Equal(damaged["client.crt"], contents["client.crt"]) {
			t.Errorf("with an invalid %s, RenewAdmin returned %v, or changed client.crt", name, err)
		}
	}
	if err := contents.RenewAdmin(time.Now().Add(caLifetime + day)); err == nil {
		t.Error("RenewAdmin used an expired CA")
	}
}
