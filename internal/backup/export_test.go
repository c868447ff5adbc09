package backup

import (
	"time"

	"github.com/quorate-io/quorate/internal/cluster"
)

const PartSize = partSize

func (s *ClusterStore) SetStallTimeout(timeout time.Duration) { s.root.stallTimeout = timeout }

func (r Retention) SelectExpired(backups []cluster.Backup, latest cluster.Backup) []cluster.Backup {
	return r.selectExpired(backups, latest)
}
