package admin

import (
	"cmp"
	"maps"
	"slices"
	"strings"

	"github.com/quorate-io/quorate/internal/cluster"
	"github.com/quorate-io/quorate/internal/plan/messages"
	"github.com/quorate-io/quorate/internal/reason"
)

// Status is the state of a cluster, as `quorate status` shows it.
type Status struct {
	Domain     string             `json:"domain"`
	Generation cluster.Generation `json:"generation"`
	ClusterID  cluster.ID         `json:"clusterID,omitempty"`
	Size       int                `json:"size"`
	Paused     bool               `json:"paused"`
	Quorum     bool               `json:"quorum"`
	// Isolated is set for a cluster that `restore --isolated` created.
	Isolated bool `json:"isolated,omitempty"`
	// Healthy means that every slot has a healthy voter, that the records that Quorate publishes are correct, and that
	// no other machines own the cluster's DNS names or backups.
	Healthy bool `json:"healthy"`
	// Summary is one sentence on what the cluster is doing or waiting for, and why.
	Summary string `json:"summary"`
	// Cause is the typed form of the authoritative agent's state, followed by any DNS or takeover blocker. Agents with
	// protocol 0 report none.
	Cause    reason.Reason  `json:"cause,omitzero"`
	DNSError string         `json:"dnsError,omitempty"`
	Members  []MemberStatus `json:"members"`
	// Spares are the agents that are not members, whatever the reason.
	Spares []MachineStatus `json:"spares"`
	// Unreachable are the agents that others know of and that did not answer.
	Unreachable []MachineStatus   `json:"unreachable"`
	Quarantined []QuarantinedData `json:"aside"`
	// Backups is nil without --backup.
	Backups *BackupStatus `json:"backups,omitempty"`
	// Warnings are about what works, and is not as it should be.
	Warnings []string `json:"warnings,omitempty"`
	// WarningCauses are the typed forms of the Warnings that come from the takeover check.
	WarningCauses []reason.Reason `json:"warningCauses,omitempty"`
}

// Role is what a slot's member does.
type Role string

// The roles.
const (
	RoleLeader   Role = "leader"
	RoleFollower Role = "follower"
	// RoleVoter is a voter that neither leads nor follows just now.
	RoleVoter   Role = "voter"
	RoleLearner Role = "learner"
	RoleVacant  Role = "vacant"
)

// DNSState says whether a slot's records are true.
type DNSState string

// The states of a slot's records.
const (
	DNSTrue    DNSState = "ok"
	DNSWrong   DNSState = "wrong"
	DNSUnknown DNSState = "unknown"
	// DNSServed is for names that the agents answer for themselves.
	DNSServed DNSState = "served"
	// DNSNone is for names that nobody publishes.
	DNSNone DNSState = "none"
)

// MemberStatus is one slot, or one member that has none.
type MemberStatus struct {
	Name    string     `json:"name"`
	ID      cluster.ID `json:"id,omitempty"`
	Machine string     `json:"machine,omitempty"`
	Role    Role       `json:"role"`
	// Problem is empty for a member that serves.
	Problem string `json:"problem,omitempty"`
	// Lag is how many entries it has yet to apply of those that the leader has committed.
	Lag     *uint64  `json:"lag,omitempty"`
	Version string   `json:"version,omitempty"`
	DBSize  int64    `json:"dbSize,omitempty"`
	DNS     DNSState `json:"dns"`
}

// MachineStatus is a machine that is not a member.
type MachineStatus struct {
	Machine string `json:"machine"`
	State   string `json:"state"`
	// Cause is the typed form of State, if the agent reports one.
	Cause reason.Reason `json:"cause,omitzero"`
}

// QuarantinedData is a directory to which a machine moved old data.
type QuarantinedData struct {
	Machine string `json:"machine"`
	Path    string `json:"path"`
}

// Status summarizes the reports.
func (s ReportSet) Status() Status {
	authoritative := s.AuthoritativeReport()
	status := Status{
		Domain: authoritative.Settings.Naming.Domain, Generation: authoritative.State.Generation, Size: authoritative.Settings.Size,
		Quorum: authoritative.Etcd.Leader != 0, Summary: authoritative.Reason, Cause: authoritative.Cause, Isolated: authoritative.State.IsIsolated(),
		Members: []MemberStatus{}, Spares: []MachineStatus{}, Unreachable: []MachineStatus{}, Quarantined: []QuarantinedData{},
	}
	if isPublishing(authoritative) {
		status.DNSError, status.Cause = authoritative.DNS.Error, reason.Join(status.Cause, authoritative.DNS.Blocker)
	}
	if clusterState := authoritative.State.ClusterState; clusterState != nil {
		status.ClusterID, status.Size, status.Paused = clusterState.Record.ClusterID, clusterState.Size(), clusterState.Desired.Paused
		status.Members = s.describeMembers(authoritative)
	}
	status.Healthy = authoritative.IsLeader() && authoritative.Converged && s.areRecordsCorrect()
	switch {
	case status.Quorum && !authoritative.IsLeader() && s.findMemberReport(authoritative.Etcd.Leader) == nil:
		status.Summary = "The leader's agent does not answer here, so this may be out of date: " + authoritative.Reason
	case authoritative.IsLeader() && authoritative.Converged && !status.Healthy:
		status.Summary = "etcd is healthy, but its DNS records are not known to be true: " + cmp.Or(status.DNSError, "they are being published")
	}
	status.Warnings = slices.Concat(s.listTrustWarnings(), s.listBackupWarnings(), s.listEncryptionWarnings())
	status.Backups = s.getBackupStatus()
	s.addTakeover(&status)
	s.addMachines(&status)
	return status
}

// addTakeover makes a cluster whose names or backups belong to other machines unhealthy, and warns the cluster that has
// rejected a takeover.
func (s ReportSet) addTakeover(status *Status) {
	authoritative := s.AuthoritativeReport()
	blocker := reason.First(authoritative.DNS.Blocker.Find(reason.OwnedByOtherMachines), authoritative.Takeover.StoreBlocker.Find(reason.OwnedByOtherMachines))
	if state := s.clusterState(); state != nil && state.Desired.DisplacedBy != 0 && !blocker.IsSet() {
		blocker = reason.OwnedByOtherMachines.New(reason.TakeoverRejected.With(reason.Args{ID: state.Desired.DisplacedBy.String()}))
	}
	warnings := []reason.Reason{blocker}
	isDisplaced := blocker.Has(reason.TakeoverRejected, reason.OwnedByLaterGeneration)
	if isDisplaced && authoritative.IsLeader() && authoritative.Converged {
		status.Healthy, status.Summary, warnings = false, "etcd is serving, but "+messages.Render(blocker), nil
	}
	if !status.Cause.Has(reason.OwnedByOtherMachines) {
		status.Cause = reason.Join(status.Cause, blocker)
	}
	for _, r := range s.Reports {
		warnings = append(warnings, r.Takeover.Warning)
	}
	for _, warning := range warnings {
		text := messages.Render(warning)
		if warning.IsSet() && !slices.Contains(status.Warnings, text) {
			status.Warnings, status.WarningCauses = append(status.Warnings, text), append(status.WarningCauses, warning)
		}
	}
}

func isPublishing(r *cluster.Report) bool { return r.Settings.Publishes && !r.State.IsIsolated() }

// areRecordsCorrect is about the records that Quorate publishes, so it holds when there are none.
func (s ReportSet) areRecordsCorrect() bool {
	authoritative := s.AuthoritativeReport()
	return !isPublishing(authoritative) || (authoritative.DNS.Checked && len(authoritative.DNS.Wrong) == 0 && !authoritative.DNS.HasError())
}

func (s ReportSet) addMachines(status *Status) {
	clusterState := s.AuthoritativeReport().State.ClusterState
	for _, r := range s.Reports {
		if clusterState == nil || s.findMemberReport(r.State.Member()) != r {
			status.Spares = append(status.Spares, MachineStatus{r.Machine.String(), r.Reason, r.Cause})
		}
		for _, path := range r.Quarantined {
			status.Quarantined = append(status.Quarantined, QuarantinedData{r.Machine.String(), path})
		}
	}
	for _, addr := range slices.Sorted(maps.Keys(s.Absent)) {
		status.Unreachable = append(status.Unreachable, MachineStatus{Machine: addr, State: s.Absent[addr]})
	}
}

func (s ReportSet) describeMembers(authoritative *cluster.Report) []MemberStatus {
	clusterState, naming := authoritative.State.ClusterState, authoritative.Settings.Naming
	var rows []MemberStatus
	for slot := range cluster.Slot(cluster.MaxSize) {
		if m, taken := clusterState.Membership.InSlot(slot); taken {
			rows = append(rows, s.describeMember(authoritative, m))
		} else if int(slot) < clusterState.Size() {
			rows = append(rows, MemberStatus{Name: naming.SlotName(slot), Role: RoleVacant, Problem: "no member", DNS: getDNSState(authoritative, slot)})
		}
	}
	for _, m := range clusterState.Membership.Members {
		if m.Slot == cluster.NoSlot {
			row := s.describeMember(authoritative, m)
			row.Machine, row.Problem, row.DNS = strings.Join(m.PeerURLs, ","), "not managed by Quorate", DNSNone
			rows = append(rows, row)
		}
	}
	return rows
}

func (s ReportSet) describeMember(authoritative *cluster.Report, m cluster.Member) MemberStatus {
	row := MemberStatus{Name: authoritative.Settings.Naming.MemberName(m), ID: m.ID, Role: RoleVoter, DNS: getDNSState(authoritative, m.Slot)}
	r := s.findMemberReport(m.ID)
	switch {
	case m.Learner:
		row.Role = RoleLearner
	case m.ID == authoritative.Etcd.Leader:
		row.Role = RoleLeader
	case r != nil && r.Etcd.Leader != 0:
		row.Role = RoleFollower
	}
	location, known := authoritative.State.ClusterState.Locations[m.ID]
	if known {
		row.Machine = location.Machine.String()
	}
	switch there := s.at(location.Machine); {
	case r != nil:
		row.Problem, row.Version, row.DBSize = describeProblem(r), r.Etcd.Version, r.Etcd.DBSize
		if authoritative.IsLeader() && r.Etcd.State == cluster.EtcdServing {
			row.Lag = new(authoritative.Etcd.Committed - min(r.Etcd.Applied, authoritative.Etcd.Committed))
		}
	case authoritative.State.ClusterState.IsUnmanaged(m.ID):
		row.Machine, row.Problem, row.DNS = strings.Join(m.PeerURLs, ","), "not adopted yet", DNSNone
	case there == nil && authoritative.State.ClusterState.Desired.Adoption.IsOpen():
		row.Problem = "no agent runs it"
	case there != nil && there.State.ID == location.Disk:
		row.Problem = "not started"
	case there != nil:
		row.Problem = "its disk is not on this machine"
	case location.Stopped:
		row.Problem = "stopped"
	default:
		row.Problem = "no answer"
	}
	return row
}

func describeProblem(r *cluster.Report) string {
	switch etcd := r.Etcd; {
	case r.HasDataLoss():
		return messages.Render(r.DataLoss().New())
	case etcd.State == cluster.EtcdStopped && r.Maintenance.Blocker().IsSet():
		return "not started: " + messages.Render(r.Maintenance.Blocker())
	case r.Maintenance.ActivePermit != nil && r.Maintenance.ActivePermit.Purpose == cluster.PurposeDefragment:
		return "defragmenting"
	case r.Maintenance.ActivePermit != nil:
		return "restarting"
	case etcd.State == cluster.EtcdStopped && etcd.Failure != "":
		return "exited: " + etcd.Failure
	case etcd.State == cluster.EtcdStopped:
		return "etcd is not running"
	case etcd.State == cluster.EtcdUnresponsive:
		return "etcd does not answer"
	case etcd.Denied:
		return "etcd auth refuses the agent"
	case etcd.Activity == cluster.ActivityAwaitingDNS && etcd.Leader == 0:
		return "waiting for DNS"
	case etcd.Working && etcd.Leader == 0:
		return "loading"
	case etcd.Leader == 0:
		return "no leader"
	case etcd.HasCorruptAlarmFor(r.State.Member()):
		return "CORRUPT alarm"
	case r.DiskError != "":
		return "cannot write to " + r.DiskError
	}
	return ""
}

func getDNSState(authoritative *cluster.Report, slot cluster.Slot) DNSState {
	naming := authoritative.Settings.Naming
	// The shared records count against every slot.
	wrong := slices.ContainsFunc(authoritative.DNS.Wrong, func(key cluster.RecordKey) bool {
		return naming.SlotOfHost(key.Name) == slot || naming.SlotOfHost(key.Name) == cluster.NoSlot
	})
	switch {
	case authoritative.Settings.Serves && !isPublishing(authoritative):
		return DNSServed
	case authoritative.State.IsIsolated():
		return DNSNone
	case wrong:
		return DNSWrong
	case authoritative.DNS.HasError(), !authoritative.DNS.Checked && authoritative.Settings.Publishes:
		return DNSUnknown
	case !authoritative.DNS.Checked:
		return DNSNone
	}
	return DNSTrue
}
