package admin

import (
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/quorate-io/quorate/internal/cluster"
)

// CANeeds is how machines use the CAs once they have loaded a PKI directory.
type CANeeds = map[cluster.CARole]cluster.CAUse

// CheckReadyFor names the machines that could not work with one that has the directory: they
// do not trust what it signs with, or show certificates that it does not trust.
func (s ReportSet) CheckReadyFor(needs CANeeds) error {
	if s.clusterState() != nil && s.clusterState().Desired.Adoption.IsOpen() {
		return errors.New("the cluster is being adopted, and unmanaged members know only their own CA: run `quorate adopt finish` first")
	}
	behind := s.describeTrustGaps(needs, (*cluster.Trust).FindIncompatibility)
	if len(behind) > 0 {
		return fmt.Errorf("this step would cut machines off, so nothing was changed: %s", strings.Join(behind, "; "))
	}
	return nil
}

// OutdatedMachines has a sentence for each machine that does not yet run as the directory says.
func (s ReportSet) OutdatedMachines(needs CANeeds) []string {
	return s.describeTrustGaps(needs, (*cluster.Trust).FindDifference)
}

func (s ReportSet) describeTrustGaps(needs CANeeds, findGap func(*cluster.Trust, CANeeds) cluster.TrustGap) []string {
	var behind []string
	for _, r := range s.Reports {
		gap := cluster.AgentTrustGap
		if r.Trust != nil {
			gap = findGap(r.Trust, needs)
		}
		switch {
		case gap == cluster.AgentTrustGap && r.Trust != nil && r.Trust.Problem != "":
			behind = append(behind, fmt.Sprintf("%s cannot use its --pki directory (%s)", r.Machine, r.Trust.Problem))
		case gap == cluster.AgentTrustGap:
			behind = append(behind, fmt.Sprintf("%s has not loaded this directory, so copy it there", r.Machine))
		case gap == cluster.EtcdTrustGap:
			behind = append(behind, fmt.Sprintf("etcd on %s started with other CAs, so run `quorate restart`", r.Machine))
		}
	}
	return append(behind, s.describeUnreachableMembers()...)
}

func (s ReportSet) describeUnreachableMembers() []string {
	if s.clusterState() == nil {
		return nil
	}
	var unreachable []string
	for _, m := range s.clusterState().Membership.Members {
		if s.findMemberReport(m.ID) == nil {
			unreachable = append(unreachable, fmt.Sprintf("no agent answers for %s, so bring it back or replace it", s.AuthoritativeReport().Settings.Naming.MemberName(m)))
		}
	}
	return unreachable
}

// UnreachableMachines are the machines that agents know of, and that do not answer.
func (s ReportSet) UnreachableMachines() []string { return slices.Sorted(maps.Keys(s.Absent)) }

// listTrustWarnings are for status, which shows them for as long as they hold.
func (s ReportSet) listTrustWarnings() []string {
	var warnings []string
	if slices.ContainsFunc(s.Reports, func(r *cluster.Report) bool { return r.Trust != nil && r.Trust.Shared }) {
		warnings = append(warnings, "Any client certificate can act as an etcd peer, as the two share a CA; "+
			"once the adoption is finished, `quorate rotate-ca trust --keep-client-ca` begins to part them")
	}
	for _, r := range s.Reports {
		if r.Trust != nil && r.Trust.Problem != "" {
			warnings = append(warnings, fmt.Sprintf("%s cannot use its --pki directory: %s", r.Machine, r.Trust.Problem))
		}
	}
	return warnings
}
