// Package backup stores etcd snapshots in a directory or an object store: compressed, checksummed and optionally
// encrypted. It does not schedule backups.
package backup

import "github.com/quorate-io/quorate/internal/cluster"

// formatClusterPrefix returns the prefix that separates clusters in a shared store, by domain and service as in DNS.
func formatClusterPrefix(n cluster.Naming) string {
	if n.Service == "" {
		return n.Domain
	}
	return n.Domain + "_" + n.Service
}
