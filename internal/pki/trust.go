package pki

import (
	"bytes"
	"crypto/tls"
	"crypto/x509"
	"errors"
	"fmt"
	"slices"
	"time"
)

// trustBundle holds the CA certificates of one file.
type trustBundle struct {
	path  string
	certs []*x509.Certificate
	pool  *x509.CertPool
}

func (f pkiDir) readTrustBundle(name string) (trustBundle, error) {
	certs, err := readCertificates(f.certPath(name))
	return trustBundle{path: f.certPath(name), certs: certs, pool: newCertPool(certs)}, err
}

var usageNames = map[x509.ExtKeyUsage]string{
	x509.ExtKeyUsageServerAuth: "serverAuth",
	x509.ExtKeyUsageClientAuth: "clientAuth",
}

// verify checks that cert is valid at now for every one of usages. subject names cert in error messages.
func (t trustBundle) verify(subject string, cert *tls.Certificate, now time.Time, usages ...x509.ExtKeyUsage) (*leaf, error) {
	if err := checkValidityPeriod(subject, cert.Leaf, now); err != nil {
		return nil, err
	}
	chain, err := parseChain(cert)
	if err != nil {
		return nil, err
	}
	var path []*x509.Certificate
	for _, usage := range usages { // One at a time, because Verify accepts a certificate that has any one usage in a list.
		if path, err = verifyChain(chain, t.pool, usage, now); err != nil {
			return nil, t.explainVerifyError(subject, cert.Leaf, usage, err)
		}
	}
	earliestExpiring := slices.MinFunc(path, func(a, b *x509.Certificate) int { return a.NotAfter.Compare(b.NotAfter) })
	return &leaf{Certificate: cert, expires: earliestExpiring.NotAfter, signer: computeFingerprint(path[len(path)-1])}, nil
}

func (t trustBundle) explainVerifyError(subject string, leaf *x509.Certificate, usage x509.ExtKeyUsage, err error) error {
	if invalid, ok := errors.AsType[x509.CertificateInvalidError](err); ok && invalid.Reason == x509.IncompatibleUsage {
		return fmt.Errorf("%s lacks the extended key usage %s: have it issued again with that usage", subject, usageNames[usage])
	}
	if _, ok := errors.AsType[x509.UnknownAuthorityError](err); ok {
		return fmt.Errorf("%s was signed by %q, which does not lead to a CA in %s: put any intermediates after the certificate",
			subject, leaf.Issuer, t.path)
	}
	return fmt.Errorf("%s is not valid under %s: %w", subject, t.path, err)
}

// trusts reports whether cert has the public key of one of these CAs, or was signed by one.
func (t trustBundle) trusts(cert *x509.Certificate) bool {
	return slices.ContainsFunc(t.certs, func(ca *x509.Certificate) bool {
		return bytes.Equal(cert.RawSubjectPublicKeyInfo, ca.RawSubjectPublicKeyInfo) || isSignedBy(cert, ca)
	})
}

// isRootOfAnyChain reports whether any of the verified chains ends at one of these CAs.
func (t trustBundle) isRootOfAnyChain(chains [][]*x509.Certificate) bool {
	return slices.ContainsFunc(chains, func(chain []*x509.Certificate) bool {
		return slices.ContainsFunc(t.certs, chain[len(chain)-1].Equal)
	})
}

func isSignedBy(cert, ca *x509.Certificate) bool {
	return bytes.Equal(cert.RawIssuer, ca.RawSubject) && cert.CheckSignatureFrom(ca) == nil
}

// verifyChain takes a leaf followed by intermediates, and returns a path from it to a root.
func verifyChain(chain []*x509.Certificate, roots *x509.CertPool, usage x509.ExtKeyUsage, now time.Time) ([]*x509.Certificate, error) {
	paths, err := chain[0].Verify(x509.VerifyOptions{
		Roots: roots, Intermediates: newCertPool(chain[1:]), KeyUsages: []x509.ExtKeyUsage{usage}, CurrentTime: now,
	})
	if err != nil {
		return nil, err
	}
	return paths[0], nil
}

func parseChain(cert *tls.Certificate) ([]*x509.Certificate, error) {
	return x509.ParseCertificates(slices.Concat(cert.Certificate...))
}

func checkValidityPeriod(subject string, cert *x509.Certificate, now time.Time) error {
	switch {
	case now.After(cert.NotAfter):
		return fmt.Errorf("%s expired at %s: replace it, or check this machine's clock", subject, cert.NotAfter.Format(time.RFC3339))
	case now.Before(cert.NotBefore):
		return fmt.Errorf("%s is not valid until %s: check this machine's clock", subject, cert.NotBefore.Format(time.RFC3339))
	}
	return nil
}
