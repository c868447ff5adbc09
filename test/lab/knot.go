package lab

import (
	"context"
	"crypto/rand"
	"encoding/base64"
	"fmt"
	"net/url"
	"os"
	"slices"
	"strings"
	"time"

	"github.com/miekg/dns"
)

const (
	knotKeyName = "lab"
	knotTTL     = 5
)

const knotConfig = `server:
  listen: [0.0.0.0@53, "::@53"]
  rundir: %[1]q
  udp-workers: 1
  tcp-workers: 2
  background-workers: 1
log:
  - target: stderr
    any: info
database:
  storage: %[1]q
  journal-db-max-size: 64M
key:
  - id: %[3]s
    algorithm: hmac-sha256
    secret: %[4]s
acl:
  - id: update
    key: %[3]s
    action: [update, transfer]
zone:
  - domain: %[2]s
    storage: %[1]q
    file: zone
    acl: update
    zonefile-sync: -1
`

// Knot is a real authoritative DNS server for one zone, on the lab's DNS host.
//
// Its methods take fully qualified names, with or without the trailing dot, and values in zone file syntax. They work
// while its host is disconnected.
type Knot struct {
	Zone string
	Host *Host
	// Process is the most recently started server process.
	Process *Process
	// KeyFile holds the TSIG key that may update the zone, as tsig-keygen writes it.
	KeyFile string
	// URL is the value for --dns. URL6 is the same with the server's IPv6 address.
	URL, URL6 string

	secret string
}

// StartKnot starts the lab's DNS server. Records and negative answers have a TTL of 5 s.
func (l *Lab) StartKnot(zone string) *Knot {
	l.t.Helper()
	h := l.DNS()
	k := &Knot{Zone: zone, Host: h, secret: base64.StdEncoding.EncodeToString([]byte(rand.Text()))}
	k.KeyFile = h.WriteFile("tsig.key", fmt.Sprintf("key %q {\n\talgorithm hmac-sha256;\n\tsecret %q;\n};\n", knotKeyName, k.secret))
	path := "/" + zone + "?key-file=" + (&url.URL{Path: k.KeyFile}).EscapedPath()
	k.URL, k.URL6 = fmt.Sprintf("rfc2136://%v%s", h.IP, path), fmt.Sprintf("rfc2136://[%v]%s", h.IP6, path)
	h.WriteFile("knot.conf", fmt.Sprintf(knotConfig, h.Dir, zone, knotKeyName, k.secret))
	h.WriteFile("zone", fmt.Sprintf("$TTL %[1]d\n@ SOA ns hostmaster 1 60 60 600 %[1]d\n@ NS ns\nns A %v\nns AAAA %v\n", knotTTL, h.IP, h.IP6))
	k.Start()
	return k
}

// Start starts a stopped server with its previous records, and waits until it responds.
func (k *Knot) Start() {
	k.Host.lab.t.Helper()
	_ = os.Remove(k.Host.Path("knot.pid")) // a killed server leaves a PID file, and the PID may have been reused
	k.Process = k.Host.Start("knot", "knotd", "--config", k.Host.Path("knot.conf"))
	k.Process.waitUntil("serve its zone", func() error {
		_, err := k.exchangeMessage(new(dns.Msg).SetQuestion(dns.Fqdn(k.Zone), dns.TypeSOA))
		return err
	})
}

// Stop kills the server, so that queries are refused. To make queries time out, disconnect its host.
func (k *Knot) Stop() { k.Process.Kill() }

// SetRecords replaces a record set, as in SetRecords("etcd-0.example.test", "A", "192.0.2.10").
func (k *Knot) SetRecords(name, recordType string, values ...string) {
	k.Host.lab.t.Helper()
	k.SetRecordsWithTTL(name, recordType, knotTTL, values...)
}

// SetRecordsWithTTL is like SetRecords, with ttl in seconds.
func (k *Knot) SetRecordsWithTTL(name, recordType string, ttl uint32, values ...string) {
	t := k.Host.lab.t
	t.Helper()
	update := new(dns.Msg).SetUpdate(dns.Fqdn(k.Zone))
	update.RemoveRRset([]dns.RR{&dns.ANY{Hdr: dns.RR_Header{Name: dns.Fqdn(name), Rrtype: dns.StringToType[recordType]}}})
	for _, value := range values {
		record, err := dns.NewRR(fmt.Sprintln(dns.Fqdn(name), ttl, recordType, value))
		mustSucceed(t, "parsing a record", err)
		update.Insert([]dns.RR{record})
	}
	_, err := k.exchangeMessage(update.SetTsig(dns.Fqdn(knotKeyName), dns.HmacSHA256, 300, time.Now().Unix()))
	mustSucceed(t, "updating "+name, err)
}

// DeleteRecords removes a record set.
func (k *Knot) DeleteRecords(name, recordType string) {
	k.Host.lab.t.Helper()
	k.SetRecords(name, recordType)
}

// SetNegativeTTL sets how many seconds a resolver may cache a negative answer.
func (k *Knot) SetNegativeTTL(ttl uint32) {
	k.Host.lab.t.Helper()
	// An SOA record is replaced only by one with a higher serial.
	serial := k.queryRecords(k.Zone, dns.TypeSOA)[0].(*dns.SOA).Serial + 1
	k.SetRecordsWithTTL(k.Zone, "SOA", ttl, fmt.Sprintf("ns.%[1]s hostmaster.%[1]s %d 60 60 600 %d", k.Zone, serial, ttl))
}

// Lookup returns the sorted values of a record set, without trailing dots.
func (k *Knot) Lookup(name, recordType string) []string {
	k.Host.lab.t.Helper()
	var values []string
	for _, record := range k.queryRecords(name, dns.StringToType[recordType]) {
		if header := record.Header(); header.Rrtype == dns.StringToType[recordType] {
			values = append(values, strings.TrimSuffix(strings.TrimPrefix(record.String(), header.String()), "."))
		}
	}
	slices.Sort(values)
	return values
}

func (k *Knot) queryRecords(name string, recordType uint16) []dns.RR {
	k.Host.lab.t.Helper()
	reply, err := k.exchangeMessage(new(dns.Msg).SetQuestion(dns.Fqdn(name), recordType))
	mustSucceed(k.Host.lab.t, "looking up "+name, err)
	return reply.Answer
}

func (k *Knot) exchangeMessage(request *dns.Msg) (*dns.Msg, error) {
	conn, err := k.Host.Dial(context.Background(), "tcp", k.Host.Addr(53))
	if err != nil {
		return nil, err
	}
	defer func() { _ = conn.Close() }()
	client := dns.Client{Timeout: WaitTimeout, TsigSecret: map[string]string{dns.Fqdn(knotKeyName): k.secret}}
	reply, _, err := client.ExchangeWithConn(request, &dns.Conn{Conn: conn})
	if err == nil && reply.Rcode != dns.RcodeSuccess && reply.Rcode != dns.RcodeNameError {
		err = fmt.Errorf("DNS response code %s", dns.RcodeToString[reply.Rcode])
	}
	return reply, err
}
