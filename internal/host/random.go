package host

import (
	"crypto/rand"
	"strings"

	"github.com/quorate-io/quorate/internal/cluster"
)

// NewNonce returns 100 random bits, in characters that every DNS provider stores unchanged.
func NewNonce() string { return strings.ToLower(rand.Text()[:20]) }

// NewDiskID returns a random disk ID.
func NewDiskID() cluster.DiskID { return cluster.DiskID(NewNonce()[:12]) }
