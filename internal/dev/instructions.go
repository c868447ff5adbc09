package dev

import (
	"fmt"
	"path/filepath"
	"slices"
	"strings"

	"github.com/kballard/go-shellquote"

	"github.com/quorate-io/quorate/internal/admin"
	"github.com/quorate-io/quorate/internal/atomicfile"
	"github.com/quorate-io/quorate/internal/pki"
)

// writeEnvironment writes the env file, which points etcd clients at the gateway and quorate commands at the agents'
// machines.
func (h *workDir) writeEnvironment() error {
	files := pki.AdminFiles(h.pkiPath())
	var text strings.Builder
	for _, variable := range [][2]string{
		{"ETCDCTL_ENDPOINTS", h.gatewayURL}, {"QUORATE_ENDPOINTS", strings.Join(h.endpoints(), ",")},
		{"ETCDCTL_CACERT", files.CA}, {"ETCDCTL_CERT", files.Cert}, {"ETCDCTL_KEY", files.Key},
	} {
		fmt.Fprintf(&text, "export %s=%s\n", variable[0], shellquote.Join(variable[1]))
	}
	return atomicfile.WriteFile(filepath.Join(h.dir, "env"), []byte(text.String()), 0o600)
}

// formatInstructions returns commands for the user to try next, including failures to inject on one follower.
func (h *workDir) formatInstructions(command string, status admin.Status) string {
	etcdctl := "etcdctl"
	if strings.HasPrefix(command, "go run") {
		etcdctl = "go tool etcdctl"
	}
	var text strings.Builder
	fmt.Fprintf(&text, "\nClients connect to %s, a gateway in front of the members. In another terminal:\n\n  . %s\n  %s put greeting hello\n  %s status --watch\n",
		h.gatewayURL, shellquote.Join(filepath.Join(h.dir, "env")), etcdctl, command)
	for _, member := range status.Members {
		if i := slices.IndexFunc(h.machines, func(m machine) bool { return m.addr.String() == member.Machine }); i >= 0 && member.Role == admin.RoleFollower {
			fmt.Fprintf(&text, "\nThen break %s, and watch it heal here:\n\n  kill -9 $(cat %s)   # a crash\n  rm -rf %s   # a lost disk\n",
				member.Name, shellquote.Join(h.machines[i].pidFile()), shellquote.Join(h.machines[i].dataDir()))
			break
		}
	}
	dataOutcome := "keeps its data in " + h.dir
	if h.temporary {
		dataOutcome = "deletes its data; --data-dir keeps it"
	}
	fmt.Fprintf(&text, "\nEach agent logs to %s. Ctrl-C stops the cluster and %s.\n\n", filepath.Join(h.dir, "machine-N", "log"), dataOutcome)
	return text.String()
}
