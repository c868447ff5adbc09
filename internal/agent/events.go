package agent

import (
	"sync"
	"time"

	"github.com/quorate-io/quorate/internal/plan"
)

// eventQueue carries the results of background work to the loop, which alone may call the Node.
type eventQueue struct {
	mutex  sync.Mutex
	events []plan.Event
}

// queueEvent makes the loop send event, after any that were queued earlier. Any goroutine may call it.
func (a *agent) queueEvent(event plan.Event) {
	a.events.mutex.Lock()
	defer a.events.mutex.Unlock()
	a.events.events = append(a.events.events, event)
	a.wakeUp.send()
}

// runInBackground keeps slow work out of the loop, and queues its result.
func (a *agent) runInBackground(work func() plan.Event) {
	go func() { a.queueEvent(work()) }()
}

// sendQueuedEvents sends the queued events to the Node. They have no effects.
func (a *agent) sendQueuedEvents() {
	a.events.mutex.Lock()
	events := a.events.events
	a.events.events = nil
	a.events.mutex.Unlock()
	for _, event := range events {
		a.node.Step(time.Now(), event)
	}
}

// signal wakes one goroutine. Several sends before it wakes count as one.
type signal chan struct{}

func newSignal() signal { return make(signal, 1) }

func (s signal) send() {
	select {
	case s <- struct{}{}:
	default:
	}
}
