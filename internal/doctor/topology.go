package doctor

import (
	"cmp"
	"net/netip"
	"slices"
	"strconv"

	"github.com/quorate-io/quorate/internal/cluster"
)

// topology groups the facts: which ports belong to one etcd process, and which processes form one cluster.
type topology struct {
	*Facts
	// groups are the running nodes by cluster ID, sorted by number of serving nodes and then by size, largest first. A
	// healthy cluster has one group.
	groups []nodeGroup
	// nodes and members are those of groups[0].
	nodes   []*node
	members []*listedMember
}

// node is a running etcd process, with the merged results of all its ports.
type node struct {
	id, clusterID           cluster.ID
	ports                   []*Port
	memberList              []Member
	status                  *Status
	metrics                 *Metrics
	version, clusterVersion string
	read                    Read
}

type nodeGroup []*node

// listedMember is an entry of the member list with its probe results.
type listedMember struct {
	Member
	// node is nil if the member did not answer.
	node *node
	// connected is true if a member of the majority has a working connection to it.
	connected bool
}

func newTopology(facts *Facts) *topology {
	topo := &topology{Facts: facts}
	for _, nodes := range groupBy(topo.findNodes(), func(n *node) cluster.ID { return n.clusterID }) {
		topo.groups = append(topo.groups, nodes)
	}
	slices.SortStableFunc(topo.groups, func(a, b nodeGroup) int {
		return cmp.Or(cmp.Compare(len(b.filterServing()), len(a.filterServing())), cmp.Compare(len(b), len(a)))
	})
	if len(topo.groups) == 0 {
		return topo
	}
	topo.nodes = topo.groups[0]
	for _, member := range topo.groups[0].selectMemberList() {
		topo.members = append(topo.members, &listedMember{
			Member: member,
			node:   findFirst(topo.nodes, func(n *node) bool { return n.id == member.ID }),
			connected: slices.ContainsFunc(topo.nodes, func(n *node) bool {
				return n.metrics != nil && slices.Contains(n.metrics.Connected, member.ID) && !topo.isIsolated(n)
			}) && !slices.ContainsFunc(topo.Ports, func(p *Port) bool { return slices.Contains(p.UnresponsivePeers, member.ID) }),
		})
	}
	slices.SortStableFunc(topo.members, func(a, b *listedMember) int { return cmp.Compare(a.Name, b.Name) })
	return topo
}

func (topo *topology) findNodes() []*node {
	alive := filterSlice(topo.Ports, func(p *Port) bool { return hasAnswered(p) || p.Metrics != nil })
	// Ports with a cluster ID come first, so that the others can be merged into their nodes.
	known := filterSlice(alive, func(p *Port) bool { return p.ClusterID != 0 })
	var nodes []*node
	for _, port := range slices.Concat(known, subtractSlice(alive, known)) {
		id := topo.identifyMember(port)
		n := findFirst(nodes, func(n *node) bool { return n.id == id && (n.clusterID == port.ClusterID || port.ClusterID == 0) })
		if n == nil {
			n = &node{id: id, clusterID: port.ClusterID}
			if port.ClusterID == 0 && len(nodes) > 0 {
				n.clusterID = nodes[0].clusterID
			}
			nodes = append(nodes, n)
		}
		n.addPort(port)
	}
	return nodes
}

func (n *node) addPort(port *Port) {
	n.ports = append(n.ports, port)
	if n.memberList == nil {
		n.memberList = port.Members
	}
	if port.Metrics != nil && port.Metrics.MemberID == n.id {
		n.metrics, n.version = port.Metrics, cmp.Or(n.version, port.Metrics.Version)
	}
	n.status, n.read = cmp.Or(n.status, port.Status), max(n.read, port.Read)
	n.version, n.clusterVersion = cmp.Or(n.version, port.Version), cmp.Or(n.clusterVersion, port.ClusterVersion)
}

// ReportedID returns the member ID that the port reported, or zero. A peer port reports none.
func (p *Port) ReportedID() cluster.ID {
	switch {
	case p.Status != nil:
		return p.Status.MemberID
	case p.Metrics != nil:
		return p.Metrics.MemberID
	}
	return 0
}

// identifyMember returns the ID of the member at port, from the port itself, an adjacent port, or the port's member
// list.
func (topo *topology) identifyMember(port *Port) cluster.ID {
	if port.Role != RolePeer {
		return port.ReportedID()
	}
	sameHostPorts := filterSlice(topo.Ports, func(p *Port) bool {
		return p.IP == port.IP && slices.ContainsFunc(port.Members, func(m Member) bool { return m.ID == p.ReportedID() })
	})
	if p := findFirst(sameHostPorts, func(p *Port) bool { return p.Port == port.Port-1 || p.Port == port.Port+1 }); p != nil {
		return p.ReportedID()
	}
	listed := findFirst(port.Members, func(m Member) bool {
		return slices.ContainsFunc(ParseURLs(m.PeerURLs), func(u URL) bool { return slices.Contains(topo.findAllPorts(u), port) })
	})
	if listed.ID == 0 && len(sameHostPorts) > 0 {
		return sameHostPorts[0].ReportedID()
	}
	return listed.ID
}

// findAllPorts returns the probed ports at every address that any source has for u.
func (topo *topology) findAllPorts(u URL) []*Port {
	return filterSlice(topo.Ports, func(p *Port) bool {
		return p.Port == u.Port && (p.Host == u.Host || slices.Contains(topo.ResolveURL(u), p.IP))
	})
}

// findPorts returns the probed ports that a program on this machine would reach at urls.
func (topo *topology) findPorts(urls ...URL) []*Port {
	return filterSlice(topo.Ports, func(p *Port) bool {
		return p.Outcome != Unfinished && slices.ContainsFunc(urls, func(u URL) bool {
			return p.Host == u.Host && p.Port == u.Port && slices.Contains(topo.ResolveURL(u), p.IP)
		})
	})
}

// listSubjects returns host:port and address:port for each of urls, so that findings match whether they use the name or
// the address.
func (topo *topology) listSubjects(urls ...URL) []string {
	var subjects []string
	for _, u := range urls {
		subjects = append(subjects, u.hostPort())
		for _, addr := range topo.ResolveURL(u) {
			subjects = append(subjects, netip.AddrPortFrom(addr, u.Port).String())
		}
	}
	return subjects
}

func (topo *topology) findNodeByPort(port *Port) *node {
	return findFirst(slices.Concat(topo.groups...), func(n *node) bool { return slices.Contains(n.ports, port) })
}

func (g nodeGroup) filterServing() []*node {
	return filterSlice(g, func(n *node) bool { return n.read == ReadDone })
}

// selectMemberList returns the most reliable member list in the group, preferring that of a serving node.
func (g nodeGroup) selectMemberList() []Member {
	for _, n := range slices.Concat(g.filterServing(), g) {
		if n.memberList != nil {
			return n.memberList
		}
	}
	return nil
}

// detectQuorum reports whether the cluster can serve, and whether that could be determined.
func (topo *topology) detectQuorum() (hasQuorum, known bool) {
	failed := slices.ContainsFunc(topo.nodes, func(n *node) bool { return n.read == ReadFailed })
	hasLeader := slices.ContainsFunc(topo.nodes, func(n *node) bool { return n.metrics != nil && n.metrics.HasLeader })
	if len(nodeGroup(topo.nodes).filterServing()) > 0 || hasLeader && !failed {
		return true, true
	}
	return false, slices.ContainsFunc(topo.nodes, topo.isIsolated) || slices.ContainsFunc(topo.Ports, topo.isAwaitingQuorum)
}

// isIsolated reports whether the running node n is known not to be part of a majority.
func (topo *topology) isIsolated(n *node) bool {
	switch {
	case n.read != ReadUntried:
		return n.read == ReadFailed
	case n.metrics != nil:
		return !n.metrics.HasLeader
	}
	return slices.ContainsFunc(n.ports, topo.isAwaitingQuorum)
}

// isAwaitingQuorum reports whether peer is listening and the adjacent client port is unresponsive. etcd serves clients
// only after it has connected to a majority.
func (topo *topology) isAwaitingQuorum(peer *Port) bool {
	return isListening(peer) && slices.ContainsFunc(topo.Ports, func(p *Port) bool { return p.Outcome == Unresponsive && p.IP == peer.IP && p.Port+1 == peer.Port })
}

// isUp reports whether m is known to be running and part of the cluster.
func (topo *topology) isUp(m *listedMember) bool {
	if m.node != nil {
		return !topo.isIsolated(m.node)
	}
	return m.connected
}

// isFullyConnected reports whether there is one cluster, with quorum, and all its members are up.
func (topo *topology) isFullyConnected() bool {
	hasQuorum, _ := topo.detectQuorum()
	return hasQuorum && len(topo.groups) == 1 && len(filterSlice(topo.members, topo.isUp)) == len(topo.members)
}

// computeLatentSeverity returns the severity of a problem that has no effect until a member reconnects or restarts.
func (topo *topology) computeLatentSeverity() Severity {
	if topo.isFullyConnected() {
		return Warning
	}
	return Error
}

func (topo *topology) listVoters() []*listedMember {
	return filterSlice(topo.members, func(m *listedMember) bool { return !m.IsLearner })
}

// URLs returns the member's peer and client URLs.
func (m Member) URLs() []URL { return ParseURLs(slices.Concat(m.PeerURLs, m.ClientURLs)) }

// hasStarted reports whether the member has published its client URLs to the cluster.
func (m Member) hasStarted() bool { return len(m.ClientURLs) > 0 }

// isPlaceholder reports whether Name is one of the numbers that SRV discovery assigns to members that it knows only by
// their record.
func (m Member) isPlaceholder() bool {
	_, err := strconv.Atoi(m.Name)
	return err == nil && !m.hasStarted()
}

func (m Member) formatLabel() safeText {
	if m.Name == "" || m.isPlaceholder() {
		return safeSprintf("member %v at %v", m.ID, m.PeerURLs)
	}
	return safeSprintf("%v (%v)", m.Name, m.ID)
}

// findOwnEntry returns the node's entry in its own member list.
func (n *node) findOwnEntry() Member {
	return findFirst(n.memberList, func(m Member) bool { return m.ID == n.id })
}

func (topo *topology) formatMemberLabel(id cluster.ID) safeText {
	if m := findFirst(topo.members, func(m *listedMember) bool { return m.ID == id }); m != nil {
		return m.formatLabel()
	}
	return safeSprintf("member %v", id)
}

func (topo *topology) formatNodeLabel(n *node) safeText {
	if self := n.findOwnEntry(); self.ID != 0 {
		return self.formatLabel()
	}
	return topo.formatMemberLabel(n.id)
}

// listNodeSubjects returns the subjects for the ports of n and for its URLs in the member list.
func (topo *topology) listNodeSubjects(n *node) []string {
	listed := findFirst(topo.groups[0].selectMemberList(), func(m Member) bool { return m.ID == n.id })
	return topo.listSubjects(slices.Concat(listed.URLs(), mapSlice(n.ports, func(p *Port) URL { return p.URL }))...)
}

// formatLocation returns the port's URL, followed by its IP address if the URL has a host name.
func (p *Port) formatLocation() safeText {
	if p.Addr().IsValid() {
		return safeSprintf("%v", p.URL)
	}
	return safeSprintf("%v (%v)", p.URL, p.IP)
}

func (p *Port) describeOutcome() safeText {
	switch p.Outcome {
	case Answered:
		return safeSprintf("%v answers as etcd's %v port", p.formatLocation(), p.Role)
	case Refused:
		return safeSprintf("%v refuses connections", p.formatLocation())
	case Unresponsive:
		return safeSprintf("%v accepts a connection and then says nothing", p.formatLocation())
	case ClientCertRejected:
		return safeSprintf("%v is listening, and wants a certificate other than ours", p.formatLocation())
	case NotEtcd:
		return safeSprintf("%v answers, but not as etcd: %v", p.formatLocation(), p.Problem)
	default:
		return safeSprintf("%v does not answer: %v", p.formatLocation(), p.Problem)
	}
}

func hasAnswered(p *Port) bool { return p.Outcome == Answered }

// isListening reports whether etcd answered at p, or at least began a TLS handshake.
func isListening(p *Port) bool { return p.Outcome == Answered || p.Outcome == ClientCertRejected }
