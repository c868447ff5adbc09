package gateway

import (
	"context"
	"log/slog"
	"sync/atomic"
	"time"
)

const (
	// logQueueSize is the number of records that may wait for a blocked log writer. Later records are dropped.
	logQueueSize = 1024
	// logFlushTimeout limits how long a blocked log writer delays shutdown.
	logFlushTimeout = time.Second
)

// logQueue moves log output to its own goroutine. The gateway logs with its mutex held and from its accept loop, so a
// blocked stderr would otherwise stall new connections and failure detection.
type logQueue struct {
	output       slog.Handler
	entries      chan logEntry
	droppedCount atomic.Int64
}

type logEntry struct {
	handler slog.Handler
	record  slog.Record
}

func newLogQueue(output slog.Handler) *logQueue {
	return &logQueue{output: output, entries: make(chan logEntry, logQueueSize)}
}

// newLogger returns a logger that never blocks.
func (q *logQueue) newLogger() *slog.Logger { return slog.New(queueHandler{q.output, q}) }

// startWriter writes the queued records in order until flush is called. flush waits for the remaining records.
func (q *logQueue) startWriter() (flush func()) {
	stop, done := make(chan struct{}), make(chan struct{})
	go func() {
		defer close(done)
		for {
			select {
			case entry := <-q.entries:
				q.writeEntry(entry)
			case <-stop:
				for len(q.entries) > 0 {
					q.writeEntry(<-q.entries)
				}
				return
			}
		}
	}()
	return func() {
		close(stop)
		select {
		case <-done:
		case <-time.After(logFlushTimeout):
		}
	}
}

func (q *logQueue) writeEntry(entry logEntry) {
	_ = entry.handler.Handle(context.Background(), entry.record) // slog.Logger ignores this error too.
	if count := q.droppedCount.Swap(0); count > 0 {
		slog.New(q.output).Warn("log records were dropped, because the log output was blocked", "count", count)
	}
}

// queueHandler enqueues records for the embedded Handler.
type queueHandler struct {
	slog.Handler
	queue *logQueue
}

func (h queueHandler) Handle(_ context.Context, record slog.Record) error {
	select {
	case h.queue.entries <- logEntry{h.Handler, record.Clone()}:
	default:
		h.queue.droppedCount.Add(1)
	}
	return nil
}

func (h queueHandler) WithAttrs(attrs []slog.Attr) slog.Handler {
	return queueHandler{h.Handler.WithAttrs(attrs), h.queue}
}

func (h queueHandler) WithGroup(name string) slog.Handler {
	return queueHandler{h.Handler.WithGroup(name), h.queue}
}
