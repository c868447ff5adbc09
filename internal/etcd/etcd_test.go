package etcd

import (
	"errors"
	"io"
	"log/slog"
	"net"
	"net/netip"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/miekg/dns"
)

func TestExitReportsCorruptionOnlyForKnownMessages(t *testing.T) {
	for line, corrupt := range map[string]bool{
		`{"level":"fatal","msg":"discovery failed","error":"walpb: crc mismatch: expected 1 computed 2"}`:                         true,
		`{"level":"panic","msg":"failed to open database","error":"invalid database"}`:                                            true,
		`panic: tocommit(9) is out of range [lastIndex(0)]. Was the raft log corrupted, truncated, or lost?`:                      true,
		`{"level":"panic","msg":"failed to open database","error":"open db: permission denied"}`:                                  false,
		`{"level":"panic","msg":"failed to open database","error":"cannot allocate memory"}`:                                      false,
		`{"level":"fatal","msg":"failed to read WAL, cannot be repaired","error":"read 0.wal: input/output error"}`:               false,
		`{"level":"fatal","msg":"failed to repair WAL","error":"crc mismatch, and write: no space left on device"}`:               false,
		`{"level":"fatal","msg":"discovery failed","error":"listen tcp 127.0.0.1:2380: bind: address already in use"}`:            false,
		`{"level":"warn","msg":"apply request took too long","request":"key:\"panic: crc mismatch\"","error":"invalid database"}`: false,
		`fatal error: runtime: out of memory`: false,
	} {
		var last exitLog
		last.recordLine(parseLogLine([]byte(line)))
		if exit := last.buildExit("exit status 1"); exit.Corrupt != corrupt || strings.Contains(exit.Failure, "discovery") {
			t.Errorf("log line %s: got exit %+v", line, exit)
		}
	}
}

func TestHostTableAnswersOnlySlotNames(t *testing.T) {
	hosts := HostTable{Names: map[string][]netip.Addr{"etcd-0.a.test": {netip.MustParseAddr("2001:db8::1")}, "etcd-1.a.test": nil}}
	queryHost := func(name string, recordType uint16) *dns.Msg {
		return hosts.answerQuery(new(dns.Msg).SetQuestion(name, recordType))
	}
	if reply := queryHost("ETCD-0.a.test.", dns.TypeAAAA); len(reply.Answer) != 1 {
		t.Error(reply)
	}
	for _, reply := range []*dns.Msg{queryHost("etcd-0.a.test.", dns.TypeA), queryHost("etcd-1.a.test.", dns.TypeA), queryHost("etcd-1.a.test.search.test.", dns.TypeA)} {
		if reply == nil || len(reply.Answer) > 0 {
			t.Errorf("want an empty reply from the host table, got %v", reply)
		}
	}
	if reply := queryHost("tracing.a.test.", dns.TypeA); reply != nil {
		t.Error(reply)
	}
}

func TestClosePeerConnectionsClosesOnlyStaleAddrs(t *testing.T) {
	unchangedAddr, movedAddr, deadAddr := netip.MustParseAddr("127.0.0.2"), netip.MustParseAddr("127.0.0.3"), netip.MustParseAddr("127.0.0.4")
	before := HostTable{Names: map[string][]netip.Addr{"a": {unchangedAddr}, "b": {movedAddr}, "c": {deadAddr}}}
	after := HostTable{Names: map[string][]netip.Addr{"a": {unchangedAddr}, "b": {netip.MustParseAddr("127.0.0.5")}, "c": {deadAddr}}, Unresponsive: []netip.Addr{deadAddr}}
	stale := after.staleAddrsSince(before)
	slices.SortFunc(stale, netip.Addr.Compare)
	if !slices.Equal(stale, []netip.Addr{movedAddr, deadAddr}) || len(after.staleAddrsSince(after)) > 0 {
		t.Fatal(stale)
	}

	listen := func() net.Listener {
		listener, err := new(net.ListenConfig).Listen(t.Context(), "tcp", "127.0.0.1:0")
		if err != nil {
			t.Fatal(err)
		}
		t.Cleanup(func() { listener.Close() })
		return listener
	}
	accept := func(listener net.Listener, from netip.Addr) net.Conn {
		dialer := net.Dialer{LocalAddr: &net.TCPAddr{IP: from.AsSlice()}}
		clientConn, dialErr := dialer.DialContext(t.Context(), "tcp", listener.Addr().String())
		serverConn, err := listener.Accept()
		if err := errors.Join(dialErr, err); err != nil {
			t.Fatal(err)
		}
		t.Cleanup(func() { clientConn.Close(); serverConn.Close() })
		return serverConn
	}
	peers, clients := listen(), listen()
	dead, alive, client := accept(peers, deadAddr), accept(peers, unchangedAddr), accept(clients, deadAddr)
	blocked := make(chan error)
	go func() {
		_, err := io.Copy(dead, infiniteReader{})
		blocked <- err
	}()

	closePeerConnections(stale, netip.MustParseAddrPort(peers.Addr().String()).Port())
	select {
	case err := <-blocked:
		if err == nil {
			t.Fatal("the blocked write returned no error")
		}
	case <-time.After(time.Minute):
		t.Fatal("the write to the dead peer is still blocked")
	}
	for _, conn := range []net.Conn{alive, client} {
		if _, err := conn.Write([]byte("x")); err != nil {
			t.Errorf("a connection other than the dead peer's was closed: %v", err)
		}
	}
}

type infiniteReader struct{}

func (infiniteReader) Read(p []byte) (int, error) { return len(p), nil }

func TestShouldRestartOnlyWhenFasterThanRetry(t *testing.T) {
	start := time.Unix(0, 0)
	at := func(ms int) time.Time { return start.Add(time.Duration(ms) * time.Millisecond) }
	for name, c := range map[string]struct {
		snapshot *snapshotTimes
		now      time.Time
		want     bool
	}{
		"no snapshot":              {nil, at(1000), false},
		"still applying":           {&snapshotTimes{startedAt: at(100)}, at(1000), false},
		"only just applied":        {&snapshotTimes{at(100), at(120)}, at(130), false},
		"applied, and not serving": {&snapshotTimes{at(100), at(120)}, at(300), true},
		"slow to load, or late":    {&snapshotTimes{at(2000), at(4500)}, at(4700), false},
	} {
		p := &Process{startedAt: start}
		if p.snapshot.Store(c.snapshot); p.ShouldRestartForLostProposal(c.now) != c.want {
			t.Errorf("%s: want %v", name, c.want)
		}
	}
}

func TestForwardDemotesCatchUpWarning(t *testing.T) {
	for cause, wantWarning := range map[string]bool{"etcdserver: too many requests": false, "context deadline exceeded": true} {
		var out strings.Builder
		line := `{"level":"warn","msg":"failed to publish local member to cluster through raft","error":"` + cause + `"}`
		parseLogLine([]byte(line)).forwardTo(slog.New(slog.NewTextHandler(&out, nil)), false)
		if strings.Contains(out.String(), "level=WARN") != wantWarning {
			t.Errorf("error %s: logged %q", cause, &out)
		}
	}
}
