package step

import (
	"github.com/quorate-io/quorate/internal/cluster"
	"github.com/quorate-io/quorate/internal/reason"
)

// Decision is the next step and the reason for it.
type Decision struct {
	// Step is nil if there is nothing to do but wait.
	Step   Step
	Reason reason.Reason
	// Permit is the permit that this agent grants for as long as its decisions repeat it.
	Permit *cluster.DisruptionPermit
	// Converged means that nothing is being waited for either.
	Converged bool
}

// Do returns the decision to execute s.
func Do(s Step, why reason.Reason) Decision { return Decision{Step: s, Reason: why} }

// Wait returns the decision to wait.
func Wait(why reason.Reason) Decision { return Decision{Reason: why} }

// Idle returns the decision that there is nothing to do or to wait for.
func Idle(why reason.Reason) Decision { return Decision{Reason: why, Converged: true} }

// Label returns the name of s, or "wait" if s is nil.
func Label(s Step) string {
	if s == nil {
		return "wait"
	}
	return s.Name()
}
