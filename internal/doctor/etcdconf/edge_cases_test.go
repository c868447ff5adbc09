package etcdconf

import (
	"maps"
	"path/filepath"
	"strings"
	"syscall"
	"testing"
)

func TestReadScriptFollowsShellSemantics(t *testing.T) {
	named := map[string]string{"name": "m1"}
	for text, want := range map[string]map[string]string{
		"ETCD_NAME=m1\nexec etcd --name $ETCD_NAME":                   named,
		"ETCD_DATA_DIR=/d\nETCD_NAMES=a,b\netcd --name m1":            named,
		"ETCD_NAME=m1\nexport ETCD_NAME\netcd":                        named,
		"export ETCD_NAME=m0\nETCD_NAME=m1\netcd":                     named,
		"set -ea\nETCD_NAME=m1\netcd":                                 named,
		"set -o allexport\nETCD_NAME=m1\netcd":                        named,
		"ETCD_NAME=m1 etcd":                                           named,
		"ETCD_NAME=m1":                                                named,
		"cd /opt/etcd\nchown etcd /d\netcd --name m1 &\necho etcd up": named,
		"etcd --name m$((${HOSTNAME##*-} + 1))":                       {"name": unknownValue},
		"etcd --name m${HOSTNAME:5}":                                  {"name": unknownValue},
	} {
		m := readOneMember(t, writeFiles(t, "start", "#!/bin/bash\n"+text)...)
		if !maps.Equal(collectValues(m), want) || len(m.Typos)+len(m.Shadowed) > 0 || m.UnreadSource != "" {
			t.Errorf("script %q: unexpected member %+v", text, m)
		}
	}
}

func TestReadYAMLBooleansMatchEtcd(t *testing.T) {
	m := readOneMember(t, writeFiles(t, "etcd.yml", "force-new-cluster: yes\npeer-transport-security: {auto-tls: On}\nclient-transport-security: {auto-tls: no}\n")...)
	if !m.IsEnabled("force-new-cluster") || !m.IsEnabled("peer-auto-tls") || m.IsEnabled("auto-tls") {
		t.Errorf("got %+v", m)
	}
}

func TestReadErrorsOmitSecrets(t *testing.T) {
	for _, text := range []string{
		"[Service]\nEnvironment=ETCD_DISCOVERY_PASSWORD=my hunter2\n",
		"[Service]\nExecStart=etcd --discovery-password=my hunter2\n",
		"[Service]\nExecStart=etcd '--discovery-password hunter2'\n",
	} {
		if _, failures := Read(writeFiles(t, "settings", text)); len(failures) != 1 || strings.Contains(failures[0].Error(), "hunter2") {
			t.Errorf("Read(%q) failed with %v, want one error without the password", text, failures)
		}
	}
}

func TestReadRejectsUnboundedExpansion(t *testing.T) {
	large := "A='" + strings.Repeat("-x ", 5000) + "'\n"
	for _, text := range []string{
		"#!/bin/sh\nA='sh -c \"$A\"'\nsh -c \"$A\"\n",
		large + "etcd" + strings.Repeat(" $A", 10000),
		large + "etcd $A",
		large + "B=" + strings.Repeat("$A", 20000),
		"[Service]\nEnvironment=" + strings.Replace(large, "A='", "'A=", 1) + "ExecStart=etcd" + strings.Repeat(" ${A}", 3000),
	} {
		if _, failures := Read(writeFiles(t, "settings", text)); len(failures) != 1 || !strings.Contains(failures[0].Error(), "limit") {
			t.Errorf("Read(%.40q) failed with %.200v, want one limit error", text, failures)
		}
	}
}

func TestReadSkipsReferencedFIFO(t *testing.T) {
	unit := writeFiles(t, "etcd.service", "[Service]\nEnvironmentFile=/DIR/pipe\nExecStart=etcd\n")[0]
	if err := syscall.Mkfifo(filepath.Join(filepath.Dir(unit), "pipe"), 0o600); err != nil {
		t.Fatal(err)
	}
	if m := readOneMember(t, unit); m.UnreadSource == "" {
		t.Errorf("UnreadSource is empty in %+v", m)
	}
}

func TestReadDetectsShellOnlyLines(t *testing.T) {
	paths := writeFiles(t, "etcd.service", "[Service]\nEnvironmentFile=/DIR/etcd.env\nExecStart=etcd\n",
		"etcd.env", "export ETCD_NAME=m1\nETCD_DATA_DIR=/d # SSD\n# export ETCD_A=1\nETCD_WAL_DIR=\"/a #b\"\nexport OTHER=1\n")
	if got := readOneMember(t, paths[0]).ShellOnlyLines; len(got) != 2 || got[0].Line != 1 || got[1].Line != 2 {
		t.Errorf("ShellOnlyLines = %v, want lines 1 and 2", got)
	}
	if got := readOneMember(t, paths[1]).ShellOnlyLines; len(got) > 0 {
		t.Errorf("ShellOnlyLines = %v, want none: without a unit, a shell may read the file", got)
	}
}
