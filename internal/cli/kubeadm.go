package cli

import (
	"context"
	"debug/elf"
	"errors"
	"fmt"
	"io"
	"net/netip"
	"os"
	"path/filepath"
	"slices"
	"syscall"

	"github.com/urfave/cli/v3"

	"github.com/quorate-io/quorate/internal/atomicfile"
	"github.com/quorate-io/quorate/internal/gateway"
	"github.com/quorate-io/quorate/internal/kubeadm"
	"github.com/quorate-io/quorate/internal/pki"
	"github.com/quorate-io/quorate/internal/textfile"
)

// maxKubeadmSize is the size limit of a ConfigMap, where kubeadm stores its config.
const maxKubeadmSize = 1 << 20

func newKubeadmCommand() *cli.Command {
	return &cli.Command{
		Name:      "kubeadm",
		Usage:     "rewrite a kubeadm config whose etcd endpoint is srv://DOMAIN to use a local gateway",
		ArgsUsage: "FILE",
		Description: "Prints the config, pointed at a gateway on the node, and writes that gateway's static Pod.\n\n" +
			"  quorate kubeadm kubeadm.yaml --manifest /etc/kubernetes/manifests/quorate-gateway.yaml > ready.yaml\n" +
			"  kubeadm init --config ready.yaml",
		Flags: []cli.Flag{
			&cli.StringFlag{Name: "manifest", Required: true, TakesFile: true, Usage: "write the gateway's static Pod to `FILE`"},
			&cli.StringFlag{Name: "image", Usage: "run the gateway from `IMAGE`, which has quorate on its PATH, instead of from this executable"},
			&cli.StringFlag{Name: "pause-tag", Value: kubeadm.DefaultPauseTag, Usage: "`TAG` of the pause image in which this executable runs"},
			newListenFlag(),
			&cli.StringFlag{Name: "metrics-listen", Value: "127.0.0.1:23791", Validator: checkHostPort, Usage: "`HOST:PORT` of the gateway's metrics and probes"},
			newRouteFlag(), newCutAfterFlag(), newResolverFlag(), newServiceFlag(),
			&cli.BoolFlag{Name: "insecure", Usage: "the members use plain text"},
		},
		Action: runKubeadm,
	}
}

func runKubeadm(_ context.Context, cmd *cli.Command) error {
	config, err := readKubeadmConfig(cmd)
	if err != nil {
		return asUsageError(err)
	}
	pod, err := readPod(cmd)
	if err != nil {
		return asUsageError(err)
	}
	scheme := "https://"
	if cmd.Bool("insecure") {
		scheme = "http://"
	}
	rewritten, err := config.RewriteEndpoint(scheme + pod.Listen.String())
	if err != nil {
		return usageErrorf("%s: %w", cmd.Args().First(), err)
	}
	manifest, err := config.RenderManifest(pod)
	if err != nil {
		return err
	}
	path := cmd.String("manifest")
	if err := atomicfile.MkdirAll(filepath.Dir(path), 0o755); err != nil {
		return err
	}
	if err := atomicfile.WriteFile(path, []byte(manifest), 0o600); err != nil {
		return err
	}
	_, err = io.WriteString(cmd.Writer, rewritten)
	return err
}

func readKubeadmConfig(cmd *cli.Command) (*kubeadm.Config, error) {
	if cmd.NArg() != 1 {
		return nil, fmt.Errorf("give one kubeadm config file: %s", formatHelpHint(cmd))
	}
	path := cmd.Args().First()
	text, err := textfile.Read(path, maxKubeadmSize)
	if err != nil {
		return nil, err
	}
	config, err := kubeadm.Parse(text)
	if err != nil {
		return nil, fmt.Errorf("%s: %w", path, err)
	}
	switch hasFiles := config.Files != (pki.ClientFiles{}); {
	case hasFiles && cmd.Bool("insecure"):
		return nil, fmt.Errorf("--insecure means plain text, but %s gives certificates for etcd: drop one or the other", path)
	case config.Files.CA == "" && !cmd.Bool("insecure"):
		return nil, fmt.Errorf("%s has no etcd.external.caFile: add caFile, certFile and keyFile or, for members without TLS, --insecure", path)
	}
	switch old, err := os.ReadFile(cmd.String("manifest")); {
	case errors.Is(err, syscall.EISDIR):
		return nil, fmt.Errorf("--manifest %s is a directory: name a file in it, such as quorate-gateway.yaml", cmd.String("manifest"))
	case len(old) > 0 && !kubeadm.IsManifest(old):
		return nil, fmt.Errorf("--manifest %s exists and is not the gateway's Pod: choose another name, or remove it", cmd.String("manifest"))
	}
	config.Endpoints, err = parseEndpointList(cmd, config.Endpoints.Strings())
	return config, err
}

func readPod(cmd *cli.Command) (kubeadm.Pod, error) {
	pod := kubeadm.Pod{Image: cmd.String("image"), PauseTag: cmd.String("pause-tag"), Flags: []string{"--route=" + readChoiceFlag(cmd, "route")}}
	if cmd.Bool("insecure") {
		pod.Flags = append(pod.Flags, "--insecure")
	}
	if cutAfter := cmd.Duration("cut-after"); cutAfter != gateway.DefaultCutAfter {
		pod.Flags = append(pod.Flags, "--cut-after="+cutAfter.String())
	}
	if server := readResolverAddress(cmd); server != "" {
		pod.Flags = append(pod.Flags, "--resolver="+server)
	}
	var err error
	if pod.Listen, err = readNodeAddress(cmd, "listen"); err != nil {
		return pod, err
	}
	if pod.Metrics, err = readNodeAddress(cmd, "metrics-listen"); err != nil {
		return pod, err
	}
	if pod.Metrics == pod.Listen {
		return pod, fmt.Errorf("--listen and --metrics-listen are both %s: change one", pod.Listen)
	}
	if pod.Image == "" {
		pod.Binary, err = findStaticExecutable()
	}
	return pod, err
}

func readNodeAddress(cmd *cli.Command, flag string) (netip.AddrPort, error) {
	addr, err := netip.ParseAddrPort(cmd.String(flag))
	if err != nil || !addr.Addr().IsLoopback() || addr.Port() == 0 {
		return addr, fmt.Errorf("--%s must be a loopback address and a port, such as %s, since every control plane node uses the same address", flag, gatewayAddress)
	}
	return addr, nil
}

// findStaticExecutable returns the path of this executable. It fails unless the file is statically linked, and so can
// run in an image without a C library.
func findStaticExecutable() (string, error) {
	path, err := os.Executable()
	if err != nil {
		return "", err
	}
	if file, err := elf.Open(path); err == nil {
		defer file.Close()
		if !slices.ContainsFunc(file.Progs, func(p *elf.Prog) bool { return p.Type == elf.PT_INTERP }) {
			return path, nil
		}
	}
	return "", fmt.Errorf("%s is not a static Linux program, so the Pod cannot run it: build it with CGO_ENABLED=0, as `make build` does, or give --image", path)
}
