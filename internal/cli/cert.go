package cli

import (
	"cmp"
	"context"
	"time"

	"github.com/urfave/cli/v3"

	"github.com/quorate-io/quorate/internal/pki"
)

const adminFlag = "admin"

func newCertCommand() *cli.Command {
	return &cli.Command{
		Name:      "cert",
		Usage:     "issue a client certificate",
		ArgsUsage: "NAME",
		Description: "Writes NAME.crt and NAME.key. With etcd auth on, NAME is the user.\n" +
			"It never overwrites files. To renew a certificate, move NAME.crt away first.",
		Flags: []cli.Flag{
			newRequiredPKIFlag("the `DIR` that holds ca.crt and ca.key"),
			&cli.BoolFlag{Name: adminFlag, Usage: "let the certificate send admin requests to agents"},
			&cli.DurationFlag{Name: "valid-for", Value: pki.DefaultClientLifetime, DefaultText: "5 years", Usage: "`DURATION` until it expires"},
			&cli.StringFlag{Name: "out-dir", TakesFile: true, Usage: "write to `DIR` instead of the --pki directory"},
		},
		Action: runCert,
	}
}

func runCert(_ context.Context, cmd *cli.Command) error {
	if cmd.NArg() != 1 {
		return usageErrorf("give one name, as in `quorate cert kube-apiserver --pki DIR`")
	}
	dir := cmd.String("pki")
	request := pki.ClientRequest{
		Name: cmd.Args().First(), Admin: cmd.Bool(adminFlag),
		Lifetime: cmd.Duration("valid-for"), OutDir: cmp.Or(cmd.String("out-dir"), dir),
	}
	if err := request.Validate(); err != nil {
		return asUsageError(err)
	}
	pair, err := pki.IssueClient(dir, request, time.Now())
	if err != nil {
		return err
	}
	printPair(cmd, pair)
	return nil
}
