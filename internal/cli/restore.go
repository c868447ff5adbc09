package cli

import (
	"context"
	"fmt"
	"os"

	"github.com/urfave/cli/v3"

	"github.com/quorate-io/quorate/internal/admin"
	"github.com/quorate-io/quorate/internal/backup"
	"github.com/quorate-io/quorate/internal/plan/messages"
	"github.com/quorate-io/quorate/internal/reason"
	"github.com/quorate-io/quorate/internal/recovery"
)

const isolatedFlag = "isolated"

func newRestoreCommand() *cli.Command {
	force := &cli.BoolFlag{Name: forceFlag, Usage: "restore even if the cluster is serving, quorum could return, or the takeover check is not possible"}
	isolated := &cli.BoolFlag{Name: isolatedFlag, Usage: "for a drill: start a separate cluster that never writes DNS records or backups"}
	return &cli.Command{
		Name:      "restore",
		Usage:     "restore the whole cluster from a backup; old data is quarantined",
		ArgsUsage: "latest|NAME|FILE",
		Flags:     newOperationFlags(append(newStoreFlags(), newIdentityFlag(), isolated, force)...),
		Action:    runRestore,
	}
}

// restoreOptions are the argument and the flags of `quorate restore`.
type restoreOptions struct {
	requested, identities   string
	force, isolated, dryRun bool
}

func readRestoreOptions(cmd *cli.Command) (restoreOptions, error) {
	if cmd.Args().Len() != 1 || cmd.Args().First() == "" {
		return restoreOptions{}, usageErrorf("give one backup: latest, its name from `quorate backup list`, or a file")
	}
	identities, err := readIdentities(cmd)
	return restoreOptions{
		requested: cmd.Args().First(), identities: identities,
		force: cmd.Bool(forceFlag), isolated: cmd.Bool(isolatedFlag), dryRun: cmd.Bool(dryRunFlag),
	}, err
}

func runRestore(ctx context.Context, cmd *cli.Command) error {
	options, err := readRestoreOptions(cmd)
	if err != nil {
		return err
	}
	// Resolve the backup only once, so that the one shown is restored even if a newer one appears while the prompt is
	// open.
	var ref *backupRef
	return runOperation(ctx, cmd, func(s admin.ReportSet) (op admin.Operation, err error) {
		if ref == nil {
			found, err := findBackup(ctx, cmd, options.requested, s.AuthoritativeReport().Settings.Naming)
			if err != nil {
				return op, err
			}
			ref = &found
		}
		if ref.Encrypted && options.identities == "" {
			return op, fmt.Errorf("%s: %w; no data was changed", ref.Name, backup.ErrNeedsIdentity)
		}
		if op, err = s.Restore(ref.toSource(options), options.force); err != nil {
			return op, err
		}
		if options.dryRun {
			op.Plan += "\nThe backup was read, and is intact."
		}
		return op, ref.checkRestorable(ctx, options, op.Capacity())
	})
}

// checkRestorable rejects a backup that exceeds capacity. In a dry run no agent reads the backup, so it is verified too.
func (b backupRef) checkRestorable(ctx context.Context, options restoreOptions, capacity recovery.Capacity) error {
	databaseBytes, err := b.measureDatabase(ctx, options, capacity.MaxBytes)
	if err == nil && options.dryRun && !capacity.Check(databaseBytes).IsSet() {
		_, databaseBytes, err = b.verify(ctx, options.identities)
	}
	if blocker := capacity.Check(databaseBytes); err == nil && blocker.IsSet() {
		return messages.AsError(reason.NothingChanged.New(blocker))
	}
	return err
}

// measureDatabase returns zero for a pipe, which can be read only once, and outside a dry run for a stored backup, which
// would be downloaded twice. The agent that stages those stops at maxBytes, before the commit.
func (b backupRef) measureDatabase(ctx context.Context, options restoreOptions, maxBytes int64) (int64, error) {
	if b.store == nil {
		if info, err := os.Stat(b.Name); err != nil || !info.Mode().IsRegular() {
			return 0, err
		}
	} else if !options.dryRun {
		return 0, nil
	}
	content, err := b.open(ctx)
	if err != nil {
		return 0, err
	}
	defer content.Close()
	return backup.MeasureDatabase(ctx, content, options.identities, maxBytes), nil
}

func (b backupRef) toSource(options restoreOptions) admin.Source {
	source := admin.Source{Backup: b.Backup, Identities: options.identities, Isolated: options.isolated}
	if b.store == nil {
		source.Backup = backup.DescribeFile(b.Name, options.identities)
	}
	if _, throughAgents := b.store.(admin.AgentStore); !throughAgents {
		source.Open = b.open
	}
	return source
}
