package pki

import (
	"crypto/tls"
	"fmt"
)

// ClientFiles holds the paths of a client's TLS files. If CA is empty the client trusts the system's CAs, and if Cert
// and Key are empty it presents no certificate.
type ClientFiles struct{ CA, Cert, Key string }

// AdminFiles returns the paths of the admin's files in the --pki directory dir.
func AdminFiles(dir string) ClientFiles {
	f := pkiDir(dir)
	return ClientFiles{CA: f.certPath(clientCAName), Cert: f.certPath(adminName), Key: f.keyPath(adminName)}
}

// Load reads the files into a configuration that verifies servers by name.
func (f ClientFiles) Load() (*tls.Config, error) {
	config := &tls.Config{MinVersion: tls.VersionTLS12}
	if f.CA != "" {
		roots, err := readCertificates(f.CA)
		if err != nil {
			return nil, fmt.Errorf("cannot read the CA certificate: %w", err)
		}
		config.RootCAs = newCertPool(roots)
	}
	if f.Cert != "" {
		pair, err := readPair(f.Cert, f.Key)
		if err != nil {
			return nil, fmt.Errorf("cannot read the client certificate: %w", err)
		}
		config.Certificates = []tls.Certificate{*pair}
	}
	return config, nil
}
