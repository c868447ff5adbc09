// Package kubeadm rewrites a kubeadm config whose etcd endpoint is srv://DOMAIN into one that kubeadm can use, and
// generates the static Pod of the gateway that serves the new endpoint.
package kubeadm

import (
	"cmp"
	"errors"
	"fmt"
	"path"
	"strings"

	"go.yaml.in/yaml/v3"

	"github.com/quorate-io/quorate/internal/pki"
	"github.com/quorate-io/quorate/srv"
)

// preflightCheck is the kubeadm check that connects to etcd before the kubelet has started any Pod, including the
// gateway's.
const preflightCheck = "ExternalEtcdVersion"

// Config is a user's kubeadm config.
type Config struct {
	Endpoints srv.List
	// Files holds the API server's etcd client files, which the gateway's probes also use.
	Files           pki.ClientFiles
	ImageRepository string

	text       string
	documents  []*yaml.Node
	endpoint   *yaml.Node
	apiVersion string
}

// Parse reads a config with one ClusterConfiguration, whose only external endpoint is srv://DOMAIN.
func Parse(text string) (*Config, error) {
	// kubeadm parses each document alone, so each may begin with a byte order mark.
	text = strings.ReplaceAll(text, "---\n\ufeff", "---\n")
	documents, err := parseDocuments(text)
	if err != nil {
		return nil, err
	}
	c := &Config{text: text, documents: documents}
	matches := c.findDocuments("ClusterConfiguration")
	switch {
	case len(matches) == 0:
		return nil, errors.New("it has no document of kind ClusterConfiguration: give the config for `kubeadm init`")
	case len(matches) > 1:
		return nil, fmt.Errorf("line %d: kubeadm takes only one ClusterConfiguration", matches[1].Line)
	}
	return c, c.readClusterConfiguration(matches[0])
}

func (c *Config) findDocuments(kind string) []*yaml.Node {
	var matches []*yaml.Node
	for _, document := range c.documents {
		if lookupText(document, "kind") == kind && strings.HasPrefix(lookupText(document, "apiVersion"), "kubeadm.k8s.io/") {
			matches = append(matches, document)
		}
	}
	return matches
}

func (c *Config) readClusterConfiguration(document *yaml.Node) error {
	c.apiVersion = lookupText(document, "apiVersion")
	c.ImageRepository = cmp.Or(lookupText(document, "imageRepository"), "registry.k8s.io")
	external := lookupNode(lookupNode(document, "etcd"), "external")
	endpoints := lookupNode(external, "endpoints")
	if endpoints == nil {
		return fmt.Errorf("line %d: the ClusterConfiguration has no etcd.external.endpoints: add it, with srv://DOMAIN as its one item", document.Line)
	}
	errNotSingleEndpoint := fmt.Errorf("line %d: etcd.external.endpoints must be a list with srv://DOMAIN as its one item", endpoints.Line)
	if endpoints.Kind != yaml.SequenceNode || len(endpoints.Content) != 1 || !strings.HasPrefix(strings.ToLower(endpoints.Content[0].Value), "srv://") {
		return errNotSingleEndpoint
	}
	if flag := findAPIServerFlag(document, "etcd-servers"); flag != nil {
		return fmt.Errorf("line %d: with etcd-servers among apiServer.extraArgs, the API server would not use the gateway: remove it", flag.Line)
	}
	c.endpoint = endpoints.Content[0]
	var err error
	if c.Endpoints, err = srv.Parse(c.endpoint.Value); err != nil {
		return fmt.Errorf("line %d: %w", c.endpoint.Line, err)
	}
	switch {
	case len(c.Endpoints.Fixed) > 0:
		return errNotSingleEndpoint
	case cmp.Or(external.Anchor, endpoints.Anchor) != "":
		return fmt.Errorf("line %d: etcd.external and its endpoints must have no anchor", endpoints.Line)
	}
	if merged := lookupNode(external, "<<"); merged != nil {
		return fmt.Errorf("line %d: write out the keys of etcd.external, without <<", merged.Line)
	}
	c.Files = pki.ClientFiles{CA: lookupText(external, "caFile"), Cert: lookupText(external, "certFile"), Key: lookupText(external, "keyFile")}
	for _, file := range []string{c.Files.CA, c.Files.Cert, c.Files.Key} {
		if file != "" && !path.IsAbs(file) {
			return fmt.Errorf("line %d: %q under etcd.external must be an absolute path", external.Line, file)
		}
	}
	if (c.Files.Cert == "") != (c.Files.Key == "") {
		return fmt.Errorf("line %d: etcd.external needs both certFile and keyFile, or neither", external.Line)
	}
	return nil
}

// findAPIServerFlag returns the entry called name in apiServer.extraArgs, or nil. extraArgs is a map up to v1beta3, and
// a list in later versions.
func findAPIServerFlag(document *yaml.Node, name string) *yaml.Node {
	flags := lookupNode(lookupNode(document, "apiServer"), "extraArgs")
	if flags == nil || flags.Kind != yaml.SequenceNode {
		return lookupNode(flags, name)
	}
	for _, flag := range flags.Content {
		if lookupText(flag, "name") == name {
			return flag
		}
	}
	return nil
}

// RewriteEndpoint returns the config with url, the gateway's URL, as the etcd endpoint, and with kubeadm's etcd
// preflight check disabled. All other text is unchanged.
func (c *Config) RewriteEndpoint(url string) (string, error) {
	edits := []edit{replaceScalar(c.endpoint, url)}
	nodeDocuments := c.findDocuments("InitConfiguration")
	hasInit := len(nodeDocuments) > 0
	for _, join := range c.findDocuments("JoinConfiguration") {
		if lookupNode(join, "controlPlane") != nil {
			nodeDocuments = append(nodeDocuments, join)
		}
	}
	for _, document := range nodeDocuments {
		edits = append(edits, addToList(document, []string{"nodeRegistration", "ignorePreflightErrors"}, preflightCheck)...)
	}
	text, err := applyEdits(c.text, edits)
	if err != nil {
		return "", fmt.Errorf("%w: write etcd.external.endpoints and nodeRegistration plainly, without anchors, tags or escapes", err)
	}
	if !hasInit {
		text = fmt.Sprintf("%s\n---\napiVersion: %q\nkind: InitConfiguration\nnodeRegistration:\n  ignorePreflightErrors: [%s]\n",
			strings.TrimSuffix(text, "\n"), c.apiVersion, preflightCheck)
	}
	return text, nil
}
