package cli

import (
	"context"
	"fmt"
	"slices"
	"text/tabwriter"
	"time"

	"github.com/dustin/go-humanize"
	"github.com/urfave/cli/v3"

	"github.com/quorate-io/quorate/internal/cluster"
	"github.com/quorate-io/quorate/internal/sanitize"
)

func newBackupCommand() *cli.Command {
	return &cli.Command{
		Name:  "backup",
		Usage: "take, list and check backups",
		Commands: []*cli.Command{{
			Name:        "now",
			Usage:       "have the agents take a backup, and wait until it is stored",
			Description: "quorate backup now --endpoints srv://etcd.example.org --pki /etc/quorate/pki",
			Flags:       append([]cli.Flag{newOutputFlag()}, newAgentClientFlags()...),
			Action:      runBackupNow,
		}, {
			Name:        "list",
			Usage:       "list the backups, oldest first",
			Description: "quorate backup list --backup s3://example-backups/etcd",
			Flags:       slices.Concat([]cli.Flag{newOutputFlag()}, newStoreFlags(), newAgentClientFlags()),
			Action:      listBackups,
		}, {
			Name:        "verify",
			Usage:       "read an entire backup, and verify its checksums and its database; needs space for the database in TMPDIR",
			ArgsUsage:   "[latest|NAME|FILE]",
			Description: "quorate backup verify latest --backup s3://example-backups/etcd --identity key.txt",
			Flags:       slices.Concat([]cli.Flag{newIdentityFlag(), newOutputFlag()}, newStoreFlags(), newAgentClientFlags()),
			Action:      verifyBackup,
		}},
	}
}

func runBackupNow(ctx context.Context, cmd *cli.Command) error {
	client, reports, err := collectAgentReports(ctx, cmd)
	if err != nil {
		return err
	}
	stored, err := client.BackUp(ctx, reports)
	if err != nil {
		return err
	}
	return printBackup(cmd, stored, "Stored "+stored.Name)
}

func printBackup(cmd *cli.Command, b cluster.Backup, message string) error {
	if isJSONOutput(cmd) {
		return printJSON(cmd, b)
	}
	_, err := fmt.Fprintf(cmd.Writer, "%s: revision %d, %s.\n", sanitize.Line(message), b.Revision, humanize.IBytes(uint64(b.Bytes)))
	return err
}

func listBackups(ctx context.Context, cmd *cli.Command) error {
	store, err := openStore(ctx, cmd)
	if err != nil {
		return err
	}
	stored, err := store.List(ctx)
	switch {
	case err != nil:
		return err
	case isJSONOutput(cmd):
		return printJSON(cmd, append([]cluster.Backup{}, stored...))
	case len(stored) == 0:
		_, err := fmt.Fprintf(cmd.Writer, "There are no backups %s.\n", sanitize.Line(describeEmptyListing(ctx, store)))
		return err
	}
	table := tabwriter.NewWriter(cmd.Writer, 0, 0, 2, ' ', 0)
	fmt.Fprintln(table, "TAKEN (UTC)\tGENERATION\tREVISION\tSIZE\tNAME")
	for _, b := range stored {
		fmt.Fprintf(table, "%s\t%d\t%d\t%s\t%s\n", b.TakenAt.UTC().Format(time.DateTime), b.Generation, b.Revision, humanize.IBytes(uint64(b.Bytes)), sanitize.Line(b.Name))
	}
	return table.Flush()
}

func verifyBackup(ctx context.Context, cmd *cli.Command) error {
	if cmd.Args().Len() > 1 {
		return usageErrorf("give one backup: latest, its name or a file")
	}
	identities, err := readIdentities(cmd)
	if err != nil {
		return err
	}
	located, err := findBackup(ctx, cmd, cmd.Args().First(), cluster.Naming{})
	if err != nil {
		return err
	}
	b, _, err := located.verify(ctx, identities)
	if err != nil {
		return err
	}
	return printBackup(cmd, b, located.Name+" is intact")
}
