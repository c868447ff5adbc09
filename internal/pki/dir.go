// Package pki issues and verifies a cluster's certificates, and builds the TLS configurations that use them.
//
// There are two CAs. One signs server and client certificates. The other signs only peers, which are etcd members and
// agents, so that no client certificate is accepted as a peer. An adopted cluster has a third CA for etcd's peer port,
// which is initially the CA that its unmanaged members trust.
package pki

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"strings"
)

// Each constant is the base name of a pair of files in a --pki directory, NAME.crt and NAME.key.
const (
	clientCAName = "ca"
	peerCAName   = "peer-ca"
	memberCAName = "member-ca"
	adminName    = "client"
	serverName   = "server"
	peerName     = "peer"
)

const (
	formatFile    = "format"
	formatVersion = "1"
)

const (
	dirMode    = 0o700
	keyMode    = 0o600
	publicMode = 0o644
)

// pkiDir is the path of a directory of certificates and keys.
type pkiDir string

func (f pkiDir) filePath(name string) string { return filepath.Join(string(f), name) }
func (f pkiDir) certPath(name string) string { return f.filePath(name + ".crt") }
func (f pkiDir) keyPath(name string) string  { return f.filePath(name + ".key") }

// isMissing reports whether path definitely does not exist. Other errors are reported when the file is read.
func isMissing(path string) bool {
	_, err := os.Lstat(path)
	return errors.Is(err, fs.ErrNotExist)
}

// checkFormat fails if the format file has an unsupported version. The file is optional, since a directory of
// user-provided certificates has none.
func (f pkiDir) checkFormat() error {
	path := f.filePath(formatFile)
	if isMissing(path) {
		return nil
	}
	text, err := readText(path)
	if err != nil {
		return err
	}
	return checkFormatVersion(path, text)
}

func checkFormatVersion(path string, text []byte) error {
	if version := strings.TrimSpace(string(text)); version != formatVersion {
		return fmt.Errorf("%s says format %.20q, and this Quorate reads format %s: use the version that wrote the directory", path, version, formatVersion)
	}
	return nil
}

// checkUsable fails if the directory has not been initialized, or was written by a later version.
func (f pkiDir) checkUsable() error {
	if isMissing(f.certPath(clientCAName)) {
		return fmt.Errorf("%s does not exist: run `quorate init --pki %s` once for the whole cluster, and copy that directory to each machine",
			f.certPath(clientCAName), f)
	}
	return f.checkFormat()
}
