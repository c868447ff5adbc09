package cluster

import "slices"

// IsDurable reports whether the desired state of every voter of state that has a report matches, and a majority of
// the voters has stored it. Otherwise a later leader might never learn of a pause that was confirmed to the operator.
func (rs Reports) IsDurable(state *State, matches func(DesiredState) bool) bool {
	voters, storedCount := state.Membership.Voters(), 0
	inCluster := rs.InCluster(state.Record.Identity())
	for _, m := range voters {
		switch r := inCluster.At(state.Locations[m.ID].Machine.Agent); {
		case r == nil:
			continue
		case !matches(r.State.ClusterState.Desired):
			return false
		case r.DiskError == "":
			storedCount++
		}
	}
	return storedCount >= Majority(len(voters))
}

// CoversEveryPod reports whether each slot of the cluster of authoritative has a report from the only machine that may
// hold it. Any other address is then one that a Pod used to have, so no member can be serving there.
func (rs Reports) CoversEveryPod(authoritative *Report) bool {
	slotCount := authoritative.Settings.Size
	if state := authoritative.State.ClusterState; state != nil {
		slotCount = state.Size()
		for _, m := range state.Membership.Members {
			slotCount = max(slotCount, int(m.Slot)+1)
		}
	}
	for slot := range Slot(slotCount) {
		if !rs.Any(func(r *Report) bool { return r.OnlySlot != nil && *r.OnlySlot == slot }) {
			return false
		}
	}
	return slotCount > 0
}

// TrustGap is the process on a machine whose CAs differ from the required ones.
type TrustGap int

// The trust gaps. If both processes differ, it is AgentTrustGap.
const (
	NoTrustGap TrustGap = iota
	AgentTrustGap
	EtcdTrustGap
)

// FindIncompatibility returns the process that could not connect to a machine that uses its CAs as in required.
func (t *Trust) FindIncompatibility(required map[CARole]CAUse) TrustGap {
	return t.findGap(required, func(actual, required CAUse) (bool, bool) {
		return isSubset(required.Signers, actual.Trusted) && isSubset(actual.Signers, required.Trusted), isSubset(required.Signers, actual.Loaded)
	})
}

// FindDifference returns the process that does not use its CAs exactly as in required.
func (t *Trust) FindDifference(required map[CARole]CAUse) TrustGap {
	return t.findGap(required, func(actual, required CAUse) (bool, bool) {
		return slices.Equal(actual.Signers, required.Signers) && slices.Equal(actual.Trusted, required.Trusted), slices.Equal(actual.Loaded, required.Trusted)
	})
}

func (t *Trust) findGap(required map[CARole]CAUse, compare func(actual, required CAUse) (agentMatches, etcdMatches bool)) TrustGap {
	gap := NoTrustGap
	for role, use := range required {
		actual := t.CAs[role]
		switch agentMatches, etcdMatches := compare(actual, use); {
		case !agentMatches:
			return AgentTrustGap
		case !etcdMatches && actual.Loaded != nil && role != ForAgents:
			gap = EtcdTrustGap
		}
	}
	return gap
}

func isSubset(subset, set []Fingerprint) bool {
	return !slices.ContainsFunc(subset, func(ca Fingerprint) bool { return !slices.Contains(set, ca) })
}
