package compat_test

import (
	"strings"
	"testing"
)

// This file lists all that commit 41a5ee1 wrote and the current code does not. Each entry belongs to that commit's
// protocols for restore, recover and reset, which package recovery replaced. A Change requires cluster.Protocol of
// every participant, so the two releases never have to run one together.

// retiredLines maps a golden listing to the lines that the current listing may lack.
var retiredLines = map[string][]string{
	"enums.txt":       {"admin-request-kind: hold", "admin-request-kind: reserve", "admin-request-kind: reset", "admin-request-kind: seed"},
	"fixed-names.txt": {"/v1/stage", "/v1/survivor"},
}

// retiredKeys maps a golden JSON sample to the key paths that the current code accepts and then drops.
var retiredKeys = map[string][]string{
	"wire/admin-request.populated.json": {"token", "next", "renew", "founder", "force"},
	"wire/restore-image.populated.json": {"size", "founders", "lineage", "salvaged", "checksum"},
	"wire/restore-image.zero.json":      {"size"},
	// disk.lineage was set only between a reset and the bootstrap that followed it.
	"wire/agent-state.populated.json": {"disk.lineage"},
	"wire/report.populated.json":      {"disk.lineage"},
}

// readGoldenWithoutRetiredKeys returns the golden JSON sample name without its retiredKeys.
func readGoldenWithoutRetiredKeys(t *testing.T, name string) []byte {
	t.Helper()
	sample := decodeJSON(t, readGolden(t, name))
	for _, keyPath := range retiredKeys[name] {
		parent, key := sample, keyPath
		if parentPath, lastKey, isNested := strings.CutLast(keyPath, "."); isNested {
			parent, key = lookupJSON(sample, parentPath), lastKey
		}
		delete(parent.(map[string]any), key)
	}
	return encodeJSON(t, sample)
}
