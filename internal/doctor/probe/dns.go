package probe

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net"
	"net/netip"
	"os"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/miekg/dns"

	"github.com/quorate-io/quorate/internal/cluster"
	"github.com/quorate-io/quorate/internal/doctor"
)

// resolver resolves names like Go's resolver, and also records what that hides: the source and search domain of an
// answer, its TTL, and the authoritative server's answer.
type resolver struct {
	config  *dns.ClientConfig
	servers []string
	hosts   []string
	timeout time.Duration
	// authorities maps a zone to a function that finds its servers once.
	authorities sync.Map
}

func newResolver(server string, timeout time.Duration) *resolver {
	config, err := dns.ClientConfigFromFile("/etc/resolv.conf")
	if err != nil {
		config = &dns.ClientConfig{Ndots: 1}
	}
	hosts, _ := os.ReadFile("/etc/hosts") // A missing hosts file has no entries.
	r := &resolver{config: config, hosts: strings.Split(string(hosts), "\n"), timeout: timeout}
	for _, host := range config.Servers {
		r.servers = append(r.servers, net.JoinHostPort(host, config.Port))
	}
	if server != "" || len(r.servers) == 0 {
		r.servers = []string{cmp.Or(server, "127.0.0.1:53")}
	}
	return r
}

func (r *resolver) findHostsLines(host string) []doctor.HostsLine {
	var lines []doctor.HostsLine
	r.forEachHost(func(line doctor.HostsLine, name string) {
		if name == host {
			lines = append(lines, line)
		}
	})
	return lines
}

func (r *resolver) forEachHost(visit func(line doctor.HostsLine, name string)) {
	for i, line := range r.hosts {
		line, _, _ = strings.Cut(line, "#")
		fields := strings.Fields(line)
		if len(fields) < 2 {
			continue
		}
		if addr, err := netip.ParseAddr(fields[0]); err == nil {
			for _, name := range fields[1:] {
				visit(doctor.HostsLine{Number: i + 1, Addr: addr.Unmap()}, cluster.CanonicalName(name))
			}
		}
	}
}

// sendQuery tries servers in order, and a single server twice, since UDP may lose a packet.
func (r *resolver) sendQuery(ctx context.Context, servers []string, name string, kind uint16) (reply *dns.Msg, server string, err error) {
	query := new(dns.Msg).SetQuestion(name, kind).SetEdns0(1232, false)
	attempts := max(2, len(servers))
	for i := range attempts {
		server = servers[i%len(servers)]
		attempt, cancel := context.WithTimeout(ctx, r.timeout/time.Duration(attempts))
		reply, err = sendQueryOver(attempt, "udp", server, query)
		if err == nil && reply.Truncated {
			reply, err = sendQueryOver(attempt, "tcp", server, query)
		}
		cancel()
		switch {
		case err != nil:
			err = unwrapOpError(err)
		case reply.Rcode == dns.RcodeSuccess || reply.Rcode == dns.RcodeNameError:
			return reply, server, nil
		default:
			err = errors.New(dns.RcodeToString[reply.Rcode])
		}
	}
	return nil, server, err
}

func sendQueryOver(ctx context.Context, network, server string, query *dns.Msg) (*dns.Msg, error) {
	deadline, _ := ctx.Deadline()
	client := dns.Client{Net: network, Timeout: time.Until(deadline)}
	conn, err := client.DialContext(ctx, server)
	if err != nil {
		return nil, err
	}
	defer conn.Close()
	// The library honors a deadline, but not a cancellation.
	defer context.AfterFunc(ctx, func() { _ = conn.Close() })()
	reply, _, err := client.ExchangeWithConnContext(ctx, query, conn)
	if errors.Is(err, net.ErrClosed) {
		err = os.ErrDeadlineExceeded
	}
	return reply, err
}

// recordKind specifies the record types to query, and how to parse and sort their records.
type recordKind[Record comparable] struct {
	types   []uint16
	read    func(dns.RR) (Record, bool)
	compare func(a, b Record) int
}

var addressRecords = recordKind[netip.Addr]{
	types: []uint16{dns.TypeA, dns.TypeAAAA}, compare: netip.Addr.Compare,
	read: func(rr dns.RR) (netip.Addr, bool) {
		switch rr := rr.(type) {
		case *dns.A:
			return netip.AddrFromSlice(rr.A.To4())
		case *dns.AAAA:
			return netip.AddrFromSlice(rr.AAAA)
		}
		return netip.Addr{}, false
	},
}

var srvRecords = recordKind[doctor.SRV]{
	types:   []uint16{dns.TypeSRV},
	compare: func(a, b doctor.SRV) int { return cmp.Or(cmp.Compare(a.Target, b.Target), cmp.Compare(a.Port, b.Port)) },
	read: func(rr dns.RR) (doctor.SRV, bool) {
		record, ok := rr.(*dns.SRV)
		if !ok {
			return doctor.SRV{}, false
		}
		return doctor.SRV{Priority: record.Priority, Weight: record.Weight, Port: record.Port, Target: cluster.CanonicalName(record.Target)}, true
	},
}

// newTextRecordKind returns a recordKind that reads the names of PTR and NS records, and the text of TXT records.
func newTextRecordKind(kind uint16) recordKind[string] {
	return recordKind[string]{types: []uint16{kind}, compare: strings.Compare, read: func(rr dns.RR) (string, bool) {
		switch rr := rr.(type) {
		case *dns.PTR:
			return strings.TrimSuffix(rr.Ptr, "."), true
		case *dns.NS:
			return rr.Ns, true
		case *dns.TXT:
			return strings.Join(rr.Txt, ""), true
		}
		return "", false
	}}
}

// maxRecords is far more than any working cluster has. The checks are quadratic in the number of records.
const maxRecords = 32

// queryRecords returns the answer of servers for the absolute name, and whether the answer is authoritative.
func queryRecords[Record comparable](ctx context.Context, r *resolver, servers []string, name string, kind recordKind[Record]) (doctor.Answer[Record], bool) {
	answer := doctor.Answer[Record]{Name: cluster.CanonicalName(name), Reply: doctor.Absent}
	isAuthoritative := true
	for _, recordType := range kind.types {
		reply, server, err := r.sendQuery(ctx, servers, name, recordType)
		answer.Server = server
		if err != nil {
			if len(answer.Records) == 0 {
				answer.Reply, answer.Problem = doctor.Failed, err.Error()
			}
			break
		}
		isAuthoritative = isAuthoritative && reply.Authoritative
		readReply(&answer, reply, kind)
	}
	if len(answer.Records) > maxRecords {
		answer.Reply, answer.Records, answer.Problem = doctor.Failed, nil, fmt.Sprintf("more than %d records, which is the limit", maxRecords)
	}
	if answer.Reply == doctor.Failed && errors.Is(ctx.Err(), context.Canceled) {
		answer.Reply = doctor.NotQueried
	}
	slices.SortFunc(answer.Records, kind.compare)
	return answer, isAuthoritative && answer.Reply >= doctor.Absent
}

func readReply[Record comparable](answer *doctor.Answer[Record], reply *dns.Msg, kind recordKind[Record]) {
	for _, rr := range reply.Answer {
		if alias, ok := rr.(*dns.CNAME); ok {
			answer.Alias = cluster.CanonicalName(alias.Target)
		} else if record, ok := kind.read(rr); ok {
			answer.Reply, answer.Records = doctor.Found, append(answer.Records, record)
			answer.TTL = max(answer.TTL, time.Duration(rr.Header().Ttl)*time.Second)
		}
	}
	if soa := findSOA(reply.Ns); soa != nil {
		answer.Zone = cluster.CanonicalName(soa.Hdr.Name)
		answer.NegativeTTL = time.Duration(min(soa.Hdr.Ttl, soa.Minttl)) * time.Second
	}
}

func findSOA(records []dns.RR) *dns.SOA {
	for _, rr := range records {
		if soa, ok := rr.(*dns.SOA); ok {
			return soa
		}
	}
	return nil
}

// queryResolver queries this machine's resolver, using the search domains unless name has a trailing dot.
func queryResolver[Record comparable](ctx context.Context, r *resolver, name string, kind recordKind[Record]) doctor.Answer[Record] {
	var plain doctor.Answer[Record]
	for _, candidate := range r.config.NameList(name) {
		if _, valid := dns.IsDomainName(candidate); !valid {
			continue
		}
		answer, _ := queryRecords(ctx, r, r.servers, candidate, kind)
		if answer.Reply != doctor.Absent {
			return answer
		}
		if candidate == dns.Fqdn(name) {
			plain = answer
		}
	}
	plain.Name, plain.Reply = cluster.CanonicalName(name), doctor.Absent
	return plain
}

// queryAuthority queries the zone's authoritative servers. Many are unreachable, such as those of private cloud zones.
func queryAuthority[Record comparable](ctx context.Context, r *resolver, name string, kind recordKind[Record]) doctor.Answer[Record] {
	if servers := r.findAuthorityServers(ctx, name); len(servers) > 0 {
		// A CNAME may point outside the zone, where this server has no data.
		if answer, isAuthoritative := queryRecords(ctx, r, servers, name, kind); isAuthoritative && (answer.Alias == "" || answer.Reply == doctor.Found) {
			return answer
		}
	}
	return doctor.Answer[Record]{}
}

func (r *resolver) findAuthorityServers(ctx context.Context, name string) []string {
	reply, server, err := r.sendQuery(ctx, r.servers, name, dns.TypeSOA)
	if err != nil {
		return nil
	}
	if reply.Authoritative && !reply.RecursionAvailable {
		return []string{server}
	}
	soa := findSOA(slices.Concat(reply.Answer, reply.Ns))
	if soa == nil || soa.Hdr.Name == "." || !dns.IsSubDomain(soa.Hdr.Name, name) {
		return nil
	}
	findServers, _ := r.authorities.LoadOrStore(soa.Hdr.Name, sync.OnceValue(func() (servers []string) {
		names := queryResolver(ctx, r, soa.Hdr.Name, newTextRecordKind(dns.TypeNS)).Records
		for _, host := range names[:min(2, len(names))] {
			if addrs := queryResolver(ctx, r, host, addressRecords).Records; len(addrs) > 0 {
				servers = append(servers, netip.AddrPortFrom(addrs[0], 53).String())
			}
		}
		return servers
	}))
	return findServers.(func() []string)()
}

// lookUpNames returns the results of lookupCount reverse lookups of addr. The hosts file takes precedence, as it does
// for etcd.
func (r *resolver) lookUpNames(ctx context.Context, addr netip.Addr, lookupCount int) [][]string {
	var listed []string
	r.forEachHost(func(line doctor.HostsLine, name string) {
		if line.Addr == addr {
			listed = append(listed, name)
		}
	})
	if len(listed) > 0 {
		return [][]string{listed}
	}
	name, _ := dns.ReverseAddr(addr.WithZone("").String())
	var answers [][]string
	for range lookupCount {
		answer := queryResolver(ctx, r, name, newTextRecordKind(dns.TypePTR))
		if answer.Reply == doctor.NotQueried {
			break
		}
		answers = append(answers, answer.Records)
	}
	return answers
}

func (r *resolver) hasClusterRecord(ctx context.Context, naming cluster.Naming) bool {
	return slices.ContainsFunc(queryResolver(ctx, r, naming.RecordName()+".", newTextRecordKind(dns.TypeTXT)).Records, func(text string) bool {
		_, err := cluster.ParseRecord(text)
		return err == nil
	})
}

// unwrapOpError removes the socket addresses from err, since they differ from run to run.
func unwrapOpError(err error) error {
	if opErr, ok := errors.AsType[*net.OpError](err); ok && opErr.Addr != nil {
		return opErr.Err
	}
	return err
}
