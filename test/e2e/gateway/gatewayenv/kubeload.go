package gatewayenv

import (
	"context"
	"encoding/json"
	"fmt"
	"net/http"
	"slices"
	"sync"
	"time"

	"github.com/quorate-io/quorate/test/lab"
)

const (
	namespacePath  = "/api/v1/namespaces/default"
	configMapsPath = namespacePath + "/configmaps"
)

// Request is one call to the API server.
type Request struct {
	// Created is the name of the ConfigMap for a write, and empty for a read.
	Created    string
	Start, End time.Time
	Err        error
}

// KubeLoad creates ConfigMaps, reads a Namespace, and watches for what it creates.
type KubeLoad struct {
	kube    *Kube
	stop    context.CancelFunc
	running sync.WaitGroup

	mu       sync.Mutex
	requests []Request
	seen     map[string]int
	watchErr error
}

// StartLoad starts a write and a read at each interval, whether or not the previous requests have finished.
func (k *Kube) StartLoad(interval time.Duration) *KubeLoad {
	ctx, cancel := context.WithCancel(context.Background())
	k.t.Cleanup(cancel)
	loopCtx, stop := context.WithCancel(ctx)
	l := &KubeLoad{kube: k, stop: stop, seen: map[string]int{}}
	events, err := k.OpenResponse(ctx, http.MethodGet, configMapsPath+"?watch=true&timeoutSeconds=3600", "")
	lab.RequireSuccess(k.t, "watching", err)
	go l.consumeEvents(json.NewDecoder(events))
	l.running.Go(func() {
		for i := 0; loopCtx.Err() == nil; i++ {
			name := fmt.Sprint("map-", i)
			l.sendRequest(ctx, name, http.MethodPost, configMapsPath, "{apiVersion: v1, kind: ConfigMap, metadata: {name: "+name+"}}")
			l.sendRequest(ctx, "", http.MethodGet, namespacePath, "")
			time.Sleep(interval)
		}
	})
	l.WaitForRequests(10)
	return l
}

func (l *KubeLoad) sendRequest(ctx context.Context, created, method, path, body string) {
	l.running.Go(func() {
		start := time.Now()
		err := l.kube.SendRequest(ctx, method, path, body)
		l.mu.Lock()
		defer l.mu.Unlock()
		l.requests = append(l.requests, Request{created, start, time.Now(), err})
	})
}

func (l *KubeLoad) consumeEvents(events *json.Decoder) {
	for err := error(nil); err == nil; {
		var event struct {
			Type   string
			Object struct {
				Message  string
				Metadata struct{ Name string }
			}
		}
		if err = events.Decode(&event); err == nil && event.Type != "ADDED" {
			err = fmt.Errorf("an event of type %s: %s", event.Type, event.Object.Message)
		}
		l.mu.Lock()
		l.seen[event.Object.Metadata.Name]++
		l.watchErr = err
		l.mu.Unlock()
	}
}

// Requests returns the finished requests.
func (l *KubeLoad) Requests() []Request {
	l.mu.Lock()
	defer l.mu.Unlock()
	return slices.Clone(l.requests)
}

// WaitForRequests waits until the n most recently finished requests all started after this call and succeeded.
func (l *KubeLoad) WaitForRequests(n int) {
	l.kube.t.Helper()
	since := time.Now()
	lab.WaitUntil(l.kube.t, "requests to succeed", func() error {
		requests := l.Requests()
		latest := requests[max(0, len(requests)-n):]
		if len(latest) < n || slices.ContainsFunc(latest, func(r Request) bool { return r.Err != nil || r.Start.Before(since) }) {
			return fmt.Errorf("the latest are %v", latest)
		}
		return nil
	})
}

// StopAndVerify waits for the requests in flight, and returns all requests. It fails the test unless the original watch
// is still open and has received each acknowledged write exactly once.
func (l *KubeLoad) StopAndVerify() []Request {
	l.kube.t.Helper()
	l.stop()
	l.running.Wait()
	requests := l.Requests()
	lab.WaitUntil(l.kube.t, "the watch to see every write", func() error {
		l.mu.Lock()
		defer l.mu.Unlock()
		lab.RequireSuccess(l.kube.t, "the watch ended", l.watchErr)
		for _, r := range requests {
			if r.Created != "" && r.Err == nil && l.seen[r.Created] != 1 {
				return fmt.Errorf("the watch received %s %d times", r.Created, l.seen[r.Created])
			}
		}
		return nil
	})
	return requests
}
