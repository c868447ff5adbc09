package rfc2136_test

import (
	"context"
	"errors"
	"fmt"
	"net"
	"net/url"
	"os"
	"regexp"
	"strings"
	"testing"
	"time"

	miekg "github.com/miekg/dns"

	"github.com/quorate-io/quorate/internal/cluster"
	"github.com/quorate-io/quorate/internal/dns"
	"github.com/quorate-io/quorate/internal/dns/dnstest"
	"github.com/quorate-io/quorate/internal/dns/rfc2136"
	"github.com/quorate-io/quorate/internal/dns/server"
)

const (
	zone   = "example.test"
	secret = "c2VjcmV0"
)

func openZone(t *testing.T, rawURL string, dial rfc2136.DialFunc) dnstest.Zone {
	t.Helper()
	u, err := url.Parse(rawURL)
	if err != nil {
		t.Fatal(err)
	}
	provider, err := rfc2136.Open(u, dial)
	if err != nil {
		t.Fatal(err)
	}
	return dnstest.Zone{T: t, Provider: provider, Domain: zone}
}

func writeFile(t *testing.T, path, text string) {
	t.Helper()
	if err := os.WriteFile(path, []byte(text), 0o600); err != nil {
		t.Fatal(err)
	}
}

func requireAllRejected(z dnstest.Zone, set cluster.RecordSet, phrases ...string) {
	z.Helper()
	_, err := z.Read(set)
	z.Log(err)
	z.RequireError(err, dns.ErrRejected, phrases...)
	z.RequireError(z.Apply(nil, set), dns.ErrRejected, phrases...)
	z.RequireError(z.Provider.CheckWriteAccess(z.Context(), set.RecordKey), dns.ErrRejected, phrases...)
}

// checkMisconfigurationErrors checks that the fake server and Knot produce the same error messages.
func checkMisconfigurationErrors(t *testing.T, rawURL, keyFile string, dial rfc2136.DialFunc) {
	t.Helper()
	for wrongZone, want := range map[string]string{"other.test": "the zone's primary server", "sub." + zone: "is in zone example.test and not"} {
		z := openZone(t, strings.Replace(rawURL, zone, wrongZone, 1), dial)
		requireAllRejected(z, dnstest.NewSet("a."+wrongZone, cluster.TypeTXT, "x"), want)
	}
	validKey, err := os.ReadFile(keyFile)
	if err != nil {
		t.Fatal(err)
	}
	for field, want := range map[string]string{"secret": "has another secret", "key": "does not know key"} {
		writeFile(t, keyFile, regexp.MustCompile(field+` ".*?"`).ReplaceAllString(string(validKey), field+` "d3Jvbmch"`))
		z := openZone(t, rawURL, dial)
		requireAllRejected(z, z.NewSet("a", cluster.TypeTXT, "x"), want, keyFile)
	}
}

func TestProviderRejectsMisconfigurationOnFakeServer(t *testing.T) {
	s := dnstest.NewServer(t, "127.0.0.1:0", zone)
	checkMisconfigurationErrors(t, s.URL, s.KeyFile, nil)
}

// startScriptedServer returns a provider whose server has an empty zone and calls modifyReply on each reply.
func startScriptedServer(t *testing.T, modifyReply func(reply *miekg.Msg)) dnstest.Zone {
	t.Helper()
	s, err := server.Serve("127.0.0.1:0", func(s *miekg.Server) {
		s.TsigSecret = map[string]string{"k.": secret, "other.": "b3RoZXIh"}
		s.MsgAcceptFunc = func(miekg.Header) miekg.MsgAcceptAction { return miekg.MsgAccept }
		s.Handler = miekg.HandlerFunc(func(w miekg.ResponseWriter, request *miekg.Msg) {
			reply := new(miekg.Msg).SetReply(request).SetTsig("k.", miekg.HmacSHA256, 300, time.Now().Unix())
			reply.Authoritative = true
			modifyReply(reply)
			_ = w.WriteMsg(reply)
		})
	})
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { _ = s.Close() })
	keyFile := t.TempDir() + "/k+1.key"
	writeFile(t, keyFile, `key k { algorithm hmac-sha256; secret "`+secret+`"; };`)
	return openZone(t, "rfc2136://"+s.Addr()+"/Example.Test./?key-file="+keyFile, nil)
}

func removeSignature(reply *miekg.Msg)  { reply.Extra = nil }
func signWithOtherKey(reply *miekg.Msg) { reply.IsTsig().Hdr.Name = "other." }

func TestProviderRejectsUntrustedReplies(t *testing.T) {
	for _, c := range []struct {
		want        string
		modifyReply func(*miekg.Msg)
	}{
		{"is not signed with", removeSignature},
		{"is not signed with", signWithOtherKey},
		{"is not authoritative", func(reply *miekg.Msg) { reply.Authoritative = false }},
		{"do not fit", func(reply *miekg.Msg) { reply.Truncated = true }},
		{"clock differs from that of", func(reply *miekg.Msg) {
			signature := reply.IsTsig()
			reply.Rcode, signature.Error = miekg.RcodeNotAuth, miekg.RcodeBadTime
			signature.OtherLen, signature.OtherData = 6, fmt.Sprintf("%012x", time.Now().Add(time.Hour).Unix())
		}},
	} {
		z := startScriptedServer(t, c.modifyReply)
		requireAllRejected(z, z.NewSet("a", cluster.TypeTXT, "x"), c.want)
	}
}

func TestApplyWithUnknownOutcomeIsNeitherConflictNorRejection(t *testing.T) {
	for name, modifyReply := range map[string]func(*miekg.Msg){
		"unsigned success":  removeSignature,
		"wrong signature":   signWithOtherKey,
		"unsigned conflict": func(reply *miekg.Msg) { reply.Extra, reply.Rcode = nil, miekg.RcodeYXRrset },
		"server failure":    func(reply *miekg.Msg) { reply.Rcode = miekg.RcodeServerFailure },
		"another request's": func(reply *miekg.Msg) { reply.IsTsig().OrigId++; reply.Id++ },
	} {
		z := startScriptedServer(t, func(reply *miekg.Msg) {
			if reply.Opcode == miekg.OpcodeUpdate {
				modifyReply(reply)
			}
		})
		err := z.Apply(nil, z.NewSet("a", cluster.TypeTXT, "x"))
		if err == nil || errors.Is(err, dns.ErrConflict) || errors.Is(err, dns.ErrRejected) {
			t.Errorf("%s: got %v", name, err)
		}
	}
}

func TestApplyRefusedErrorIncludesPermission(t *testing.T) {
	z := startScriptedServer(t, func(reply *miekg.Msg) {
		if reply.Opcode == miekg.OpcodeUpdate {
			reply.Rcode = miekg.RcodeRefused
		}
	})
	z.RequireError(z.Apply(nil, z.NewSet("a", cluster.TypeTXT, "x")), dns.ErrRejected, "allow the key to update")
}

func TestReadCancelsWaitForUnresponsiveServer(t *testing.T) {
	ctx, cancel := context.WithCancel(t.Context())
	z := startScriptedServer(t, func(*miekg.Msg) {
		cancel()
		<-t.Context().Done()
	})
	_, err := z.Provider.Read(ctx, []cluster.RecordKey{{Name: zone, Type: cluster.TypeTXT}})
	z.RequireError(err, context.Canceled, "no answer from DNS server")
}

func TestReadUsesOneConnection(t *testing.T) {
	dials := 0
	z := openZone(t, dnstest.NewServer(t, "127.0.0.1:0", zone).URL, func(ctx context.Context, network, address string) (net.Conn, error) {
		dials++
		return new(net.Dialer).DialContext(ctx, network, address)
	})
	var sets []cluster.RecordSet
	for i := range 40 {
		sets = append(sets, z.NewSet(fmt.Sprint("etcd-", i), cluster.TypeA))
	}
	if z.AssertSets(sets...); dials != 1 {
		t.Errorf("%d connections", dials)
	}
}
