// Package dnsfake fakes the clouds' DNS services for tests. Each fake is written from its service's published
// documentation, shares no code with the provider, and rejects the requests that the service would reject.
package dnsfake

import (
	"cmp"
	"encoding/json"
	"fmt"
	"net/http"
	"net/http/httptest"
	"net/netip"
	"slices"
	"strings"
	"sync"

	"github.com/miekg/dns"

	"github.com/quorate-io/quorate/internal/cluster"
	"github.com/quorate-io/quorate/internal/dns/wire"
)

// API is one zone behind one service's HTTP API.
type API struct {
	mu      sync.Mutex
	service service
	routes  *http.ServeMux

	credential                                string
	down, readOnly                            bool
	callCount, callsToThrottle, repliesToDrop int
	// writesLeft is negative when there is no limit.
	writesLeft  int
	beforeWrite func()
}

// fault is a kind of failure that every service has, each with its own response format.
type fault int

const (
	unavailable fault = iota
	throttled
	unauthenticated
	forbidden
)

type service interface {
	// parseCredential returns the access key or token of r, or "" if r is malformed.
	parseCredential(r *http.Request) string
	writeFault(w http.ResponseWriter, f fault)
	// lookUpRecords returns the data of the set at key, in zone file syntax.
	lookUpRecords(key cluster.RecordKey) []string
	// replaceSet replaces the set at key with records, in zone file syntax.
	replaceSet(key cluster.RecordKey, records []string)
}

func newAPI(s service, routes map[string]http.HandlerFunc) *API {
	a := &API{service: s, routes: http.NewServeMux(), writesLeft: -1}
	for pattern, handler := range routes {
		a.routes.Handle(pattern, handler)
	}
	return a
}

func (a *API) withLock(fn func()) {
	a.mu.Lock()
	defer a.mu.Unlock()
	fn()
}

// SetDown sets whether every call fails with status 503. It also clears the limit set by FailAfter.
func (a *API) SetDown(down bool) { a.withLock(func() { a.down, a.writesLeft = down, -1 }) }

// FailAfter lets n more writes through, and fails later ones with status 503.
func (a *API) FailAfter(n int) { a.withLock(func() { a.writesLeft = n }) }

// ThrottleCalls rejects the next n calls with a rate limit error.
func (a *API) ThrottleCalls(n int) { a.withLock(func() { a.callsToThrottle = n }) }

// DropReplies applies the next n writes, and closes their connections without a response.
func (a *API) DropReplies(n int) { a.withLock(func() { a.repliesToDrop = n }) }

// RequireCredential makes credential the only accepted access key or token. By default any is accepted.
func (a *API) RequireCredential(credential string) { a.withLock(func() { a.credential = credential }) }

// SetReadOnly revokes or restores the permission to write.
func (a *API) SetReadOnly(readOnly bool) { a.withLock(func() { a.readOnly = readOnly }) }

// BeforeWrite runs fn once, when the next write arrives.
func (a *API) BeforeWrite(fn func()) { a.withLock(func() { a.beforeWrite = fn }) }

// CallCount returns the number of requests so far.
func (a *API) CallCount() (n int) {
	a.withLock(func() { n = a.callCount })
	return n
}

// Set replaces a set, as someone else with access to the zone would. No values delete it.
func (a *API) Set(name string, recordType cluster.RecordType, values ...string) {
	key := cluster.RecordKey{Name: name, Type: recordType}
	records, err := wire.ToRecords(cluster.RecordSet{RecordKey: key, Values: values})
	if err != nil {
		panic(err)
	}
	var data []string
	for _, record := range records {
		data = append(data, strings.TrimPrefix(record.String(), record.Header().String()))
	}
	a.withLock(func() { a.service.replaceSet(key, data) })
}

// Lookup returns a set's values in order, each as often as it is stored.
func (a *API) Lookup(name string, recordType cluster.RecordType) []string {
	a.mu.Lock()
	defer a.mu.Unlock()
	key := cluster.RecordKey{Name: name, Type: recordType}
	var values []string
	for _, data := range a.service.lookUpRecords(key) {
		values = append(values, wire.ToRecordSet(key, []dns.RR{parseRecord(key, data)}).Values...)
	}
	slices.Sort(values)
	return values
}

func (a *API) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	isWrite := r.Method != http.MethodGet
	if isWrite {
		var before func()
		a.withLock(func() { before, a.beforeWrite = a.beforeWrite, nil })
		if before != nil {
			before()
		}
	}
	a.mu.Lock()
	defer a.mu.Unlock()
	a.callCount++
	switch credential := a.service.parseCredential(r); {
	case a.down, isWrite && a.writesLeft == 0:
		a.service.writeFault(w, unavailable)
	case credential == "" || credential != cmp.Or(a.credential, credential):
		a.service.writeFault(w, unauthenticated)
	case a.callsToThrottle > 0:
		a.callsToThrottle--
		a.service.writeFault(w, throttled)
	case isWrite && a.readOnly:
		a.service.writeFault(w, forbidden)
	case isWrite && a.repliesToDrop > 0:
		a.repliesToDrop--
		a.routes.ServeHTTP(httptest.NewRecorder(), r)
		panic(http.ErrAbortHandler)
	default:
		if isWrite {
			a.writesLeft--
		}
		a.routes.ServeHTTP(w, r)
	}
}

// parseRecord parses data in zone file syntax. It returns nil if data is invalid.
func parseRecord(key cluster.RecordKey, data string) dns.RR {
	if addr, err := netip.ParseAddr(data); err == nil && key.Type == cluster.TypeAAAA && addr.Is4() {
		return nil
	}
	record, err := dns.NewRR(fmt.Sprintf("%s. 1 IN %s %s", key.Name, key.Type, data))
	if err != nil || data == "" {
		return nil
	}
	return record
}

func isInZone(name, zone string) bool { return dns.IsSubDomain(zone+".", name+".") }

func hasSameData(a, b []string) bool {
	return slices.Equal(slices.Sorted(slices.Values(a)), slices.Sorted(slices.Values(b)))
}

func hasDuplicates(data []string) bool {
	return len(slices.Compact(slices.Sorted(slices.Values(data)))) < len(data)
}

func parseBearerToken(r *http.Request) string {
	if token, ok := strings.CutPrefix(r.Header.Get("Authorization"), "Bearer "); ok {
		return token
	}
	return ""
}

// jsonObject is part of a JSON response.
type jsonObject = map[string]any

func writeJSON(w http.ResponseWriter, status int, body any) {
	w.Header().Set("Content-Type", "application/json")
	w.WriteHeader(status)
	_ = json.NewEncoder(w).Encode(body)
}

func readJSON(r *http.Request, body any) error {
	decoder := json.NewDecoder(r.Body)
	decoder.DisallowUnknownFields()
	return decoder.Decode(body)
}
