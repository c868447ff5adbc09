package gateway

import (
	"net/netip"
	"strings"
	"testing"

	"github.com/quorate-io/quorate/internal/cluster"
)

func TestPinSelectsCluster(t *testing.T) {
	const a, b, c = 0xa, 0xb, 0xc
	newInputs := func(generation cluster.Generation, recordedID cluster.ID, addresses ...cluster.ID) pinInputs {
		e := pinInputs{generation: generation, recordedID: recordedID, addrCounts: map[cluster.ID]int{}, discoveryDone: true}
		for _, id := range addresses {
			e.addrCounts[id]++
		}
		return e
	}
	early := pinInputs{addrCounts: map[cluster.ID]int{b: 1}}
	for name, test := range map[string]struct {
		history      []pinInputs
		want         cluster.ID
		wantConflict bool
	}{
		"the first to answer is not chosen":                       {[]pinInputs{early, newInputs(0, 0, a, a, b)}, a, true},
		"a tie pins no cluster":                                   {[]pinInputs{newInputs(0, 0, a, b)}, 0, true},
		"a majority does not change the pin":                      {[]pinInputs{newInputs(0, 0, a), newInputs(0, 0, a, b, b)}, a, true},
		"the pin changes when the old cluster has left":           {[]pinInputs{newInputs(0, 0, a), newInputs(0, 0, b)}, b, false},
		"the pin stays while addresses may still respond":         {[]pinInputs{newInputs(0, 0, a), early}, a, true},
		"the pin stays if two other clusters tie":                 {[]pinInputs{newInputs(0, 0, a), newInputs(0, 0, b, c)}, a, true},
		"the pin stays if no cluster responds":                    {[]pinInputs{newInputs(0, 0, a), newInputs(0, 0)}, a, false},
		"the record overrides a majority":                         {[]pinInputs{newInputs(1, a, a, b, b)}, a, true},
		"the record overrides an earlier choice":                  {[]pinInputs{newInputs(0, 0, b), newInputs(1, a, a, b)}, a, true},
		"a first record without an ID keeps the pin":              {[]pinInputs{newInputs(0, 0, a), newInputs(1, 0, a)}, a, false},
		"addresses do not override the record":                    {[]pinInputs{newInputs(1, a, a), newInputs(1, a, b, b)}, a, true},
		"a rewritten record of the same generation keeps the pin": {[]pinInputs{newInputs(1, a, a), newInputs(1, b, a, b)}, a, true},
		"a higher generation changes the pin":                     {[]pinInputs{newInputs(1, a, a), newInputs(2, b, a, a, b)}, b, true},
		"a cached lower generation does not revert the pin":       {[]pinInputs{newInputs(2, b, b), newInputs(1, a, a, a)}, b, true},
		"a reset unpins the old cluster immediately":              {[]pinInputs{newInputs(1, a, a), newInputs(2, 0, a, a)}, 0, true},
		"a reset pins the next cluster that responds":             {[]pinInputs{newInputs(1, a, a), newInputs(2, 0, a), newInputs(2, 0, a, a, b)}, b, true},
		"two resets do not pin the old cluster again":             {[]pinInputs{newInputs(1, a, a), newInputs(2, 0, a), newInputs(3, 0, a)}, 0, true},
		"a recovered cluster may keep its ID":                     {[]pinInputs{newInputs(1, a, a), newInputs(2, a, a)}, a, false},
		"after the record is deleted the addresses decide":        {[]pinInputs{newInputs(1, a, a), newInputs(0, 0, b)}, b, false},
		"a restored record takes precedence again":                {[]pinInputs{newInputs(1, a, a), newInputs(0, 0, b), newInputs(1, a, a, b)}, a, true},
	} {
		var p pin
		for _, e := range test.history {
			p = p.computeNext(e)
		}
		if conflict := p.checkConflict(test.history[len(test.history)-1]); p.id != test.want || (conflict != nil) != test.wantConflict {
			t.Errorf("%s: pinned %v with conflict %v; want %v", name, p.id, conflict, test.want)
		}
	}
}

func TestPinConflictAdvisesRestartForRecreatedCluster(t *testing.T) {
	p := pin{id: 0xa, generation: 1, fromRecord: true}
	e := pinInputs{generation: 1, recordedID: 0xb, addrCounts: map[cluster.ID]int{0xb: 3}, discoveryDone: true}
	if err := p.computeNext(e).checkConflict(e); err == nil || !strings.Contains(err.Error(), "restart the gateway") {
		t.Errorf("the conflict is %v", err)
	}
}

func TestRoutePrefersBetterCandidate(t *testing.T) {
	for name, test := range map[string]struct {
		route         Route
		better, worse candidate
	}{
		"fewer connections":         {Spread, candidate{connectionCount: 1}, candidate{connectionCount: 2, isLeader: true}},
		"weight":                    {Spread, candidate{connectionCount: 5, weight: 30}, candidate{connectionCount: 2, weight: 10}},
		"priority before load":      {Spread, candidate{connectionCount: 99}, candidate{priority: 1}},
		"leader before priority":    {Leader, candidate{isLeader: true, priority: 9, connectionCount: 9}, candidate{}},
		"rank before leadership":    {Leader, candidate{}, candidate{isLeader: true, rank: rankProbation}},
		"unlisted before unchecked": {Spread, candidate{rank: rankUnlisted}, candidate{rank: rankUnchecked}},
	} {
		if got := test.route.pickCandidate([]candidate{test.worse, test.better}); got != test.better {
			t.Errorf("%s: picked %+v", name, got)
		}
	}
}

func TestIsSelf(t *testing.T) {
	for _, test := range []struct {
		listen, endpoint string
		want             bool
	}{
		{"127.0.0.1:2379", "127.0.0.1:2379", true},
		{"127.0.0.1:2379", "0.0.0.0:2379", true},
		{"127.0.0.1:2379", "127.0.0.2:2379", false},
		{"127.0.0.1:2379", "127.0.0.1:2380", false},
		{"[::]:2379", "127.0.0.2:2379", true},
		{"[::]:2379", "203.0.113.9:2379", false},
	} {
		g := Gateway{addr: netip.MustParseAddrPort(test.listen)}
		if got := g.isSelf(netip.MustParseAddrPort(test.endpoint)); got != test.want {
			t.Errorf("listening on %s, isSelf(%s) = %v", test.listen, test.endpoint, got)
		}
	}
}
