package cli

import (
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"strings"

	"github.com/urfave/cli/v3"

	"github.com/quorate-io/quorate/internal/backup"
	"github.com/quorate-io/quorate/internal/backup/backupname"
	"github.com/quorate-io/quorate/internal/cluster"
	"github.com/quorate-io/quorate/internal/etcd"
	"github.com/quorate-io/quorate/internal/plan/messages"
	"github.com/quorate-io/quorate/internal/textfile"
)

// This file contains helpers for the commands that read backups.

// backupStore is a store, read either directly or through an agent.
type backupStore interface {
	List(context.Context) ([]cluster.Backup, error)
	Read(ctx context.Context, name string) (io.ReadCloser, error)
}

// directStore is a backupStore that is read without an agent.
type directStore interface {
	DescribeEmptyListing(context.Context) string
}

func newStoreFlags() []cli.Flag {
	return []cli.Flag{
		&cli.StringFlag{Name: "backup", Usage: "read the store at `URL`, which needs no cluster (default: ask the agents)"},
		&cli.StringFlag{Name: "domain", Usage: "with --backup, use only the backups of the cluster with this `DOMAIN`"},
		&cli.StringFlag{Name: "discovery-srv-name", Usage: "with --domain, the agents' --discovery-srv-name `SUFFIX`"},
	}
}

func openStore(ctx context.Context, cmd *cli.Command) (backupStore, error) {
	if url := cmd.String("backup"); url != "" {
		store, err := backup.Open(url)
		if domain := cluster.CanonicalName(cmd.String("domain")); err == nil && domain != "" {
			return store.ForCluster(cluster.Naming{Domain: domain, Service: cluster.CanonicalName(cmd.String("discovery-srv-name"))}), nil
		}
		return store, asUsageError(err)
	}
	client, err := connectToAgents(ctx, cmd)
	if err != nil {
		return nil, err
	}
	reports, err := client.CollectClusterReports(ctx, readClusterID(cmd))
	if _, isOtherCluster := errors.AsType[messages.Error](err); isOtherCluster {
		return nil, err
	} else if err != nil {
		return nil, fmt.Errorf("%w, or give --backup to read the store itself", err)
	}
	return client.Store(reports)
}

// describeEmptyListing returns the text that follows "there are no backups" in a message about store.
func describeEmptyListing(ctx context.Context, store backupStore) string {
	if direct, ok := store.(directStore); ok {
		return direct.DescribeEmptyListing(ctx)
	}
	return "of this cluster in the agents' store"
}

// backupRef identifies a backup in a store or in a local file. For a file, only Name is set.
type backupRef struct {
	cluster.Backup
	// store is nil for a file.
	store backupStore
}

func (b backupRef) open(ctx context.Context) (io.ReadCloser, error) {
	if b.store == nil {
		return os.Open(b.Name)
	}
	return b.store.Read(ctx, b.Name)
}

// verify unpacks the backup in TMPDIR, and checks its checksums and its database. It also returns the database's size.
func (b backupRef) verify(ctx context.Context, identities string) (cluster.Backup, int64, error) {
	content, err := b.open(ctx)
	if err != nil {
		return cluster.Backup{}, 0, err
	}
	defer content.Close()
	dir, err := os.MkdirTemp("", "quorate-verify")
	if err != nil {
		return cluster.Backup{}, 0, err
	}
	defer os.RemoveAll(dir)
	db := filepath.Join(dir, "db")
	unpacked, err := backup.Unpack(ctx, content, identities, db)
	if err == nil {
		err = etcd.CheckDatabase(ctx, db)
	}
	if err != nil {
		return unpacked, 0, fmt.Errorf("%s: %w", b.Name, err)
	}
	info, err := os.Stat(db)
	if err != nil {
		return unpacked, 0, err
	}
	return unpacked, info.Size(), nil
}

// findBackup resolves requested to a local file, or else to a stored backup: the latest, or the one with that name,
// with or without its cluster prefix. targetCluster is the cluster that the backup is for, or zero. "latest" selects
// another cluster's backup only if --domain is set.
func findBackup(ctx context.Context, cmd *cli.Command, requested string, targetCluster cluster.Naming) (ref backupRef, err error) {
	ref.Name = requested
	isLatest := backupname.IsLatest(requested)
	switch info, err := os.Stat(requested); {
	case isLatest, errors.Is(err, fs.ErrNotExist) && backupname.IsName(requested):
	case errors.Is(err, fs.ErrNotExist):
		return ref, fmt.Errorf("there is no file called %s: give latest, a name from `quorate backup list`, or a file", requested)
	case err == nil && info.IsDir():
		return ref, fmt.Errorf("%s is a directory: give one file, or, for a directory of backups, give latest and --backup file:///DIR", requested)
	default:
		return ref, err
	}
	if ref.store, err = openStore(ctx, cmd); err != nil {
		return ref, err
	}
	if direct, ok := ref.store.(*backup.Store); ok && isLatest && targetCluster.Domain != "" {
		ref.store = direct.ForCluster(targetCluster)
	}
	stored, err := ref.store.List(ctx)
	if err != nil {
		return ref, err
	}
	switch ref.Backup, err = backupname.Resolve(stored, requested); {
	case errors.Is(err, backupname.ErrMixedClusters):
		return ref, usageErrorf("%w: choose one with --domain", err)
	case errors.Is(err, backupname.ErrNoBackups):
		return ref, fmt.Errorf("%w %s", err, describeEmptyListing(ctx, ref.store))
	}
	return ref, err
}

func newIdentityFlag() cli.Flag {
	return &cli.StringFlag{Name: "identity", TakesFile: true, Usage: "decrypt with the secret key in `FILE`, as age-keygen wrote it"}
}

// readIdentities returns the contents of the --identity file, or "" if the flag is not set.
func readIdentities(cmd *cli.Command) (string, error) {
	path := cmd.String("identity")
	switch {
	case path == "":
		return "", nil
	case strings.Contains(strings.ToUpper(path), "AGE-SECRET-KEY-"):
		return "", usageErrorf("--identity takes the name of the file that holds the key, not the key")
	}
	text, err := textfile.Read(path, 64<<10)
	if err != nil {
		return "", usageErrorf("--identity: %v", err)
	}
	return text, nil
}
