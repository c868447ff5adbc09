package plan

import (
	"fmt"
	"maps"
	"net/netip"
	"slices"
	"testing"
	"time"

	"github.com/quorate-io/quorate/internal/cluster"
	"github.com/quorate-io/quorate/internal/plan/step"
	"github.com/quorate-io/quorate/internal/plan/takeover"
	"github.com/quorate-io/quorate/internal/plan/view"
	"github.com/quorate-io/quorate/internal/reason"
)

const (
	tickInterval = 100 * time.Millisecond
	etcdVersion  = "3.7.4"
)

var testNaming = func() cluster.Naming {
	n := cluster.DefaultNaming("etcd.example.test")
	n.TLS = false
	return n
}()

// machine is a Node with a fake disk and a fake etcd. Package sim has the detailed model.
type machine struct {
	view.Observation
	node *Node
	// network is a partition: machines reach only those with the same number.
	network int
	isDown  bool
	// isFrozen stops the ticks, so that a test can edit report.
	isFrozen     bool
	expectsPanic bool
	// electedAt orders the candidates for leadership: the latest wins.
	electedAt time.Time

	report *cluster.Report
	poll   Poll
	events []Event
	steps  []step.Step
}

func (m *machine) addr() netip.AddrPort           { return m.node.v.Config.Machine.Agent }
func (m *machine) state() cluster.PersistentState { return m.node.v.State }
func (m *machine) isEtcdRunning() bool            { return !m.isDown && m.Etcd.State != cluster.EtcdStopped }

// restartAgent replaces the Node by one that has only state.
func (m *machine) restartAgent(state cluster.PersistentState) {
	m.node, m.events, m.poll = NewNode(m.node.v.Config, state), nil, Poll{}
	m.Etcd.State, m.Etcd.Leader, m.Members = cluster.EtcdStopped, 0, nil
}

// findStep returns the last step of type S that m has executed or started.
func findStep[S step.Step](m *machine) (found S, isFound bool) {
	for _, s := range m.steps {
		if typed, matches := s.(S); matches {
			found, isFound = typed, true
		}
	}
	return found, isFound
}

func hasStep[S step.Step](m *machine) bool {
	_, isFound := findStep[S](m)
	return isFound
}

type documentKey struct {
	channel  cluster.Channel
	document cluster.Document
}

// fixture is a set of machines that share a DNS provider and a backup store.
type fixture struct {
	t        testing.TB
	now      time.Time
	config   view.Config
	machines []*machine

	zone      cluster.RecordSets
	documents map[documentKey]string
	// channelFailures maps a network to the error of its SyncChannel steps.
	channelFailures   map[int]takeover.Result
	isElectionBlocked bool
	nonceCount        int
}

func withDNS(c *view.Config)   { c.Publishes = true }
func withStore(c *view.Config) { c.BacksUp = true }

func newFixture(tb testing.TB, options ...func(*view.Config)) *fixture {
	tb.Helper()
	f := &fixture{t: tb, now: time.Unix(1e9, 0), zone: cluster.RecordSets{}, documents: map[documentKey]string{}}
	f.config = view.Config{
		Naming: testNaming, Size: 3, ReplaceAfter: 10 * time.Second, TTL: 5, ZoneCheckInterval: 10 * time.Second,
		BackupInterval: time.Hour, Quota: 2 << 30, DefragmentAfter: time.Minute,
	}
	for _, option := range options {
		option(&f.config)
	}
	return f
}

func (f *fixture) newNonce() string {
	f.nonceCount++
	return fmt.Sprintf("n%07dabcdefghijkl", f.nonceCount)
}

// addMachines adds count empty machines to network. Each has the others in --peers.
func (f *fixture) addMachines(network, count int) []*machine {
	var added []*machine
	var addrs []netip.AddrPort
	for range count {
		config := f.config
		config.Machine.Agent = netip.MustParseAddrPort(fmt.Sprintf("192.0.2.%d:2382", 11+len(f.machines)))
		state, _ := InitialState(nil, cluster.DiskID(f.newNonce()[:12]))
		m := &machine{
			node: NewNode(config, state), network: network, Data: cluster.DataNone, FreeBytes: 1 << 40,
			Etcd: cluster.Etcd{State: cluster.EtcdStopped, Version: etcdVersion}, Binary: view.Binary{Version: etcdVersion},
		}
		f.machines, added, addrs = append(f.machines, m), append(added, m), append(addrs, m.addr())
	}
	for _, m := range added {
		m.StaticPeers = addrs
	}
	return added
}

// installCluster gives machines the disks of a cluster that has run, in slot order.
func (f *fixture) installCluster(machines []*machine, token string, generation cluster.Generation) cluster.Record {
	record := cluster.Record{Generation: generation, Lineage: token[:8], Token: token, Size: len(machines)}
	for _, m := range machines {
		record.InitialDisks = append(record.InitialDisks, m.state().ID)
	}
	_, record.ClusterID = record.InitialMembers(testNaming)
	state := cluster.NewState(testNaming, record)
	state.Membership = nameMembers(state.Membership)
	for i, m := range machines {
		member := state.Membership.Members[i]
		state.Locations[member.ID] = cluster.MemberLocation{Disk: m.state().ID, Machine: m.node.v.Config.Machine, Counter: 3}
		assignment := cluster.Assignment{Slot: member.Slot, Member: member.ID, Counter: 3, Written: true}
		m.restartAgent(cluster.PersistentState{ID: m.state().ID, Generation: generation, Assignment: &assignment, ClusterState: state})
		m.Data = cluster.DataWritten
	}
	return state.Record
}

func nameMembers(list cluster.Membership) cluster.Membership {
	list.Index, list.Members = max(list.Index, 7), slices.Clone(list.Members)
	for i, m := range list.Members {
		list.Members[i].Name = testNaming.SlotName(m.Slot)
	}
	return list
}

// newHealthyFixture returns a cluster of three in network 0, in which the first machine leads.
func newHealthyFixture(tb testing.TB, options ...func(*view.Config)) *fixture {
	tb.Helper()
	f := newFixture(tb, options...)
	machines := f.addMachines(0, 3)
	// The corpus in testdata/fuzz has reports of the cluster with this token.
	f.installCluster(machines, "k4zwiacva4f5goymausl", 1)
	f.runFor(2 * time.Second)
	f.requireCause(machines[0], reason.Healthy)
	for _, m := range machines {
		m.steps = nil
	}
	return f
}

// newLeaderFixture returns a healthy cluster in which only the leader's agent decides, and the followers' editable reports.
func newLeaderFixture(tb testing.TB, options ...func(*view.Config)) (f *fixture, leader *machine, followers cluster.Reports) {
	tb.Helper()
	f = newHealthyFixture(tb, options...)
	for _, m := range f.machines[1:] {
		m.isFrozen, m.report = true, new(*m.report)
		followers = append(followers, m.report)
	}
	return f, f.machines[0], followers
}

func (f *fixture) requireCause(m *machine, code reason.Code) reason.Reason {
	f.t.Helper()
	found := m.report.Cause.Find(code)
	if !found.IsSet() {
		f.t.Fatalf("agent %s reports the cause %+v, want %s", m.addr(), m.report.Cause, code)
	}
	return found
}

// requireUndisturbed fails if one of machines has stopped its etcd or moved its data.
func (f *fixture) requireUndisturbed(machines ...*machine) {
	f.t.Helper()
	for _, m := range machines {
		if hasStep[step.StopEtcd](m) || hasStep[step.QuarantineData](m) {
			f.t.Fatalf("agent %s stopped etcd or quarantined its data; its cause is %+v", m.addr(), m.report.Cause)
		}
	}
}

func (f *fixture) readRecord() cluster.Record {
	f.t.Helper()
	record, err := f.zone.Record(testNaming)
	if err != nil || record == nil {
		f.t.Fatalf("the cluster record is %v, with error %v", record, err)
	}
	return *record
}

func (f *fixture) runFor(duration time.Duration) {
	f.t.Helper()
	f.runUntil(duration, func() bool { return false })
}

// runUntil ticks every machine until isDone, and returns false if that takes longer than timeout.
func (f *fixture) runUntil(timeout time.Duration, isDone func() bool) bool {
	f.t.Helper()
	for end := f.now.Add(timeout); f.now.Before(end); {
		f.now = f.now.Add(tickInterval)
		for _, m := range f.machines {
			if !m.isDown && !m.isFrozen {
				f.tick(m)
			}
		}
		f.electLeaders()
		if isDone() {
			return true
		}
	}
	return false
}

func (f *fixture) tick(m *machine) { f.send(m, Tick{f.observe(m)}) }

func (f *fixture) sendRequest(m *machine, request cluster.AdminRequest) reason.Reason {
	return f.send(m, AdminRequest{Observation: f.observe(m), Request: request})
}

// send delivers the background events of m and then event, executes the effects, and returns the rejection in a Reply.
func (f *fixture) send(m *machine, event Event) (rejection reason.Reason) {
	for _, ended := range m.events {
		m.node.Step(f.now, ended)
	}
	m.events = nil
	for effects := m.node.Step(f.now, event); len(effects) > 0; {
		effect := effects[0]
		effects = effects[1:]
		switch effect := effect.(type) {
		case Poll:
			m.poll = effect
		case Publish:
			m.report = effect.Report
		case Reply:
			rejection = effect.Rejection
		case Start:
			m.steps = append(m.steps, effect.Step)
			f.start(m, effect.Step)
		case Execute:
			m.steps = append(m.steps, effect.Step)
			effects = m.node.Step(f.now, StepEnded{f.execute(m, effect.Step)})
		}
	}
	if panicked := m.node.panicked; panicked.IsSet() && !m.expectsPanic {
		f.t.Fatalf("agent %s panicked: %s\n%s", m.addr(), panicked.Args.Detail, panicked.Args.Name)
	}
	return rejection
}

func (f *fixture) listReachable(from *machine) []*machine {
	return view.Filter(f.machines, func(m *machine) bool { return m.network == from.network && !m.isDown })
}

func (f *fixture) observe(m *machine) view.Observation {
	o := m.Observation
	o.Nonce, o.Probes = f.newNonce(), map[cluster.ID]view.Probe{}
	reachable := map[netip.AddrPort]*machine{}
	for _, other := range f.listReachable(m) {
		reachable[other.addr()] = other
		if slices.Contains(other.poll.Peers, m.addr()) {
			o.Callers = append(o.Callers, other.addr())
		}
	}
	for _, addr := range m.poll.Peers {
		peer := view.Peer{Addr: addr, AskedAt: f.now, Error: "connection refused"}
		if other := reachable[addr]; other != nil && other.report != nil && other.report.State.Validate() == nil {
			peer.Report, peer.Error = other.report, ""
		}
		o.Peers = append(o.Peers, peer)
	}
	o.Peers = append(o.Peers, m.Peers...)
	for _, target := range m.poll.Probes {
		other := reachable[target.Agent]
		answered := other != nil && other.isEtcdRunning() && other.LogCluster == target.Cluster
		o.Probes[target.Member] = view.Probe{Addr: target.Agent.Addr(), AskedAt: f.now, Answered: answered}
	}
	return o
}

// electLeaders gives a leader to each running etcd that reaches a majority of its cluster.
func (f *fixture) electLeaders() {
	for _, m := range view.Filter(f.machines, (*machine).isEtcdRunning) {
		group := view.Filter(f.listReachable(m), func(other *machine) bool { return other.isEtcdRunning() && other.LogCluster == m.LogCluster })
		list := nameMembers(m.state().ClusterState.Membership)
		m.Etcd.Leader = 0
		if !f.isElectionBlocked && len(group) >= cluster.Majority(len(list.Members)) {
			leader := slices.MaxFunc(group, func(a, b *machine) int { return a.electedAt.Compare(b.electedAt) })
			m.Etcd.State, m.Etcd.Leader, m.Members = cluster.EtcdServing, leader.LogMember, &list
		}
	}
}

func (f *fixture) execute(m *machine, s step.Step) step.Outcome {
	switch s := s.(type) {
	case step.AcceptAssignment:
		m.Data = cluster.DataPrepared
	case step.QuarantineData:
		m.Data, m.LogCluster, m.LogMember = cluster.DataNone, 0, 0
	case step.InstallImage:
		m.Data = cluster.DataWritten
	case step.DiscardImage:
		m.Image = nil
	case step.StartEtcd:
		m.Data, m.Etcd.State, m.LogCluster, m.LogMember = cluster.DataWritten, cluster.EtcdStarting, s.Record.ClusterID, s.Assignment.Member
	case step.StopEtcd, step.StopForMaintenance:
		m.Etcd.State, m.Etcd.Leader, m.Members = cluster.EtcdStopped, 0, nil
	case step.Exit:
		m.isDown = true
	case step.MoveLeader:
		for _, other := range f.listReachable(m) {
			if other.LogMember == s.To {
				other.electedAt = f.now
			}
		}
	case step.Check:
		return step.Outcome{Membership: nameMembers(m.state().ClusterState.Membership), Confirmed: s.Ask}
	case step.Reconfigure:
		return step.Outcome{Failure: "the fake etcd has a fixed member list"}
	}
	return step.Outcome{}
}

// start completes a background step at once. Its event is delivered before the next tick.
func (f *fixture) start(m *machine, s step.Step) {
	switch s := s.(type) {
	case step.ReadZone:
		m.events = append(m.events, ZoneRead{Sets: maps.Clone(f.zone), ReadAt: f.now})
	case step.WriteZone:
		if s.Guard.HasSameValues(f.zone[s.Guard.RecordKey]) {
			for _, set := range s.Sets {
				f.zone[set.RecordKey] = set
			}
		}
		f.start(m, step.ReadZone{})
	case step.ListBackups:
		m.events = append(m.events, BackupsListed{Began: f.now})
	case step.SyncChannel:
		result := f.channelFailures[m.network]
		if s.Write != "" && result.WriteFailure == "" {
			f.documents[documentKey{s.Channel, s.Write}] = s.Text
		} else if s.Write == "" {
			result.WriteFailure = ""
		}
		result.Channel, result.ReadAt, result.Documents = s.Channel, f.now, map[cluster.Document]string{}
		for _, document := range s.Read {
			result.Documents[document] = f.documents[documentKey{s.Channel, document}]
		}
		m.events = append(m.events, ChannelSynced{result})
	}
}

// editState returns a copy of stored whose ClusterState has been changed by edit.
func editState(stored cluster.PersistentState, edit func(*cluster.State)) cluster.PersistentState {
	state := *stored.ClusterState
	state.Locations = maps.Clone(state.Locations)
	edit(&state)
	stored.ClusterState, stored.Generation = &state, state.Record.Generation
	return stored
}
