package sdk

import (
	"cmp"
	"context"
	"errors"
	"math/rand/v2"
	"net"
	"net/http"
	"net/url"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/aws/smithy-go"
	smithyhttp "github.com/aws/smithy-go/transport/http"
	"github.com/digitalocean/godo"
	"google.golang.org/api/googleapi"

	"github.com/quorate-io/quorate/internal/cloud"
	"github.com/quorate-io/quorate/internal/sanitize"
)

// Failure is a normalized SDK error. Its text is the same from one attempt to the next.
type Failure struct { //nolint:errname // Callers mostly read it as data.
	// Status is the HTTP status, or zero if there was no response.
	Status int
	// Code is AWS's error code or Google's reason.
	Code    string
	Message string
	// NoCredentials means that no request was sent because no credentials were found.
	NoCredentials bool
	RetryAfter    time.Duration
}

// volatileTextPattern matches text that differs between attempts: AWS's encoded policy details, its echo of a signed
// request (which contains the session token) and of the request time, request IDs, and a connection's local port.
var volatileTextPattern = regexp.MustCompile(`(?is) ?Encoded authorization failure message:.*|The Canonical String.*|: \d{8}T\d{6}Z.*|,? ?\(?request ?id: ?[\w-]*\)?|\S+:\d+->`)

// noCredentialsPattern matches the SDKs' messages for missing credentials. The SDKs have no error types for this.
var noCredentialsPattern = regexp.MustCompile(`get identity: get credentials|could not find default credentials|service-accounts/\S+ not defined`)

// ParseError converts an error from any of the SDKs to a Failure.
func ParseError(err error) Failure {
	f := classifyError(err)
	f.Message = sanitize.Line(strings.Join(strings.Fields(volatileTextPattern.ReplaceAllString(f.Message, "")), " "))
	if runes := []rune(f.Message); len(runes) > 400 {
		f.Message = string(runes[:400]) + "…"
	}
	return f
}

func classifyError(err error) Failure {
	if noCredentialsPattern.MatchString(err.Error()) {
		return Failure{NoCredentials: true, Message: "no credentials were found"}
	}
	if e, ok := errors.AsType[*googleapi.Error](err); ok {
		f := newHTTPFailure(e.Code, e.Header, e.Message)
		if len(e.Errors) > 0 {
			f.Code = e.Errors[0].Reason
		}
		return f
	}
	if e, ok := errors.AsType[*godo.ErrorResponse](err); ok {
		return newHTTPFailure(e.Response.StatusCode, e.Response.Header, e.Message)
	}
	if e, ok := errors.AsType[*smithyhttp.ResponseError](err); ok && e.HTTPStatusCode() >= http.StatusMultipleChoices {
		f := newHTTPFailure(e.HTTPStatusCode(), nil, "")
		if api, ok := errors.AsType[smithy.APIError](err); ok {
			f.Code, f.Message = api.ErrorCode(), cmp.Or(api.ErrorMessage(), f.Message)
		}
		return f
	}
	if e, ok := errors.AsType[net.Error](err); ok && e.Timeout() || errors.Is(err, context.DeadlineExceeded) {
		return Failure{Message: "no answer in time"}
	}
	if e, ok := errors.AsType[*url.Error](err); ok {
		err = e.Err // without the URL, which may hold a page token
	}
	return Failure{Message: err.Error()}
}

func newHTTPFailure(status int, header http.Header, message string) Failure {
	seconds, _ := strconv.Atoi(header.Get("Retry-After"))
	return Failure{Status: status, Message: cmp.Or(message, http.StatusText(status)), RetryAfter: time.Duration(seconds) * time.Second}
}

func (f Failure) Error() string {
	if f.Code == "" {
		return f.Message
	}
	return f.Message + " (" + sanitize.Line(f.Code) + ")"
}

// IsThrottled reports whether the request was rejected by a rate limit, and had no effect.
func (f Failure) IsThrottled() bool {
	return f.Status == http.StatusTooManyRequests || slices.Contains([]string{
		"Throttling", "ThrottlingException", "RequestLimitExceeded", "PriorRequestNotComplete",
		"rateLimitExceeded", "userRateLimitExceeded",
	}, f.Code)
}

// IsDenied reports whether the credentials are missing, invalid, or lack the permission.
func (f Failure) IsDenied() bool {
	return f.NoCredentials || !f.IsThrottled() && (f.Status == http.StatusUnauthorized || f.Status == http.StatusForbidden)
}

// IsTransient reports whether the same request may succeed later. Unless it was throttled, the request may have taken
// effect.
func (f Failure) IsTransient() bool {
	return f.IsThrottled() || f.Status == 0 && !f.NoCredentials || f.Status >= http.StatusInternalServerError
}

// Retry runs call, which must be safe to repeat, up to four times while it fails with a transient error. It is for
// clients that do not retry by themselves, and returns their error unchanged. It does not start a wait that would
// exceed the deadline of ctx.
func Retry[T any](ctx context.Context, call func() (T, error)) (T, error) {
	for backoff := 100 * time.Millisecond; ; backoff *= 3 {
		value, err := call()
		if err == nil || backoff > time.Second {
			return value, err
		}
		f := ParseError(err)
		wait := max(f.RetryAfter, backoff+rand.N(backoff))
		if deadline, ok := ctx.Deadline(); !f.IsTransient() || ok && time.Until(deadline) < wait {
			return value, err
		}
		if cloud.Sleep(ctx, wait) != nil {
			return value, err
		}
	}
}
