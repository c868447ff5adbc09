package sdk_test

import (
	"context"
	"errors"
	"fmt"
	"net"
	"net/http"
	"net/url"
	"syscall"
	"testing"
	"time"

	"github.com/aws/smithy-go"
	smithyhttp "github.com/aws/smithy-go/transport/http"
	"google.golang.org/api/googleapi"

	"github.com/quorate-io/quorate/internal/cloud/sdk"
)

func TestParseErrorRemovesSecretAndVolatileText(t *testing.T) {
	newAWSError := func(code, message string) error {
		response := &smithyhttp.Response{Response: &http.Response{StatusCode: http.StatusForbidden}}
		return fmt.Errorf("RequestID: 4711: %w", &smithyhttp.ResponseError{Response: response, Err: &smithy.GenericAPIError{Code: code, Message: message}})
	}
	reset := &net.OpError{
		Op: "read", Net: "tcp", Err: syscall.ECONNRESET,
		Source: &net.TCPAddr{IP: net.IPv4(192, 0, 2, 1), Port: 54321}, Addr: &net.TCPAddr{IP: net.IPv4(192, 0, 2, 2), Port: 443},
	}
	for want, err := range map[string]error{
		"No match. (SignatureDoesNotMatch)":                newAWSError("SignatureDoesNotMatch", "No match.\n\nThe Canonical String was\n'POST\nx-amz-security-token:s3cret'"),
		"Signature expired (SignatureDoesNotMatch)":        newAWSError("SignatureDoesNotMatch", "Signature expired: 20260102T030405Z is now earlier than 20260102T040405Z"),
		"read tcp 192.0.2.2:443: connection reset by peer": &url.Error{Op: "Get", URL: "https://example.test/?pageToken=4711", Err: reset},
		"no answer in time":                                fmt.Errorf("attempt 3: %w", context.DeadlineExceeded),
		`a\x1b[2Jb`:                                        errors.New("a\x1b[2Jb"),
	} {
		if got := sdk.ParseError(err).Error(); got != want {
			t.Errorf("got %q, want %q", got, want)
		}
	}
}

func TestRetryStopsOnPermanentErrorOrLongRetryAfter(t *testing.T) {
	ctx, cancel := context.WithTimeout(t.Context(), time.Minute)
	defer cancel()
	for _, err := range []*googleapi.Error{
		{Code: http.StatusForbidden},
		{Code: http.StatusTooManyRequests, Header: http.Header{"Retry-After": {"3600"}}},
	} {
		calls := 0
		if _, got := sdk.Retry(ctx, func() (int, error) { calls++; return 0, err }); !errors.Is(got, err) || calls != 1 || ctx.Err() != nil {
			t.Errorf("status %d: got %v after %d calls", err.Code, got, calls)
		}
	}
}
