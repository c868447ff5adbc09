package gateway

import (
	"math"
	"time"
)

const (
	// ticksPerCut is the minimum number of ticks in which other members must respond before an unresponsive member
	// fails.
	ticksPerCut = 5
	// maxTimeoutFactor caps the adaptive failure timeout, as a multiple of Config.CutAfter.
	maxTimeoutFactor = 15
	// A member's failure timeout is the largest of these multiples of its own average latency, the current latency of
	// the other members, and the recent peak latency of any member.
	averageLatencyFactor, referenceLatencyFactor, peakLatencyFactor = 8, 12, 4
	// outageThreshold is the latency from which a failure counts as a real outage rather than a false positive.
	outageThreshold = time.Second
	// peakLatencyHalfLife is the half-life with which health.peakLatency decays.
	peakLatencyHalfLife = 20 * time.Second
	// memberDrainTimeout is longer than the 7 s that a stopping etcd gives its clients.
	memberDrainTimeout = 10 * time.Second
	// newLeaderGracePeriod covers the 500 ms after which etcd retries a read that was lost in an election.
	newLeaderGracePeriod = 700 * time.Millisecond
	// probationPeriod is how long a recovered member is used only if no better member is available.
	probationPeriod = 2 * time.Second
	// bulkTransferBytes is more than a stuck member sends in acknowledgements in one tick.
	bulkTransferBytes = 4 << 10
)

// health is the failure detector's state for one member.
//
// Unresponsiveness is measured not by the clock but in ticks during which another member responded to a probe that was
// sent later. So nothing is counted during an election, or while the gateway itself is stalled, and the count advances
// more slowly in an overloaded cluster.
type health struct {
	// pendingSince is when the first probe after the latest response was sent, or zero.
	pendingSince time.Time
	// missedTime is the unresponsive time counted so far, and timeout is the failure threshold at the last count.
	missedTime, timeout time.Duration
	failed              bool
	// stopping is set when the member itself closes or refuses connections. A dead process has no clients left to move,
	// and one that is shutting down disconnects its own.
	stopping bool

	// deposed is set for a leader that does not yet know that the other members have a later term.
	deposed bool

	// latestResponse is the latest response since the last tick, if any.
	latestResponse probeResponse
	// sending is set if the member sent clients at least bulkTransferBytes since the last tick.
	sending bool

	averageLatency, peakLatency  time.Duration
	respondedAt                  time.Time
	graceEndsAt, probationEndsAt time.Time
}

type probeResponse struct {
	sentAt  time.Time
	latency time.Duration
}

func (h *health) recordProbeSent(now time.Time) {
	if h.pendingSince.IsZero() {
		h.pendingSince = now
	}
}

// recordResponse records a successful linearizable read that was sent at sentAt.
func (h *health) recordResponse(sentAt, now time.Time) {
	latency := now.Sub(sentAt)
	if h.failed {
		h.probationEndsAt = now.Add(probationPeriod)
	}
	h.peakLatency = h.decayedPeakLatency(now)
	// A false positive must raise the timeout. A real outage must not, or the next one would be detected later.
	if latency < outageThreshold || !now.Before(h.probationEndsAt) {
		h.averageLatency += (latency - h.averageLatency) / 16
		h.peakLatency = max(h.peakLatency, latency)
	}
	h.latestResponse, h.respondedAt = probeResponse{sentAt, latency}, now
	h.pendingSince, h.missedTime, h.failed, h.stopping = time.Time{}, 0, false, false
}

func (h *health) decayedPeakLatency(now time.Time) time.Duration {
	return time.Duration(float64(h.peakLatency) * math.Exp2(-float64(now.Sub(h.respondedAt))/float64(peakLatencyHalfLife)))
}

// recordLeaderChange records a read that failed only because the leader changed.
func (h *health) recordLeaderChange(now time.Time) {
	h.missedTime, h.graceEndsAt = 0, now.Add(newLeaderGracePeriod)
}

func (h *health) computeTimeout(cutAfter, referenceLatency, clusterPeakLatency time.Duration) time.Duration {
	adaptiveTimeout := max(averageLatencyFactor*h.averageLatency, referenceLatencyFactor*referenceLatency, peakLatencyFactor*clusterPeakLatency)
	if h.sending {
		adaptiveTimeout = maxTimeoutFactor * cutAfter
	}
	timeout := min(max(adaptiveTimeout, cutAfter), maxTimeoutFactor*cutAfter)
	if h.stopping {
		return max(timeout, memberDrainTimeout)
	}
	return timeout
}

// isLate reports whether the member should get no new clients until it responds.
func (h *health) isLate(now time.Time, cutAfter time.Duration) bool {
	allowed := max(2*cutAfter/ticksPerCut, 2*h.averageLatency)
	return h.failed || h.stopping || !h.pendingSince.IsZero() && now.Sub(h.pendingSince) > allowed
}

// needsReferenceProbes reports whether the other members should be probed for comparison. It returns false for a normal
// delay, so that probes do not add to an overload, and early in a drain.
func (h *health) needsReferenceProbes(now time.Time) bool {
	expected := 2 * h.averageLatency
	if h.stopping {
		expected = memberDrainTimeout / 2
	}
	return !h.pendingSince.IsZero() && now.Sub(h.pendingSince) > expected
}

// detectFailures completes a tick for the members of one cluster, and marks those that have failed.
func detectFailures(members []*health, now time.Time, cutAfter time.Duration) {
	var peakLatency time.Duration
	for _, h := range members {
		peakLatency = max(peakLatency, h.decayedPeakLatency(now))
	}
	for _, h := range members {
		if h.pendingSince.IsZero() || h.failed || now.Before(h.graceEndsAt) {
			continue
		}
		if latency, hasReference := findReferenceLatency(h, members); hasReference {
			h.missedTime += cutAfter / ticksPerCut
			h.timeout = h.computeTimeout(cutAfter, latency, peakLatency)
			// Ignore the other members' peak latency: it comes from the election that this member's failure caused.
			if h.deposed && now.Sub(h.pendingSince) >= outageThreshold {
				h.timeout = h.computeTimeout(cutAfter, latency, h.decayedPeakLatency(now))
			}
			h.failed = h.missedTime >= h.timeout
		}
	}
	for _, h := range members {
		h.latestResponse, h.sending = probeResponse{}, false
	}
}

// findReferenceLatency returns the lowest latency among the other members that responded in this tick to a probe sent
// no earlier than unresponsive.pendingSince.
func findReferenceLatency(unresponsive *health, members []*health) (latency time.Duration, found bool) {
	for _, other := range members {
		if other != unresponsive && !other.latestResponse.sentAt.Before(unresponsive.pendingSince) && (!found || other.latestResponse.latency < latency) {
			latency, found = other.latestResponse.latency, true
		}
	}
	return latency, found
}
