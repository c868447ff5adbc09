package api

import (
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"net"
	"net/http"
	"net/url"
	"strings"
	"syscall"
)

// mismatchError means that an agent answered, and that one side does not trust the other.
type mismatchError string

func (m mismatchError) Error() string { return string(m) }

// IsMismatch reports whether an agent answered, and one side does not trust the other.
func IsMismatch(err error) bool {
	_, is := errors.AsType[mismatchError](err)
	return is
}

var errNoAgent = errors.New("what answers there is not a Quorate agent")

// classifyError replaces a transport error with a message that is the same for each attempt.
func classifyError(err error) error {
	_, badCertificate := errors.AsType[*tls.CertificateVerificationError](err)
	op, isOp := errors.AsType[*net.OpError](err)
	switch failed, _ := errors.AsType[*url.Error](err); {
	case errors.Is(err, context.Canceled):
		return context.Canceled
	case errors.Is(err, syscall.ECONNREFUSED):
		return errors.New("no agent is running there")
	case errors.Is(err, http.ErrSchemeMismatch):
		return mismatchError("it has --insecure, and this side uses TLS")
	case isOp && op.Op == "remote error":
		return mismatchError("it does not accept our certificate; both sides need the same --pki")
	case badCertificate, strings.Contains(err.Error(), "x509:"):
		return mismatchError(fmt.Sprintf("its certificate is not trusted here (%v); both sides need the same --pki", failed.Err))
	}
	if name, ok := errors.AsType[*net.DNSError](err); ok {
		return fmt.Errorf("%s; a cluster's domain is written srv://DOMAIN", name.Err)
	}
	return errors.New("no answer")
}
