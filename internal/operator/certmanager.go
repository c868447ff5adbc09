package operator

import (
	"cmp"
	"context"
	"crypto/tls"
	"fmt"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/quorate-io/quorate/api/v1alpha1"
	"github.com/quorate-io/quorate/internal/pki"
)

// certificate is the part of cert-manager's Certificate that the operator sets.
type certificate struct {
	metav1.TypeMeta   `json:",inline"`
	metav1.ObjectMeta `json:"metadata"`

	Spec certificateSpec `json:"spec"`
}

type certificateSpec struct {
	SecretName  string             `json:"secretName"`
	IssuerRef   v1alpha1.IssuerRef `json:"issuerRef"`
	CommonName  string             `json:"commonName,omitempty"`
	Subject     *subject           `json:"subject,omitempty"`
	DNSNames    []string           `json:"dnsNames,omitempty"`
	IPAddresses []string           `json:"ipAddresses,omitempty"`
	Usages      []string           `json:"usages"`
}

type subject struct {
	Organizations []string `json:"organizations"`
}

func (rc resolvedCluster) serverSecretName() string { return rc.Name + "-server" }
func (rc resolvedCluster) adminSecretName() string  { return rc.Name + "-admin" }

// certManagerSources returns the volume sources for spec.tls.certManager. The peer CA is still generated for each
// cluster: any certificate that it signs is accepted as a member's, so it must sign nothing else.
func (rc resolvedCluster) certManagerSources() []corev1.VolumeProjection {
	mapKey := func(key, path string) corev1.KeyToPath { return corev1.KeyToPath{Key: key, Path: cmp.Or(path, key)} }
	return []corev1.VolumeProjection{
		newSecretProjection(rc.pkiName(), mapKey("peer-ca.crt", ""), mapKey("peer-ca.key", "")),
		newSecretProjection(rc.serverSecretName(), mapKey(caCert, ""), mapKey(corev1.TLSCertKey, "server.crt"), mapKey(corev1.TLSPrivateKeyKey, "server.key")),
		newSecretProjection(rc.adminSecretName(), mapKey(corev1.TLSCertKey, adminCert), mapKey(corev1.TLSPrivateKeyKey, adminKey)),
	}
}

func (rc resolvedCluster) certificateSpecs() []certificateSpec {
	clientUsages := []string{"digital signature", "key encipherment", "client auth"}
	return []certificateSpec{
		{
			SecretName: rc.serverSecretName(), Usages: append([]string{"server auth"}, clientUsages...), IPAddresses: []string{"127.0.0.1", "::1"},
			DNSNames: append([]string{rc.naming.Domain, "*." + rc.naming.Domain, "localhost"}, rc.serverNames()...),
		},
		{SecretName: rc.adminSecretName(), Usages: clientUsages, CommonName: "root", Subject: &subject{[]string{pki.AdminOrganization}}},
		{SecretName: rc.clientName(), Usages: clientUsages, CommonName: rc.clientName()},
	}
}

// checkSecretIssuable returns an error if the Secret name has data that cert-manager did not write for the Certificate
// of that name, because cert-manager would overwrite it.
func (r *reconciler) checkSecretIssuable(ctx context.Context, rc resolvedCluster, name string) error {
	var secret corev1.Secret
	err := r.uncached.Get(ctx, client.ObjectKey{Namespace: rc.Namespace, Name: name}, &secret)
	if len(secret.Data) > 0 && secret.Annotations["cert-manager.io/certificate-name"] != name {
		return fmt.Errorf("the Secret %s exists and does not belong to this cluster, and cert-manager would overwrite it: rename it, or %s", name, nameConflictAdvice)
	}
	return client.IgnoreNotFound(err)
}

func (r *reconciler) reconcileCertManager(ctx context.Context, o *observation) error {
	if _, err := r.reconcileGeneratedPKI(ctx, o); err != nil {
		return err
	}
	for _, spec := range o.certificateSpecs() {
		if err := r.checkSecretIssuable(ctx, o.resolvedCluster, spec.SecretName); err != nil {
			return err
		}
		spec.IssuerRef = o.Spec.TLS.CertManager.IssuerRef
		fields, err := runtime.DefaultUnstructuredConverter.ToUnstructured(&certificate{
			metav1.TypeMeta{APIVersion: "cert-manager.io/v1", Kind: "Certificate"}, o.newObjectMeta(spec.SecretName), spec,
		})
		if err == nil {
			err = r.applyObjects(ctx, o.resolvedCluster, &unstructured.Unstructured{Object: fields})
		}
		if meta.IsNoMatchError(err) {
			return fmt.Errorf("tls.certManager is set, but cert-manager is not installed: %w", err)
		} else if err != nil {
			return err
		}
	}
	_, err := r.readCertManagerTLSConfig(ctx, o.resolvedCluster)
	return err
}

func (r *reconciler) readCertManagerTLSConfig(ctx context.Context, rc resolvedCluster) (*tls.Config, error) {
	adminFiles, err := r.readSecret(ctx, rc, rc.adminSecretName(), "waiting for cert-manager to issue it; see `kubectl describe certificate "+rc.adminSecretName()+"`")
	if err != nil {
		return nil, err
	}
	config, err := newAdminTLSConfig(adminFiles[caCert], adminFiles[corev1.TLSCertKey], adminFiles[corev1.TLSPrivateKeyKey])
	if err != nil {
		return nil, fmt.Errorf("cannot use the Secret %s: its issuer must preserve the subject and set %s: %w", rc.adminSecretName(), caCert, err)
	}
	return config, nil
}
