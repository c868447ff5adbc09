package srv_test

import (
	"context"
	"net"
	"strings"
	"sync/atomic"
	"testing"

	"github.com/miekg/dns"

	"github.com/quorate-io/quorate/internal/cluster"
	"github.com/quorate-io/quorate/srv"
	"github.com/quorate-io/quorate/test/lab"
)

// zoneState is the set of responses that a resolver gives at one time.
type zoneState struct {
	records []string
	// failingType is a record type that gets SERVFAIL, as when it has expired from the cache and the zone's servers are
	// down.
	failingType uint16
}

func (z zoneState) buildReply(query *dns.Msg) *dns.Msg {
	response, question := new(dns.Msg).SetReply(query), query.Question[0]
	response.Authoritative = true
	if question.Qtype == z.failingType {
		return response.SetRcode(query, dns.RcodeServerFailure)
	}
	for _, text := range z.records {
		if record, _ := dns.NewRR(text); record.Header().Name == question.Name && record.Header().Rrtype == question.Qtype {
			response.Answer = append(response.Answer, record)
		}
	}
	return response
}

// followZoneChange returns the answer of a lookup that began after the zone changed from before to after.
func followZoneChange(t *testing.T, before, after zoneState) srv.Answer {
	socket, err := net.ListenPacket("udp", "127.0.0.1:0")
	if err != nil {
		t.Fatal(err)
	}
	defer socket.Close()
	var state atomic.Pointer[zoneState]
	state.Store(&before)
	handler := func(w dns.ResponseWriter, query *dns.Msg) { _ = w.WriteMsg(state.Load().buildReply(query)) }
	go func() { _ = dns.ActivateAndServe(nil, socket, dns.HandlerFunc(handler)) }()

	ctx, stop := context.WithTimeout(t.Context(), lab.WaitTimeout)
	defer stop()
	follower := srv.Resolver{Server: socket.LocalAddr().String()}.Follow(ctx, domain)
	<-follower.Answers()
	state.Store(&after)
	follower.Refresh()
	<-follower.Answers()
	follower.Refresh()
	return <-follower.Answers()
}

func TestFollowHandlesDNSFailures(t *testing.T) {
	const (
		tlsSRV       = tlsSRVName + ". SRV 0 0 1 a.example.test."
		plainSRV     = plainSRVName + ". SRV 0 0 2 a.example.test."
		address      = "a.example.test. A 192.0.2.1"
		movedAddress = "a.example.test. A 192.0.2.2"
	)
	committed := cluster.Record{Generation: 4, State: cluster.RecordCommitted, Token: "t", Size: 1, InitialDisks: []cluster.DiskID{"d"}, ClusterID: 0xabc}
	record := `_quorate.example.test. TXT "` + committed.String() + `"`
	newZone := func(records ...string) zoneState { return zoneState{records: records} }
	complete := newZone(tlsSRV, address, record)
	for name, test := range map[string]struct {
		before, after zoneState
		url, address  string
		generation    uint64
	}{
		"A fails, while AAAA is known to be absent": {complete, zoneState{complete.records, dns.TypeA}, "https://a.example.test:1", "192.0.2.1", 4},
		"AAAA always fails":                         {complete, zoneState{[]string{tlsSRV, movedAddress, record}, dns.TypeAAAA}, "https://a.example.test:1", "192.0.2.2", 4},
		"the zone is gone":                          {complete, newZone(), "https://a.example.test:1", "192.0.2.1", 4},
		"every address is gone":                     {complete, newZone(tlsSRV, record), "https://a.example.test:1", "192.0.2.1", 4},
		"only the record is deleted":                {complete, newZone(tlsSRV, address), "https://a.example.test:1", "192.0.2.1", 0},
		"only plain text is left":                   {complete, newZone(plainSRV, address, record), "https://a.example.test:1", "192.0.2.1", 4},
		"TLS is added beside plain text":            {newZone(plainSRV, address), newZone(plainSRV, tlsSRV, address), "http://a.example.test:2", "192.0.2.1", 0},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			got := followZoneChange(t, test.before, test.after)
			if strings.Join(srv.URLs(got.Endpoints), ",") != test.url || got.Generation != test.generation ||
				len(got.Endpoints[0].Addrs) != 1 || got.Endpoints[0].Addrs[0].String() != test.address {
				t.Errorf("the answer is %+v; want %s at %s, in generation %d", got, test.url, test.address, test.generation)
			}
		})
	}
}
