// Package command is the command line of quorate-operator.
package command

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"os"
	"os/signal"
	"strings"
	"syscall"

	"github.com/go-logr/logr"
	"github.com/miekg/dns"
	"github.com/urfave/cli/v3"
	"k8s.io/client-go/tools/clientcmd"
	"k8s.io/klog/v2"
	"sigs.k8s.io/controller-runtime/pkg/log"

	"github.com/quorate-io/quorate/internal/cluster"
	"github.com/quorate-io/quorate/internal/operator"
	"github.com/quorate-io/quorate/internal/operator/coreos"
	"github.com/quorate-io/quorate/internal/release"
	"github.com/quorate-io/quorate/internal/sanitize"
	"github.com/quorate-io/quorate/internal/textfile"
)

const maxManifestBytes = 4 << 20

// usageError makes the program exit with status 2.
type usageError struct{ error }

// Main runs the program with os.Args and returns its exit status.
func Main(args []string) int {
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	defer stop()
	err := newRootCommand().Run(ctx, args)
	if err == nil {
		return 0
	}
	fmt.Fprintln(os.Stderr, "quorate-operator:", sanitize.Line(err.Error()))
	if _, usage := errors.AsType[usageError](err); usage {
		return 2
	}
	return 1
}

func newRootCommand() *cli.Command {
	onUsageError := func(_ context.Context, cmd *cli.Command, err error, _ bool) error {
		return usageError{fmt.Errorf("%w: see `%s --help`", err, cmd.FullName())}
	}
	return &cli.Command{
		Name: "quorate-operator", Usage: "run EtcdClusters on Kubernetes", Version: release.Version(), Action: runOperator, OnUsageError: onUsageError,
		Flags: []cli.Flag{
			&cli.StringFlag{Name: "kubeconfig", Local: true, TakesFile: true, Usage: "reach the API server as `FILE` says (default: as kubectl does, or as the Pod's service account)"},
			&cli.StringFlag{Name: "namespace", Local: true, Usage: "watch only this `NAMESPACE`"},
			&cli.StringFlag{Name: "image", Local: true, Value: "quorate:dev", Usage: "the `IMAGE` of members whose spec names none"},
			&cli.StringFlag{Name: "cluster-domain", Local: true, Usage: "Kubernetes' DNS `DOMAIN` (default: from the search list in /etc/resolv.conf, else cluster.local)"},
			&cli.StringFlag{Name: "health-listen", Local: true, Usage: "serve /healthz on `ADDR`"},
			&cli.StringFlag{Name: "metrics-listen", Local: true, Usage: "serve the operator's own /metrics on `ADDR`"},
		},
		Commands: []*cli.Command{{
			Name: "convert", ArgsUsage: "FILE", Action: runConvert, OnUsageError: onUsageError,
			Usage: "print the EtcdClusters of a CoreOS etcd-operator manifest as Quorate's, and name what is not carried over",
		}},
	}
}

func runOperator(ctx context.Context, cmd *cli.Command) error {
	if cmd.Args().Present() {
		return usageError{fmt.Errorf("unknown command %q: see `quorate-operator --help`", cmd.Args().First())}
	}
	domain := cluster.CanonicalName(cmd.String("cluster-domain"))
	if domain == "" {
		domain = detectClusterDomain("/etc/resolv.conf")
	}
	if !cluster.IsHostName(domain) {
		return usageError{fmt.Errorf("--cluster-domain %q is not a DNS name, such as cluster.local", domain)}
	}
	rules := clientcmd.NewDefaultClientConfigLoadingRules()
	rules.ExplicitPath = cmd.String("kubeconfig")
	api, err := clientcmd.NewNonInteractiveDeferredLoadingClientConfig(rules, nil).ClientConfig()
	if clientcmd.IsEmptyConfig(err) {
		err = errors.New("not running in a Pod, and no kubeconfig specifies an API server: give --kubeconfig")
	}
	if err != nil {
		return usageError{err}
	}
	logger := logr.FromSlogHandler(slog.NewTextHandler(os.Stderr, nil))
	log.SetLogger(logger)
	klog.SetLogger(logger)
	return operator.Run(ctx, api, operator.Config{
		Image: cmd.String("image"), ClusterDomain: domain,
		Namespace: cmd.String("namespace"), HealthListen: cmd.String("health-listen"), MetricsListen: cmd.String("metrics-listen"),
	})
}

// detectClusterDomain returns DOMAIN from the search list in resolvConf, which in a Pod is NAMESPACE.svc.DOMAIN,
// svc.DOMAIN, DOMAIN. It defaults to cluster.local.
func detectClusterDomain(resolvConf string) string {
	if config, err := dns.ClientConfigFromFile(resolvConf); err == nil && len(config.Search) > 1 {
		if domain, inPod := strings.CutPrefix(cluster.CanonicalName(config.Search[1]), "svc."); inPod {
			return domain
		}
	}
	return "cluster.local"
}

func runConvert(_ context.Context, cmd *cli.Command) error {
	if cmd.NArg() != 1 {
		return usageError{errors.New("give one manifest, or - for standard input")}
	}
	path := cmd.Args().First()
	if path == "-" {
		path = "/dev/stdin"
	}
	text, err := textfile.Read(path, maxManifestBytes)
	if err != nil {
		return usageError{err}
	}
	manifest, warnings, err := coreos.Convert(text)
	if err != nil {
		return usageError{fmt.Errorf("%s: %w", path, err)}
	}
	for _, warning := range warnings {
		fmt.Fprintln(cmd.ErrWriter, sanitize.Line(warning))
	}
	_, err = fmt.Fprint(cmd.Writer, manifest)
	return err
}
