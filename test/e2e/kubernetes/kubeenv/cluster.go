package kubeenv

import (
	"crypto/tls"
	"encoding/json"
	"fmt"
	"net/http"
	"os"
	"path/filepath"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/quorate-io/quorate/api/v1alpha1"
	"github.com/quorate-io/quorate/internal/pki"
	"github.com/quorate-io/quorate/test/lab"
)

// Cluster is a user's handle on an EtcdCluster.
type Cluster struct {
	*Env
	Namespace, Name string

	t lab.TB
}

// NewCluster creates namespace and returns a handle on the EtcdCluster name in it, without creating the resource.
// Failures are reported to t.
func (e *Env) NewCluster(t lab.TB, namespace, name string) *Cluster {
	_, err := e.API.CoreV1().Namespaces().Create(e.ctx, &corev1.Namespace{Name: namespace}, metav1.CreateOptions{})
	if !apierrors.IsAlreadyExists(err) {
		lab.RequireSuccess(t, "creating a namespace", err)
	}
	return &Cluster{e, namespace, name, t}
}

// RunKubectl runs kubectl in the cluster's namespace, and returns its standard output. It fails the test on an error.
func (c *Cluster) RunKubectl(args ...string) string {
	c.t.Helper()
	result := c.TryKubectl(append([]string{"--namespace", c.Namespace}, args...)...)
	lab.RequireSuccess(c.t, fmt.Sprint("kubectl ", args), result.Err())
	return result.Stdout
}

// RenderManifest returns the manifest of the resource with spec, which is one line of YAML.
func (c *Cluster) RenderManifest(spec string) string {
	return fmt.Sprintf("apiVersion: quorate.io/v1alpha1\nkind: EtcdCluster\nmetadata: {namespace: %s, name: %s}\nspec: %s\n", c.Namespace, c.Name, spec)
}

// Apply creates or changes the resource.
func (c *Cluster) Apply(spec string) {
	c.t.Helper()
	c.RunKubectl("apply", "-f", c.WriteManifest(c.RenderManifest(spec)))
}

// APIPath returns the URL path of the resource.
func (c *Cluster) APIPath() string {
	return "/apis/quorate.io/v1alpha1/namespaces/" + c.Namespace + "/etcdclusters/" + c.Name
}

// Get reads the resource.
func (c *Cluster) Get() *v1alpha1.EtcdCluster {
	c.t.Helper()
	response, err := c.Server.OpenResponse(c.ctx, http.MethodGet, c.APIPath(), "")
	lab.RequireSuccess(c.t, "reading the resource", err)
	defer response.Close()
	var resource v1alpha1.EtcdCluster
	lab.RequireSuccess(c.t, "decoding the resource", json.NewDecoder(response).Decode(&resource))
	return &resource
}

// AwaitCondition waits until the operator has observed the latest spec and condition has the given reason.
func (c *Cluster) AwaitCondition(condition, reason string) *v1alpha1.EtcdCluster {
	c.t.Helper()
	var resource *v1alpha1.EtcdCluster
	lab.WaitUntil(c.t, fmt.Sprintf("%s of %s/%s to be %s", condition, c.Namespace, c.Name, reason), func() error {
		resource = c.Get()
		if actual := meta.FindStatusCondition(resource.Status.Conditions, condition); actual == nil || actual.Reason != reason || actual.ObservedGeneration != resource.Generation {
			return fmt.Errorf("the condition is %+v, and the members are %+v", actual, resource.Status.Members)
		}
		return nil
	})
	return resource
}

// AwaitReady waits until the Ready condition has the reason Healthy.
func (c *Cluster) AwaitReady() *v1alpha1.EtcdCluster {
	c.t.Helper()
	return c.AwaitCondition(v1alpha1.ConditionReady, "Healthy")
}

// Pod returns the most recently started Pod with the given ordinal.
func (c *Cluster) Pod(ordinal int) *Pod {
	return c.Node.Pod(c.Namespace, fmt.Sprint(c.Name, "-", ordinal))
}

// SaveSecret writes the entries of the Secret name to a new directory, and returns its path.
func (c *Cluster) SaveSecret(name string) string {
	c.t.Helper()
	secret, err := c.API.CoreV1().Secrets(c.Namespace).Get(c.ctx, name, metav1.GetOptions{})
	lab.RequireSuccess(c.t, "reading the Secret "+name, err)
	dir, err := os.MkdirTemp(c.ClientHost.Dir, name)
	lab.RequireSuccess(c.t, "creating a directory", err)
	for name, content := range secret.Data {
		lab.RequireSuccess(c.t, "saving "+name, os.WriteFile(filepath.Join(dir, name), content, 0o600))
	}
	return dir
}

// SaveClientFiles writes the entries of the client Secret to files, as an application would mount them.
func (c *Cluster) SaveClientFiles() pki.ClientFiles {
	c.t.Helper()
	dir := c.SaveSecret(c.Name + "-client")
	return pki.ClientFiles{CA: filepath.Join(dir, "ca.crt"), Cert: filepath.Join(dir, "tls.crt"), Key: filepath.Join(dir, "tls.key")}
}

// LoadClientConfig returns the TLS config and endpoint that an application uses: the client Secret, and the Service
// NAME-client.
func (c *Cluster) LoadClientConfig() (_ *tls.Config, endpoint string) {
	c.t.Helper()
	endpoint = fmt.Sprintf("%s-client.%s.svc.%s:2379", c.Name, c.Namespace, Domain)
	if c.Get().Spec.TLS.Disabled {
		return nil, "http://" + endpoint
	}
	config, err := c.SaveClientFiles().Load()
	lab.RequireSuccess(c.t, "loading the client Secret", err)
	return config, "https://" + endpoint
}
