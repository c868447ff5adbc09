package etcd

import "time"

const (
	// publishRetryInterval is etcd's request timeout with the default election timeout.
	publishRetryInterval = 7 * time.Second
	// publishGracePeriod is enough time to apply the entries that follow a snapshot.
	publishGracePeriod = 50 * time.Millisecond
)

type snapshotTimes struct{ startedAt, finishedAt time.Time }

func (p *Process) recordSnapshotTimes(line logLine) {
	switch previous := p.snapshot.Load(); {
	case line.Message == "applying snapshot":
		p.snapshot.Store(&snapshotTimes{startedAt: time.Now()})
	case line.Message == "applied snapshot" && previous != nil:
		p.snapshot.Store(&snapshotTimes{startedAt: previous.startedAt, finishedAt: time.Now()})
	}
}

// ShouldRestartForLostProposal reports whether an etcd that is not yet serving would serve sooner after a restart.
//
// A new member serves after it has applied the entry that publishes its attributes. The leader often includes that
// entry in the snapshot that it sends, so the member never sees the entry, and waits for its request to time out. A
// restart takes about as long as applying the snapshot did.
func (p *Process) ShouldRestartForLostProposal(now time.Time) bool {
	s := p.snapshot.Load()
	return s != nil && !s.finishedAt.IsZero() && now.Sub(s.finishedAt) > publishGracePeriod &&
		now.Sub(p.startedAt)+s.finishedAt.Sub(s.startedAt)+time.Second < publishRetryInterval
}
