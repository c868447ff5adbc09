package measure

import (
	"fmt"
	"io"
	"slices"
)

// Targets lists every target, so that a target whose part failed is still reported.
var Targets []Target

// Forming and healing.
var (
	ColdStart   = registerTarget("Cold start", atMost, 3, "× the floor")
	Wiped       = registerTarget("One disk wiped, restarted at once", atMost, 5, "× the floor")
	WipedUsed   = registerTarget("One disk wiped, with 5 MB", atMost, 5, "× the floor")
	WipedLarge  = registerTarget("One disk wiped, with 500 MB", atMost, 1.25, "× the floor")
	DeadMachine = registerTarget("One machine dead, a spare waiting", atMost, 2, " s past --replace-after")
	DeadWrites  = registerTarget("Writes stop during that repair", atMost, 0, " failed")
	MovedDisks  = registerTarget("Three disks on new addresses, DNS down", atMost, 4, " s")
	Recovery    = registerTarget("recover, with 5 MB", atMost, 3, " s past the takeover wait")
	Takeover    = registerTarget("The takeover wait", atMost, 15, " s")
	IdleMemory  = registerTarget("An idle agent's memory", atMost, 45, " MiB")
	IdleCPU     = registerTarget("An idle agent's CPU", under, 1, "% of a core")
)

// The gateway. A put starts every 10 ms, so one that started over 20 ms after a fault was not in flight.
var (
	FollowerKilled       = registerTarget("Follower killed: only what was in flight", atMost, 0.02, " s")
	FollowerFrozen       = registerTarget("Follower frozen", atMost, 1.0/3, "× tuned HAProxy")
	FollowerDisconnected = registerTarget("Follower's link cut", atMost, 1.0/3, "× tuned HAProxy")
	FollowerIsolated     = registerTarget("Follower cut from its peers", atMost, 1.0/3, "× tuned HAProxy")
	LeaderKilled         = registerTarget("Leader killed", atMost, 0.2, " s past the election")
	SaturationCuts       = registerTarget("False cuts in saturation", atMost, 0, "")
	DelayCuts            = registerTarget("False cuts behind a slow link", atMost, 0, "")
	LargeReplyCuts       = registerTarget("False cuts with large replies", atMost, 0, "")
	KubeRecovery         = registerTarget("kube-apiserver, follower frozen, at worst", atMost, 1, " s")

	Puts                   = registerTarget("Put 256 B", atLeast, 0.95, "× HAProxy")
	Gets                   = registerTarget("Get 256 B", atLeast, 0.95, "× HAProxy")
	GetsByGRPC             = registerTarget("Get 256 B, beside grpc-proxy", atLeast, 2, "× grpc-proxy")
	LargeGets              = registerTarget("Get 512 KiB", atLeast, 1, "× HAProxy")
	GetCPU                 = registerTarget("Proxy CPU for a small get", atMost, 1.25, "× HAProxy")
	LeaderGets             = registerTarget("Get 256 B, --route leader", atLeast, 1.3, "× HAProxy")
	SingleWorkerLeaderGets = registerTarget("Get 256 B, --route leader, 1 worker", atLeast, 1.3, "× HAProxy")
	SpreadGets             = registerTarget("3 clients: get 256 B", atLeast, 0.95, "× HAProxy")
	SpreadGetsByGRPC       = registerTarget("3 clients: get 256 B, beside grpc-proxy", atLeast, 2, "× grpc-proxy")
	SpreadGetCPU           = registerTarget("3 clients: proxy CPU for a small get", atMost, 1.25, "× HAProxy")
	SpreadLeaderGets       = registerTarget("3 clients: get 256 B, --route leader", atLeast, 1.3, "× HAProxy")

	ProbeCPU         = registerTarget("The gateway's probes", under, 2, "% of a core")
	WatchMemory      = registerTarget("An idle watch's memory", under, 30, " KiB")
	WatchDescriptors = registerTarget("An idle watch's descriptors", under, 2.01, "")
)

// All other targets.
var (
	Backup         = registerTarget("backup now", atMost, 1.25, "× by hand")
	RestoreOne     = registerTarget("restore, one member", atMost, 1.25, "× by hand")
	RestoreThree   = registerTarget("restore, three members", atMost, 1.25, "× by hand")
	Terminated     = registerTarget("A cloud instance terminated, at worst", atMost, 15, " s")
	PodsReady      = registerTarget("From the first Pod to three voters", atMost, 5, " s")
	OperatorMemory = registerTarget("The operator's peak memory", under, 150, " MiB")
	OperatorWrites = registerTarget("The idle operator's writes", atMost, 0, "")
	DoctorHealthy  = registerTarget("doctor on a sound cluster, at worst", under, 1, " s")
	DoctorBroken   = registerTarget("doctor with members black-holed, at worst", under, 5, " s")
	SmallCommands  = registerTarget("Commands on the small cluster", atMost, 0, " failed")
	LargeCommands  = registerTarget("Commands on the large cluster", atMost, 0, " failed")
	SmallRestore   = registerTarget("restore FILE and recover on the small cluster", atMost, 3, " s")
	LargeRestore   = registerTarget("restore FILE and recover on the large cluster", atMost, 1.5, "× etcdutl")
)

type bound string

const (
	atMost  bound = "at most"
	atLeast bound = "at least"
	under   bound = "under"
)

// Target is a limit on one measured value.
type Target struct {
	Name  string
	bound bound
	limit float64
	unit  string
}

func registerTarget(name string, b bound, limit float64, unit string) Target {
	Targets = append(Targets, Target{name, b, limit, unit})
	return Targets[len(Targets)-1]
}

func (t Target) isMetBy(x float64) bool {
	switch t.bound {
	case atLeast:
		return x >= t.limit
	case under:
		return x < t.limit
	default:
		return x <= t.limit
	}
}

// Reading is the measured value for a target.
type Reading struct {
	Target string
	Value  float64
	Detail string
}

// RecordResult records value for t, with a detail text built from format and args.
func (t Target) RecordResult(value float64, format string, args ...any) {
	recordEntry(Entry{Reading: &Reading{t.Name, value, fmt.Sprintf(format, args...)}})
}

// RecordRatio records value as a multiple of baseline.
func (t Target) RecordRatio(value, baseline float64) {
	t.RecordResult(value/baseline, "%s against %s", FormatNumber(value), FormatNumber(baseline))
}

func (r Results) findReading(t Target) *Reading {
	for _, e := range slices.Backward(r) {
		if e.Reading != nil && e.Reading.Target == t.Name {
			return e.Reading
		}
	}
	return nil
}

// MeasuredTargets lists the targets that have a reading.
func (r Results) MeasuredTargets() []Target {
	return slices.DeleteFunc(slices.Clone(Targets), func(t Target) bool { return r.findReading(t) == nil })
}

// PrintTargets writes a row to w for each of targets, including those that were not measured.
func (r Results) PrintTargets(w io.Writer, targets []Target) {
	if len(targets) == 0 {
		return
	}
	rows := [][]string{{"What", "Target", "Measured", "Result", "From"}}
	for _, t := range targets {
		measured, result, detail := "", "NOT MEASURED", ""
		if got := r.findReading(t); got != nil {
			measured, result, detail = FormatNumber(got.Value), map[bool]string{true: "met", false: "MISSED"}[t.isMetBy(got.Value)], got.Detail
		}
		rows = append(rows, []string{t.Name, fmt.Sprintf("%s %s%s", t.bound, FormatNumber(t.limit), t.unit), measured, result, detail})
	}
	printRows(w, rows)
}
