package operator

import (
	"context"
	"crypto/tls"
	"crypto/x509"
	"encoding/pem"
	"errors"
	"fmt"
	"time"

	corev1 "k8s.io/api/core/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/quorate-io/quorate/internal/pki"
)

// The files of a --pki directory that the operator itself uses.
const (
	caCert    = "ca.crt"
	caKey     = "ca.key"
	adminCert = "client.crt"
	adminKey  = "client.key"
)

// fileContents maps the name of each entry of a Secret to its content.
type fileContents = map[string][]byte

func (rc resolvedCluster) pkiName() string { return rc.Name + "-pki" }

func (rc resolvedCluster) pkiSources() []corev1.VolumeProjection {
	switch tls := rc.Spec.TLS; {
	case tls.CertManager != nil:
		return rc.certManagerSources()
	case tls.SecretName != "":
		return []corev1.VolumeProjection{newSecretProjection(tls.SecretName)}
	}
	return []corev1.VolumeProjection{newSecretProjection(rc.pkiName())}
}

func newSecretProjection(name string, items ...corev1.KeyToPath) corev1.VolumeProjection {
	return corev1.VolumeProjection{Secret: &corev1.SecretProjection{Name: name, Items: items}}
}

// readAdminTLSConfig returns the TLS config for requests to agents, or nil if TLS is disabled.
func (r *reconciler) readAdminTLSConfig(ctx context.Context, rc resolvedCluster) (*tls.Config, error) {
	switch spec := rc.Spec.TLS; {
	case spec.Disabled:
		return nil, nil //nolint:nilnil // a nil config means plain text
	case spec.CertManager != nil:
		return r.readCertManagerTLSConfig(ctx, rc)
	case spec.SecretName != "":
		pkiFiles, err := r.readUserPKI(ctx, rc)
		if err != nil {
			return nil, err
		}
		return parsePKISecret(spec.SecretName, pkiFiles)
	}
	stored := &corev1.Secret{Namespace: rc.Namespace, Name: rc.pkiName()}
	if _, err := r.getOwnedObject(ctx, rc.Name, stored); err != nil {
		return nil, err
	}
	return parsePKISecret(stored.Name, stored.Data)
}

func (r *reconciler) readUserPKI(ctx context.Context, rc resolvedCluster) (fileContents, error) {
	return r.readSecret(ctx, rc, rc.Spec.TLS.SecretName, "create it from a directory that `quorate init` generated")
}

func parsePKISecret(name string, pkiFiles fileContents) (*tls.Config, error) {
	config, err := newAdminTLSConfig(pkiFiles[caCert], pkiFiles[adminCert], pkiFiles[adminKey])
	if err != nil {
		return nil, fmt.Errorf("the Secret %s must contain %s, and an admin's %s and %s: %w", name, caCert, adminCert, adminKey, err)
	}
	return config, nil
}

// reconcileCertificates creates the certificates that spec.tls requires, and fails if the admin's cannot be used.
func (r *reconciler) reconcileCertificates(ctx context.Context, o *observation) error {
	var pkiFiles fileContents
	var err error
	name := o.pkiName()
	switch spec := o.Spec.TLS; {
	case spec.Disabled:
		return nil
	case spec.CertManager != nil:
		return r.reconcileCertManager(ctx, o)
	case spec.SecretName != "":
		name = spec.SecretName
		pkiFiles, err = r.readUserPKI(ctx, o.resolvedCluster)
	default:
		pkiFiles, err = r.reconcileGeneratedPKI(ctx, o)
	}
	if err != nil {
		return err
	}
	if _, err := parsePKISecret(name, pkiFiles); err != nil || len(pkiFiles[caKey]) == 0 {
		return err
	}
	return r.reconcileClientSecret(ctx, o.resolvedCluster, pkiFiles)
}

// readSecret reads the Secret name from the API server, because Secrets that the operator did not create are not
// cached. It appends advice to any error.
func (r *reconciler) readSecret(ctx context.Context, rc resolvedCluster, name, advice string) (fileContents, error) {
	var secret corev1.Secret
	if err := r.uncached.Get(ctx, client.ObjectKey{Namespace: rc.Namespace, Name: name}, &secret); err != nil {
		return nil, fmt.Errorf("%w: %s", err, advice)
	}
	return secret.Data, nil
}

func newAdminTLSConfig(ca, cert, key []byte) (*tls.Config, error) {
	pair, err := tls.X509KeyPair(cert, key)
	if err != nil {
		return nil, err
	}
	config := &tls.Config{MinVersion: tls.VersionTLS13, RootCAs: x509.NewCertPool(), Certificates: []tls.Certificate{pair}}
	if !config.RootCAs.AppendCertsFromPEM(ca) {
		return nil, errors.New(caCert + " contains no certificate")
	}
	return pki.NewAgentClientConfig(config), pki.CheckAdmin(config)
}

// reconcileGeneratedPKI generates the CAs once, and renews the admin certificate.
func (r *reconciler) reconcileGeneratedPKI(ctx context.Context, o *observation) (fileContents, error) {
	stored := &corev1.Secret{Namespace: o.Namespace, Name: o.pkiName()}
	if _, err := r.getOwnedObject(ctx, o.Name, stored); err != nil {
		return nil, err
	}
	if len(stored.Data[caCert]) == 0 && o.statefulSet != nil {
		return nil, fmt.Errorf("the Secret %s is missing or empty, and the Pods trust only its CAs: restore it, or delete it and the StatefulSet to restart every Pod with new CAs, which loses ephemeral data", stored.Name)
	}
	desired := stored.DeepCopy()
	var err error
	if len(stored.Data) == 0 {
		desired.Data, err = pki.GenerateContents(time.Now())
	} else if needsRenewal(stored.Data[caCert], stored.Data[adminCert], stored.Data[adminKey]) {
		err = pki.Contents(desired.Data).RenewAdmin(time.Now())
	}
	if err != nil {
		return nil, fmt.Errorf("cannot generate the certificates of the Secret %s: %w", stored.Name, err)
	}
	return desired.Data, r.writeOwnedByClaims(ctx, o, stored, desired)
}

// reconcileClientSecret issues a client certificate for applications. Agents do not accept admin requests from it.
func (r *reconciler) reconcileClientSecret(ctx context.Context, rc resolvedCluster, pkiFiles fileContents) error {
	name := rc.clientName()
	stored := &corev1.Secret{Namespace: rc.Namespace, Name: name}
	if _, err := r.getOwnedObject(ctx, rc.Name, stored); err != nil {
		return err
	}
	desired := stored.DeepCopy()
	desired.Type, desired.OwnerReferences = corev1.SecretTypeTLS, rc.newObjectMeta(name).OwnerReferences
	if needsRenewal(pkiFiles[caCert], stored.Data[corev1.TLSCertKey], stored.Data[corev1.TLSPrivateKeyKey]) {
		issued, err := pki.Contents(pkiFiles).IssueClient(pki.ClientRequest{Name: name, Lifetime: pki.DefaultClientLifetime}, time.Now())
		if err != nil {
			return fmt.Errorf("cannot issue the certificate of the Secret %s: %w", name, err)
		}
		desired.Data = fileContents{corev1.TLSCertKey: issued.Cert, corev1.TLSPrivateKeyKey: issued.Key}
	}
	desired.Data[caCert] = pkiFiles[caCert]
	return r.createOrPatch(ctx, rc, stored, desired)
}

// needsRenewal reports whether cert is missing, has less than a third of its lifetime left, or was not issued by the
// first certificate in ca, which is the current signer.
func needsRenewal(ca, cert, key []byte) bool {
	pair, err := tls.X509KeyPair(cert, key)
	if err != nil {
		return true
	}
	leaf := pair.Leaf
	signer, _ := pem.Decode(ca)
	if signer == nil {
		return true
	}
	issuer, err := x509.ParseCertificate(signer.Bytes)
	return err != nil || leaf.CheckSignatureFrom(issuer) != nil || time.Until(leaf.NotAfter) < leaf.NotAfter.Sub(leaf.NotBefore)/3
}
