package kubeenv

import (
	"errors"
	"fmt"
	"maps"
	"net"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strconv"
	"strings"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/quorate-io/quorate/test/lab"
)

// entrypointScript runs as the first process of new PID and mount namespaces, and execs the container's command.
const entrypointScript = `root=$1; shift; mount -n -a -T "$root.fstab"; mount -n -o remount,bind,ro "$root"; exec chroot "$root" "$@"`

// prepareContainer builds the container's root and environment, and returns the command that runs it.
func (p *Pod) prepareContainer() []string {
	c, root := p.container(), p.Host.Path("root")
	lab.RequireSuccess(p.node.kubeEnv.t, "building a container", p.buildRoot(root))
	variables := p.resolveEnvVars()
	for _, name := range slices.Sorted(maps.Keys(variables)) {
		p.env = append(p.env, name+"="+variables[name])
	}
	var command []string
	for _, arg := range slices.Concat(c.Command, c.Args) {
		command = append(command, expandVarReferences(arg, variables))
	}
	return slices.Concat([]string{"unshare", "--mount", "--pid", "--fork", "sh", "-ec", entrypointScript, "enter", root}, p.buildSetprivCommand(), command)
}

func (p *Pod) buildSetprivCommand() []string {
	security := p.spec.Spec.SecurityContext
	groups := "--clear-groups"
	if security.FSGroup != nil {
		groups = fmt.Sprint("--groups=", *security.FSGroup)
	}
	return append([]string{
		"setpriv", fmt.Sprint("--reuid=", *security.RunAsUser), fmt.Sprint("--regid=", *security.RunAsGroup), groups, "--no-new-privs", "env", "-i",
	}, p.env...)
}

func (p *Pod) buildRoot(root string) error {
	fstab := fmt.Sprintf("%s %[1]s none bind\nproc %[1]s/proc proc defaults\n", root)
	writeFile := func(path, text string) error {
		path = filepath.Join(root, path)
		return errors.Join(os.MkdirAll(filepath.Dir(path), 0o755), os.WriteFile(path, []byte(text), 0o644))
	}
	addBindMount := func(from, to string, readOnly bool) error {
		fstab += fmt.Sprintf("%s %s none bind,%s\n", from, filepath.Join(root, to), map[bool]string{true: "ro", false: "rw"}[readOnly])
		if info, err := os.Stat(from); err == nil && info.IsDir() {
			return os.MkdirAll(filepath.Join(root, to), 0o755)
		}
		return writeFile(to, "")
	}
	namespace := p.spec.Namespace + ".svc." + Domain
	err := errors.Join(
		os.MkdirAll(filepath.Join(root, "proc"), 0o755), addBindMount("/dev/null", "/dev/null", false),
		writeFile("/etc/resolv.conf", fmt.Sprintf("nameserver %v\nsearch %s svc.%s %[3]s\noptions ndots:5\n", p.node.kubeEnv.Lab.DNS().IP, namespace, Domain)),
		writeFile("/etc/hosts", fmt.Sprintf("127.0.0.1 localhost\n%v %s.%s.%s %[2]s\n", p.Host.IP, p.spec.Name, p.spec.Spec.Subdomain, namespace)),
	)
	// The host's directories provide setpriv, and the C library for a build with cgo.
	for _, dir := range []string{"/usr", "/bin", "/lib", "/lib64"} {
		if _, statErr := os.Stat(dir); statErr == nil {
			err = errors.Join(err, addBindMount(dir, dir, true))
		}
	}
	for _, program := range p.node.image {
		err = errors.Join(err, addBindMount(program, "/image/"+filepath.Base(program), true))
	}
	for _, mount := range p.container().VolumeMounts {
		i := slices.IndexFunc(p.spec.Spec.Volumes, func(volume corev1.Volume) bool { return volume.Name == mount.Name })
		err = errors.Join(err, addBindMount(p.ensureVolumeDir(p.spec.Spec.Volumes[i]), mount.MountPath, mount.ReadOnly))
	}
	return errors.Join(err, os.WriteFile(root+".fstab", []byte(fstab), 0o600))
}

func (p *Pod) resolveEnvVars() map[string]string {
	kubeEnv := p.node.kubeEnv
	host, port, _ := net.SplitHostPort(kubeEnv.Server.Addr)
	variables := map[string]string{"PATH": "/image", "HOSTNAME": p.spec.Name, "KUBERNETES_SERVICE_HOST": host, "KUBERNETES_SERVICE_PORT": port}
	for _, from := range p.container().EnvFrom {
		secret, err := kubeEnv.API.CoreV1().Secrets(p.spec.Namespace).Get(kubeEnv.ctx, from.SecretRef.Name, metav1.GetOptions{})
		lab.RequireSuccess(kubeEnv.t, "reading envFrom", err)
		for name, value := range secret.Data {
			variables[from.Prefix+name] = string(value)
		}
	}
	for _, variable := range p.container().Env {
		variables[variable.Name] = expandVarReferences(variable.Value, variables)
		if from := variable.ValueFrom; from != nil {
			variables[variable.Name] = p.resolveFieldRef(from.FieldRef.FieldPath)
		}
	}
	return variables
}

// resolveFieldRef returns the downward API value for path.
func (p *Pod) resolveFieldRef(path string) string {
	switch label, isLabel := strings.CutPrefix(path, "metadata.labels['"); {
	case isLabel:
		return p.spec.Labels[strings.TrimSuffix(label, "']")]
	case path == "metadata.name":
		return p.spec.Name
	case path == "metadata.namespace":
		return p.spec.Namespace
	case path != "status.podIP":
		p.node.kubeEnv.t.Fatalf("the fake node does not support the field %s", path)
	}
	return p.Host.IP.String()
}

var varReferencePattern = regexp.MustCompile(`\$\$|\$\([^)]*\)`)

// expandVarReferences replaces $(NAME) and $$ as the kubelet does.
func expandVarReferences(text string, variables map[string]string) string {
	return varReferencePattern.ReplaceAllStringFunc(text, func(match string) string {
		if match == "$$" {
			return "$"
		}
		if value, defined := variables[match[2:len(match)-1]]; defined {
			return value
		}
		return match
	})
}

// Process returns the container's latest process. Its output is the container's log.
func (p *Pod) Process() *lab.Process { return p.process.Load() }

// PID returns the host PID of the container's first process, or 0 if it is not running.
func (p *Pod) PID() int {
	process := p.Process()
	for _, pid := range process.ChildPIDs() {
		if status, _ := os.ReadFile(fmt.Sprintf("/proc/%d/status", pid)); strings.Contains(string(status), fmt.Sprintf("\nPPid:\t%d\n", process.PID)) {
			return pid
		}
	}
	return 0
}

// Exec runs command in the container, as `kubectl exec` does.
func (p *Pod) Exec(command ...string) lab.Result {
	return p.Host.Run(slices.Concat([]string{"nsenter", "--target", strconv.Itoa(p.PID()), "--mount", "--pid", "--root", "--wd"}, p.buildSetprivCommand(), command)...)
}
