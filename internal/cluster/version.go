package cluster

import (
	"cmp"
	"fmt"
	"strings"

	"github.com/coreos/go-semver/semver"
)

// Version is a release of etcd 3. The zero value is an unknown one.
type Version struct{ Minor, Patch int }

// ParseVersion parses text such as "3.6.11" or "3.7.0-rc.1". It returns the zero Version for any other text.
func ParseVersion(text string) Version {
	var parsed semver.Version
	if !strings.HasPrefix(text, "3.") || parsed.Set(text) != nil {
		return Version{}
	}
	return Version{Minor: int(parsed.Minor), Patch: int(parsed.Patch)}
}

func (v Version) String() string { return fmt.Sprintf("3.%d.%d", v.Minor, v.Patch) }

// IsKnown returns false for the zero value, which includes the 3.0.0 that etcd reports while the cluster version is
// undecided.
func (v Version) IsKnown() bool { return v != Version{} }

// Compare orders releases.
func (v Version) Compare(other Version) int {
	return cmp.Or(cmp.Compare(v.Minor, other.Minor), cmp.Compare(v.Patch, other.Patch))
}

// MinUpgradeVersion returns the first release of 3.minor from which etcd's upgrade guide allows an upgrade to the next
// minor version.
func MinUpgradeVersion(minor int) Version {
	return Version{minor, map[int]int{5: 32, 6: 11}[minor]}
}
