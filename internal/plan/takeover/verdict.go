package takeover

import (
	"cmp"
	"net/netip"
	"slices"

	"github.com/quorate-io/quorate/internal/cluster"
	"github.com/quorate-io/quorate/internal/plan/step"
	"github.com/quorate-io/quorate/internal/plan/view"
	"github.com/quorate-io/quorate/internal/reason"
)

// inspect reports whether another set of machines may still use c. owner is their Owner document, or nil if they have
// published none, in which case they cannot reject a request.
func (m *Monitor) inspect(c *channel) (owner *cluster.Owner, isContested bool) {
	if c.name == cluster.ChannelDNS && !m.areNamesContested() {
		return nil, false
	}
	if c.owner == nil {
		return nil, m.isContestedWithoutOwner(c)
	}
	// A running cluster has already been checked against an earlier one, by its Change or by its bootstrap.
	relation := c.owner.Identity.RelationTo(m.cluster)
	isSuperseded := relation == cluster.Older || (relation == cluster.Foreign && m.created.Is(m.cluster))
	if m.role != Committer && isSuperseded {
		return nil, false
	}
	return c.owner, relation == cluster.Newer || m.mayHaveQuorum(c.owner.Voters)
}

// areNamesContested reports whether the slots' names lead to machines that could still be a quorum of their own.
func (m *Monitor) areNamesContested() bool {
	v, record := m.v, m.v.Zone.Record
	if !record.IsCommitted() || (m.role != Committer && !record.Identity().Is(m.cluster)) {
		return false
	}
	var published []cluster.LocationDigest
	for slot := range cluster.Slot(cluster.MaxSize) {
		var digest *cluster.LocationDigest
		for _, addr := range v.Zone.Sets.Addrs(v.Config.Naming.SlotHost(slot)) {
			if next := (cluster.LocationDigest{Addr: cluster.ShortHash(addr.String())}); digest == nil || m.isAccountedFor(next) {
				digest = &next
			}
		}
		if digest != nil {
			published = append(published, *digest)
		}
	}
	return m.mayHaveQuorum(published)
}

// isContestedWithoutOwner is for a channel whose Owner document is missing, or has not been read.
func (m *Monitor) isContestedWithoutOwner(c *channel) bool {
	v := m.v
	if m.role != Committer {
		// Backups do not say where their cluster runs, so the first leader that finds no document becomes the owner.
		return c.name == cluster.ChannelDNS && !m.created.Is(m.cluster)
	}
	if c.name == cluster.ChannelDNS {
		return true
	}
	latest := v.Reports.LatestBackup()
	// An empty store proves nothing to an agent that knows of a cluster: a partitioned follower whose store is not
	// mounted would recover, and then stop the majority.
	if latest == nil && !c.ownerReadAt.IsZero() && v.State.ClusterState == nil {
		return false
	}
	isOwnStore := v.State.ClusterState != nil && (latest == nil || latest.Identity().RelationTo(v.State.Identity()) != cluster.Foreign)
	if !isOwnStore || v.Desired().DisplacedBy != 0 || len(listOwnVoters(v)) == 0 {
		return true
	}
	return m.mayHaveQuorum(listOwnVoters(v))
}

// listOwnVoters returns the digests of the located voters of this agent's cluster.
func listOwnVoters(v *view.View) []cluster.LocationDigest {
	var voters []cluster.LocationDigest
	for _, voter := range v.Membership().Voters() {
		if v.IsLocated(voter.ID) {
			voters = append(voters, cluster.NewLocationDigest(v.Location(voter.ID).Machine, v.Location(voter.ID).Placement))
		}
	}
	return voters
}

// mayHaveQuorum reports whether the voters that this agent cannot account for are a majority.
func (m *Monitor) mayHaveQuorum(voters []cluster.LocationDigest) bool {
	unaccounted := view.Filter(voters, func(voter cluster.LocationDigest) bool { return !m.isAccountedFor(voter) })
	return len(voters) > 0 && len(unaccounted) >= cluster.Majority(len(voters))
}

// isAccountedFor reports whether voter cannot be running out of sight: an agent answers at its address or has its
// volume, its instance is terminated, or it is a current member of this running cluster.
func (m *Monitor) isAccountedFor(voter cluster.LocationDigest) bool {
	v := m.v
	matches := func(machine cluster.Machine, placement cluster.Placement) bool {
		hasVolume := voter.Volume != "" && voter.Volume == cluster.ShortHash(string(placement.Volume))
		return hasVolume || slices.ContainsFunc(machine.Addrs(), func(addr netip.Addr) bool { return voter.Addr == cluster.ShortHash(addr.String()) })
	}
	if v.Reports.Any(func(r *cluster.Report) bool { return matches(r.Machine, r.Placement) }) {
		return true
	}
	if state := v.State.ClusterState; state != nil {
		for _, location := range state.Locations {
			if (m.role != Committer || location.Terminated) && matches(location.Machine, location.Placement) {
				return true
			}
		}
	}
	return voter.Instance != "" && slices.ContainsFunc(v.Platform.Listing.Instances, func(i cluster.Instance) bool {
		return i.State == cluster.InstanceTerminated && voter.Instance == cluster.ShortHash(string(i.ID))
	})
}

// findContested reports whether any channel is contested. owner is the document of the first that has one.
func (m *Monitor) findContested() (owner *cluster.Owner, isContested bool) {
	for _, c := range m.channels {
		if found, contested := m.inspect(c); contested {
			owner, isContested = cmp.Or(owner, found), true
		}
	}
	return owner, isContested
}

// evaluate returns why the takeover must not happen yet, or the zero Reason if it may.
// The absence of a rejection counts only if the request was read back, after the wait, on every channel that the owner polls.
func (m *Monitor) evaluate() reason.Reason {
	v := m.v
	owner, isContested := m.findContested()
	switch {
	case !isContested, m.check != nil && m.check.hasPassed:
		return reason.None
	case m.check != nil && m.check.request.RejectedBy != 0:
		return reason.TakeoverRejected.With(reason.Args{ID: m.check.request.RejectedBy.String()})
	case m.role != Committer && v.Desired().DisplacedBy != 0:
		return reason.TakeoverRejected.With(reason.Args{ID: v.Desired().DisplacedBy.String()})
	case owner == nil || m.check == nil:
		return m.explainMissingOwner()
	case m.role != Committer && owner.Identity.RelationTo(m.cluster) == cluster.Newer:
		return reason.OwnedByLaterGeneration.With(reason.Args{Generation: uint64(owner.Identity.Generation)})
	}
	wait := computeWait(owner)
	var unverifiable reason.Reason
	for _, name := range owner.Channels {
		index := slices.IndexFunc(m.channels, func(c *channel) bool { return c.name == name })
		if index < 0 {
			unverifiable = reason.TakeoverUnverifiable.New(reason.ChannelNotConfigured.With(reason.Args{Name: string(name)}))
			continue
		}
		switch c := m.channels[index]; {
		case !c.requestedAt.IsZero() && c.requestReadAt.Sub(c.requestedAt) >= wait && c.failure == "":
			continue
		case c.failure != "" && v.Since(m.check.startedAt) >= wait:
			unverifiable = reason.TakeoverUnverifiable.New(reason.External(c.failure))
		default:
			return reason.TakeoverPending.With(reason.Args{ID: owner.Identity.ClusterID.String(), Duration: wait})
		}
	}
	return unverifiable
}

func (m *Monitor) explainMissingOwner() reason.Reason {
	for _, c := range m.channels {
		switch {
		case c.ownerReadAt.IsZero() && c.failure == "":
			return reason.TakeoverPending.New()
		case c.ownerReadAt.IsZero():
			return reason.TakeoverUnverifiable.New(reason.External(c.failure))
		}
	}
	return reason.TakeoverUnverifiable.New(reason.NoOwnerDocument.New())
}

// FindCommitBlocker returns why the Change must not be committed yet, or the zero Reason.
// Force overrides a check that cannot be made. Only Abandons overrides a rejection.
func (m *Monitor) FindCommitBlocker() reason.Reason {
	if m.role != Committer {
		return reason.None
	}
	isUnread := func(c *channel) bool { return c.doneAt.IsZero() }
	if slices.ContainsFunc(m.channels, isUnread) || !m.v.HasAskedAll() || m.v.Zone.DoneAt.IsZero() {
		return reason.TakeoverPending.New()
	}
	for _, c := range m.channels {
		// A generation that has no backup yet is known only from its Owner document. Its machines would return, and
		// replace a cluster that does not outrank it.
		if c.owner != nil && slices.Contains([]cluster.Relation{cluster.Newer, cluster.Conflicting}, c.owner.Identity.RelationTo(m.cluster)) {
			return reason.GenerationTaken.With(reason.Args{Generation: uint64(m.cluster.Generation)})
		}
	}
	switch verdict := m.evaluate(); {
	case verdict.Code == reason.TakeoverUnverifiable && m.change.Force:
		return reason.None
	case verdict.Code == reason.TakeoverRejected && m.check.request.RejectedBy == m.change.Abandons:
		return reason.None
	case verdict.Code == reason.TakeoverRejected:
		return reason.ChangeFailsTakeover.With(reason.Args{Name: "--force --cluster-id " + m.check.request.RejectedBy.String()}, verdict)
	case verdict.Code == reason.TakeoverUnverifiable:
		return reason.ChangeFailsTakeover.With(reason.Args{Name: "--force"}, verdict)
	default:
		return verdict
	}
}

// findBlocker returns why this running cluster must not write to c. Contested DNS names block the store too, because
// the store may have no Owner document yet.
func (m *Monitor) findBlocker(c *channel) reason.Reason {
	isBlocked := slices.ContainsFunc(m.channels, func(other *channel) bool {
		_, isContested := m.inspect(other)
		return isContested && (other == c || other.name == cluster.ChannelDNS)
	})
	if !isBlocked {
		return reason.None
	}
	if verdict := m.evaluate(); verdict.IsSet() {
		return reason.OwnedByOtherMachines.New(verdict)
	}
	return reason.None
}

// FindNamesBlocker returns why this running cluster must not write its DNS records, or the zero Reason.
func (m *Monitor) FindNamesBlocker() reason.Reason {
	if (m.role != Leader && m.role != Publisher) || len(m.channels) == 0 || m.channels[0].name != cluster.ChannelDNS {
		return reason.None
	}
	return m.findBlocker(m.channels[0])
}

// IsOwnerPending reports whether the leader has yet to try to publish its Owner document in DNS. The records do not
// count as checked until then, so that a cluster that was reported healthy can be restored without --force.
func (m *Monitor) IsOwnerPending() bool {
	return m.role == Leader && slices.ContainsFunc(m.channels, func(c *channel) bool { return c.name == cluster.ChannelDNS && m.isOwnerPending(c) })
}

func (m *Monitor) isOwnerPending(c *channel) bool {
	isPublished := c.owner != nil && c.owner.Identity.Is(m.cluster)
	return !isPublished && !c.hasWrittenOwner && c.failure == "" && m.describeOwner() != nil
}

// Status returns the agent's part in the takeover check, for its report.
func (m *Monitor) Status() cluster.Takeover {
	status := cluster.Takeover{OwnerGeneration: m.ownerGeneration}
	if m.v.Now.Before(m.warningEnd) {
		status.Warning = m.warning
	}
	if m.role != Leader || !m.v.Config.BacksUp {
		return status
	}
	switch store := m.channels[len(m.channels)-1]; {
	case store.ownerReadAt.IsZero() && store.failure != "":
		status.StoreBlocker = reason.External(store.failure)
	case m.findBlocker(store).IsSet():
		status.StoreBlocker = m.findBlocker(store)
	case store.ownerReadAt.IsZero() || m.isOwnerPending(store) || (m.v.Config.Publishes && m.v.Zone.DoneAt.IsZero()):
		status.StoreBlocker = reason.CheckingStoreOwner.New()
	}
	return status
}

// Decide makes the leader store a rejection, so that clones do not take over later while the original is briefly
// down. It clears the rejection once nothing is contested.
func (m *Monitor) Decide() (step.Decision, bool) {
	v := m.v
	if m.role != Leader || v.DiskError != "" {
		return step.Decision{}, false
	}
	desired, why := v.Desired(), reason.ClearingRejection.New()
	_, isContested := m.findContested()
	isKnown := !v.Zone.ReadAt.IsZero() && !slices.ContainsFunc(m.channels, func(c *channel) bool { return c.ownerReadAt.IsZero() })
	switch {
	case desired.DisplacedBy == 0 && m.check != nil && m.check.request.RejectedBy != 0:
		desired.DisplacedBy = m.check.request.RejectedBy
		why = reason.OwnedByOtherMachines.New(m.evaluate())
	case desired.DisplacedBy != 0 && isKnown && !isContested:
		desired.DisplacedBy = 0
	default:
		return step.Decision{}, false
	}
	desired.DisplacedVersion = desired.DisplacedVersion.Next(v.State.ID)
	return step.Do(step.Save{State: v.State.WithDesired(desired)}, why), true
}
