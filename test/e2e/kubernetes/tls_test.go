//go:build lab

package kubernetes_test

import (
	"crypto/ecdsa"
	"crypto/elliptic"
	"crypto/rand"
	"crypto/tls"
	"crypto/x509"
	"crypto/x509/pkix"
	"encoding/json"
	"encoding/pem"
	"fmt"
	"net"
	"os"
	"slices"
	"strings"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/quorate-io/quorate/test/e2e/kubernetes/kubeenv"
	"github.com/quorate-io/quorate/test/lab"
)

func testUserProvidedSecret(t *testing.T, env *kubeenv.Env) {
	c := env.NewCluster(t, "own", "etcd")
	c.Apply("{size: 1, tls: {secretName: ours, serverNames: [Etcd.Example.Test.]}}")
	awaitMessage(t, c, `secrets "ours" not found`)
	pkiDir := t.TempDir()
	env.ClientHost.MustRun(lab.BuildQuorate(t), "init", "--pki", pkiDir)
	c.RunKubectl("create", "secret", "generic", "ours", "--from-file="+pkiDir)
	c.AwaitReady()
	startWriter(t, c).Verify()

	config, _ := c.LoadClientConfig()
	for _, name := range []string{"etcd.example.test", "etcd-client", "etcd-client.own.svc", "etcd-0.etcd.own.svc"} {
		conn, err := env.ClientHost.Dial(t.Context(), "tcp", c.Pod(0).Host.Addr(lab.ClientPort))
		lab.RequireSuccess(t, "dialling", err)
		config := config.Clone()
		config.ServerName = name
		lab.RequireSuccess(t, "verifying the name "+name, tls.Client(conn, config).HandshakeContext(t.Context()))
		_ = conn.Close()
	}
	files := c.SaveClientFiles()
	status := env.ClientHost.Run(lab.BuildQuorate(t), "status", "--endpoints", c.Pod(0).Host.IP.String(), "--cacert", files.CA, "--cert", files.Cert, "--key", files.Key)
	lab.RequireContains(t, status.Stderr, "not an admin certificate")
	deleteCluster(c)
}

// testCARotation rotates the generated CAs as the docs describe.
func testCARotation(t *testing.T, env *kubeenv.Env) {
	c := env.NewCluster(t, "rotated", "etcd")
	c.Apply("{size: 3}")
	c.AwaitReady()
	oldClient, pkiDir := c.SaveClientFiles(), c.SaveSecret("etcd-pki")
	rotate := func(step ...string) {
		command := slices.Concat([]string{lab.BuildQuorate(t), "rotate-ca"}, step, []string{"--pki", pkiDir, "--endpoints", c.Pod(0).Host.IP.String()})
		lab.WaitUntil(t, fmt.Sprint("rotate-ca ", step), func() error { return env.ClientHost.Run(command...).Err() })
	}
	for _, step := range []string{"trust", "switch", "drop"} {
		rotate(step, "--yes")
		files := c.RunKubectl("create", "secret", "generic", "etcd-pki", "--from-file="+pkiDir, "--dry-run=client", "-o", "yaml")
		c.RunKubectl("patch", "secret", "etcd-pki", "--type=merge", "--patch-file="+env.WriteManifest(files))
		for i := range 3 {
			lab.RequireSuccess(t, "refreshing volumes", c.Pod(i).RefreshVolumes())
		}
		if step != "switch" {
			lab.WaitUntil(t, "a restart", func() error { return c.Pod(0).Exec("quorate", "restart", "--yes").Err() })
		}
	}
	rotate()
	c.AwaitReady()
	startWriter(t, c).Verify()
	status := env.ClientHost.Run(lab.BuildEtcdctl(t), "--endpoints", c.Pod(0).Host.Addr(lab.ClientPort), "--command-timeout=1s", "--dial-timeout=1s",
		"--cacert", c.SaveClientFiles().CA, "--cert", oldClient.Cert, "--key", oldClient.Key, "get", "key")
	if status.Code == 0 {
		t.Error("the old client certificate still works")
	}
	deleteCluster(c)
}

const certificateDefinition = `apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata: {name: certificates.cert-manager.io}
spec:
  group: cert-manager.io
  scope: Namespaced
  names: {kind: Certificate, plural: certificates}
  versions: [{name: v1, served: true, storage: true, schema: {openAPIV3Schema: {type: object, x-kubernetes-preserve-unknown-fields: true}}}]
`

type certificateSpec struct {
	SecretName, CommonName        string
	IssuerRef                     struct{ Name, Kind string }
	Subject                       struct{ Organizations []string }
	DNSNames, IPAddresses, Usages []string
}

// testCertManager fakes cert-manager with a CA issuer: it signs exactly what each Certificate requests.
func testCertManager(t *testing.T, env *kubeenv.Env) {
	c := env.NewCluster(t, "managed", "etcd")
	c.Apply("{size: 3, tls: {certManager: {issuerRef: {name: company, kind: ClusterIssuer}}}}")
	awaitMessage(t, c, "cert-manager is not installed")
	c.RunKubectl("create", "secret", "generic", "etcd-client", "--from-literal=tls.key=theirs")
	c.RunKubectl("apply", "-f", env.WriteManifest(certificateDefinition))
	awaitMessage(t, c, "Secret etcd-client exists and does not belong to this cluster")
	if requested := c.RunKubectl("get", "certificates", "-o", "name"); strings.Contains(requested, "etcd-client") {
		t.Errorf("a Certificate would overwrite the existing Secret: %s", requested)
	}
	c.RunKubectl("delete", "secret", "etcd-client")
	awaitMessage(t, c, "waiting for cert-manager")
	var list struct {
		Items []struct{ Spec certificateSpec }
	}
	lab.RequireSuccess(t, "reading Certificates", json.Unmarshal([]byte(c.RunKubectl("get", "certificates", "-o", "json")), &list))
	pkiDir := t.TempDir()
	env.ClientHost.MustRun(lab.BuildQuorate(t), "init", "--pki", pkiDir)
	for _, item := range list.Items {
		if issuer := fmt.Sprint(item.Spec.IssuerRef); issuer != "{company ClusterIssuer}" {
			t.Errorf("Certificate %s has the issuer %s", item.Spec.SecretName, issuer)
		}
		secret := &corev1.Secret{Name: item.Spec.SecretName, Data: issueCertificate(t, pkiDir, item.Spec)}
		secret.Annotations = map[string]string{"cert-manager.io/certificate-name": secret.Name}
		_, err := env.API.CoreV1().Secrets(c.Namespace).Create(t.Context(), secret, metav1.CreateOptions{})
		lab.RequireSuccess(t, "storing a certificate", err)
	}
	c.AwaitReady()
	checkDiscovery(t, c, kubeenv.Domain)
	awaitHealthy(t, c)
	deleteCluster(c)
}

func issueCertificate(t *testing.T, pkiDir string, spec certificateSpec) map[string][]byte {
	ca, err := tls.LoadX509KeyPair(pkiDir+"/ca.crt", pkiDir+"/ca.key")
	lab.RequireSuccess(t, "reading the CA", err)
	template := &x509.Certificate{
		Subject: pkix.Name{CommonName: spec.CommonName, Organization: spec.Subject.Organizations}, DNSNames: spec.DNSNames,
		NotBefore: time.Now().Add(-time.Minute), NotAfter: time.Now().AddDate(0, 0, 90), KeyUsage: x509.KeyUsageDigitalSignature,
	}
	for _, addr := range spec.IPAddresses {
		template.IPAddresses = append(template.IPAddresses, net.ParseIP(addr))
	}
	for name, usage := range map[string]x509.ExtKeyUsage{"server auth": x509.ExtKeyUsageServerAuth, "client auth": x509.ExtKeyUsageClientAuth} {
		if slices.Contains(spec.Usages, name) {
			template.ExtKeyUsage = append(template.ExtKeyUsage, usage)
		}
	}
	key, err := ecdsa.GenerateKey(elliptic.P256(), rand.Reader)
	lab.RequireSuccess(t, "generating a key", err)
	cert, err := x509.CreateCertificate(rand.Reader, template, ca.Leaf, key.Public(), ca.PrivateKey)
	lab.RequireSuccess(t, "signing", err)
	keyBytes, err := x509.MarshalECPrivateKey(key)
	lab.RequireSuccess(t, "encoding a key", err)
	caText, err := os.ReadFile(pkiDir + "/ca.crt")
	lab.RequireSuccess(t, "reading the CA", err)
	return map[string][]byte{
		"ca.crt":  caText,
		"tls.crt": pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: cert}),
		"tls.key": pem.EncodeToMemory(&pem.Block{Type: "EC PRIVATE KEY", Bytes: keyBytes}),
	}
}
