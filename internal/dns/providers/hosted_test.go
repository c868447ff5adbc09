package providers_test

import (
	"errors"
	"fmt"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/quorate-io/quorate/internal/cluster"
	"github.com/quorate-io/quorate/internal/dns"
	"github.com/quorate-io/quorate/internal/dns/dnsfake"
	"github.com/quorate-io/quorate/internal/dns/dnstest"
	"github.com/quorate-io/quorate/internal/dns/providers"
)

const (
	zoneName   = "example.test"
	credential = "test-credential"
)

type service struct {
	name, url, missingURL string
	newFake               func() *dnsfake.API
	// textPattern matches the TXT values that the service can store.
	textPattern string
	// sharedApexCalls is the number of calls that a Read needs when thousands of unrelated names sort among the
	// cluster's names.
	sharedApexCalls int
}

var (
	route53 = service{
		"route53", "route53://Z1", "route53://Z2", func() *dnsfake.API { return dnsfake.NewRoute53("Z1", zoneName) }, "", 2,
	}
	cloudDNS = service{
		"clouddns", "clouddns://lab/main", "clouddns://lab/other", func() *dnsfake.API { return dnsfake.NewCloudDNS("lab", "main", zoneName) }, "", 1,
	}
	digitalOcean = service{
		"digitalocean", "digitalocean://" + zoneName, "digitalocean://test", func() *dnsfake.API { return dnsfake.NewDigitalOcean(zoneName) }, `^[ -\[\]-~]{1,500}$`, 1,
	}
)

// setSDKEndpoints points every SDK, and every metadata client, at url.
func setSDKEndpoints(t *testing.T, url string) {
	empty := t.TempDir()
	for name, value := range map[string]string{
		"AWS_ENDPOINT_URL_ROUTE_53": url, "AWS_EC2_METADATA_DISABLED": "true", "AWS_REGION": "eu-west-1", "AWS_PROFILE": "",
		"AWS_ACCESS_KEY_ID": credential, "AWS_SECRET_ACCESS_KEY": "secret",
		"AWS_CONFIG_FILE": filepath.Join(empty, "none"), "AWS_SHARED_CREDENTIALS_FILE": filepath.Join(empty, "none"),
		"CLOUDSDK_API_ENDPOINT_OVERRIDES_DNS": url + "/", "GCE_METADATA_HOST": strings.TrimPrefix(url, "http://"),
		"GOOGLE_APPLICATION_CREDENTIALS": "", "HOME": empty,
		"DIGITALOCEAN_API_URL": url, "DIGITALOCEAN_TOKEN": credential,
	} {
		t.Setenv(name, value)
	}
}

func openProvider(t *testing.T, url string) dns.Provider {
	t.Helper()
	provider, err := providers.Open(url)
	if err != nil {
		t.Fatal(err)
	}
	return provider
}

func (s service) startFake(t *testing.T) (dnstest.Zone, *dnsfake.API) {
	api := s.newFake()
	api.RequireCredential(credential)
	mux := http.NewServeMux()
	mux.Handle("/", api)
	mux.Handle("/computeMetadata/", http.NotFoundHandler())
	mux.HandleFunc("/computeMetadata/v1/project/project-id", func(w http.ResponseWriter, _ *http.Request) { fmt.Fprint(w, "lab") })
	mux.HandleFunc("/computeMetadata/v1/instance/service-accounts/default/token", func(w http.ResponseWriter, _ *http.Request) {
		fmt.Fprintf(w, `{"access_token": %q, "token_type": "Bearer", "expires_in": 3600}`, credential)
	})
	server := httptest.NewServer(mux)
	t.Cleanup(server.Close)
	setSDKEndpoints(t, server.URL)
	return dnstest.Zone{T: t, Provider: openProvider(t, s.url), Domain: "etcd." + zoneName}, api
}

func forEachService(t *testing.T, test func(s service, z dnstest.Zone, api *dnsfake.API)) {
	for _, s := range []service{route53, cloudDNS, digitalOcean} {
		t.Run(s.name, func(t *testing.T) {
			z, api := s.startFake(t)
			test(s, z, api)
		})
	}
}

// generateUnrelatedNames returns n names directly under the zone, which sort on both sides of the cluster's names.
func generateUnrelatedNames(n int) []string {
	names := make([]string, n)
	for i := range names {
		names[i] = fmt.Sprintf("%c%d.%s", 'a'+i%26, i, zoneName)
	}
	return names
}

func addUnrelatedRecords(api *dnsfake.API, n int) {
	for _, name := range generateUnrelatedNames(n) {
		api.Set(name, cluster.TypeA, "198.51.100.1")
	}
}

func countCalls(api *dnsfake.API, fn func()) int {
	before := api.CallCount()
	fn()
	return api.CallCount() - before
}

func assertStored(z dnstest.Zone, api *dnsfake.API, sets ...cluster.RecordSet) {
	z.Helper()
	for _, set := range sets {
		if got := api.Lookup(set.Name, set.Type); !slices.Equal(got, set.Values) {
			z.Errorf("%v holds %q, want %q", set.RecordKey, got, set.Values)
		}
	}
}

// buildClusterSets returns every set that the agent reads, for a cluster whose slots are at addrs.
func buildClusterSets(domain string, addrs ...string) []cluster.RecordSet {
	n, zone := cluster.DefaultNaming(domain), cluster.RecordSets{}
	zone.Add(n.RecordKey(), "v=quorate1 members="+strings.Join(addrs, ","))
	for i, addr := range addrs {
		host := n.SlotHost(cluster.Slot(i))
		zone.Add(cluster.RecordKey{Name: host, Type: cluster.TypeA}, addr)
		zone.Add(cluster.RecordKey{Name: n.PoolHost(), Type: cluster.TypeA}, addr)
		for _, name := range []string{n.PeerSRV(), n.ClientSRV(), n.AgentSRV()} {
			zone.Add(cluster.RecordKey{Name: name, Type: cluster.TypeSRV}, "0 1 2379 "+host)
		}
	}
	var sets []cluster.RecordSet
	for _, key := range n.Keys() {
		sets = append(sets, cluster.RecordSet{RecordKey: key, TTL: 5, Values: zone[key].Values})
	}
	return sets
}

func TestHostedProvidersPassSuite(t *testing.T) {
	forEachService(t, func(s service, z dnstest.Zone, _ *dnsfake.API) {
		dnstest.RunSuiteWithTextLimits(z.T, z.Provider, zoneName, regexp.MustCompile(s.textPattern).MatchString)
	})
}

func TestHostedProvidersPassSuiteInLargeZone(t *testing.T) {
	forEachService(t, func(s service, z dnstest.Zone, api *dnsfake.API) {
		addUnrelatedRecords(api, 1100)
		z.AssertSets(buildClusterSets(zoneName)[1:]...)
		dnstest.RunSuiteWithTextLimits(z.T, z.Provider, zoneName, regexp.MustCompile(s.textPattern).MatchString)
	})
}

func TestApplyStoresExactValues(t *testing.T) {
	forEachService(t, func(s service, z dnstest.Zone, api *dnsfake.API) {
		sets := append(buildClusterSets(z.Domain, "192.0.2.1", "192.0.2.2"), dnstest.NewSet(zoneName, cluster.TypeA, "192.0.2.9"))
		if s.textPattern == "" {
			sets = append(sets, z.NewSet("odd", cluster.TypeTXT, "é\t\"\\101"))
		}
		z.MustApply(nil, sets...)
		assertStored(z, api, sets...)
	})
}

func TestReadOfUnchangedSetsUsesOneCall(t *testing.T) {
	for _, c := range []struct {
		name, domain   string
		unrelatedCount int
	}{{"small", zoneName, 20}, {"large", "etcd." + zoneName, 3000}, {"shared-apex", zoneName, 3000}} {
		t.Run(c.name, func(t *testing.T) {
			forEachService(t, func(s service, z dnstest.Zone, api *dnsfake.API) {
				addUnrelatedRecords(api, c.unrelatedCount)
				want, sets := 1, buildClusterSets(c.domain, "192.0.2.1", "192.0.2.2", "192.0.2.3")
				if c.name == "shared-apex" {
					want = s.sharedApexCalls
				}
				z.MustApply(nil, sets...)
				for i := range 3 {
					api.Set("busy."+zoneName, cluster.TypeA, fmt.Sprint("198.51.100.", i))
					if got := countCalls(api, func() { z.AssertSets(sets...) }); got != want {
						z.Errorf("Read made %d calls, want %d", got, want)
					}
				}
				if paged, ok := z.Provider.(dns.Paged); ok && paged.PageCount() != want || !ok && want > 1 {
					z.Errorf("PageCount does not report that Read needs %d calls", want)
				}
				// An external change is detected immediately, even behind more changes than one page of the change log
				// holds.
				for _, unrelatedCount := range []int{0, 100} {
					api.Set(sets[0].Name, sets[0].Type, fmt.Sprint("modified ", unrelatedCount))
					api.Set(sets[4].Name, sets[4].Type)
					addUnrelatedRecords(api, unrelatedCount)
					sets[0].Values, sets[4].Values = []string{fmt.Sprint("modified ", unrelatedCount)}, nil
					z.AssertSets(sets...)
				}
			})
		})
	}
}

func TestRoute53ReadFindsNamesAcrossPageBoundary(t *testing.T) {
	z, api := route53.startFake(t)
	sets := []cluster.RecordSet{
		z.NewSet("a", cluster.TypeA, "192.0.2.1"), z.NewSet("z", cluster.TypeA, "192.0.2.2"), z.NewSet("z", cluster.TypeAAAA, "2001:db8::2"),
		z.NewSet("z-1", cluster.TypeA, "192.0.2.3"), z.NewSet("y", cluster.TypeA), z.NewSet("below.z", cluster.TypeA, "192.0.2.4"),
	}
	z.MustApply(nil, sets...)
	for i := range 305 {
		if api.Set(fmt.Sprint("m", i, ".", z.Domain), cluster.TypeA, "198.51.100.1"); i > 290 {
			z.AssertSets(sets...)
		}
	}
}

func TestApplyRetriesAfterThrottling(t *testing.T) {
	forEachService(t, func(_ service, z dnstest.Zone, api *dnsfake.API) {
		api.ThrottleCalls(1)
		api.BeforeWrite(func() { api.ThrottleCalls(1) })
		set := z.NewSet("host", cluster.TypeA, "192.0.2.1")
		z.MustApply(nil, set)
		assertStored(z, api, set)
	})
}

func TestReadReturnsTransientErrorDuringOutage(t *testing.T) {
	forEachService(t, func(_ service, z dnstest.Zone, api *dnsfake.API) {
		set := z.NewSet("host", cluster.TypeA, "192.0.2.1")
		api.SetDown(true)
		if sets, err := z.Read(set); sets != nil || err == nil || errors.Is(err, dns.ErrRejected) || !strings.Contains(err.Error(), "unavailable") {
			z.Errorf("read %v, %v", sets, err)
		}
		api.SetDown(false)
		z.MustApply(nil, set)
	})
}

func TestApplyWritesOnceAfterLostReply(t *testing.T) {
	forEachService(t, func(_ service, z dnstest.Zone, api *dnsfake.API) {
		guard := z.NewSet("_lock", cluster.TypeTXT, "mine")
		api.DropReplies(1)
		if err := z.Apply(new(z.NewSet("_lock", cluster.TypeTXT)), guard); err != nil && !errors.Is(err, dns.ErrConflict) {
			z.Fatal(err)
		}
		assertStored(z, api, guard)
		for _, values := range [][]string{{"192.0.2.1"}, {"192.0.2.2"}, nil} {
			set := z.NewSet("host", cluster.TypeA, values...)
			api.DropReplies(1)
			if err := z.Apply(&guard, set); err != nil {
				z.Fatal(err)
			}
			assertStored(z, api, guard, set)
		}
	})
}

func TestApplyChecksGuardAtomically(t *testing.T) {
	for _, s := range []service{route53, cloudDNS} {
		t.Run(s.name, func(t *testing.T) {
			z, api := s.startFake(t)
			guard, host := z.NewSet("_lock", cluster.TypeTXT, "mine"), z.NewSet("host", cluster.TypeA, "192.0.2.1")
			z.MustApply(nil, guard)
			api.BeforeWrite(func() { api.Set(host.Name, host.Type, "192.0.2.7") })
			z.MustApply(&guard, host)
			api.BeforeWrite(func() { api.Set(guard.Name, guard.Type, "theirs") })
			z.RequireError(z.Apply(&guard, z.NewSet("host", cluster.TypeA, "192.0.2.2")), dns.ErrConflict)
			assertStored(z, api, host)
		})
	}
}

func TestRejectedErrorsIncludeFix(t *testing.T) {
	forEachService(t, func(s service, z dnstest.Zone, api *dnsfake.API) {
		set := z.NewSet("_lock", cluster.TypeTXT, "mine")
		z.RequireError(openProvider(z.T, s.missingURL).CheckWriteAccess(z.Context(), set.RecordKey), dns.ErrRejected, "in --dns, give")
		api.SetReadOnly(true)
		z.RequireError(z.Provider.CheckWriteAccess(z.Context(), set.RecordKey), dns.ErrRejected, ": give ")
		z.RequireError(z.Apply(nil, set), dns.ErrRejected, ": give ")
		api.RequireCredential("another")
		_, err := z.Read(set)
		if z.RequireError(err, dns.ErrRejected, ": give "); strings.Contains(err.Error(), credential) {
			z.Errorf("the credential is in: %v", err)
		}
	})
}

func TestOpenParsesHostedURLs(t *testing.T) {
	token := filepath.Join(t.TempDir(), "a+b")
	if err := os.WriteFile(token, []byte("\ufeff"+credential+"\r\n"), 0o600); err != nil {
		t.Fatal(err)
	}
	urlVariants := map[string][]string{
		"route53":      {"Route53://z1/", "route53:///hostedzone/Z1"},
		"clouddns":     {"CloudDNS://Lab/Main/"},
		"digitalocean": {"digitalocean://Example.Test./?token-file=" + token, "digitalocean://example.test?Token-File=" + token},
	}
	forEachService(t, func(s service, z dnstest.Zone, api *dnsfake.API) {
		z.Setenv("DIGITALOCEAN_TOKEN", "")
		for _, url := range urlVariants[s.name] {
			if countCalls(api, func() { z.Provider = openProvider(z.T, url) }) > 0 {
				z.Error("opening used the network")
			}
			z.AssertSets(z.NewSet("host", cluster.TypeA))
		}
	})
	for _, url := range []string{
		"route53://", "route53://example.test", "route53://k:hunter2@Z1", "route53://Z1?key=hunter2",
		"clouddns://lab", "clouddns://lab/example.test", "clouddns://lab/main?key=hunter2",
		"digitalocean://", "digitalocean://a.test/b", "digitalocean://a.test?token=hunter2", "digitalocean://hunter2@a.test",
	} {
		scheme, _, _ := strings.Cut(url, ":")
		if _, err := providers.Open(url); err == nil || !strings.Contains(err.Error(), "write "+scheme) || strings.Contains(err.Error(), "hunter2") {
			t.Errorf("Open(%q) returned: %v", url, err)
		}
	}
}
