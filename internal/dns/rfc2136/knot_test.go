//go:build lab

package rfc2136_test

import (
	"fmt"
	"os"
	"slices"
	"strings"
	"testing"
	"testing/synctest"

	"github.com/quorate-io/quorate/internal/cluster"
	"github.com/quorate-io/quorate/internal/dns"
	"github.com/quorate-io/quorate/internal/dns/dnstest"
	"github.com/quorate-io/quorate/test/lab"
)

func startKnot(t *testing.T) (*lab.Knot, dnstest.Zone) {
	t.Helper()
	t.Parallel()
	k := lab.New(t).StartKnot(zone)
	return k, openZone(t, k.URL, k.Host.Dial)
}

func replaceInFile(t *testing.T, path, from, to string) {
	t.Helper()
	text, err := os.ReadFile(path)
	if err != nil || !strings.Contains(string(text), from) {
		t.Fatalf("%s has no %q: %v", path, from, err)
	}
	writeFile(t, path, strings.Replace(string(text), from, to, 1))
}

func reconfigureKnot(t *testing.T, k *lab.Knot, from, to string) {
	t.Helper()
	k.Stop()
	replaceInFile(t, k.Host.Path("knot.conf"), from, to)
	k.Start()
}

func TestProviderPassesSuiteOnKnot(t *testing.T) {
	t.Parallel()
	l := lab.New(t)
	k := l.StartKnot(zone)
	dnstest.RunSuite(t, openZone(t, k.URL6, l.AddHost("agent", lab.IPv6Only).Dial).Provider, zone)
}

func TestProviderSupportsEveryAlgorithmOnKnot(t *testing.T) {
	k, _ := startKnot(t)
	previous := "hmac-sha256"
	for _, algorithm := range []string{"hmac-md5", "hmac-sha1", "hmac-sha224", "hmac-sha384", "hmac-sha512"} {
		reconfigureKnot(t, k, previous, algorithm)
		replaceInFile(t, k.KeyFile, previous, algorithm)
		z := openZone(t, k.URL, k.Host.Dial)
		z.MustApply(nil, z.NewSet("a", cluster.TypeTXT, algorithm))
		previous = algorithm
	}
}

func TestProviderIgnoresWildcardAnswers(t *testing.T) {
	k, z := startKnot(t)
	k.SetRecords("*."+zone, "A", "192.0.2.99")
	k.SetRecords("*."+zone, "TXT", "anything")
	for _, label := range []string{"near", "far.below"} {
		absent, same := z.NewSet(label, cluster.TypeTXT), z.NewSet(label, cluster.TypeTXT, "anything")
		z.AssertSets(absent, z.NewSet(label, cluster.TypeA))
		z.RequireError(z.Apply(&same, z.NewSet(label, cluster.TypeTXT, "swapped")), dns.ErrConflict)
		z.MustApply(&absent, same)
		z.MustApply(&same, absent)
	}
	if got := k.Lookup("other."+zone, "TXT"); !slices.Equal(got, []string{`"anything"`}) {
		t.Errorf("the wildcard now resolves to %q", got)
	}
}

func TestApplyIgnoresWildcardCNAME(t *testing.T) {
	k, z := startKnot(t)
	k.SetRecords("*."+zone, "CNAME", "ns."+zone)
	z.AssertSets(z.NewSet("a", cluster.TypeA))
	z.MustApply(new(z.NewSet("a", cluster.TypeA)), z.NewSet("a", cluster.TypeA, "192.0.2.1"))

	k.SetRecords("b."+zone, "CNAME", "ns."+zone)
	z.RequireError(z.Apply(nil, z.NewSet("b", cluster.TypeA, "192.0.2.1")), dns.ErrRejected, "CNAME")
}

func TestApplyReportsAndPreservesCNAME(t *testing.T) {
	k, z := startKnot(t)
	for _, target := range []string{"ns." + zone, "dangling." + zone, "elsewhere.invalid"} {
		k.SetRecords("a."+zone, "CNAME", target)
		address := z.NewSet("a", cluster.TypeA, "192.0.2.1")
		z.RequireError(z.Apply(nil, z.NewSet("b", cluster.TypeA, "192.0.2.1"), address), dns.ErrRejected, "a.example.test is a CNAME for "+target)
		z.RequireError(z.Provider.CheckWriteAccess(t.Context(), address.RecordKey), dns.ErrRejected, "delete the CNAME")
		z.MustApply(nil, z.NewSet("a", cluster.TypeA))
		z.AssertSets(z.NewSet("b", cluster.TypeA))
		if got := k.Lookup("a."+zone, "CNAME"); !slices.Equal(got, []string{target}) {
			t.Errorf("the alias is now %q", got)
		}
	}
}

func TestProviderRejectsNamesInOtherZones(t *testing.T) {
	k, z := startKnot(t)
	k.SetRecords("delegated."+zone, "NS", "ns.elsewhere.invalid")
	k.SetRecords("moved."+zone, "DNAME", "elsewhere.invalid")
	file := k.Host.WriteFile("child", "@ 5 SOA ns hostmaster 1 60 60 600 5\n@ 5 NS ns.example.test.\n")
	reconfigureKnot(t, k, "zone:\n", fmt.Sprintf("zone:\n  - domain: child.%s\n    file: %s\n    acl: update\n", zone, file))
	k.Process.WaitForOutput("[child.example.test.] loaded")
	for label, want := range map[string]string{
		"a.delegated": "delegated to zone delegated.example.test",
		"a.moved":     "DNAME record at moved.example.test",
		"a.child":     "is in zone child.example.test",
	} {
		requireAllRejected(z, z.NewSet(label, cluster.TypeTXT, "x"), want)
	}
}

func TestGuardMatchesDifferentlyEncodedRecords(t *testing.T) {
	k, z := startKnot(t)
	k.SetRecords("A."+zone, "TXT", `"one " "value"`)
	k.SetRecords("A."+zone, "SRV", "0 0 1 Host.Example.Test.", "1 0 0 .")
	z.MustApply(new(z.NewSet("a", cluster.TypeTXT, "one value")), z.NewSet("a", cluster.TypeTXT, "next"))
	z.MustApply(new(z.NewSet("a", cluster.TypeSRV, "0 0 1 host.example.test", "1 0 0 .")), z.NewSet("a", cluster.TypeSRV))
}

func TestCheckWriteAccessVerifiesPermissionWithoutChanges(t *testing.T) {
	k, z := startKnot(t)
	reconfigureKnot(t, k, "    action: [update, transfer]\n", "    action: update\n    update-type: [TXT]\n")
	before := k.Lookup(zone, "SOA")
	if err := z.Provider.CheckWriteAccess(t.Context(), z.NewSet("a", cluster.TypeTXT).RecordKey); err != nil {
		t.Error(err)
	}
	z.RequireError(z.Provider.CheckWriteAccess(t.Context(), z.NewSet("a", cluster.TypeA).RecordKey), dns.ErrRejected, "allow the key to update")
	if after := k.Lookup(zone, "SOA"); !slices.Equal(before, after) {
		t.Errorf("the SOA went from %q to %q", before, after)
	}
}

func TestProviderRejectsMisconfigurationOnKnot(t *testing.T) {
	k, _ := startKnot(t)
	checkMisconfigurationErrors(t, k.URL, k.KeyFile, k.Host.Dial)
}

func TestProviderWorksWithLeastPrivilege(t *testing.T) {
	k, z := startKnot(t)
	k.SetRecords("*."+zone, "TXT", "anything")
	reconfigureKnot(t, k, "    action: [update, transfer]\n", `    action: update
    update-type: [A, AAAA, SRV, TXT]
    update-owner: name
    update-owner-match: sub
    update-owner-name: [etcd.example.test.]
`)
	z.AssertSets(z.NewSet("a.etcd", cluster.TypeTXT))
	z.MustApply(new(z.NewSet("a.etcd", cluster.TypeTXT)), z.NewSet("a.etcd", cluster.TypeTXT, "ours"))
	z.RequireError(z.Apply(nil, z.NewSet("www", cluster.TypeTXT, "theirs")), dns.ErrRejected, "allow the key to update")
}

func TestProviderReportsClockSkewOnKnot(t *testing.T) {
	k, _ := startKnot(t)
	synctest.Test(t, func(t *testing.T) { // the synctest clock starts in the year 2000
		z := openZone(t, k.URL, k.Host.Dial)
		requireAllRejected(z, z.NewSet("a", cluster.TypeTXT, "x"), "clock differs", "NTP")
	})
}
