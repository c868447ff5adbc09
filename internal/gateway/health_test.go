package gateway

import (
	"flag"
	"slices"
	"testing"
	"time"

	"pgregory.net/rapid"
)

const (
	ms    = time.Millisecond
	tick  = DefaultCutAfter / ticksPerCut
	never = time.Hour
	// faultTime is when the scenarios inject their fault, after the gateway has measured the average latency.
	faultTime = 5 * time.Second
)

// scenario probes three members at every tick, on a simulated clock.
type scenario struct {
	// responseTime returns when member responds to a probe sent at time sent.
	responseTime func(member int, sent time.Duration) time.Duration
	// beforeTick may change a member's health before a tick.
	beforeTick func(member int, h *health, at time.Duration, now time.Time)
	isStalled  func(at time.Duration) bool
}

// simulateFailures runs the scenario for duration, and returns the times at which each member failed.
func (s scenario) simulateFailures(duration time.Duration) (failures [3][]time.Duration) {
	members := []*health{{}, {}, {}}
	var sent [3][]time.Duration
	start := time.Unix(1e9, 0)
	for at := time.Duration(0); at < duration; at += ms {
		if s.isStalled != nil && s.isStalled(at) {
			continue
		}
		now := start.Add(at)
		for i, h := range members {
			sent[i] = slices.DeleteFunc(sent[i], func(sentAt time.Duration) bool {
				due := s.responseTime(i, sentAt) <= at
				if due {
					h.recordResponse(start.Add(sentAt), now)
				}
				return due
			})
		}
		if at%tick != 0 {
			continue
		}
		var failed [3]bool
		for i, h := range members {
			if failed[i] = h.failed; s.beforeTick != nil {
				s.beforeTick(i, h, at, now)
			}
		}
		detectFailures(members, now, DefaultCutAfter)
		for i, h := range members {
			if h.failed && !failed[i] {
				failures[i] = append(failures[i], at)
			}
			if len(sent[i]) < maxConcurrentProbes {
				sent[i] = append(sent[i], at)
				h.recordProbeSent(now)
			}
		}
	}
	return failures
}

// withPauses returns a responseTime function in which members delay their responses for duration from each of
// startTimes.
func withPauses(members []int, duration time.Duration, startTimes ...time.Duration) func(int, time.Duration) time.Duration {
	return func(member int, sent time.Duration) time.Duration {
		for _, from := range startTimes {
			if slices.Contains(members, member) && sent >= from && sent < from+duration {
				return from + duration
			}
		}
		return sent + 2*ms
	}
}

func TestDetectFailures(t *testing.T) {
	first, all := []int{0}, []int{0, 1, 2}
	for name, c := range map[string]struct {
		scenario
		// want is when the first member fails. The other members must never fail.
		want []time.Duration
	}{
		"an unresponsive member fails after CutAfter": {scenario{responseTime: withPauses(first, never, faultTime)}, []time.Duration{faultTime + 200*ms}},
		"a shorter pause is tolerated":                {scenario{responseTime: withPauses(first, 190*ms, faultTime)}, nil},
		"quorum loss fails no member":                 {scenario{responseTime: withPauses(all, never, faultTime)}, nil},
		"an election fails no member, even one that learns the result late": {scenario{responseTime: func(member int, sent time.Duration) time.Duration {
			return max(withPauses(all, 1500*ms, faultTime)(member, sent), withPauses(first, 1650*ms, faultTime)(member, sent))
		}}, nil},
		"a read lost with the old leader is waited for": {scenario{
			responseTime: withPauses(first, 520*ms, faultTime),
			beforeTick: func(member int, h *health, at time.Duration, now time.Time) {
				if member == 0 && at == faultTime+tick {
					h.recordLeaderChange(now)
				}
			},
		}, nil},
		"a stalled gateway fails no member, even the one whose response it reads last": {scenario{
			responseTime: withPauses(first, 3100*ms, faultTime),
			isStalled:    func(at time.Duration) bool { return at > faultTime && at < faultTime+3*time.Second },
		}, nil},
		"sudden overload does not fail the slowest member": {scenario{responseTime: func(member int, sent time.Duration) time.Duration {
			if sent < faultTime {
				return sent + 2*ms
			}
			return sent + []time.Duration{700 * ms, 70 * ms, 60 * ms}[member]
		}}, nil},
		"a sending member gets exactly the maximum timeout": {scenario{
			responseTime: withPauses(first, never, faultTime),
			beforeTick:   func(member int, h *health, _ time.Duration, _ time.Time) { h.sending = member == 0 },
		}, []time.Duration{faultTime + maxTimeoutFactor*DefaultCutAfter}},
		"a stopping member keeps its clients while it drains": {scenario{
			responseTime: withPauses(first, never, faultTime),
			beforeTick:   func(member int, h *health, at time.Duration, _ time.Time) { h.stopping = member == 0 && at > faultTime },
		}, []time.Duration{faultTime + memberDrainTimeout}},
		"a false positive is not repeated": {
			scenario{responseTime: withPauses(first, 400*ms, faultTime, 2*faultTime, 3*faultTime)}, []time.Duration{faultTime + 200*ms},
		},
		"a real outage does not delay the next detection": {
			scenario{responseTime: withPauses(first, 3*time.Second, faultTime, 2*faultTime)}, []time.Duration{faultTime + 200*ms, 2*faultTime + 200*ms},
		},
	} {
		got := c.simulateFailures(20 * time.Second)
		if !slices.Equal(got[0], c.want) || len(got[1])+len(got[2]) > 0 {
			t.Errorf("%s: members failed at %v; want only the first, at %v", name, got, c.want)
		}
	}
}

func TestDetectFailuresToleratesSlowLinks(t *testing.T) {
	if err := flag.Set("rapid.seed", "1"); err != nil {
		t.Fatal(err)
	}
	rapid.Check(t, func(t *rapid.T) {
		base := time.Duration(rapid.IntRange(1, 150).Draw(t, "delay")) * ms
		jitter := rapid.SliceOfN(rapid.IntRange(0, 100), 17, 17).Draw(t, "percent more")
		got := scenario{responseTime: func(member int, sent time.Duration) time.Duration {
			if member == 0 && sent >= faultTime {
				return never
			}
			return sent + base + base*time.Duration(jitter[(int(sent/tick)+5*member)%len(jitter)])/100
		}}.simulateFailures(3 * faultTime)
		if len(got[0]) != 1 || got[0][0] < faultTime || len(got[1])+len(got[2]) > 0 {
			t.Fatalf("members failed at %v; want only the first, once, after %v", got, faultTime)
		}
	})
}
