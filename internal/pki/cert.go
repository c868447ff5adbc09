package pki

import (
	"crypto"
	"crypto/x509"
	"fmt"
	"regexp"
	"slices"
	"strings"
	"time"

	"github.com/quorate-io/quorate/internal/atomicfile"
)

// ClientRequest describes a client certificate.
type ClientRequest struct {
	// Name is the common name, which etcd auth uses as the user name. It is also the base name of the two files.
	Name     string
	Admin    bool
	Lifetime time.Duration
	// OutDir is the output directory.
	OutDir string
}

// 64 characters is the most that X.509 allows in a common name.
var clientName = regexp.MustCompile(`^[A-Za-z0-9][A-Za-z0-9._@:-]{0,63}$`)

// Validate checks Name and Lifetime. It does not read any directory.
func (r ClientRequest) Validate() error {
	switch {
	case !clientName.MatchString(r.Name):
		return fmt.Errorf("%q cannot name a certificate: use up to 64 letters, digits and . _ @ : -, starting with a letter or digit", r.Name)
	case slices.Contains([]string{clientCAName, peerCAName, memberCAName, adminName, serverName, peerName}, strings.ToLower(r.Name)):
		return fmt.Errorf("%s.crt is a reserved file name in a --pki directory: choose another name", r.Name)
	case r.Lifetime <= 0:
		return fmt.Errorf("invalid certificate lifetime %s: give a positive duration, such as 720h", r.Lifetime)
	}
	return nil
}

// IssueClient issues a client certificate with the CA in dir. An existing certificate is kept if it is valid and has
// the requested role, and is an error otherwise.
func IssueClient(dir string, request ClientRequest, now time.Time) (Pair, error) {
	f := pkiDir(dir)
	if err := request.Validate(); err != nil {
		return Pair{}, err
	}
	if err := f.checkUsable(); err != nil {
		return Pair{}, err
	}
	if isMissing(f.keyPath(clientCAName)) {
		return Pair{}, fmt.Errorf("%s does not exist: run this where the CA's key is, or ask whoever runs your CA", f.keyPath(clientCAName))
	}
	pair, err := f.ensureClient(pkiDir(request.OutDir), request.Name, newClientTemplate(request.Name, request.Admin), now, request.Lifetime)
	if err == nil && !pair.Created {
		err = f.checkValidAfterRotation(pair)
	}
	return pair, err
}

// checkValidAfterRotation fails if the rotation is in PhaseSwitch and the next step would invalidate pair. The old
// certificate could otherwise be mistaken for the new one that `switch` asks for.
func (f pkiDir) checkValidAfterRotation(pair Pair) error {
	// Issuing needs only the client CA, whereas ReadRotation requires the whole directory.
	if isMissing(f.filePath(rotationFile)) {
		return nil
	}
	rotation, err := ReadRotation(string(f))
	if err != nil || rotation.Phase != PhaseSwitch || !rotation.ChangesClientCA() {
		return err
	}
	remaining, _, err := rotation.CAs[clientCAName].filesForPhase(PhaseDrop).parse(f.filePath(rotationFile))
	if err != nil {
		return err
	}
	certs, err := readCertificates(pair.Cert)
	if err == nil && !remaining.trusts(certs[0]) {
		err = fmt.Errorf("%s is from the old CA, and stops working at `quorate rotate-ca drop`: move it and its key away, and run this again", pair.Cert)
	}
	return err
}

func (f pkiDir) ensureClient(out pkiDir, name string, template *x509.Certificate, now time.Time, lifetime time.Duration) (Pair, error) {
	ca, err := f.readCA(clientCAName, now)
	if err != nil {
		return Pair{}, err
	}
	trusted, err := f.readTrustBundle(clientCAName)
	if err != nil {
		return Pair{}, err
	}
	if err := out.checkHasKey(name); err != nil {
		return Pair{}, err
	}
	if err := atomicfile.MkdirAll(string(out), dirMode); err != nil {
		return Pair{}, err
	}
	pair, cert, err := out.ensurePair(name, now, func(key crypto.Signer) (*x509.Certificate, error) {
		return signCertificate(template, key, ca, now, lifetime)
	})
	if err != nil {
		return Pair{}, err
	}
	if isAdmin(cert.Leaf) != isAdmin(template) {
		role := map[bool]string{true: "an admin", false: "a plain client"}[isAdmin(cert.Leaf)]
		return Pair{}, fmt.Errorf("%s already exists as %s certificate: move it and its key away, and run this again", pair.Cert, role)
	}
	verified, err := trusted.verify(pair.Cert, cert, now, x509.ExtKeyUsageClientAuth)
	if err != nil {
		return Pair{}, err
	}
	pair.Expires = verified.expires
	return pair, nil
}
