package observe

import (
	"time"

	"github.com/quorate-io/quorate/internal/plan/view"
)

const (
	minLoadTimeout = 15 * time.Minute
	// minLoadRate is the slowest rate, in bytes a second, at which a member is expected to load or receive a database.
	minLoadRate = 512 << 10
)

// LoadTimeout returns how long a member may be busy without serving as a voter. After that it is treated like any
// member that does not answer, so that an etcd that spins is replaced.
func LoadTimeout(v *view.View) time.Duration {
	var largest int64
	for _, r := range v.SameCluster {
		largest = max(largest, r.Etcd.DBSize)
	}
	return minLoadTimeout + time.Duration(largest/minLoadRate)*time.Second
}
