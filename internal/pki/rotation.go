package pki

import (
	"crypto/tls"
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"maps"
	"os"
	"slices"
	"strings"
	"time"

	"github.com/quorate-io/quorate/internal/cluster"
)

// Phase is the progress of a directory's CA rotation. Machines whose directories are one phase apart interoperate. A
// step changes either bundles or keys, so a partially copied directory interoperates too.
type Phase string

// The phases.
const (
	PhaseCancel Phase = "cancel" // Only the old CAs are trusted.
	PhaseTrust  Phase = "trust"  // Both are trusted, and the old ones sign.
	PhaseSwitch Phase = "switch" // Both are trusted, and the new ones sign.
	PhaseDrop   Phase = "drop"   // Only the new CAs are trusted.
)

// Phases lists the phases in forward order.
var Phases = []Phase{PhaseCancel, PhaseTrust, PhaseSwitch, PhaseDrop}

const rotationFile = "rotation.json"

// caFiles holds the contents of a CA's two files.
type caFiles struct {
	Bundle string `json:"bundle"`
	Key    string `json:"key"`
}

type caChange struct {
	Old caFiles `json:"old"`
	New caFiles `json:"new"`
}

func (c caChange) filesForPhase(phase Phase) caFiles {
	switch phase {
	case PhaseCancel:
		return c.Old
	case PhaseTrust:
		return caFiles{c.Old.Bundle + c.New.Bundle, c.Old.Key}
	case PhaseSwitch:
		return caFiles{c.Old.Bundle + c.New.Bundle, c.New.Key}
	default:
		return c.New
	}
}

// Rotation is a directory's latest CA rotation. It is saved before the CA files that derive from it are written.
type Rotation struct {
	Phase Phase `json:"phase"`
	// CAs holds the CAs that change, keyed by the base name of their files. It is empty if no rotation has ever
	// started.
	CAs map[string]caChange `json:"cas"`

	dir pkiDir
}

// ReadRotation reads the rotation state of dir. It writes nothing.
func ReadRotation(dir string) (Rotation, error) {
	f := pkiDir(dir)
	noRotation := Rotation{Phase: PhaseCancel, dir: f}
	if _, err := f.readBundles(); err != nil {
		return noRotation, err
	}
	text, err := readText(f.filePath(rotationFile))
	if errors.Is(err, fs.ErrNotExist) {
		return noRotation, nil
	} else if err != nil {
		return noRotation, err
	}
	r := Rotation{dir: f}
	if err := json.Unmarshal(text, &r); err != nil || !slices.Contains(Phases, r.Phase) || !r.hasOnlyKnownCAs() {
		return noRotation, fmt.Errorf("%s is damaged: copy it again from a machine that has this directory", f.filePath(rotationFile))
	}
	switch mismatched := r.findMismatchedCA(Phases...); {
	case mismatched == "":
		return r, nil
	case r.isInProgress():
		return noRotation, fmt.Errorf("%s is not as `quorate rotate-ca` left it, so nothing was changed: put it back", mismatched)
	}
	return noRotation, nil // The CAs were changed manually after the rotation ended.
}

func (r Rotation) hasOnlyKnownCAs() bool {
	for name := range r.CAs {
		if !slices.Contains([]string{clientCAName, peerCAName, memberCAName}, name) {
			return false
		}
	}
	return len(r.CAs) > 0
}

func (r Rotation) isInProgress() bool { return r.Phase == PhaseTrust || r.Phase == PhaseSwitch }

// HasStarted reports whether the directory has a rotation, whether in progress, finished or canceled.
func (r Rotation) HasStarted() bool { return len(r.CAs) > 0 }

// ChangesClientCA reports whether the rotation includes the client CA, and so affects clients.
func (r Rotation) ChangesClientCA() bool {
	_, changes := r.CAs[clientCAName]
	return changes
}

// findMismatchedCA describes the first CA whose files match none of phases. It returns "" if all match.
func (r Rotation) findMismatchedCA(phases ...Phase) string {
	for _, name := range slices.Sorted(maps.Keys(r.CAs)) {
		files, err := r.dir.readCAFiles(name)
		if err != nil || !slices.ContainsFunc(phases, func(p Phase) bool { return r.CAs[name].filesForPhase(p) == files }) {
			return r.dir.certPath(name) + " or its key"
		}
	}
	return ""
}

func (f pkiDir) readCAFiles(name string) (caFiles, error) {
	certs, err := readCertificates(f.certPath(name))
	if err != nil {
		return caFiles{}, err
	}
	key, err := readText(f.keyPath(name))
	return caFiles{Bundle: string(encodeCertificates(extractDER(certs)...)), Key: strings.TrimSpace(string(key)) + "\n"}, err
}

// PlanTransition returns the rotation at phase, which must be the current phase or adjacent to it. It writes nothing.
// keepClientCA applies only when a new rotation starts.
func (r Rotation) PlanTransition(phase Phase, keepClientCA bool, now time.Time) (Rotation, error) {
	from, to := slices.Index(Phases, r.Phase), slices.Index(Phases, phase)
	switch {
	case phase == r.Phase && r.HasStarted():
		return r, nil
	case r.findMismatchedCA(r.Phase) != "":
		return r, fmt.Errorf("`quorate rotate-ca %s` was interrupted: run it again first", r.Phase)
	case phase == PhaseTrust && !r.isInProgress():
		return r.dir.startRotation(keepClientCA, now)
	case !r.HasStarted():
		return r, fmt.Errorf("no CA rotation has started in %s: the first step is `quorate rotate-ca %s`", r.dir, PhaseTrust)
	case to > from+1:
		return r, fmt.Errorf("the directory is at the step %s: run `quorate rotate-ca %s` first", r.Phase, Phases[from+1])
	case to < from-1:
		return r, fmt.Errorf("the directory is at the step %s, and a rollback goes one step at a time: run `quorate rotate-ca %s` first", r.Phase, Phases[from-1])
	}
	r.Phase = phase
	return r, nil
}

func (f pkiDir) startRotation(keepClientCA bool, now time.Time) (Rotation, error) {
	r := Rotation{Phase: PhaseTrust, CAs: map[string]caChange{}, dir: f}
	forClients, err := newCAFiles(clientCAName, now)
	if err != nil {
		return r, err
	}
	forPeers, err := newCAFiles(peerCAName, now)
	if err != nil {
		return r, err
	}
	for role, name := range f.caNames() {
		change, leaf := caChange{New: forPeers}, peerName
		if role == cluster.ForClients {
			if change.New, leaf = forClients, serverName; keepClientCA {
				continue
			}
		}
		if isMissing(f.keyPath(name)) || !isMissing(f.certPath(leaf)) {
			return r, fmt.Errorf("%s has no CA keys, or has certificates of your own, so only you can issue new ones: see Changing a CA in docs/tls.md", f)
		}
		if change.Old, err = f.readCAFiles(name); err != nil {
			return r, err
		}
		r.CAs[name] = change
	}
	return r, nil
}

func newCAFiles(name string, now time.Time) (caFiles, error) {
	key, err := newKey()
	if err != nil {
		return caFiles{}, err
	}
	cert, err := selfSignCA(name, key, now)
	if err != nil {
		return caFiles{}, err
	}
	text, err := encodeKey(key)
	return caFiles{Bundle: string(encodeCertificates(cert.Raw)), Key: string(text)}, err
}

// ComputeRequiredCAUse returns, for each CA that changes, the signers and trusted CAs that a machine reports once it
// has the directory for r.Phase.
func (r Rotation) ComputeRequiredCAUse() (map[cluster.CARole]cluster.CAUse, error) {
	required := map[cluster.CARole]cluster.CAUse{}
	for role, name := range r.dir.caNames() {
		if change, changes := r.CAs[name]; changes {
			trusted, signer, err := change.filesForPhase(r.Phase).parse(r.dir.filePath(rotationFile))
			if err != nil {
				return nil, err
			}
			required[role] = cluster.CAUse{Signers: []cluster.Fingerprint{computeFingerprint(signer.Leaf)}, Trusted: trusted.fingerprints()}
		}
	}
	return required, nil
}

func (c caFiles) parse(path string) (trustBundle, *tls.Certificate, error) {
	certs, err := parseCertificates(path, []byte(c.Bundle))
	if err != nil {
		return trustBundle{}, nil, err
	}
	signer, err := findSigner(certs, []byte(c.Key))
	if err != nil {
		return trustBundle{}, nil, fmt.Errorf("%s holds a key that does not match its CA: %w", path, err)
	}
	return trustBundle{path: path, certs: certs, pool: newCertPool(certs)}, signer, nil
}

// ListInvalidatedClients lists the application certificates in the directory that are trusted now, and would not be in
// r.Phase.
func (r Rotation) ListInvalidatedClients() ([]string, error) {
	if !r.ChangesClientCA() {
		return nil, nil
	}
	before, err := r.dir.readTrustBundle(clientCAName)
	if err != nil {
		return nil, err
	}
	after, _, err := r.CAs[clientCAName].filesForPhase(r.Phase).parse(r.dir.filePath(rotationFile))
	if err != nil {
		return nil, err
	}
	names, err := fs.Glob(os.DirFS(string(r.dir)), "*.crt")
	return slices.DeleteFunc(names, func(name string) bool {
		certs, err := readCertificates(r.dir.filePath(name))
		return err != nil || certs[0].IsCA || name == adminName+".crt" || !before.trusts(certs[0]) || after.trusts(certs[0])
	}), err
}

// Write updates the directory to r.Phase. After a crash, calling it again completes the update.
func (r Rotation) Write(now time.Time) error {
	f := r.dir
	text, err := json.MarshalIndent(r, "", "  ")
	if err != nil {
		return err
	}
	if err := writeIfChanged(f.filePath(rotationFile), append(text, '\n'), keyMode); err != nil {
		return err
	}
	if err := r.renewAdminCert(now); err != nil {
		return err
	}
	for name, change := range r.CAs {
		files := change.filesForPhase(r.Phase)
		if err := errors.Join(writeIfChanged(f.certPath(name), []byte(files.Bundle), publicMode), writeIfChanged(f.keyPath(name), []byte(files.Key), keyMode)); err != nil {
			return err
		}
	}
	return nil
}

// renewAdminCert reissues the admin certificate if the signing client CA has changed. It also generates a new key,
// since anyone who had the old CA key had the admin key in the same directory.
func (r Rotation) renewAdminCert(now time.Time) error {
	if !r.ChangesClientCA() {
		return nil
	}
	f := r.dir
	_, ca, err := r.CAs[clientCAName].filesForPhase(r.Phase).parse(f.filePath(rotationFile))
	if err != nil {
		return err
	}
	if admin, err := readPair(f.certPath(adminName), f.keyPath(adminName)); err == nil && isSignedBy(admin.Leaf, ca.Leaf) {
		return nil
	}
	admin, err := issueCertificate(newClientTemplate(adminUser, true), ca, now, DefaultClientLifetime)
	if err != nil {
		return err
	}
	key, err := encodeKey(admin.PrivateKey)
	if err != nil {
		return err
	}
	if err := writeIfChanged(f.keyPath(adminName), key, keyMode); err != nil {
		return err
	}
	return writeIfChanged(f.certPath(adminName), encodeCertificates(admin.Certificate...), publicMode)
}
