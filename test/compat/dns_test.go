package compat_test

import (
	"encoding/json"
	"slices"
	"testing"

	"github.com/quorate-io/quorate/test/lab"
)

// sampleRecords are the inputs for -update: proposed, committed, restored and adopted.
const sampleRecords = `[
	{"generation": 1, "state": "proposed", "lineage": "abcdefgh", "token": "token1", "size": 3, "founders": ["diska", "diskb", "diskc"], "clusterID": "c1d"},
	{"generation": 1, "state": "committed", "lineage": "abcdefgh", "token": "token2", "size": 1, "founders": ["diska"], "clusterID": "fedcba9876543210"},
	{"generation": 12, "state": "committed", "lineage": "abcdefgh", "token": "token3", "size": 5, "founders": ["diskc"], "clusterID": "c2d", "seed": 2},
	{"generation": 2, "state": "committed", "lineage": "", "token": "token4", "size": 3, "founders": ["diska", "diskb", "diskc"], "clusterID": "c3d", "seed": 0},
	{"generation": 1, "state": "committed", "lineage": "abcdefgh", "token": "token5", "size": 7, "founders": ["stock"], "clusterID": "c4d"}
]`

// sampleClusterState has an IPv4 voter, a dual-stack voter, an IPv6 learner, a member without a location and one without a slot.
const sampleClusterState = `{
	"record": {"generation": 4, "state": "committed", "lineage": "abcdefgh", "token": "token", "size": 5, "founders": ["diska"], "clusterID": "c1d"},
	"membership": {"members": [
		{"id": "e5", "slot": -1}, {"id": "a1", "slot": 0}, {"id": "b2", "slot": 1}, {"id": "c3", "slot": 2, "learner": true}, {"id": "d4", "slot": 3}
	]},
	"holders": {
		"a1": {"machine": {"agent": "192.0.2.1:2382"}},
		"b2": {"machine": {"agent": "192.0.2.2:12382", "second": "2001:db8::2"}},
		"c3": {"machine": {"agent": "[2001:db8::3]:2382"}},
		"e5": {"machine": {"agent": "192.0.2.5:2382"}}
	}
}`

var sampleNamings = map[string]string{
	"default": `{"domain": "etcd.example.org", "slotTemplate": "etcd-%d", "pool": "etcd-server", "tls": true, "clientPort": 2379, "peerPort": 2380}`,
	"custom":  `{"domain": "example.org", "slotTemplate": "prod-%d-kv", "pool": "prod", "service": "blue", "tls": false, "clientPort": 12379, "peerPort": 12380}`,
}

func TestClusterRecordKeepsText(t *testing.T) {
	t.Parallel()
	const goldenName = "dns/cluster-records.json"
	if *shouldUpdate {
		var records []clusterRecord
		lab.NoError(t, json.Unmarshal([]byte(sampleRecords), &records))
		recordsByText := map[string]clusterRecord{}
		for _, record := range records {
			recordsByText[record.String()] = record
		}
		writeFile(t, goldenPath(goldenName), encodeJSON(t, recordsByText))
	}
	var expectedByText map[string]json.RawMessage
	lab.NoError(t, json.Unmarshal(readGolden(t, goldenName), &expectedByText))
	for text, expected := range expectedByText {
		for _, input := range []string{text, text + " unknown-key=1"} {
			record, err := parseClusterRecord(input)
			lab.NoError(t, err)
			requireEqualJSON(t, encodeJSON(t, record), expected)
			if got := record.String(); got != text {
				t.Errorf("record %q prints as %q, want %q", input, got, text)
			}
		}
	}
}

func TestDNSKeepsNamesAndRecordSets(t *testing.T) {
	t.Parallel()
	const ttl = 5
	for name, namingJSON := range sampleNamings {
		t.Run(name, func(t *testing.T) {
			var naming clusterNaming
			var state clusterState
			lab.NoError(t, json.Unmarshal([]byte(namingJSON), &naming))
			lab.NoError(t, json.Unmarshal([]byte(sampleClusterState), &state))
			requireListing(t, "dns/"+name+".txt", slices.Concat(listDNSNames(naming), listRecordSets(naming, &state, ttl)))
		})
	}
}
