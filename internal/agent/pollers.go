package agent

import (
	"context"
	"sync"
	"time"
)

// pollers periodically polls each of a changing set of targets, and keeps the latest result of each.
type pollers[K comparable, R any] struct {
	ctx   context.Context
	every time.Duration
	// poll gets the previous result, and reports whether the new one should wake the loop.
	poll   func(context.Context, K, R) (R, bool)
	wakeUp signal

	mu      sync.Mutex
	targets map[K]*poller[R]
}

type poller[R any] struct {
	latest   R
	pollSoon signal
	stop     context.CancelFunc
	// cancelAttempt cancels the running attempt, and discards its result.
	cancelAttempt context.CancelFunc
}

// setTargets starts polling each of keys, and stops polling all others.
func (p *pollers[K, R]) setTargets(keys []K) {
	p.mu.Lock()
	defer p.mu.Unlock()
	kept := make(map[K]*poller[R], len(keys))
	for _, key := range keys {
		if kept[key] = p.targets[key]; kept[key] == nil {
			ctx, stop := context.WithCancel(p.ctx)
			kept[key] = &poller[R]{pollSoon: newSignal(), stop: stop, cancelAttempt: func() {}}
			go p.run(ctx, key, kept[key])
		}
	}
	for key, target := range p.targets {
		if kept[key] == nil {
			target.stop()
		}
	}
	p.targets = kept
}

func (p *pollers[K, R]) run(ctx context.Context, key K, target *poller[R]) {
	var latest R
	for ctx.Err() == nil {
		// All targets are polled at the same instants, so that an idle process wakes once per interval.
		next := time.After(time.Until(time.Now().Truncate(p.every).Add(p.every)))
		attempt, cancelAttempt := context.WithCancel(ctx)
		p.mu.Lock()
		target.cancelAttempt = cancelAttempt
		p.mu.Unlock()
		if result, changed := p.poll(attempt, key, latest); attempt.Err() == nil {
			p.mu.Lock()
			latest, target.latest = result, result
			p.mu.Unlock()
			if changed {
				p.wakeUp.send()
			}
		}
		cancelAttempt()
		select {
		case <-next:
		case <-target.pollSoon:
		case <-ctx.Done():
		}
	}
}

// pollNow polls at once each target that decide selects, and cancels its running attempt if decide says so.
func (p *pollers[K, R]) pollNow(decide func(K, R) (again, cancelAttempt bool)) {
	p.mu.Lock()
	defer p.mu.Unlock()
	for key, target := range p.targets {
		again, cancelAttempt := decide(key, target.latest)
		if again {
			target.pollSoon.send()
		}
		if cancelAttempt {
			target.cancelAttempt()
		}
	}
}

func (p *pollers[K, R]) latest() map[K]R {
	p.mu.Lock()
	defer p.mu.Unlock()
	results := make(map[K]R, len(p.targets))
	for key, target := range p.targets {
		results[key] = target.latest
	}
	return results
}
