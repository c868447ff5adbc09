package compat_test

import (
	"fmt"
	"reflect"
	"strings"
	"testing"

	urfave "github.com/urfave/cli/v3"

	"github.com/quorate-io/quorate/internal/admin"
	"github.com/quorate-io/quorate/internal/cli"
	"github.com/quorate-io/quorate/internal/cluster"
	"github.com/quorate-io/quorate/internal/dns/dnstest"
	"github.com/quorate-io/quorate/internal/doctor"
	"github.com/quorate-io/quorate/test/lab"
)

// This file binds the tests to internal identifiers. Update it after a rename.

// agentStateFile mirrors the unexported top level of agent.json. TestAgentOpensStoredState covers the real one.
type agentStateFile struct {
	Format int                     `json:"format"`
	Naming cluster.Naming          `json:"naming"`
	Disk   cluster.PersistentState `json:"disk"`
}

// wireTypes maps the base name of a golden file to the type that decodes it.
var wireTypes = map[string]reflect.Type{
	"agent-state":   reflect.TypeFor[agentStateFile](),
	"report":        reflect.TypeFor[cluster.Report](),
	"admin-request": reflect.TypeFor[cluster.AdminRequest](),
	"restore-image": reflect.TypeFor[cluster.RestoreImage](),
	"backup":        reflect.TypeFor[cluster.Backup](),
	"record-set":    reflect.TypeFor[cluster.RecordSet](),
}

// outputTypes maps a command to the type of its `-o json` output, if that type is exported.
var outputTypes = map[string]reflect.Type{
	"status": reflect.TypeFor[admin.Status](),
	"doctor": reflect.TypeFor[doctor.Report](),
	"backup": reflect.TypeFor[cluster.Backup](),
}

type (
	clusterRecord = cluster.Record
	clusterNaming = cluster.Naming
	clusterState  = cluster.State
)

func parseClusterRecord(text string) (clusterRecord, error) { return cluster.ParseRecord(text) }

func newRootCommand() *urfave.Command { return cli.Root() }

// listDNSNames returns every name that a cluster of any size may publish, and the URLs of each slot.
func listDNSNames(naming clusterNaming) []string {
	var lines []string
	for _, key := range naming.Keys() {
		lines = append(lines, fmt.Sprintf("name %s %s", key.Name, key.Type))
	}
	for slot := range cluster.Slot(cluster.MaxSize) {
		lines = append(lines, fmt.Sprintf("slot %d %s peer=%s client=%s", slot, naming.SlotName(slot), naming.PeerURL(slot), naming.ClientURL(slot)))
	}
	return lines
}

// listRecordSets returns one line for each desired record set.
func listRecordSets(naming clusterNaming, state *clusterState, ttl uint32) []string {
	var lines []string
	for _, set := range cluster.DesiredRecords(naming, state, ttl) {
		lines = append(lines, fmt.Sprintf("set %s %d %s %s", set.Name, set.TTL, set.Type, strings.Join(set.Values, " | ")))
	}
	return lines
}

// startDNSServer serves the zone localhost, and returns the values for --resolver and --dns.
func startDNSServer(t *testing.T) (address, providerURL string) {
	t.Helper()
	server := dnstest.NewServer(t, "127.0.0.1:0", "localhost")
	return server.Addr, server.URL
}

func buildQuorate(t *testing.T) string {
	t.Helper()
	return lab.BuildQuorate(t)
}

func waitUntil(t *testing.T, description string, check func() error) {
	t.Helper()
	lab.WaitUntil(t, description, check)
}
