//go:build lab

package chaos_test

import (
	"context"
	"fmt"
	"math/rand/v2"
	"slices"
	"sync"
	"testing"
	"time"

	clientv3 "go.etcd.io/etcd/client/v3"

	"github.com/quorate-io/quorate/test/lab"
)

const (
	clientCount  = 5
	watcherCount = 2
	keyPrefix    = "/chaos/"
	// Porcupine's memory use is quadratic in the length of one key's history, so the keys change at this interval.
	keyRotationInterval = 10 * time.Second
)

// traffic is a set of clients that read, write and watch a few keys, and the history that they observed.
type traffic struct {
	t           *testing.T
	start       time.Time
	stop        context.CancelFunc
	running     sync.WaitGroup
	finalClient *clientv3.Client

	mu           sync.Mutex
	operations   []operation
	acknowledged int
	readCount    int
	events       [watcherCount][]event
}

func startTraffic(t *testing.T, seed uint64, connect func() *clientv3.Client) *traffic {
	t.Helper()
	ctx, stop := context.WithCancel(t.Context())
	tr := &traffic{t: t, start: time.Now(), stop: stop, finalClient: connect()}
	for i := range watcherCount {
		go tr.runWatcher(t.Context(), connect(), i)
	}
	for i := range clientCount {
		client := connect()
		tr.running.Go(func() { tr.runClient(ctx, client, i, rand.New(rand.NewPCG(seed, uint64(i)+1))) })
	}
	return tr
}

func (tr *traffic) runClient(ctx context.Context, client *clientv3.Client, id int, random *rand.Rand) {
	lastRevisions := map[string]int64{}
	for n := 0; ctx.Err() == nil; n++ {
		op := operation{key: fmt.Sprint(keyPrefix, int(time.Since(tr.start)/keyRotationInterval), "/", random.IntN(2))}
		if kind := random.IntN(5); kind >= 2 {
			op.value, op.conditional, op.ifRevision = fmt.Sprint(id, "-", n), kind == 4, lastRevisions[op.key]
		}
		lastRevisions[op.key] = tr.sendOperation(client, op).revision
		time.Sleep(time.Duration(random.IntN(60)) * time.Millisecond)
	}
}

func (tr *traffic) sendOperation(client *clientv3.Client, op operation) entry {
	ctx, cancel := context.WithTimeout(tr.t.Context(), 2*time.Second)
	defer cancel()
	request := clientv3.OpGet(op.key)
	if op.value != "" {
		var conditions []clientv3.Cmp
		if op.conditional {
			conditions = append(conditions, clientv3.Compare(clientv3.ModRevision(op.key), "=", op.ifRevision))
		}
		request = clientv3.OpTxn(conditions, []clientv3.Op{clientv3.OpPut(op.key, op.value)}, []clientv3.Op{request})
	}
	op.startTime = time.Since(tr.start)
	reply, err := client.Do(ctx, request)
	op.endTime, op.failed = time.Since(tr.start), err != nil
	getResponse := reply.Get()
	if txn := reply.Txn(); txn != nil && txn.Succeeded {
		op.result = entry{op.value, txn.Header.Revision}
	} else if txn != nil {
		getResponse = (*clientv3.GetResponse)(txn.Responses[0].GetResponseRange())
	}
	if getResponse != nil && len(getResponse.Kvs) > 0 {
		op.result = entry{string(getResponse.Kvs[0].Value), getResponse.Kvs[0].ModRevision}
	}
	tr.mu.Lock()
	defer tr.mu.Unlock()
	if tr.operations = append(tr.operations, op); op.value != "" && op.result.value == op.value {
		tr.acknowledged++
	} else if op.value == "" && !op.failed {
		tr.readCount++
	}
	return op.result
}

// runWatcher requires a leader, as kube-apiserver does, and resumes after its last event whenever the watch is
// canceled.
func (tr *traffic) runWatcher(ctx context.Context, client *clientv3.Client, i int) {
	for next := int64(1); ctx.Err() == nil; time.Sleep(100 * time.Millisecond) {
		for reply := range client.Watch(clientv3.WithRequireLeader(ctx), keyPrefix, clientv3.WithPrefix(), clientv3.WithRev(next)) {
			tr.mu.Lock()
			for _, e := range reply.Events {
				tr.events[i] = append(tr.events[i], event{string(e.Kv.Key), entry{string(e.Kv.Value), e.Kv.ModRevision}, time.Since(tr.start)})
				next = e.Kv.ModRevision + 1
			}
			tr.mu.Unlock()
		}
	}
}

// waitForOperations waits for minCount more writes and minCount more reads, so that a run cannot pass with too little
// traffic. Without reads, stale reads could not be detected.
func (tr *traffic) waitForOperations(minCount int) {
	tr.t.Helper()
	count := func() (writes, reads int) {
		tr.mu.Lock()
		defer tr.mu.Unlock()
		return tr.acknowledged, tr.readCount
	}
	written, read := count()
	lab.WaitUntil(tr.t, "writes and reads through the gateway", func() error {
		if writes, reads := count(); min(writes-written, reads-read) < minCount {
			return fmt.Errorf("only %d writes and %d reads succeeded, want %d of each", writes-written, reads-read, minCount)
		}
		return nil
	})
}

// stopAndVerify stops the clients, waits until the watchers have received the last write, and verifies the history.
func (tr *traffic) stopAndVerify() {
	tr.t.Helper()
	tr.stop()
	tr.running.Wait()
	var last entry
	lab.WaitUntil(tr.t, "a last write", func() error {
		if last = tr.sendOperation(tr.finalClient, operation{key: keyPrefix + "last", value: fmt.Sprint(time.Since(tr.start))}); last.revision == 0 {
			return context.DeadlineExceeded
		}
		return nil
	})
	lab.WaitUntil(tr.t, "the watchers to see the last write", func() error {
		tr.mu.Lock()
		defer tr.mu.Unlock()
		for i, events := range tr.events {
			if len(events) == 0 || events[len(events)-1].revision < last.revision {
				return fmt.Errorf("watcher %d has only %d events", i, len(events))
			}
		}
		return nil
	})
	tr.mu.Lock()
	defer tr.mu.Unlock()
	if err := verifyHistory(tr.operations, tr.events[:]...); err != nil {
		tr.t.Fatal(err)
	}
	succeeded := len(slices.DeleteFunc(slices.Clone(tr.operations), func(op operation) bool { return op.failed }))
	tr.t.Logf("%d operations, of which %d failed and %d were acknowledged writes; %d events on each of %d watches",
		len(tr.operations), len(tr.operations)-succeeded, tr.acknowledged, len(tr.events[0]), watcherCount)
}
