package pki

import (
	"crypto"
	"crypto/tls"
	"crypto/x509"
	"errors"
	"fmt"
	"io/fs"
	"time"

	"github.com/quorate-io/quorate/internal/atomicfile"
)

// Pair is a certificate and its key on disk.
type Pair struct {
	Cert, Key string
	Expires   time.Time
	// Created is false if the certificate was already there.
	Created bool
}

// Init creates the two CAs and the admin certificate in the --pki directory dir, and returns them in that order. It
// only adds missing files, so it is safe to run again, after a crash, or concurrently.
func Init(dir string, now time.Time) ([]Pair, error) {
	f := pkiDir(dir)
	if err := f.checkInitResumable(); err != nil {
		return nil, err
	}
	if err := atomicfile.MkdirAll(dir, dirMode); err != nil {
		return nil, err
	}
	if err := createIfMissing(f.filePath(formatFile), publicMode, func() ([]byte, error) { return []byte(formatVersion + "\n"), nil }); err != nil {
		return nil, err
	}
	var pairs []Pair
	for _, name := range []string{clientCAName, peerCAName} {
		pair, _, err := f.ensurePair(name, now, func(key crypto.Signer) (*x509.Certificate, error) { return selfSignCA(name, key, now) })
		if err != nil {
			return nil, err
		}
		pairs = append(pairs, pair)
	}
	admin, err := f.ensureClient(f, adminName, newClientTemplate(adminUser, true), now, DefaultClientLifetime)
	if err != nil {
		return nil, err
	}
	return append(pairs, admin), nil
}

// checkInitResumable fails if the directory is in a state that no run of Init can leave.
func (f pkiDir) checkInitResumable() error {
	for _, name := range []string{clientCAName, peerCAName, adminName} {
		if err := f.checkHasKey(name); err != nil {
			return err
		}
	}
	for _, leaf := range []string{adminName, serverName, peerName} {
		for _, ca := range []string{clientCAName, peerCAName} {
			if !isMissing(f.certPath(leaf)) && isMissing(f.keyPath(ca)) {
				return fmt.Errorf("%s exists but %s does not, so nothing was changed: the directory is in use, and a new CA would not match its certificates. "+
					"Put that CA back, or use another directory", f.certPath(leaf), f.keyPath(ca))
			}
		}
	}
	return f.checkFormat()
}

// checkHasKey fails if the certificate called name exists without its key, a state that no crash of Quorate leaves.
func (f pkiDir) checkHasKey(name string) error {
	if !isMissing(f.certPath(name)) && isMissing(f.keyPath(name)) {
		return fmt.Errorf("%s exists without %s, so nothing was changed: put the key back, or use another directory", f.certPath(name), f.keyPath(name))
	}
	return nil
}

// ensurePair creates the key and certificate called name if they are missing. It writes the key first, so that a later
// run can complete the pair.
func (f pkiDir) ensurePair(name string, now time.Time, signCert func(crypto.Signer) (*x509.Certificate, error)) (Pair, *tls.Certificate, error) {
	pair := Pair{Cert: f.certPath(name), Key: f.keyPath(name), Created: isMissing(f.certPath(name))}
	err := createIfMissing(pair.Key, keyMode, func() ([]byte, error) {
		key, err := newKey()
		if err != nil {
			return nil, err
		}
		return encodeKey(key)
	})
	if err != nil {
		return Pair{}, nil, err
	}
	err = createIfMissing(pair.Cert, publicMode, func() ([]byte, error) {
		key, err := readPKCS8Key(pair.Key)
		if err != nil {
			return nil, err
		}
		cert, err := signCert(key)
		if err != nil {
			return nil, err
		}
		return encodeCertificates(cert.Raw), nil
	})
	if err != nil {
		return Pair{}, nil, err
	}
	read := readPair
	if name == clientCAName || name == peerCAName {
		read = readSigner
	}
	cert, err := read(pair.Cert, pair.Key)
	if err != nil {
		return Pair{}, nil, err
	}
	pair.Expires = cert.Leaf.NotAfter
	return pair, cert, checkValidityPeriod(pair.Cert, cert.Leaf, now)
}

// createIfMissing writes content to path, unless the file exists or another process creates it concurrently.
func createIfMissing(path string, mode fs.FileMode, content func() ([]byte, error)) error {
	if !isMissing(path) {
		return nil
	}
	data, err := content()
	if err != nil {
		return err
	}
	if err := atomicfile.CreateFile(path, data, mode); err != nil && !errors.Is(err, fs.ErrExist) {
		return fmt.Errorf("cannot write %s: %w", path, err)
	}
	return nil
}
