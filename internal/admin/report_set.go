package admin

import (
	"fmt"
	"slices"
	"strings"

	"github.com/quorate-io/quorate/internal/cluster"
	"github.com/quorate-io/quorate/internal/recovery"
)

// ReportSet is what the agents of one cluster said at one moment.
type ReportSet struct {
	// Reports are in address order, and there is at least one.
	Reports cluster.Reports
	// Absent says, for each agent that others know of, why it is not in Reports.
	Absent map[string]string
	// Mismatched lists those of them that answered, with other certificates or names.
	Mismatched []string

	client *Client
	// clusterID, if set, selects among several clusters that the agents belong to.
	clusterID cluster.ID
}

// AuthoritativeReport returns the report that best describes the cluster.
func (s ReportSet) AuthoritativeReport() *cluster.Report {
	if selected, blocker := recovery.SelectCluster(s.Reports, s.clusterID); !blocker.IsSet() {
		return selected
	}
	return recovery.SelectAuthoritative(s.Reports)
}

func (s ReportSet) at(machine cluster.Machine) *cluster.Report { return s.Reports.At(machine.Agent) }

// findMemberReport is the report of the agent that the authoritative report takes to have a member's disk.
func (s ReportSet) findMemberReport(id cluster.ID) *cluster.Report {
	if r := s.at(s.AuthoritativeReport().State.ClusterState.Locations[id].Machine); r != nil && r.State.Member() == id {
		return r
	}
	return nil
}

// clusterState is nil while there is no cluster.
func (s ReportSet) clusterState() *cluster.State { return s.AuthoritativeReport().State.ClusterState }

func (s ReportSet) domain() string { return s.AuthoritativeReport().Settings.Naming.Domain }

// areSlotsFilled reports whether the slots below size have serving voters, no other slot has a member, and the records say so.
func (s ReportSet) areSlotsFilled(size int) bool {
	if s.clusterState() == nil || !s.AuthoritativeReport().IsLeader() || !s.areRecordsCorrect() {
		return false
	}
	for slot := range cluster.Slot(cluster.MaxSize) {
		if _, taken := s.clusterState().Membership.InSlot(slot); int(slot) < size && !s.isServing(slot) || int(slot) >= size && taken {
			return false
		}
	}
	return true
}

func (s ReportSet) isServing(slot cluster.Slot) bool {
	m, taken := s.clusterState().Membership.InSlot(slot)
	r := s.findMemberReport(m.ID)
	return taken && !m.Learner && r != nil && r.Etcd.Leader != 0
}

func (s ReportSet) countServingVoters() int {
	count := 0
	for slot := range cluster.Slot(cluster.MaxSize) {
		count += cluster.BoolToInt(s.isServing(slot))
	}
	return count
}

// findMember takes a slot's name or host name, or any member's name or ID.
func (s ReportSet) findMember(name string) (cluster.Member, error) {
	if s.clusterState() == nil {
		return cluster.Member{}, s.checkCanReconfigure()
	}
	naming, name := s.AuthoritativeReport().Settings.Naming, cluster.CanonicalName(name)
	var names []string
	var matches []cluster.Member
	for _, m := range s.clusterState().Membership.Members {
		names = append(names, naming.MemberName(m))
		if slices.Contains([]string{strings.ToLower(naming.MemberName(m)), m.ID.String(), naming.SlotHost(m.Slot)}, name) {
			matches = append(matches, m)
		}
	}
	switch len(matches) {
	case 0:
		return cluster.Member{}, fmt.Errorf("%q is not a member: the members are %s", name, strings.Join(names, ", "))
	case 1:
		return matches[0], nil
	}
	return cluster.Member{}, fmt.Errorf("several members are called %q: give the ID, %s or %s", name, matches[0].ID, matches[1].ID)
}
