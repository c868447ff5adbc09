package bootstrap

import (
	"slices"

	"github.com/quorate-io/quorate/internal/cluster"
	"github.com/quorate-io/quorate/internal/reason"
)

// checkHistory keeps an empty cluster from taking the place of one that has existed. Otherwise machines that lost
// their disks would serve an empty cluster where a backup could be restored.
func (p *Planner) checkHistory() reason.Reason {
	v := p.v
	if backup := v.Reports.LatestBackup(); backup != nil {
		return reason.BackupsExist.With(reason.Args{Name: backup.Name})
	}
	isRecordLater := v.Config.Publishes && v.Zone.Record != nil && v.Zone.Record.Generation > 1
	switch own := v.Self.Backups; {
	case isRecordLater || v.Reports.Any(func(r *cluster.Report) bool { return r.State.Generation > 1 }):
		return reason.EarlierGenerationExisted.New()
	case v.Config.BacksUp && own.ListError != "":
		return reason.StoreUnreadable.New(reason.External(own.ListError))
	case v.Config.BacksUp && !own.Listed:
		return reason.StoreNotListed.New()
	case v.Config.AwaitsRestore && !v.Self.MayBootstrap:
		return reason.AwaitingRestore.New()
	}
	return reason.None
}

// checkPeers requires that all machines agree on the settings, and that none has data.
func (p *Planner) checkPeers() reason.Reason {
	v := p.v
	for _, peer := range v.Peers {
		isListed := slices.Contains(v.Config.Listed, peer.Addr)
		if peer.Mismatch && isListed {
			return reason.PeerMismatch.With(reason.Args{Machine: v.FormatAddr(peer.Addr), Detail: peer.Error})
		}
		if !v.IsFresh(peer) {
			continue
		}
		r := peer.Report
		args, hasSameNaming := reason.Args{Machine: r.Machine.String()}, r.Settings.Naming == v.Config.Naming
		if difference := compareSettings(v.Config.Settings, r.Settings); difference.IsSet() && (isListed || hasSameNaming) {
			return reason.PeerDisagrees.With(args, difference)
		}
		if hasSameNaming && !r.Data.IsEmpty() {
			return reason.PeerHasUnknownData.With(args)
		}
	}
	return reason.External(v.Zone.RecordError)
}

func compareSettings(own, other cluster.Settings) reason.Reason {
	switch {
	case own.Naming != other.Naming:
		return reason.External(own.Naming.Difference(other.Naming))
	case own.Size != other.Size:
		return reason.FlagDiffers.With(reason.Args{Name: "--size", Count: own.Size, Total: other.Size})
	case own.Publishes != other.Publishes:
		return reason.FlagOnOneSide.With(reason.Args{Name: "--dns"})
	case own.NoSwap != other.NoSwap:
		return reason.ProvidersDiffer.New()
	case own.BacksUp != other.BacksUp:
		return reason.FlagOnOneSide.With(reason.Args{Name: "--backup"})
	case own.Expect != other.Expect:
		return reason.FlagDiffers.With(reason.Args{Name: "--expect", Count: own.Expect, Total: other.Expect})
	}
	return reason.None
}

func (p *Planner) checkPlatform() reason.Reason {
	switch v := p.v; {
	case !v.Config.HasPlatform():
		return reason.None
	case v.Platform.Failure != "":
		return reason.ListingFailed.New(reason.External(v.Platform.Failure))
	case v.Platform.ListedAt.IsZero():
		return reason.NotListedYet.New()
	case v.Config.Size == 0:
		return reason.NoDesiredCapacity.New()
	}
	return p.checkVolumes()
}

// checkVolumes keeps machines on empty volumes from bootstrapping beside the volumes of a cluster that is down.
// An operator's `quorate found` overrides it.
func (p *Planner) checkVolumes() reason.Reason {
	v := p.v
	switch own := v.Config.Placement.Volume; {
	case own == "", v.Self.MayBootstrap:
		return reason.None
	case !v.Platform.HasVolume(own):
		return reason.OwnVolumeNotListed.With(reason.Args{Name: string(own)})
	}
	for _, volume := range v.Platform.Volumes {
		mayHoldData := volume.Used || !volume.Free
		if mayHoldData && !v.Reports.Any(func(r *cluster.Report) bool { return r.Placement.Volume == volume.ID }) {
			return reason.VolumeMayHoldCluster.With(reason.Args{Name: string(volume.ID)})
		}
	}
	return reason.None
}

// findNeedForRequest returns why only an operator can know that the cluster is new, or the zero Reason if the agents can.
func (p *Planner) findNeedForRequest() reason.Reason {
	switch v := p.v; {
	case v.Self.MayBootstrap:
		return reason.None
	case v.FindUnmanagedEtcd().IsSet():
		return reason.NeedsBootstrapRequest.New(reason.BesideUnmanagedEtcd.New(v.FindUnmanagedEtcd()))
	case v.Config.Publishes && v.Zone.Record == nil && p.hasSRVRecords():
		return reason.NeedsBootstrapRequest.New(reason.SRVWithoutRecord.With(reason.Args{Name: v.Config.Naming.Domain}))
	case v.Config.BacksUp && v.Self.Backups.Missing:
		return reason.NeedsBootstrapRequest.New(reason.BackupDirMissing.New())
	case v.Config.Publishes, v.Config.BacksUp:
		return reason.None
	}
	return reason.NeedsBootstrapRequest.New(reason.NoDurableRecord.New())
}

func (p *Planner) hasSRVRecords() bool {
	n := p.v.Config.Naming
	return slices.ContainsFunc([]string{n.PeerSRV(), n.ClientSRV(), n.AgentSRV()}, func(name string) bool { return len(p.v.Zone.Sets.Targets(name)) > 0 })
}
