package dnstest

import (
	"crypto/rand"
	"encoding/base64"
	"errors"
	"fmt"
	"maps"
	"net/url"
	"os"
	"path/filepath"
	"slices"
	"sync"
	"testing"
	"time"

	"github.com/miekg/dns"

	"github.com/quorate-io/quorate/internal/cluster"
	"github.com/quorate-io/quorate/internal/dns/server"
	"github.com/quorate-io/quorate/internal/dns/wire"
)

const keyName = "test."

// Server is an in-process RFC 2136 server, for tests that need only Go. It answers unauthenticated queries, and accepts
// signed updates of A, AAAA, SRV and TXT sets. It does not support aliases, wildcards or delegations: test those on
// Knot.
type Server struct {
	// Addr is where it listens, over UDP and TCP.
	Addr string
	// URL is the value for --dns, and KeyFile the file that it names.
	URL, KeyFile string

	t            testing.TB
	zone, secret string
	running      *server.Server

	mu   sync.Mutex
	sets map[cluster.RecordKey]cluster.RecordSet
}

// NewServer serves an empty zone at addr, such as 127.0.0.1:0, until the test ends.
func NewServer(tb testing.TB, addr, zone string) *Server {
	tb.Helper()
	s := &Server{
		Addr: addr, KeyFile: filepath.Join(tb.TempDir(), "tsig.key"), t: tb, zone: zone,
		secret: base64.StdEncoding.EncodeToString([]byte(rand.Text())), sets: map[cluster.RecordKey]cluster.RecordSet{},
	}
	if err := os.WriteFile(s.KeyFile, fmt.Appendf(nil, "key %q { algorithm hmac-sha256; secret %q; };\n", keyName, s.secret), 0o600); err != nil {
		tb.Fatal(err)
	}
	s.Start()
	tb.Cleanup(s.Stop)
	s.URL = fmt.Sprintf("rfc2136://%s/%s?key-file=%s", s.Addr, zone, url.PathEscape(s.KeyFile))
	return s
}

// Start starts a stopped server, at the same address and with the same records.
func (s *Server) Start() {
	s.t.Helper()
	running, err := server.Serve(s.Addr, func(transport *dns.Server) {
		transport.Handler = dns.HandlerFunc(s.handleRequest)
		transport.TsigSecret = map[string]string{keyName: s.secret}
		transport.MsgAcceptFunc = func(dns.Header) dns.MsgAcceptAction { return dns.MsgAccept }
		transport.MaxTCPQueries = -1
		transport.ReadTimeout, transport.IdleTimeout = time.Minute, func() time.Duration { return time.Minute }
	})
	if err != nil {
		s.t.Fatal(err)
	}
	s.running, s.Addr = running, running.Addr()
}

// Stop closes the port.
func (s *Server) Stop() {
	if s.running != nil {
		_ = s.running.Close()
		s.running = nil
	}
}

// Set replaces a set, as someone else with access to the zone would. No values delete it.
func (s *Server) Set(name string, recordType cluster.RecordType, values ...string) {
	s.mu.Lock()
	defer s.mu.Unlock()
	set := NewSet(name, recordType, values...)
	s.sets[set.RecordKey] = set
}

// Lookup returns a set's values.
func (s *Server) Lookup(name string, recordType cluster.RecordType) []string {
	s.mu.Lock()
	defer s.mu.Unlock()
	return slices.Clone(s.sets[cluster.RecordKey{Name: name, Type: recordType}].Values)
}

func (s *Server) handleRequest(w dns.ResponseWriter, request *dns.Msg) {
	signature, signatureError := request.IsTsig(), toTSIGCode(w.TsigStatus())
	var reply *dns.Msg
	s.mu.Lock()
	switch {
	case signatureError != dns.RcodeSuccess, request.Opcode == dns.OpcodeUpdate && signature == nil:
		reply = new(dns.Msg).SetRcode(request, dns.RcodeNotAuth)
	case request.Opcode == dns.OpcodeUpdate:
		reply = new(dns.Msg).SetRcode(request, s.applyUpdate(request))
	default:
		reply = server.BuildReply(request, s.zone, slices.AppendSeq([]cluster.RecordSet{}, maps.Values(s.sets)))
	}
	s.mu.Unlock()
	server.TruncateReply(reply, request, w.LocalAddr().Network())
	if signature != nil {
		reply.SetTsig(signature.Hdr.Name, signature.Algorithm, signature.Fudge, time.Now().Unix())
		reply.IsTsig().Error = signatureError
	}
	_ = w.WriteMsg(reply)
}

func toTSIGCode(status error) uint16 {
	switch {
	case status == nil:
		return dns.RcodeSuccess
	case errors.Is(status, dns.ErrSig):
		return dns.RcodeBadSig
	case errors.Is(status, dns.ErrTime):
		return dns.RcodeBadTime
	}
	return dns.RcodeBadKey
}

// applyUpdate follows RFC 2136, section 3. The message's answer section holds the prerequisites,
// and its authority section the changes.
func (s *Server) applyUpdate(request *dns.Msg) (code int) {
	if len(request.Question) != 1 || cluster.CanonicalName(request.Question[0].Name) != s.zone {
		return dns.RcodeNotAuth
	}
	for _, record := range slices.Concat(request.Answer, request.Ns) {
		if !dns.IsSubDomain(dns.Fqdn(s.zone), record.Header().Name) {
			return dns.RcodeNotZone
		}
		if record.Header().Rrtype == dns.TypeANY {
			return dns.RcodeNotImplemented
		}
	}
	for _, prerequisite := range request.Answer {
		key, class := wire.ToRecordKey(prerequisite), prerequisite.Header().Class
		exists := len(s.sets[key].Values) > 0
		switch {
		case class == dns.ClassNONE && exists:
			return dns.RcodeYXRrset
		case class == dns.ClassANY && !exists, class == dns.ClassINET && !s.sets[key].HasSameValues(wire.ToRecordSet(key, request.Answer)):
			return dns.RcodeNXRrset
		}
	}
	for _, change := range request.Ns {
		s.applyChange(change)
	}
	return dns.RcodeSuccess
}

func (s *Server) applyChange(change dns.RR) {
	key, class := wire.ToRecordKey(change), change.Header().Class
	if class == dns.ClassANY {
		delete(s.sets, key)
		return
	}
	set, value := s.sets[key], wire.ToRecordSet(key, []dns.RR{change}).Values[0]
	set.RecordKey, set.Values = key, slices.DeleteFunc(set.Values, func(v string) bool { return v == value })
	if class == dns.ClassINET {
		set.TTL, set.Values = change.Header().Ttl, append(set.Values, value)
		slices.Sort(set.Values)
	}
	s.sets[key] = set
}
