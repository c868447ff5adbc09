package cloud

import (
	"context"
	"errors"
	"fmt"
	"net/url"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/quorate-io/quorate/internal/cluster"
)

// NewRejectedError returns an error that matches ErrRejected. Its text is only the formatted message.
func NewRejectedError(format string, args ...any) error {
	return rejectedError(fmt.Sprintf(format, args...))
}

type rejectedError string

func (r rejectedError) Error() string      { return string(r) }
func (rejectedError) Is(target error) bool { return target == ErrRejected }

// ParseOptions parses the query of a --peers or --dns URL. Its errors do not quote the query, which may contain a
// secret.
func ParseOptions(u *url.URL, allowedNames ...string) (map[string]string, error) {
	query, err := url.ParseQuery(strings.ReplaceAll(u.RawQuery, "+", "%2B")) // keep a literal + in a tag or a path
	switch {
	case err != nil || u.Fragment != "":
		return nil, errors.New("the URL has a %, # or ; that must be written %25, %23 or %3B")
	case u.User != nil:
		return nil, errors.New("the URL takes no user or password")
	case u.Opaque != "":
		return nil, errors.New("the URL lacks the // after its scheme")
	}
	options := map[string]string{}
	for name, values := range query {
		name = strings.ToLower(name)
		if !slices.Contains(allowedNames, name) {
			return nil, fmt.Errorf("the URL has an option other than %s", strings.Join(allowedNames, " and "))
		}
		if len(values) > 1 || options[name] != "" || strings.TrimSpace(values[0]) == "" {
			return nil, fmt.Errorf("%s needs exactly one value", name)
		}
		options[name] = strings.TrimSpace(values[0])
	}
	return options, nil
}

// Tag is an AWS tag or a Google Cloud label.
type Tag struct{ Key, Value string }

// ParseTag parses KEY=VALUE.
func ParseTag(text string) (tag Tag, ok bool) {
	key, value, _ := strings.Cut(text, "=")
	tag = Tag{strings.TrimSpace(key), strings.TrimSpace(value)}
	return tag, tag.Key != "" && tag.Value != ""
}

// FindUnlisted returns the IDs in watched that are not in listed.
func FindUnlisted(watched []cluster.InstanceID, listed []cluster.Instance) []cluster.InstanceID {
	return slices.DeleteFunc(slices.Compact(slices.Sorted(slices.Values(watched))), func(id cluster.InstanceID) bool {
		return id == "" || slices.ContainsFunc(listed, func(i cluster.Instance) bool { return i.ID == id })
	})
}

// NewLazyDeadline returns a function that always returns the time of its first call plus gracePeriod. It is for
// termination notices that include no deadline.
func NewLazyDeadline(gracePeriod time.Duration) func() time.Time {
	return sync.OnceValue(func() time.Time { return time.Now().Add(gracePeriod) })
}

// Sleep waits for d or until ctx is done, and returns ctx.Err().
func Sleep(ctx context.Context, d time.Duration) error {
	select {
	case <-ctx.Done():
	case <-time.After(d):
	}
	return ctx.Err()
}
