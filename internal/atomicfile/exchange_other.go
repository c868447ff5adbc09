//go:build !linux

package atomicfile

import "errors"

// Exchange returns errors.ErrUnsupported. Only agents use it, and they require Linux.
func Exchange(_, _ string) error { return errors.ErrUnsupported }
