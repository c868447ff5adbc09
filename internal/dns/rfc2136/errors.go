package rfc2136

import (
	"fmt"
	"strconv"
	"time"

	"github.com/miekg/dns"

	provider "github.com/quorate-io/quorate/internal/dns"
)

// checkReplyCode returns an error if reply says that the server did not execute request, and otherwise nil.
func (p *Provider) checkReplyCode(request, reply *dns.Msg) error {
	if signature := reply.IsTsig(); signature != nil && signature.Error != dns.RcodeSuccess {
		return p.newTSIGError(request, signature)
	}
	code := dns.RcodeToString[reply.Rcode]
	switch reply.Rcode {
	case dns.RcodeSuccess, dns.RcodeNameError, dns.RcodeYXRrset, dns.RcodeNXRrset:
		return nil
	case dns.RcodeNotAuth, dns.RcodeNotZone:
		return provider.NewRejectedError("%s is not the primary server of a zone %s (%s): %s", p.server, p.zone, code, serverOrZoneHint)
	case dns.RcodeRefused:
		if request.Opcode == dns.OpcodeUpdate {
			return p.newUpdateDeniedError(code)
		}
		return provider.NewRejectedError("%s refuses queries for zone %s: %s, and allow this machine to query it", p.server, p.zone, serverOrZoneHint)
	case dns.RcodeNotImplemented, dns.RcodeFormatError:
		return provider.NewRejectedError("%s does not take signed dynamic updates (%s): turn them on, or name a server that does", p.server, code)
	}
	return fmt.Errorf("DNS server %s answered %s for zone %s: its log should say why", p.server, code, p.zone)
}

const serverOrZoneHint = "in --dns, give the zone's primary server and the zone's name as its SOA record has it"

func (p *Provider) newUpdateDeniedError(code string) error {
	return provider.NewRejectedError("%s does not let %v make this update to zone %s (%s): allow the key to update A, AAAA, SRV and TXT records "+
		"under the cluster's domain (acl in Knot, update-policy in BIND)", p.server, p.key, p.zone, code)
}

func (p *Provider) newTSIGError(request *dns.Msg, signature *dns.TSIG) error {
	code := dns.RcodeToString[int(signature.Error)]
	switch {
	case signature.Error == dns.RcodeBadSig:
		return provider.NewRejectedError("%s has another secret for %v (%s): copy the key from the server again", p.server, p.key, code)
	case signature.Error == dns.RcodeBadTime:
		return provider.NewRejectedError("this machine's clock differs from that of %s by %s, and a signature allows %d s (%s): set both clocks, with NTP",
			p.server, formatClockSkew(signature), clockToleranceSeconds, code)
	case request.Opcode == dns.OpcodeUpdate:
		// Every update follows a query, so the server knows the key. Knot reports an ACL denial this way.
		return p.newUpdateDeniedError(code)
	}
	return provider.NewRejectedError("%s does not know %v for zone %s (%s): give the server a key of that name and algorithm, and allow it to update the zone",
		p.server, p.key, p.zone, code)
}

// formatClockSkew returns the offset from the server's time, which is in the BADTIME signature (RFC 8945, 5.2.3).
func formatClockSkew(signature *dns.TSIG) string {
	seconds, err := strconv.ParseInt(signature.OtherData, 16, 64)
	if err != nil {
		return "too much"
	}
	return time.Since(time.Unix(seconds, 0)).Abs().Round(time.Second).String()
}

func (p *Provider) newUnverifiedReplyError(request *dns.Msg, cause error) error {
	problem := fmt.Sprintf("the reply from %s is not signed with %v (%v)", p.server, p.key, cause)
	if request.Opcode == dns.OpcodeUpdate {
		// Do not return ErrRejected, which guarantees that nothing was written.
		return fmt.Errorf("%s, so the update may or may not have been made", problem)
	}
	return provider.NewRejectedError("%s: in --dns, give the zone's primary server and not a resolver or proxy", problem)
}
