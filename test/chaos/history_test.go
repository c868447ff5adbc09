// Package chaos_test runs a real cluster under random faults, and verifies the history that its clients observed.
package chaos_test

import (
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/anishathalye/porcupine"
)

// entry is a key's value, which is unique to one write, and the revision of that write. The zero value means that the
// key does not exist.
type entry struct {
	value    string
	revision int64
}

// operation is a read, a put, or a conditional put that succeeds only if the key is still at ifRevision.
type operation struct {
	key string
	// value is empty for a read.
	value       string
	conditional bool
	ifRevision  int64

	startTime, endTime time.Duration
	failed             bool
	// result is the entry that the operation wrote, or else the entry that it read.
	result entry
}

// event is a write that a watcher received.
type event struct {
	key string
	entry
	receivedAt time.Duration
}

var registerModel = porcupine.Model{
	Init: func() any { return entry{} },
	Step: func(state, input, _ any) (bool, any) {
		current, op := state.(entry), input.(operation)
		if op.value == "" || op.conditional && current.revision != op.ifRevision {
			return op.result == current, current
		}
		return op.result.value == op.value && op.result.revision > current.revision, op.result
	},
}

// verifyHistory returns an error for the first anomaly in operations and watchers. Each watcher must have received
// every applied write.
func verifyHistory(operations []operation, watchers ...[]event) error {
	events := watchers[0]
	written := map[string]event{}
	for i, e := range events {
		if _, isDuplicate := written[e.value]; isDuplicate || i > 0 && e.revision != events[i-1].revision+1 {
			return fmt.Errorf("the watch has a gap or a repeat: %v follows %v", e, events[i-1])
		}
		written[e.value] = e
	}
	for _, other := range watchers[1:] {
		if !slices.EqualFunc(events, other, func(a, b event) bool { return a.key == b.key && a.entry == b.entry }) {
			return fmt.Errorf("two watchers disagree, over %d and %d events", len(events), len(other))
		}
	}
	byKey := map[string][]porcupine.Operation{}
	for _, op := range operations {
		e, applied := written[op.value]
		delete(written, op.value)
		switch wrote := op.value != "" && op.result.value == op.value; {
		case op.failed && !applied:
			continue
		case op.failed:
			// The watch event gives the outcome of the failed write, and an upper bound on its end time.
			op.result, op.endTime = e.entry, e.receivedAt
		case wrote != applied || wrote && op.result != e.entry:
			return fmt.Errorf("the watch has %v for the acknowledged %+v", e, op)
		}
		byKey[op.key] = append(byKey[op.key], porcupine.Operation{Input: op, Call: int64(op.startTime), Return: int64(op.endTime)})
	}
	for _, e := range written {
		return fmt.Errorf("no client wrote %v", e)
	}
	for key, history := range byKey {
		if result := porcupine.CheckOperationsTimeout(registerModel, history, time.Minute); result != porcupine.Ok {
			return fmt.Errorf("the %d operations on %s are not shown to be linearizable: %s", len(history), key, result)
		}
	}
	return nil
}

func TestVerifyHistoryDetectsAnomalies(t *testing.T) {
	a, b := entry{"a", 2}, entry{"b", 3}
	put := func(e entry, at time.Duration) operation {
		return operation{value: e.value, result: e, startTime: at, endTime: at + 1}
	}
	read := func(e entry, at time.Duration) operation { return operation{result: e, startTime: at, endTime: at + 1} }
	allEvents := []event{{entry: a, receivedAt: 1}, {entry: b, receivedAt: 11}}
	failedPut := operation{value: "b", startTime: 10, endTime: 11, failed: true}
	staleSwap := put(b, 10)
	staleSwap.conditional = true
	for name, c := range map[string]struct {
		operations []operation
		watchers   [][]event
		want       string
	}{
		"a valid history":                 {[]operation{put(a, 0), read(a, 5), put(b, 10), read(b, 20)}, [][]event{allEvents, allEvents}, ""},
		"a failed write that was applied": {[]operation{put(a, 0), failedPut, read(b, 20)}, [][]event{allEvents}, ""},
		"a stale read":                    {[]operation{put(a, 0), put(b, 10), read(a, 20)}, [][]event{allEvents}, "linearizable"},
		"a read of a write that vanished": {[]operation{put(a, 0), failedPut, read(b, 20)}, [][]event{allEvents[:1]}, "linearizable"},
		"a swap that should have failed":  {[]operation{put(a, 0), staleSwap}, [][]event{allEvents}, "linearizable"},
		"a lost write":                    {[]operation{put(a, 0), put(b, 10)}, [][]event{allEvents[:1]}, "acknowledged"},
		"a gap":                           {nil, [][]event{{{entry: a}, {entry: entry{"c", 4}}}}, "gap"},
		"a watcher that missed one":       {[]operation{put(a, 0), put(b, 10)}, [][]event{allEvents, allEvents[1:]}, "disagree"},
		"an event without a write":        {[]operation{put(a, 0)}, [][]event{allEvents}, "no client wrote"},
	} {
		if err := verifyHistory(c.operations, c.watchers...); (err == nil) != (c.want == "") || err != nil && !strings.Contains(err.Error(), c.want) {
			t.Errorf("%s: got %v, want %q", name, err, c.want)
		}
	}
}
