package pki

import (
	"crypto/x509"
	"fmt"
	"time"
)

// Contents maps the name of each file of a --pki directory to its content. It is for callers that keep the files
// elsewhere, such as in a Kubernetes Secret, so that no key is written to a file system.
type Contents map[string][]byte

// PEMPair is a certificate and its key, in PEM.
type PEMPair struct{ Cert, Key []byte }

// GenerateContents returns the files that Init creates in an empty directory.
func GenerateContents(now time.Time) (Contents, error) {
	c := Contents{formatFile: []byte(formatVersion + "\n")}
	for _, name := range []string{clientCAName, peerCAName} {
		key, err := newKey()
		if err != nil {
			return nil, err
		}
		cert, err := selfSignCA(name, key, now)
		if err != nil {
			return nil, err
		}
		encodedKey, err := encodeKey(key)
		if err != nil {
			return nil, err
		}
		c.setPair(name, PEMPair{encodeCertificates(cert.Raw), encodedKey})
	}
	return c, c.RenewAdmin(now)
}

// RenewAdmin replaces the admin's certificate and key. It changes nothing on error.
func (c Contents) RenewAdmin(now time.Time) error {
	pair, err := c.issuePair(newClientTemplate(adminUser, true), now, DefaultClientLifetime)
	if err == nil {
		c.setPair(adminName, pair)
	}
	return err
}

// IssueClient returns a new client certificate from the client CA. It ignores request.OutDir.
func (c Contents) IssueClient(request ClientRequest, now time.Time) (PEMPair, error) {
	if err := request.Validate(); err != nil {
		return PEMPair{}, err
	}
	return c.issuePair(newClientTemplate(request.Name, request.Admin), now, request.Lifetime)
}

func (c Contents) setPair(name string, pair PEMPair) {
	c[name+".crt"], c[name+".key"] = pair.Cert, pair.Key
}

func (c Contents) issuePair(template *x509.Certificate, now time.Time, lifetime time.Duration) (PEMPair, error) {
	const certFile, keyFile = clientCAName + ".crt", clientCAName + ".key"
	if text, exists := c[formatFile]; exists {
		if err := checkFormatVersion(formatFile, text); err != nil {
			return PEMPair{}, err
		}
	}
	bundle, err := parseCertificates(certFile, c[certFile])
	if err != nil {
		return PEMPair{}, err
	}
	ca, err := findSigner(bundle, c[keyFile])
	if err != nil {
		return PEMPair{}, fmt.Errorf("%s is not the key of a certificate in %s, in PEM without a passphrase: %w", keyFile, certFile, err)
	}
	if err := checkSigningCA(certFile, ca.Leaf, now); err != nil {
		return PEMPair{}, err
	}
	issued, err := issueCertificate(template, ca, now, lifetime)
	if err != nil {
		return PEMPair{}, err
	}
	trusted := trustBundle{path: certFile, certs: bundle, pool: newCertPool(bundle)}
	if _, err := trusted.verify("the new certificate", issued, now, x509.ExtKeyUsageClientAuth); err != nil {
		return PEMPair{}, err
	}
	key, err := encodeKey(issued.PrivateKey)
	return PEMPair{encodeCertificates(issued.Certificate...), key}, err
}
