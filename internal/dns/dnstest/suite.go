// Package dnstest provides a conformance suite for DNS providers, and a server for tests that need only Go.
package dnstest

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strconv"
	"strings"
	"sync"
	"testing"

	"github.com/quorate-io/quorate/internal/cluster"
	"github.com/quorate-io/quorate/internal/dns"
)

// ttl is high enough that no provider raises it.
const ttl = 60

// NewSet returns a record set with values sorted.
func NewSet(name string, recordType cluster.RecordType, values ...string) cluster.RecordSet {
	return cluster.RecordSet{
		Name: name, Type: recordType, TTL: ttl, Values: slices.Sorted(slices.Values(values)),
	}
}

// RunSuite tests provider on a zone that contains only its SOA and NS records. Cases that need atomic changes run if
// provider.CanCompareAndSwap returns true.
func RunSuite(t *testing.T, provider dns.Provider, zone string) {
	t.Helper()
	RunSuiteWithTextLimits(t, provider, zone, func(string) bool { return true })
}

// RunSuiteWithTextLimits is RunSuite for a service that stores only the TXT values for which canStore returns true. The
// provider must reject the others.
func RunSuiteWithTextLimits(t *testing.T, provider dns.Provider, zone string, canStore func(text string) bool) {
	t.Helper()
	cases := map[string]func(Zone){
		"every-type": testEveryType, "replace": testReplace, "delete": testDelete, "others-untouched": testOtherSetsUnchanged,
		"odd-text": func(z Zone) { testSpecialCharacters(z, canStore) }, "many-sets": testManySets, "create-if-absent": testCreateIfAbsent, "swap": testCompareAndSwap,
		"bad-value": testInvalidValue, "outside-the-zone": testNameOutsideZone, "check": testCheckWriteAccess, "cancelled": testCanceledContext,
	}
	if provider.CanCompareAndSwap() {
		cases["races"], cases["counter"] = testConcurrentSwaps, testConcurrentIncrements
	}
	for name, run := range cases {
		t.Run(name, func(t *testing.T) { run(Zone{T: t, Provider: provider, Domain: name + "." + zone}) })
	}
}

// Zone is a provider under test, and a domain in its zone.
type Zone struct {
	*testing.T
	Provider dns.Provider
	Domain   string
}

// NewSet returns a record set whose name is label under z.Domain.
func (z Zone) NewSet(label string, recordType cluster.RecordType, values ...string) cluster.RecordSet {
	return NewSet(label+"."+z.Domain, recordType, values...)
}

func (z Zone) newLockSet(values ...string) cluster.RecordSet {
	return z.NewSet("_lock", cluster.TypeTXT, values...)
}

// MustApply applies a change that must succeed, and checks that the sets read back.
func (z Zone) MustApply(guard *cluster.RecordSet, sets ...cluster.RecordSet) {
	z.Helper()
	if err := z.Apply(guard, sets...); err != nil {
		z.Fatal(err)
	}
	z.AssertSets(sets...)
}

// Apply applies a change and returns the provider's error.
func (z Zone) Apply(guard *cluster.RecordSet, sets ...cluster.RecordSet) error {
	return z.Provider.Apply(z.Context(), dns.Change{Guard: guard, Sets: sets})
}

// Read returns the current values of sets.
func (z Zone) Read(sets ...cluster.RecordSet) ([]cluster.RecordSet, error) {
	keys := make([]cluster.RecordKey, len(sets))
	for i, set := range sets {
		keys[i] = set.RecordKey
	}
	return z.Provider.Read(z.Context(), keys)
}

// AssertSets checks that the zone contains sets.
func (z Zone) AssertSets(sets ...cluster.RecordSet) {
	z.Helper()
	got, err := z.Read(sets...)
	if err != nil || len(got) != len(sets) {
		z.Fatalf("read %d of %d sets: %v", len(got), len(sets), err)
	}
	for i, want := range sets {
		if got[i].RecordKey != want.RecordKey || !got[i].HasSameValues(want) {
			z.Errorf("read %v %q, want %v %q", got[i].RecordKey, got[i].Values, want.RecordKey, want.Values)
		}
	}
}

// RequireError checks that err matches target, and that its text contains each of phrases.
func (z Zone) RequireError(err, target error, phrases ...string) {
	z.Helper()
	if !errors.Is(err, target) {
		z.Fatalf("got error %v, want %v", err, target)
	}
	for _, phrase := range phrases {
		if !strings.Contains(err.Error(), phrase) {
			z.Errorf("%q is missing from: %v", phrase, err)
		}
	}
}

func (z Zone) newSetOfEachType() []cluster.RecordSet {
	return []cluster.RecordSet{
		z.NewSet("host", cluster.TypeA, "192.0.2.9", "192.0.2.10"),
		z.NewSet("host", cluster.TypeAAAA, "2001:db8::1", "2001:db8::a:0:0:1"),
		z.NewSet("_etcd._tcp", cluster.TypeSRV, "0 0 2379 host."+z.Domain, "10 5 65535 elsewhere.invalid"),
		z.newLockSet("one", "two"),
	}
}

func withoutValues(sets []cluster.RecordSet) []cluster.RecordSet {
	empty := slices.Clone(sets)
	for i := range empty {
		empty[i].Values = nil
	}
	return empty
}

func testEveryType(z Zone) {
	sets := z.newSetOfEachType()
	z.AssertSets(withoutValues(sets)...)
	z.MustApply(nil, sets...)
	z.AssertSets(sets[3], z.NewSet("_tcp", cluster.TypeSRV), sets[0], sets[3])
	z.AssertSets()
	for _, set := range sets {
		z.MustApply(&set, set)
	}
}

func testReplace(z Zone) {
	z.MustApply(nil, z.NewSet("host", cluster.TypeA, "192.0.2.1", "192.0.2.2"))
	set := z.NewSet("host", cluster.TypeA, "192.0.2.2", "192.0.2.3")
	z.MustApply(nil, set)
	set.TTL *= 2
	z.MustApply(nil, set)
	if got, err := z.Read(set); err != nil || got[0].TTL != set.TTL {
		z.Errorf("read %v, %v; want TTL %d", got, err, set.TTL)
	}
}

func testDelete(z Zone) {
	sets := z.newSetOfEachType()
	z.MustApply(nil, sets...)
	z.MustApply(nil, withoutValues(sets)...)
	z.MustApply(nil, withoutValues(sets)...)
}

func testOtherSetsUnchanged(z Zone) {
	others := z.newSetOfEachType()[1:]
	others = append(others, z.NewSet("host", cluster.TypeTXT, "theirs"), z.NewSet("below.host", cluster.TypeA, "192.0.2.7"))
	z.MustApply(nil, others...)
	z.MustApply(nil, z.NewSet("host", cluster.TypeA, "192.0.2.1"))
	z.MustApply(nil, z.NewSet("host", cluster.TypeA))
	z.AssertSets(others...)
}

func testSpecialCharacters(z Zone, canStore func(string) bool) {
	previous := z.newLockSet()
	for _, value := range []string{
		`say "hello"; (or not)`, `back\slash \065 \\ \`, " two  spaces ", "tab\tline\nnul\x00del\x7f", "naïve ✓", "MiXed",
		strings.Repeat("x", 255), strings.Repeat("y", 256), strings.Repeat(`\"é`, 300), "",
	} {
		next := z.newLockSet(value)
		if !canStore(value) {
			z.RequireError(z.Apply(&previous, next), dns.ErrRejected)
			z.AssertSets(previous)
			continue
		}
		z.MustApply(&previous, next)
		previous = next
	}
}

func testManySets(z Zone) {
	var sets []cluster.RecordSet
	for i := range 100 {
		sets = append(sets, z.NewSet(fmt.Sprint("host-", i), cluster.TypeA, fmt.Sprint("192.0.2.", i)))
	}
	z.MustApply(nil, sets...)
}

func testCreateIfAbsent(z Zone) {
	z.MustApply(nil, z.NewSet("_lock", cluster.TypeSRV, "0 0 1 elsewhere.invalid")) // a set of another type does not affect the guard
	z.MustApply(new(z.newLockSet()), z.newLockSet("first"))
	z.RequireError(z.Apply(new(z.newLockSet()), z.newLockSet("second")), dns.ErrConflict)
	z.RequireError(z.Apply(new(z.newLockSet()), z.newLockSet("first")), dns.ErrConflict)
	z.AssertSets(z.newLockSet("first"))
}

func testCompareAndSwap(z Zone) {
	host := z.NewSet("host", cluster.TypeA, "192.0.2.1")
	z.RequireError(z.Apply(new(z.newLockSet("a")), host), dns.ErrConflict)
	current := z.newLockSet("a", "b")
	z.MustApply(nil, current)
	for _, stale := range []cluster.RecordSet{z.newLockSet("c"), z.newLockSet("a"), z.newLockSet("a", "b", "c"), z.newLockSet("A", "b"), z.newLockSet()} {
		z.RequireError(z.Apply(&stale, host, z.newLockSet("lost")), dns.ErrConflict)
	}
	z.AssertSets(current, z.NewSet("host", cluster.TypeA))

	current.TTL *= 2 // the guard's TTL is ignored
	z.MustApply(&current, host)
	z.AssertSets(current)
	z.MustApply(&current, z.newLockSet())
}

func testInvalidValue(z Zone) {
	for _, bad := range []cluster.RecordSet{
		z.NewSet("bad", cluster.TypeA, "2001:db8::1"), z.NewSet("bad", cluster.TypeAAAA, "192.0.2.1"),
		z.NewSet("bad", cluster.TypeSRV, "0 0 65536 host.invalid"), z.NewSet("bad", cluster.TypeSRV, "0 0 1 host.invalid more"),
		z.NewSet("bad", cluster.TypeTXT, strings.Repeat("x", 70000)),
	} {
		z.RequireError(z.Apply(nil, z.newLockSet("good"), bad), dns.ErrRejected)
	}
	z.AssertSets(z.newLockSet())
}

func testNameOutsideZone(z Zone) {
	_, zone, _ := strings.Cut(z.Domain, ".")
	for _, name := range []string{"host.elsewhere.invalid", "not" + zone} {
		outside := NewSet(name, cluster.TypeA, "192.0.2.1")
		_, err := z.Read(outside)
		z.RequireError(err, dns.ErrRejected, name)
		z.RequireError(z.Apply(nil, z.newLockSet("inside"), outside), dns.ErrRejected, name)
		z.RequireError(z.Apply(&outside, z.newLockSet("inside")), dns.ErrRejected, name)
		z.RequireError(z.Provider.CheckWriteAccess(z.Context(), outside.RecordKey), dns.ErrRejected, name)
	}
	z.AssertSets(z.newLockSet())
}

func testCheckWriteAccess(z Zone) {
	for _, sets := range [][]cluster.RecordSet{withoutValues(z.newSetOfEachType()), z.newSetOfEachType()} {
		z.MustApply(nil, sets...)
		for _, set := range sets {
			if err := z.Provider.CheckWriteAccess(z.Context(), set.RecordKey); err != nil {
				z.Error(err)
			}
		}
		z.AssertSets(sets...)
	}
}

func testCanceledContext(z Zone) {
	ctx, cancel := context.WithCancel(z.Context())
	cancel()
	z.RequireError(z.Provider.Apply(ctx, dns.Change{Sets: []cluster.RecordSet{z.newLockSet("late")}}), context.Canceled)
	z.AssertSets(z.newLockSet())
}

const writerCount = 10

// testConcurrentSwaps has concurrent writers create and then swap one record, each together with a second set. Exactly
// one writer succeeds in each iteration, and both sets have that writer's values.
func testConcurrentSwaps(z Zone) {
	current := z.newLockSet()
	for iteration := range 5 {
		buildSets := func(writer int) []cluster.RecordSet {
			return []cluster.RecordSet{z.newLockSet(fmt.Sprint(iteration, "-", writer)), z.NewSet("host", cluster.TypeA, fmt.Sprint("192.0.2.", writer))}
		}
		results := make([]error, writerCount)
		var wg sync.WaitGroup
		for writer := range writerCount {
			wg.Go(func() { results[writer] = z.Apply(&current, buildSets(writer)...) })
		}
		wg.Wait()
		winner := slices.Index(results, nil)
		if winner < 0 {
			z.Fatalf("no writer succeeded in iteration %d: %v", iteration, results)
		}
		for _, err := range slices.Delete(results, winner, winner+1) {
			z.RequireError(err, dns.ErrConflict)
		}
		z.AssertSets(buildSets(winner)...)
		current = buildSets(winner)[0]
	}
}

func testConcurrentIncrements(z Zone) {
	const incrementsPerWriter = 3
	z.MustApply(nil, z.newLockSet("0"))
	var wg sync.WaitGroup
	for range writerCount {
		wg.Go(func() {
			for done := 0; done < incrementsPerWriter; {
				if err := incrementCounter(z); err == nil {
					done++
				} else if !errors.Is(err, dns.ErrConflict) {
					z.Error(err)
					return
				}
			}
		})
	}
	wg.Wait()
	z.AssertSets(z.newLockSet(strconv.Itoa(writerCount * incrementsPerWriter)))
}

func incrementCounter(z Zone) error {
	sets, err := z.Read(z.newLockSet())
	if err != nil {
		return err
	}
	// A non-atomic swap would appear here as zero or two values.
	n, err := strconv.Atoi(strings.Join(sets[0].Values, " "))
	if err != nil {
		return err
	}
	return z.Apply(&sets[0], z.newLockSet(strconv.Itoa(n+1)))
}
