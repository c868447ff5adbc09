package lab

import (
	"context"
	"strings"
	"time"

	clientv3 "go.etcd.io/etcd/client/v3"
)

// NoError fails the test immediately if err is not nil.
func NoError(t TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatalf("%v", err)
	}
}

// RequireSuccess is like NoError, but prefixes the message with action. Use it where the line number and err do not
// identify the operation.
func RequireSuccess(t TB, action string, err error) {
	t.Helper()
	if err != nil {
		t.Fatalf("%s: %v", action, err)
	}
}

// RequireContains fails the test immediately unless text contains all substrings.
func RequireContains(t TB, text string, substrings ...string) {
	t.Helper()
	for _, substring := range substrings {
		if !strings.Contains(text, substring) {
			t.Fatalf("%q is missing from:\n%s", substring, text)
		}
	}
}

// RequireExitCode fails the test immediately unless result has exit status code, and its standard error contains all
// substrings.
func RequireExitCode(t TB, result Result, code int, substrings ...string) {
	t.Helper()
	if result.Code != code {
		t.Fatalf("want status %d and %q, got %s", code, substrings, result)
	}
	RequireContains(t, result.Stderr, substrings...)
}

// RequireFailure is RequireExitCode for status 1: a command with valid usage that was rejected or failed.
func RequireFailure(t TB, result Result, substrings ...string) {
	t.Helper()
	RequireExitCode(t, result, 1, substrings...)
}

// NewContext returns a context that is canceled after WaitTimeout or when the test ends.
func NewContext(t TB) context.Context {
	ctx, cancel := context.WithTimeout(context.Background(), WaitTimeout)
	t.Cleanup(cancel)
	return ctx
}

// callTimeout is long enough to defragment on an overloaded machine, and allows several attempts within WaitTimeout.
const callTimeout = 20 * time.Second

// CallWithRetry retries request until it succeeds, because an etcd request can fail during an election.
func CallWithRetry(t TB, client *clientv3.Client, request func(context.Context, *clientv3.Client) error) {
	t.Helper()
	WaitUntil(t, "a call to etcd", func() error {
		ctx, cancel := context.WithTimeout(context.Background(), callTimeout)
		defer cancel()
		return request(ctx, client)
	})
}

// PutWithRetry writes value to key with CallWithRetry, and returns the revision.
func PutWithRetry(t TB, client *clientv3.Client, key, value string) (revision int64) {
	t.Helper()
	CallWithRetry(t, client, func(ctx context.Context, client *clientv3.Client) error {
		reply, err := client.Put(ctx, key, value)
		if err == nil {
			revision = reply.Header.Revision
		}
		return err
	})
	return revision
}
