package sdk

import (
	"fmt"
	"net/http"

	"github.com/quorate-io/quorate/internal/cloud"
)

// ErrorHints holds the remediation text for calls that one platform rejects.
type ErrorHints struct {
	// Credentials says how to get valid credentials. PermissionFormat says where to grant a permission, which replaces
	// its %s.
	Credentials, PermissionFormat string
}

// WrapError converts an SDK error to a readable error, with a hint if one applies. permission is the permission that
// the call needs, and identifies the call in the message.
func (h ErrorHints) WrapError(err error, permission string) error {
	if err == nil {
		return nil
	}
	switch f := ParseError(err); {
	case f.NoCredentials || f.Status == http.StatusUnauthorized:
		return cloud.NewRejectedError("%s: %v: %s", permission, f, h.Credentials)
	case f.IsDenied():
		return cloud.NewRejectedError("%s: %v: %s", permission, f, fmt.Sprintf(h.PermissionFormat, permission))
	case f.IsTransient():
		return fmt.Errorf("%s: %w", permission, f)
	default:
		return cloud.NewRejectedError("%s: %v", permission, f)
	}
}
