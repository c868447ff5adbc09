package kubeadm

import (
	"cmp"
	"encoding/json"
	"net/netip"
	"slices"
	"strings"
	"text/template"

	"github.com/quorate-io/quorate/internal/pki"
)

// Pod describes the gateway's static Pod.
type Pod struct {
	// Image has quorate on its PATH. If it is empty, the node's own Binary runs in the pause image.
	Image, Binary string
	// PauseTag is the pause image's version.
	PauseTag string
	// Listen and Metrics are addresses of the node.
	Listen, Metrics netip.AddrPort
	// Flags holds additional flags for the gateway.
	Flags []string
}

// pauseImage contains only one file, so any statically linked program can run in it.
const pauseImage = "/pause:"

// DefaultPauseTag is the tag that kubeadm 1.34 pulls, so a registry mirror that was populated for kubeadm has it.
const DefaultPauseTag = "3.10.1"

// The Pod mounts the three files and not their directory, which also contains the cluster's CA keys.
var podTemplate = template.Must(template.New("pod").Funcs(template.FuncMap{"quote": quoteJSON}).Parse(
	`# Written by quorate kubeadm. Every control plane node needs it in /etc/kubernetes/manifests.
apiVersion: v1
kind: Pod
metadata:
  name: quorate-gateway
  namespace: kube-system
  labels:
    component: quorate-gateway
    tier: control-plane
spec:
  hostNetwork: true
  dnsPolicy: Default
  priority: 2000001000
  priorityClassName: system-node-critical
  containers:
    - name: gateway
      image: {{quote .Image}}
      command:
{{- range .Command}}
        - {{quote .}}
{{- end}}
      resources:
        requests:
          cpu: 100m
          memory: 64Mi
      livenessProbe:
        httpGet:
          host: {{quote .Metrics.Addr.String}}
          port: {{.Metrics.Port}}
          path: /livez
        timeoutSeconds: 15
        failureThreshold: 8
      securityContext:
        runAsUser: 0
        allowPrivilegeEscalation: false
        readOnlyRootFilesystem: true
        capabilities:
          drop: [ALL]
          # To read a key that belongs to another user, as the API server can.
          add: [DAC_OVERRIDE]
        seccompProfile:
          type: RuntimeDefault
{{- if .Files}}
      volumeMounts:
{{- range $i, $file := .Files}}
        - name: file-{{$i}}
          mountPath: {{quote $file}}
          readOnly: true
{{- end}}
  volumes:
{{- range $i, $file := .Files}}
    - name: file-{{$i}}
      hostPath:
        path: {{quote $file}}
        type: File
{{- end}}
{{- end}}
`))

// IsManifest reports whether text is a manifest from RenderManifest, even if the user has edited it.
func IsManifest(text []byte) bool {
	documents, err := parseDocuments(string(text))
	return err == nil && len(documents) == 1 && lookupText(lookupNode(documents[0], "metadata"), "name") == "quorate-gateway"
}

func quoteJSON(text string) (string, error) {
	quoted, err := json.Marshal(text)
	return string(quoted), err
}

// RenderManifest returns the manifest of the static Pod that serves the config's endpoints.
func (c *Config) RenderManifest(pod Pod) (string, error) {
	program, files := "quorate", []string{c.Files.CA, c.Files.Cert, c.Files.Key}
	if pod.Image == "" {
		program, files = pod.Binary, append(files, pod.Binary)
	}
	command := []string{
		program, "gateway", "--endpoints=" + c.Endpoints.String(),
		"--listen=" + pod.Listen.String(), "--metrics-listen=" + pod.Metrics.String(),
	}
	command = slices.Concat(command, formatTLSFlags(c.Files), pod.Flags)
	for i, arg := range command {
		command[i] = strings.ReplaceAll(arg, "$", "$$") // The kubelet would expand $(NAME).
	}
	slices.Sort(files)
	var manifest strings.Builder
	err := podTemplate.Execute(&manifest, struct {
		Image          string
		Command, Files []string
		Metrics        netip.AddrPort
	}{
		Image: cmp.Or(pod.Image, c.ImageRepository+pauseImage+pod.PauseTag), Command: command, Metrics: pod.Metrics,
		Files: slices.DeleteFunc(slices.Compact(files), func(file string) bool { return file == "" }),
	})
	return manifest.String(), err
}

func formatTLSFlags(files pki.ClientFiles) []string {
	var flags []string
	if files.CA != "" {
		flags = append(flags, "--cacert="+files.CA)
	}
	if files.Cert != "" {
		flags = append(flags, "--cert="+files.Cert, "--key="+files.Key)
	}
	return flags
}
