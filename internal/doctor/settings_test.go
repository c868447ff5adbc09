package doctor

import (
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/quorate-io/quorate/internal/doctor/etcdconf"
)

const validSettings = `ETCD_NAME=m#
ETCD_LISTEN_PEER_URLS=http://0.0.0.0:2380
ETCD_INITIAL_ADVERTISE_PEER_URLS=http://192.0.2.#:2380
ETCD_LISTEN_CLIENT_URLS=http://192.0.2.#:2379,http://127.0.0.1:2379
ETCD_ADVERTISE_CLIENT_URLS=http://192.0.2.#:2379
ETCD_INITIAL_CLUSTER=` + validInitialCluster + "\n"

const validInitialCluster = "m1=http://192.0.2.1:2380,m2=http://192.0.2.2:2380,m3=http://192.0.2.3:2380"

// diagnoseFiles writes each of texts to a file, replacing # with the file's number from 1, and diagnoses the files.
func diagnoseFiles(t *testing.T, texts ...string) Report {
	var paths []string
	for i, text := range texts {
		paths = append(paths, filepath.Join(t.TempDir(), fmt.Sprint("m", i+1)))
		if err := os.WriteFile(paths[i], []byte(strings.ReplaceAll(text, "#", fmt.Sprint(i+1))), 0o600); err != nil {
			t.Fatal(err)
		}
	}
	members, unreadable := etcdconf.Read(paths)
	return Diagnose(&Facts{Unreadable: unreadable, Configs: mapSlice(members, func(m etcdconf.Member) Config { return Config{Member: m} })})
}

func TestSettingsOfThreeMembers(t *testing.T) {
	for _, c := range []struct{ name, onAll, onLast, codes, phrase string }{
		{name: "valid"},
		{name: "list in another order", onLast: "ETCD_INITIAL_CLUSTER=m3=http://192.0.2.3:2380,b=http://192.0.2.2:2380,a=http://192.0.2.1:2380"},
		{name: "joins later", onLast: "ETCD_INITIAL_CLUSTER_STATE=existing\nETCD_INITIAL_CLUSTER=m1=http://192.0.2.1:2380,m3=http://192.0.2.3:2380"},
		{name: "named by the machine", onAll: "ETCD_NAME=$(hostname)"},
		{"one name", "ETCD_NAME=m1", "", "config-duplicate-name", "ETCD_NAME=m3"},
		{"one URL", "ETCD_INITIAL_ADVERTISE_PEER_URLS=http://192.0.2.1:2380", "", "config-duplicate-url", "3 members"},
		{"URL twice in the list", "ETCD_INITIAL_CLUSTER=" + validInitialCluster + ",m4=http://192.0.2.1:2380,m5=http://192.0.2.5:2380", "", "config-duplicate-url", "twice"},
		{"shorter list", "", "ETCD_INITIAL_CLUSTER=m3=http://192.0.2.3:2380", "config-lists-differ", "ETCD_INITIAL_CLUSTER=" + validInitialCluster},
		{"other token", "", "ETCD_INITIAL_CLUSTER_TOKEN=x", "config-lists-differ", "ETCD_INITIAL_CLUSTER_TOKEN=etcd-cluster"},
		{"no list", "", "ETCD_INITIAL_CLUSTER=", "config-no-list", validInitialCluster},
		{"name not listed", "", "ETCD_NAME=M3", "config-not-listed", "ETCD_NAME=m3"},
		{"URL not listed", "", "ETCD_INITIAL_ADVERTISE_PEER_URLS=http://192.0.2.9:2380", "config-not-listed", "192.0.2.9"},
		{"space in the list", "ETCD_INITIAL_CLUSTER='" + strings.ReplaceAll(validInitialCluster, ",", ", ") + "'", "", "config-not-listed", "ETCD_INITIAL_CLUSTER=" + validInitialCluster},
		{"indented list", "ETCD_INITIAL_CLUSTER=" + strings.ReplaceAll(validInitialCluster, ",", ",\\\n  "), "", "config-not-listed", "ETCD_INITIAL_CLUSTER=" + validInitialCluster},
		{"four members", "ETCD_INITIAL_CLUSTER=" + validInitialCluster + ",m4=http://192.0.2.4:2380", "", "config-even-size", "5 members"},
		{"list and discovery", "ETCD_DISCOVERY_SRV=example.test", "", "config-conflict", "several ways"},
		{"misspelt", "", "ETCD_INITIAL_CLUSTER_TOKN=x", "config-unknown-setting", "ETCD_INITIAL_CLUSTER_TOKEN"},
		{"no port", "", "ETCD_ADVERTISE_CLIENT_URLS=http://192.0.2.3", "config-invalid", "host:port"},
		{"no scheme in the list", "", "ETCD_INITIAL_CLUSTER=m3=192.0.2.3:2380", "config-invalid", "m3:8"},
		{"listens on a name", "", "ETCD_LISTEN_PEER_URLS=http://m3.example.test:2380", "config-invalid", "ETCD_LISTEN_PEER_URLS=http://0.0.0.0:2380"},
		{"advertises nothing", "", "ETCD_ADVERTISE_CLIENT_URLS=", "config-invalid", "--advertise-client-urls"},
		{"state in capitals", "", "ETCD_INITIAL_CLUSTER_STATE=New", "config-invalid", "lower case"},
		{"short election", "ETCD_HEARTBEAT_INTERVAL=250", "", "config-invalid", "ETCD_ELECTION_TIMEOUT=2500"},
		{"other timers", "", "ETCD_ELECTION_TIMEOUT=5000", "config-timers-differ", "ETCD_ELECTION_TIMEOUT=1000"},
		{"default listener", "", "ETCD_LISTEN_PEER_URLS=", "config-not-listening", "only on loopback"},
		{"other scheme", "", "ETCD_ADVERTISE_CLIENT_URLS=https://192.0.2.3:2379", "config-not-listening", "other scheme"},
		{"no certificate", "", "ETCD_LISTEN_CLIENT_URLS=https://0.0.0.0:2379\nETCD_ADVERTISE_CLIENT_URLS=https://192.0.2.3:2379", "config-no-certificate", "ETCD_CERT_FILE=FILE"},
		{"force-new-cluster left on", "", "ETCD_FORCE_NEW_CLUSTER=true", "config-force-new-cluster", "m3:8"},
		{"experimental", "", "ETCD_EXPERIMENTAL_INITIAL_CORRUPT_CHECK=true", "config-experimental", "3.7"},
		{"size with a unit", "", "ETCD_QUOTA_BACKEND_BYTES=8G", "config-invalid", "without a unit"},
		{"timer with a unit", "ETCD_HEARTBEAT_INTERVAL=100ms", "", "config-invalid", "without a unit"},
		{"long election", "ETCD_ELECTION_TIMEOUT=60000", "", "config-invalid", "too long"},
		{"yes for true", "", "ETCD_CLIENT_CERT_AUTH=yes", "config-invalid", "true or false"},
		{"compaction mode", "", "ETCD_AUTO_COMPACTION_MODE=periodical", "config-invalid", "m3:8"},
		{"retention in days", "", "ETCD_AUTO_COMPACTION_RETENTION=1d", "config-invalid", "24h"},
		{"TLS version", "", "ETCD_TLS_MIN_VERSION=1.2", "config-invalid", "--tls-min-version"},
		{"OpenSSL's cipher name", "", "ETCD_CIPHER_SUITES=ECDHE-RSA-AES128-GCM-SHA256", "config-invalid", "IANA"},
		{"log level", "", "ETCD_LOG_LEVEL=verbose", "config-invalid", "--log-level"},
		{"feature gate", "", "ETCD_FEATURE_GATES=InitialCoruptCheck=true", "config-invalid", "unrecognized feature gate"},
		{"loopback twice", "", "ETCD_LISTEN_CLIENT_URLS=http://0.0.0.0:2379,http://127.0.0.1:2379", "config-port-twice", "127.0.0.1:2379"},
		{"peer port for clients", "", "ETCD_LISTEN_CLIENT_URLS=http://192.0.2.3:2379,http://192.0.2.3:2380", "config-port-twice", "192.0.2.3:2380"},
		{name: "tuned", onAll: "ETCD_HEARTBEAT_INTERVAL=10\nETCD_ELECTION_TIMEOUT=100\nETCD_LOGGER=capnslog\nETCD_AUTO_COMPACTION_RETENTION=5m\n" +
			"ETCD_CIPHER_SUITES=TLS_ECDHE_RSA_WITH_AES_128_GCM_SHA256,TLS_ECDHE_RSA_WITH_AES_256_GCM_SHA384\nETCD_QUOTA_BACKEND_BYTES=$(size)"},
		{name: "gates of 3.6", onAll: "ETCD_FEATURE_GATES=StopGRPCServiceOnDefrag=true,InitialCorruptCheck=true,CompactHashCheck=true," +
			"LeaseCheckpoint=true,LeaseCheckpointPersist=true,TxnModeWriteWithSharedBuffer=true,SetMemberLocalAddr=true"},
		{"identical copies", "ETCD_NAME=m1\nETCD_INITIAL_ADVERTISE_PEER_URLS=http://192.0.2.1:2380", "", "config-duplicate-name config-duplicate-url", "ETCD_NAME=ITS_OWN_NAME"},
		{"broken", "", "ETCD_NAME='x", "config-unreadable", "m3:8"},
	} {
		t.Run(c.name, func(t *testing.T) {
			all := validSettings + c.onAll + "\n"
			checkReport(t, diagnoseFiles(t, all, all, all+c.onLast), c.codes, c.phrase)
		})
	}
}

func TestEnvironmentFileWithShellSyntax(t *testing.T) {
	env := filepath.Join(t.TempDir(), "etcd.env")
	if err := os.WriteFile(env, []byte("export ETCD_NAME=a\n"), 0o600); err != nil {
		t.Fatal(err)
	}
	checkReport(t, diagnoseFiles(t, "[Service]\nEnvironmentFile="+env+"\nExecStart=/usr/bin/etcd\n"), "config-shell-syntax", "etcd.env:1")
}

func TestSettingsInOtherForms(t *testing.T) {
	for _, c := range [][3]string{
		{"name: a\ncert-file: /x\n", "config-unknown-setting", "client-transport-security:\n      cert-file: VALUE"},
		{"name: a\npeer-transport-security.cert-file: /x\n", "config-unknown-setting", "peer-transport-security:\n      cert-file: VALUE"},
		{"name: a\npeer-transport-security.cert-file: /x\n", "config-unknown-setting", "m1:2"},
		{"listen-peer-urls: https://0.0.0.0:2380\n", "config-no-certificate", "peer-transport-security:\n      cert-file: FILE\n      key-file: FILE"},
		{"heartbeat-interval: 250\n", "config-invalid", "election-timeout: 2500"},
		{"[Service]\nExecStart=etcd --heartbeat-interval=250\n", "config-invalid", "--election-timeout=2500"},
		{"quota-backend-bytes: 8GB\n", "config-invalid", "without a unit"},
		{"quota-backend-bytes: '8589934592'\n", "config-invalid", "or quotes"},
		{"auto-compaction-retention: 1\n", "config-invalid", "put it in quotes"},
		{"name: 1\n", "config-invalid", "put it in quotes"},
		{"grpc-keepalive-interval: 2h\n", "config-invalid", "nanoseconds"},
		{"cipher-suites: [AES128-SHA]\n", "config-invalid", "IANA"},
		{"name: a\npeer-transport-security:\n  auto-tls: 'true'\n", "config-invalid", "m1:3"},
		{"name: '1'\ngrpc-keepalive-interval: 5000000000\nauto-compaction-retention: '1'\nenable-pprof: no\ncors:\nlog-outputs: [stderr]\nenable-v2: true\n" +
			"cipher-suites: [TLS_ECDHE_RSA_WITH_AES_128_GCM_SHA256]\npeer-transport-security: {auto-tls: yes}\n", "", "0 errors"},
		{"[Service]\nExecStart=etcd --enable-v2=true\n", "config-experimental", "not checked  etcd's parser"},
		{"kind: Pod\nspec:\n  containers:\n  - {image: 'example.test/etcd:3.7.0-0', args: [--experimental-initial-corrupt-check]}\n", "config-experimental", "1 error"},
		{"kind: Pod\nspec:\n  containers:\n  - {image: 'example.test/etcd:3.5.9-0', args: [--experimental-initial-corrupt-check]}\n", "config-experimental", "0 errors"},
		{"name: a\ndata_dir: /x\n", "config-unknown-setting", "data-dir"},
		{"[Service]\nExecStart=/usr/bin/etcd --name=a --datadir=/x\n", "config-unknown-setting", "will not start"},
		{"[Service]\nEnvironment=ETCD_NAME=a\nExecStart=/usr/bin/etcd --name=a\n", "config-conflict", "both as a flag and as a variable"},
		{"[Service]\nEnvironmentFile=/nonexistent/etcd\nExecStart=/usr/bin/etcd --listen-client-urls=https://0.0.0.0:2379\n", "config-incomplete", "/nonexistent/etcd"},
	} {
		checkReport(t, diagnoseFiles(t, c[0]), c[1], c[2])
	}
}

func TestScriptWithCRLF(t *testing.T) {
	for text, codes := range map[string]string{"#!/bin/sh\r\netcd --name a\r\n": "config-shell-syntax", "#!/bin/sh\netcd --name a\n": "", "ETCD_NAME=a\r\n": ""} {
		path := filepath.Join(t.TempDir(), "start")
		if err := os.WriteFile(path, []byte(text), 0o600); err != nil {
			t.Fatal(err)
		}
		members, _ := etcdconf.Read([]string{path})
		checkReport(t, Diagnose(&Facts{Configs: []Config{{Member: members[0]}}}), codes, "")
	}
}
