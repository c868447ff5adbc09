package cli

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/urfave/cli/v3"

	"github.com/quorate-io/quorate/internal/pki"
	"github.com/quorate-io/quorate/internal/sanitize"
)

func newInitCommand() *cli.Command {
	return &cli.Command{
		Name:  "init",
		Usage: "create a cluster's CAs and its admin certificate",
		Description: "Run it once for the whole cluster, and copy the directory to each machine.\n" +
			"It only adds files that are missing, so it is safe to run again.",
		Flags: []cli.Flag{
			newRequiredPKIFlag("the `DIR` to write the certificates and keys to"),
			&cli.StringFlag{Name: "stock-ca", TakesFile: true, Usage: "when adopting a cluster: keep using its CA, which is ca.crt and ca.key in `DIR`"},
		},
		Action: func(_ context.Context, cmd *cli.Command) error {
			initPKI := pki.Init
			if unmanagedDir := cmd.String("stock-ca"); unmanagedDir != "" {
				initPKI = func(dir string, now time.Time) ([]pki.Pair, error) {
					return pki.InitFromUnmanaged(dir, unmanagedDir, now)
				}
			}
			pairs, err := initPKI(cmd.String("pki"), time.Now())
			if err != nil {
				return err
			}
			for _, pair := range pairs {
				printPair(cmd, pair)
			}
			fmt.Fprintln(cmd.Writer, "\nCopy the directory to each machine and give it to `quorate agent` as --pki. Anyone who has it controls the cluster.\n"+
				"An admin needs only ca.crt, client.crt and client.key. For an application, run `quorate cert NAME`.")
			return nil
		},
	}
}

func newRequiredPKIFlag(usage string) cli.Flag {
	flag := newPKIFlag(usage)
	flag.Required = true
	flag.Validator = func(dir string) error {
		if dir == "" {
			return errors.New("name a directory")
		}
		return nil
	}
	return flag
}

func printPair(cmd *cli.Command, pair pki.Pair) {
	verb := "Kept"
	if pair.Created {
		verb = "Created"
	}
	fmt.Fprintf(cmd.Writer, "%s %s and %s, valid until %s.\n",
		verb, sanitize.Line(pair.Cert), sanitize.Line(pair.Key), pair.Expires.Format(time.DateOnly))
}
