package view

import "time"

// MaxPeers bounds the number of agents that one agent polls.
const MaxPeers = 128

// The durations that more than one part of the planner depends on.
const (
	// MinReplaceAfter is longer than one election and two failed probes.
	MinReplaceAfter = 2 * time.Second
	// ReportLifetime is one idle poll interval, plus as long again for a slow answer.
	ReportLifetime = 2500 * time.Millisecond
	// SuspendThreshold is longer than any step. After a longer gap between two observations the agent itself was
	// suspended, so its timers are no evidence about other machines.
	SuspendThreshold = 5 * time.Second
	// RequestLifetime is how long a bootstrap request or a prepared Change lasts. The commands renew them while they run.
	RequestLifetime = 10 * time.Second
	// RebootTimeout is how long a machine that announced a stop may stay down.
	RebootTimeout = 10 * time.Minute
	// LongestElection allows for one split vote.
	LongestElection = 4 * time.Second
	// ZoneLifetime is the age up to which a read of the DNS records may lead to a write.
	ZoneLifetime = 2 * time.Second
)

// Backoff returns first, doubled for each failure after the first, and at most limit.
func Backoff(first, limit time.Duration, failures int) time.Duration {
	return min(limit, first<<min(max(failures-1, 0), 16))
}
