package srv

import (
	"cmp"
	"context"
	"time"
)

const (
	// minLookupInterval keeps a burst of failures from causing a burst of queries.
	minLookupInterval = 250 * time.Millisecond
	// retryInterval is the delay after a failed lookup.
	retryInterval = time.Second
	// maxLookupInterval caps a long TTL, and applies if there is no TTL, as for the hosts file.
	maxLookupInterval = 30 * time.Second
)

// Follower resolves a List again whenever its records expire.
type Follower struct {
	answers chan Answer
	refresh chan struct{}
}

// Follow resolves list repeatedly until ctx is done. While DNS does not respond, or has no SRV records at all, each
// Answer repeats the last successful one and has the cause in Err. It keeps using the kind of SRV records, TLS or plain
// text, that it finds first.
func (r Resolver) Follow(ctx context.Context, list List) *Follower {
	f := &Follower{answers: make(chan Answer), refresh: make(chan struct{}, 1)}
	go func() {
		defer close(f.answers)
		var answer Answer
		for ctx.Err() == nil {
			answer = r.lookupWithFallback(ctx, list, answer)
			select {
			case f.answers <- answer:
				f.waitForNextLookup(ctx, answer)
			case <-ctx.Done():
			}
		}
	}()
	return f
}

// Answers returns a channel with the result of every lookup, changed or not. It is closed when the context is done.
func (f *Follower) Answers() <-chan Answer { return f.answers }

// Refresh requests an immediate lookup, for example after a failed connection. It does not block.
func (f *Follower) Refresh() {
	select {
	case f.refresh <- struct{}{}:
	default:
	}
}

func (f *Follower) waitForNextLookup(ctx context.Context, answer Answer) {
	interval := min(cmp.Or(answer.TTL, maxLookupInterval), maxLookupInterval)
	if answer.Err != nil {
		interval = retryInterval
	}
	earliest := time.After(minLookupInterval)
	select {
	case <-time.After(interval):
	case <-ctx.Done():
	case <-f.refresh:
		<-earliest
	}
}
