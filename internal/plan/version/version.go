// Package version decides which etcd versions may start on a member's data, or join a cluster.
package version

import (
	"slices"

	"github.com/quorate-io/quorate/internal/cluster"
	"github.com/quorate-io/quorate/internal/plan/view"
	"github.com/quorate-io/quorate/internal/reason"
)

// memberVersion is the version that one member last ran.
type memberVersion struct {
	name    string
	version cluster.Version
}

// listVersions returns the known versions of all members except the one in slot except. A member that has not
// started yet counts with the version that it would start as.
func listVersions(v *view.View, except cluster.Slot) []memberVersion {
	var known []memberVersion
	for _, m := range v.Membership().Members {
		text := v.State.ClusterState.Versions[m.ID]
		if r := v.MemberReport(m.ID); text == "" && r != nil && r.Data == cluster.DataPrepared {
			text = r.Etcd.Version
		}
		if parsed := cluster.ParseVersion(text); parsed.IsKnown() && (m.Slot != except || except == cluster.NoSlot) {
			known = append(known, memberVersion{v.Name(m), parsed})
		}
	}
	return known
}

// CheckOwnBinary returns why this assigned member must not start etcd next, or the zero Reason.
func CheckOwnBinary(v *view.View, next cluster.Version) reason.Reason {
	switch {
	case v.Data == cluster.DataWritten:
		return checkData(v, next)
	case v.IsInitialMember(v.State.Member()):
		// A new cluster takes the version of its oldest initial member.
		return checkUpgrade(next, listVersions(v, v.State.Assignment.Slot))
	}
	return checkJoin(next, listVersions(v, v.State.Assignment.Slot))
}

// CheckSpare returns why the etcd of r could not join the members other than the one in slot, or the zero Reason.
func CheckSpare(v *view.View, slot cluster.Slot, r *cluster.Report) reason.Reason {
	if blocker := r.Maintenance.Blocker(); !r.IsAssigned() && blocker.IsSet() {
		return blocker
	}
	// An agent that does not know Record.Isolated would write backups and DNS records.
	if v.State.IsIsolated() && r.Protocol < cluster.Protocol {
		return reason.AgentOutdated.With(reason.Args{Machine: r.Machine.String()})
	}
	if next := cluster.ParseVersion(r.Etcd.Version); next.IsKnown() {
		return checkJoin(next, listVersions(v, slot))
	}
	return reason.None
}

// CheckFollower returns why the etcd of r could not join a cluster that the etcd of first has started, or the zero Reason.
func CheckFollower(first, r *cluster.Report) reason.Reason {
	started, next := cluster.ParseVersion(first.Maintenance.Next), cluster.ParseVersion(r.Maintenance.Next)
	if !started.IsKnown() || !next.IsKnown() {
		return reason.None
	}
	return checkJoin(next, []memberVersion{{first.Machine.String(), started}})
}

// HasPendingUpgrade reports whether the next start of the member of r would change its minor version.
func HasPendingUpgrade(r *cluster.Report) bool {
	return cluster.ParseVersion(r.Maintenance.Next).Minor != cluster.ParseVersion(r.Etcd.Version).Minor
}

// IsFirstToUpgrade reports whether this member would be the first to leave a minor version.
func IsFirstToUpgrade(v *view.View) bool {
	next, members := cluster.ParseVersion(v.Binary.Version).Minor, listVersions(v, cluster.NoSlot)
	return v.Data == cluster.DataWritten && len(members) > 0 && !slices.ContainsFunc(members, func(m memberVersion) bool { return m.version.Minor >= next })
}

// checkData needs no peer: the data records its minor version, and the agent's state records which patches ran.
func checkData(v *view.View, next cluster.Version) reason.Reason {
	format, members := v.DataFormat, listVersions(v, cluster.NoSlot)
	if format == 0 && len(members) > 0 {
		// etcd decides a new cluster's version only seconds after all its members have connected.
		format = findOldest(members).Minor
	}
	own := cluster.ParseVersion(v.State.ClusterState.Versions[v.State.Member()])
	switch tooNew := checkUpgrade(next, members); {
	case format > next.Minor:
		return reason.VersionOlderThanData.With(reason.Args{Version: next.String(), Count: format, Needed: format - 1})
	case own.Minor == next.Minor:
		// The member has already served with this minor version.
		return reason.None
	case tooNew.IsSet() || format == 0:
		return tooNew
	case next.Minor > format+1 && own.Minor > format:
		return reason.VersionAwaitsCluster.With(reason.Args{Version: next.String(), Count: own.Minor})
	case next.Minor > format+1:
		return reason.VersionSkipsData.With(reason.Args{Version: next.String(), Count: format, Required: cluster.MinUpgradeVersion(format + 1).String()})
	case next.Minor > format && len(members) == 0 && v.Membership().Index > 0:
		return reason.VersionPatchUnknown.With(reason.Args{Version: next.String(), Required: cluster.MinUpgradeVersion(format).String()})
	}
	return reason.None
}

func findOldest(members []memberVersion) cluster.Version {
	return slices.MinFunc(members, func(a, b memberVersion) int { return a.version.Compare(b.version) }).version
}

func checkJoin(next cluster.Version, members []memberVersion) reason.Reason {
	if len(members) > 0 && next.Minor < findOldest(members).Minor {
		return reason.VersionOlderThanCluster.With(reason.Args{Version: next.String(), Count: findOldest(members).Minor})
	}
	return checkUpgrade(next, members)
}

func checkUpgrade(next cluster.Version, members []memberVersion) reason.Reason {
	for _, m := range members {
		code, required := reason.VersionPatchTooOld, cluster.MinUpgradeVersion(m.version.Minor)
		switch {
		case next.Minor > m.version.Minor+1:
			code, required = reason.VersionSkipsMinor, cluster.MinUpgradeVersion(m.version.Minor+1)
		case next.Minor <= m.version.Minor || m.version.Compare(required) >= 0:
			continue
		}
		return code.With(reason.Args{Version: next.String(), Member: m.name, Other: m.version.String(), Required: required.String()})
	}
	return reason.None
}
