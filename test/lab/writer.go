package lab

import (
	"cmp"
	"context"
	"crypto/rand"
	"crypto/tls"
	"fmt"
	"slices"
	"sync"
	"time"

	clientv3 "go.etcd.io/etcd/client/v3"
)

// WriterOptions describe a continuous write load.
type WriterOptions struct {
	Endpoints []string
	// TLS may be nil.
	TLS *tls.Config
	// Timeout is each request's deadline. The default is 1 s.
	Timeout time.Duration
	// Interval is the delay between requests. The default is 10 ms.
	Interval time.Duration
}

// Write is one attempt. One that failed may still have been applied.
type Write struct {
	Key, Endpoint string
	Start, End    time.Time
	// Revision and Term are set, and Err nil, when the write was acknowledged.
	Revision int64
	Term     uint64
	Err      error
}

// Writer puts numbered keys, one at a time. It uses one endpoint until a request fails, and then the next.
type Writer struct {
	// Prefix is the prefix of every key.
	Prefix string

	host    *Host
	options WriterOptions
	stop    func()

	mu      sync.Mutex
	clients []*clientv3.Client // the first is in use
	writes  []Write
	started time.Time
	stopped time.Time
}

// StartWriter writes from the host until Stop, Verify or the end of the test.
func (h *Host) StartWriter(options WriterOptions) *Writer {
	h.lab.t.Helper()
	options.Timeout = cmp.Or(options.Timeout, time.Second)
	options.Interval = cmp.Or(options.Interval, 10*time.Millisecond)
	w := &Writer{Prefix: "/lab/" + rand.Text()[:8] + "/", host: h, options: options, started: time.Now()}
	w.SetEndpoints(options.Endpoints...)
	quit, done := make(chan struct{}), make(chan struct{})
	w.stop = sync.OnceFunc(func() {
		close(quit)
		<-done
	})
	h.lab.t.Cleanup(w.Stop)
	go func() {
		defer close(done)
		w.run(quit)
	}()
	return w
}

// SetEndpoints changes where the next requests go.
func (w *Writer) SetEndpoints(endpoints ...string) {
	w.host.lab.t.Helper()
	if len(endpoints) == 0 {
		w.host.lab.t.Fatalf("lab: a writer needs an endpoint")
	}
	clients := make([]*clientv3.Client, len(endpoints))
	for i, endpoint := range endpoints {
		clients[i] = w.host.NewEtcdClient(w.options.TLS, endpoint)
	}
	w.mu.Lock()
	defer w.mu.Unlock()
	for _, old := range w.clients {
		// Let a request in flight finish or time out.
		time.AfterFunc(2*w.options.Timeout, func() { _ = old.Close() })
	}
	w.clients = clients
}

func (w *Writer) run(quit <-chan struct{}) {
	for n := 0; !isClosed(quit); n++ {
		write := Write{Key: fmt.Sprintf("%s%08d", w.Prefix, n), Start: time.Now()}
		write.Err = w.sendRequest(w.options.Timeout, func(ctx context.Context, client *clientv3.Client) error {
			write.Endpoint = client.Endpoints()[0]
			reply, err := client.Put(ctx, write.Key, write.Key)
			if err == nil {
				write.Revision, write.Term = reply.Header.Revision, reply.Header.RaftTerm
			}
			return err
		})
		write.End = time.Now()
		w.mu.Lock()
		w.writes = append(w.writes, write)
		w.mu.Unlock()
		time.Sleep(w.options.Interval)
	}
	w.mu.Lock()
	defer w.mu.Unlock()
	w.stopped = time.Now()
}

func (w *Writer) sendRequest(timeout time.Duration, send func(context.Context, *clientv3.Client) error) error {
	w.mu.Lock()
	client := w.clients[0]
	w.mu.Unlock()
	ctx, cancel := context.WithTimeout(context.Background(), timeout)
	defer cancel()
	err := send(ctx, client)
	w.mu.Lock()
	defer w.mu.Unlock()
	if err != nil && w.clients[0] == client {
		w.clients = append(w.clients[1:], client)
	}
	return err
}

// Stop stops writing after the request in flight.
func (w *Writer) Stop() { w.stop() }

// Close calls Stop and closes the clients, which would otherwise keep dialing a cluster that no longer exists.
func (w *Writer) Close() {
	w.Stop()
	w.mu.Lock()
	defer w.mu.Unlock()
	for _, client := range w.clients {
		_ = client.Close()
	}
}

// Acknowledged lists the writes that succeeded, in order.
func (w *Writer) Acknowledged() []Write {
	return w.filterWrites(func(x Write) bool { return x.Err == nil })
}

// Failed lists the writes that failed, in order.
func (w *Writer) Failed() []Write { return w.filterWrites(func(x Write) bool { return x.Err != nil }) }

func (w *Writer) filterWrites(predicate func(Write) bool) []Write {
	w.mu.Lock()
	defer w.mu.Unlock()
	return slices.DeleteFunc(slices.Clone(w.writes), func(x Write) bool { return !predicate(x) })
}

// WaitForWrites returns when n writes that began after this call have been acknowledged.
func (w *Writer) WaitForWrites(n int) {
	w.host.lab.t.Helper()
	now := time.Now()
	WaitUntil(w.host.lab.t, fmt.Sprint(n, " more writes"), func() error {
		got := len(w.filterWrites(func(x Write) bool { return x.Err == nil && x.Start.After(now) }))
		if got >= n {
			return nil
		}
		if failed := w.Failed(); len(failed) > 0 {
			last := failed[len(failed)-1]
			return fmt.Errorf("got %d; the last failure was at %s: %w", got, last.Endpoint, last.Err)
		}
		return fmt.Errorf("got %d", got)
	})
}

// LongestGap returns the longest interval without an acknowledged write, from since until now or until Stop. If since
// is zero, it starts at the first acknowledged write.
func (w *Writer) LongestGap(since time.Time) time.Duration {
	acknowledged := w.Acknowledged()
	w.mu.Lock()
	end := cmp.Or(w.stopped, time.Now())
	w.mu.Unlock()
	if since.IsZero() {
		since = w.started
		if len(acknowledged) > 0 {
			since = acknowledged[0].End
		}
	}
	var longest time.Duration
	for _, write := range acknowledged {
		if write.End.After(since) {
			longest, since = max(longest, write.End.Sub(since)), write.End
		}
	}
	return max(longest, end.Sub(since))
}

// WaitAndVerify waits for five more acknowledged writes, to show that the cluster still accepts them, and calls Verify.
func (w *Writer) WaitAndVerify() {
	w.host.lab.t.Helper()
	w.WaitForWrites(5)
	w.Verify()
}

// Verify stops the writer. It fails the test unless there are acknowledged writes and the
// cluster holds each of them, at the revision that it acknowledged.
func (w *Writer) Verify() {
	t := w.host.lab.t
	t.Helper()
	w.Stop()
	acknowledged := w.Acknowledged()
	if len(acknowledged) == 0 {
		t.Fatalf("lab: no write was acknowledged, so there is nothing to verify")
	}
	var reply *clientv3.GetResponse
	WaitUntil(t, "a read of all writes", func() error {
		return w.sendRequest(5*time.Second, func(ctx context.Context, client *clientv3.Client) (err error) {
			reply, err = client.Get(ctx, w.Prefix, clientv3.WithPrefix())
			return err
		})
	})
	stored := map[string]int64{} // keyed by value, which equals the key
	for _, kv := range reply.Kvs {
		stored[string(kv.Value)] = kv.ModRevision
	}
	total := len(acknowledged)
	if lost := slices.DeleteFunc(acknowledged, func(x Write) bool { return stored[x.Key] == x.Revision }); len(lost) > 0 {
		t.Errorf("%d of %d acknowledged writes are lost; the first is %s, revision %d, from %s at %s",
			len(lost), total, lost[0].Key, lost[0].Revision, lost[0].Endpoint, lost[0].End.Format(time.StampMilli))
	}
}
