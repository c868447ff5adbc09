package agent

import (
	"log/slog"
	"time"

	"github.com/quorate-io/quorate/internal/plan/messages"
	"github.com/quorate-io/quorate/internal/plan/step"
	"github.com/quorate-io/quorate/internal/reason"
)

// minLoggedWait is how long a wait must last to be logged. Most waits end with the next report.
const minLoggedWait = 300 * time.Millisecond

// decisionLog logs one line for each decision, and none for its repetitions.
type decisionLog struct {
	log *slog.Logger
	// lastStep and lastText are those of the last line.
	lastStep, lastText string
	waitText           string
	waitingSince       time.Time
	lastFailure        string
}

func (l *decisionLog) logDecision(s step.Step, why reason.Reason, isConverged bool) {
	label, text := step.Label(s), messages.Render(why)
	switch s.(type) {
	case step.ReadZone:
		l.lastText = ""
		return
	case nil, step.Check, step.Resolve, step.SaveCounter, step.DiscardImage:
		// These steps change nothing in the cluster, and run under the reason of a wait.
		label = step.Label(nil)
		if text != l.waitText {
			l.waitText, l.waitingSince = text, time.Now()
		}
		if text == l.lastText || (!isConverged && time.Since(l.waitingSince) < minLoggedWait) {
			return
		}
	default:
		if l.waitText = ""; text == l.lastText && label == l.lastStep {
			return
		}
	}
	l.lastStep, l.lastText = label, text
	if why.Code == reason.InternalError {
		l.log.Error(text, "step", label, "cause", why.Code, "stack", why.Args.Name)
		return
	}
	l.log.Info(text, "step", label, "cause", why.Code)
}

func (l *decisionLog) logOutcome(s step.Step, err error) {
	if err != nil && err.Error() != l.lastFailure {
		l.log.Warn("The step failed", "step", step.Label(s), "error", err)
	}
	if _, isCheck := s.(step.Check); err != nil || !isCheck {
		l.lastFailure = errorText(err)
	}
}
