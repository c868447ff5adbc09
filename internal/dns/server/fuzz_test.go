package server_test

import (
	"testing"

	"github.com/miekg/dns"

	"github.com/quorate-io/quorate/internal/dns/server"
)

func FuzzBuildReply(f *testing.F) {
	for _, request := range []*dns.Msg{
		newQuery("ETCD-0.d.test.", dns.TypeA), newQuery("_etcd._tcp.d.test.", dns.TypeSRV).SetEdns0(4096, true),
		newQuery("d.test.", dns.TypeAXFR), newQuery("outside.test.", dns.TypeANY), new(dns.Msg).SetUpdate("d.test."), {},
	} {
		packet, err := request.Pack()
		if err != nil {
			f.Fatal(err)
		}
		f.Add(packet)
	}
	f.Fuzz(func(t *testing.T, packet []byte) {
		request := new(dns.Msg)
		if request.Unpack(packet) != nil {
			return
		}
		reply := server.BuildReply(request, "d.test", records)
		server.TruncateReply(reply, request, "udp")
		if packed, err := reply.Pack(); err != nil || len(packed) > 1232 || reply.Id != request.Id || reply.RecursionAvailable {
			t.Fatalf("%d bytes, %v:\n%v", len(packed), err, reply)
		}
		for _, record := range reply.Answer {
			if !dns.IsSubDomain("d.test.", record.Header().Name) {
				t.Fatalf("the answer contains a record outside the domain: %v", record)
			}
		}
	})
}
