package server

import (
	"slices"

	"github.com/miekg/dns"

	"github.com/quorate-io/quorate/internal/cluster"
	"github.com/quorate-io/quorate/internal/dns/wire"
)

const (
	// negativeTTL is short so that a resolver which asked too early does not delay a repair.
	negativeTTL = 1
	// maxUDPSize fits the smallest IPv6 link without fragments.
	maxUDPSize = 1232
)

// BuildReply returns the reply to request, for a domain that contains exactly sets.
func BuildReply(request *dns.Msg, domain string, sets []cluster.RecordSet) *dns.Msg {
	z := zone{apex: dns.Fqdn(cluster.CanonicalName(domain)), sets: sets}
	reply := new(dns.Msg).SetReply(request)
	if reply.Rcode = z.validateRequest(request); reply.Rcode == dns.RcodeSuccess && z.fillReply(reply) != nil {
		reply = new(dns.Msg).SetRcode(request, dns.RcodeServerFailure)
	}
	if request.IsEdns0() != nil {
		reply.SetEdns0(maxUDPSize, false)
	}
	return reply
}

// TruncateReply shrinks reply to the size that the client accepts over network, "udp" or "tcp".
func TruncateReply(reply, request *dns.Msg, network string) {
	size := dns.MaxMsgSize
	if network == "udp" {
		size = dns.MinMsgSize
		if edns := request.IsEdns0(); edns != nil {
			size = min(max(size, int(edns.UDPSize())), maxUDPSize)
		}
	}
	reply.Compress = true
	if reply.Len() > size {
		// Additional addresses are optional: the answer is complete without them (RFC 2181, 9).
		reply.Extra = slices.DeleteFunc(reply.Extra, func(r dns.RR) bool { return r.Header().Rrtype != dns.TypeOPT })
		reply.Truncate(size)
	}
}

type zone struct {
	apex string
	sets []cluster.RecordSet
}

// validateRequest returns the response code with which to reject request, or RcodeSuccess.
func (z zone) validateRequest(request *dns.Msg) int {
	if request.Opcode != dns.OpcodeQuery {
		return dns.RcodeNotImplemented
	}
	if len(request.Question) != 1 {
		return dns.RcodeFormatError
	}
	newQuery, edns := request.Question[0], request.IsEdns0()
	switch {
	case edns != nil && edns.Version() != 0:
		return dns.RcodeBadVers
	case newQuery.Qclass != dns.ClassINET, !dns.IsSubDomain(z.apex, newQuery.Name),
		newQuery.Qtype == dns.TypeAXFR, newQuery.Qtype == dns.TypeIXFR:
		return dns.RcodeRefused
	case z.sets == nil:
		return dns.RcodeServerFailure
	}
	return dns.RcodeSuccess
}

func (z zone) fillReply(reply *dns.Msg) error {
	newQuery := reply.Question[0]
	reply.Authoritative = true
	var err error
	if reply.Answer, err = z.lookUpRecords(newQuery.Name, newQuery.Qtype); err != nil {
		return err
	}
	if len(reply.Answer) == 0 {
		reply.Ns = []dns.RR{z.newSOA()}
		if !z.hasName(newQuery.Name) {
			reply.Rcode = dns.RcodeNameError
		}
	}
	reply.Extra, err = z.lookUpTargetAddresses(reply.Answer)
	return err
}

// lookUpRecords returns one set, even for the type ANY (RFC 8482).
func (z zone) lookUpRecords(name string, recordType uint16) ([]dns.RR, error) {
	matchesType := func(t uint16) bool { return recordType == t || recordType == dns.TypeANY }
	if dns.CanonicalName(name) == z.apex && matchesType(dns.TypeSOA) {
		return []dns.RR{z.newSOA()}, nil
	}
	canonical := cluster.CanonicalName(name)
	for _, set := range z.sets {
		if set.Name == canonical && matchesType(wire.TypeCode(set.Type)) && len(set.Values) > 0 {
			set.Name = name // some resolvers check that the letter case is preserved
			return wire.ToRecords(set)
		}
	}
	return nil, nil
}

// hasName is also true for a name that has only descendants, since NXDOMAIN would deny those (RFC 8020).
func (z zone) hasName(name string) bool {
	return dns.CanonicalName(name) == z.apex || slices.ContainsFunc(z.sets, func(set cluster.RecordSet) bool {
		return len(set.Values) > 0 && dns.IsSubDomain(name, dns.Fqdn(set.Name))
	})
}

func (z zone) lookUpTargetAddresses(answer []dns.RR) ([]dns.RR, error) {
	var addresses []dns.RR
	seen := map[string]bool{}
	for _, record := range answer {
		srv, ok := record.(*dns.SRV)
		if !ok || seen[srv.Target] {
			continue
		}
		seen[srv.Target] = true
		for _, family := range []uint16{dns.TypeA, dns.TypeAAAA} {
			records, err := z.lookUpRecords(srv.Target, family)
			if err != nil {
				return nil, err
			}
			addresses = append(addresses, records...)
		}
	}
	return addresses, nil
}

// newSOA returns the SOA record. Only its negative TTL matters: no secondary ever transfers the domain.
func (z zone) newSOA() dns.RR {
	return &dns.SOA{
		Hdr: dns.RR_Header{Name: z.apex, Rrtype: dns.TypeSOA, Class: dns.ClassINET, Ttl: negativeTTL},
		Ns:  z.apex, Mbox: "nobody.invalid.", Serial: 1, Refresh: 3600, Retry: 600, Expire: 86400, Minttl: negativeTTL,
	}
}
