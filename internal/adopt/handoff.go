// Package adopt moves one member's data between an unmanaged etcd and a stopped agent. Package plan/adoption decides
// whether that is safe.
package adopt

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"path/filepath"

	"github.com/quorate-io/quorate/internal/cluster"
	"github.com/quorate-io/quorate/internal/etcd"
	"github.com/quorate-io/quorate/internal/host"
	"github.com/quorate-io/quorate/internal/plan/adoption"
	"github.com/quorate-io/quorate/internal/plan/messages"
)

// ConfirmFunc shows plan to the operator, and reports whether it was confirmed.
type ConfirmFunc func(plan string) (bool, error)

// handoff moves one member's data between an unmanaged etcd's directory and a stopped agent's.
// Whichever of the two lacks the data is fenced, so that neither program can start without it.
type handoff struct {
	*host.Host
	unmanaged etcd.DataDir
	confirm   ConfirmFunc
}

func openHandoff(ctx context.Context, config host.Config, unmanagedDir string, confirm ConfirmFunc) (handoff, error) {
	unmanagedDir, err := filepath.Abs(unmanagedDir)
	h := handoff{host.New(config, slog.New(slog.DiscardHandler)), etcd.DataDir(unmanagedDir), confirm}
	if err == nil {
		err = host.CheckMounted(config)
	}
	if err == nil && config.Volumes != nil {
		err = host.SettingError{Err: errors.New("--volumes would mount another disk over the adopted data: adopt without it")}
	}
	if err == nil {
		err = h.OpenDataDir(ctx)
	}
	if err == nil && !h.unmanaged.IsOnSameMount(h.DataDir.Etcd()) {
		err = fmt.Errorf("%s and --data-dir %s are on different mounts, and the data is moved, never copied: give a --data-dir beside that directory or inside it", h.unmanaged, h.DataDir.Path)
	}
	if err != nil {
		h.Close()
	}
	return h, err
}

// Member takes the next step in adopting the member in unmanagedDir, and returns the operator's next instruction.
// While its etcd runs, the step is to check and prepare. Once it has stopped, the step is to move the data.
func Member(ctx context.Context, config host.Config, unmanagedDir string, confirm ConfirmFunc) (string, error) {
	h, err := openHandoff(ctx, config, unmanagedDir, confirm)
	if err != nil {
		return "", err
	}
	defer h.Close()
	switch {
	case h.unmanaged.IsFenced() && h.DataDir.Etcd().ReadState() == cluster.DataWritten:
		return h.describeAdopted(), nil
	case h.unmanaged.ReadState() != cluster.DataWritten:
		return "", fmt.Errorf("%s has no etcd log in member/wal that this user can read: give etcd's --data-dir as --stock-data-dir; a separate --wal-dir must move there first", h.unmanaged)
	case h.DataDir.Stored != nil && h.DataDir.Stored.Assignment != nil && !h.DataDir.Etcd().IsFenced():
		return "", fmt.Errorf("--data-dir %s is that of member %s: give an empty directory", h.DataDir.Path, h.DataDir.Stored.Member())
	}
	identity, err := h.unmanaged.ReadIdentity()
	if err != nil {
		return "", err
	}
	if h.unmanaged.IsInUse() {
		return h.prepare(ctx, identity)
	}
	return h.moveData(identity)
}

func (h handoff) prepare(ctx context.Context, identity etcd.Identity) (string, error) {
	for _, check := range []func(context.Context) error{h.FindEtcd, h.CheckPKI, h.FindAddress} {
		if err := check(ctx); err != nil {
			return "", err
		}
	}
	sample, err := h.inspectUnmanaged(ctx, identity)
	if err != nil {
		return "", err
	}
	adopter := adoption.Adopter{
		Naming: h.Config.Naming, Version: h.Binary.Version, Quota: etcd.ParseQuota(h.Config.EtcdFlags),
		State: cluster.PersistentState{ID: host.NewDiskID()},
	}
	if stored := h.DataDir.Stored; stored != nil && stored.Member() == identity.Member {
		adopter.State = *stored
	}
	disk, blocker := adoption.Adopt(sample.Unmanaged, adopter)
	if blocker.IsSet() {
		return "", messages.AsError(blocker)
	}
	if isConfirmed, err := h.confirm(h.describePlan(sample, disk)); !isConfirmed {
		return "", err
	}
	// The fence comes first: with an assignment and no data, an agent would report the member lost.
	for _, write := range []func() error{
		h.DataDir.Create, h.DataDir.Etcd().CreateFence,
		func() error { return h.DataDir.WriteUnmanagedHosts(sample.hosts) },
		func() error { return h.DataDir.Write(disk) },
	} {
		if err := write(); err != nil {
			return "", err
		}
	}
	next := "\nPrepared. Now:\n1. Stop this machine's unmanaged etcd so that it stays stopped. With kubeadm, move etcd.yaml out of /etc/kubernetes/manifests.\n"
	if sample.onLoopback {
		next += fmt.Sprintf("   Then start `quorate gateway` on 127.0.0.1:%d at once, for this machine's clients.\n", h.Config.Naming.ClientPort)
	}
	return next + "2. Run this command again.", nil
}

func (h handoff) describePlan(sample unmanagedSample, disk cluster.PersistentState) string {
	self, _ := sample.Members.Find(sample.Member)
	text := fmt.Sprintf("Prepare %s to take over %s, member %s of cluster %s, as %s.\n"+
		"Its IDs, its data and its peer URL stay. Unmanaged etcd is not touched by this step.",
		h.DataDir.Path, self.Name, self.ID, sample.Cluster, h.Config.Naming.SlotHost(disk.Assignment.Slot))
	if voters := len(sample.Members.Members); voters < 3 {
		text += "\nThe cluster has no member to spare, so clients get NO SERVICE from when you stop etcd until the agent runs."
	}
	if sample.onLoopback {
		text += fmt.Sprintf("\nIt serves on 127.0.0.1:%d, as for kube-apiserver, and the agent will not: have a gateway ready to take that address.", h.Config.Naming.ClientPort)
	}
	if !etcd.HasCompactionFlag(h.Config.EtcdFlags) {
		text += "\nUnder an agent, etcd drops the history of keys after an hour, for good. To keep it, give the agent `-- --auto-compaction-retention=0`."
	}
	return text + "\nOf unmanaged etcd's own flags, only those that you give the agent after -- will apply."
}

func (h handoff) moveData(identity etcd.Identity) (string, error) {
	disk := h.DataDir.Stored
	if disk == nil || disk.Assignment == nil || identity != (etcd.Identity{Cluster: disk.ClusterState.Record.ClusterID, Member: disk.Member()}) {
		return "", fmt.Errorf("no etcd runs on %s, and the checks need it: start the unmanaged etcd, and run this again", h.unmanaged)
	}
	end, err := h.unmanaged.ReadLogPosition()
	if err != nil {
		return "", err
	}
	if blocker := adoption.CheckLog(string(h.unmanaged), end, *disk.Assignment); blocker.IsSet() {
		return "", messages.AsError(blocker)
	}
	isConfirmed, err := h.confirm(fmt.Sprintf("Move the data of member %s from %s to %s.\n"+
		"A file takes its place, and keeps unmanaged etcd from starting there. `quorate adopt undo` moves it back.", identity.Member, h.unmanaged, h.DataDir.Etcd()))
	if !isConfirmed {
		return "", err
	}
	return h.describeAdopted(), h.unmanaged.MoveDataTo(h.DataDir.Etcd())
}

func (h handoff) describeAdopted() string {
	return fmt.Sprintf("\nThe member's data is in %s. If the agent runs as another user, give it the directory with `chown -R`.\n"+
		"Now start `quorate agent` with these settings. `quorate status` then says what comes next.", h.DataDir.Etcd())
}

// HandBack gives a stopped agent's member to the unmanaged etcd whose directory is unmanagedDir, and says what the operator does then.
func HandBack(ctx context.Context, config host.Config, unmanagedDir string, confirm ConfirmFunc) (string, error) {
	h, err := openHandoff(ctx, config, unmanagedDir, confirm)
	if err != nil {
		return "", err
	}
	defer h.Close()
	next := fmt.Sprintf("\nThe member's data is in %s, and no agent can start on %s. Now stop any gateway that has unmanaged etcd's loopback address, and start unmanaged etcd.", h.unmanaged, h.DataDir.Path)
	own, disk := h.DataDir.Etcd(), h.DataDir.Stored
	switch {
	case own.IsFenced() && h.unmanaged.ReadState() == cluster.DataWritten:
		return next, nil
	case disk == nil || own.ReadState() != cluster.DataWritten:
		return "", fmt.Errorf("--data-dir %s holds no member's data, so there is nothing to hand back", h.DataDir.Path)
	}
	if err := messages.AsError(adoption.CheckHandBack(config.Naming, *disk)); err != nil {
		return "", err
	}
	isConfirmed, err := confirm(fmt.Sprintf("Move the data of member %s from %s back to %s.\n"+
		"The unmanaged etcd that you start on it must be of the minor version that the agent ran.", disk.Member(), own, h.unmanaged))
	if !isConfirmed {
		return "", err
	}
	return next, own.MoveDataTo(h.unmanaged)
}
