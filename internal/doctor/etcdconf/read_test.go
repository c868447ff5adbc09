package etcdconf

import (
	"fmt"
	"maps"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"golang.org/x/text/encoding/unicode"
	"pgregory.net/rapid"
)

const initialCluster = "m1=https://192.0.2.1:2380,m2=https://192.0.2.2:2380"

var expectedSettings = map[string]string{
	"name": "m1", "data-dir": "/var/lib/etcd", "listen-peer-urls": "https://0.0.0.0:2380",
	"initial-advertise-peer-urls": "https://192.0.2.1:2380", "initial-cluster": initialCluster, "peer-auto-tls": "true",
}

func readSample(t *testing.T, name string) string {
	text, err := os.ReadFile(filepath.Join("testdata", name))
	if err != nil {
		t.Fatal(err)
	}
	return string(text)
}

// writeFiles writes alternating file names and texts to a temporary directory, replacing /DIR/ in each text with that
// directory.
func writeFiles(t *testing.T, namesAndTexts ...string) (paths []string) {
	dir := t.TempDir()
	for i := 0; i < len(namesAndTexts); i += 2 {
		path := filepath.Join(dir, namesAndTexts[i])
		if err := os.MkdirAll(filepath.Dir(path), 0o700); err != nil {
			t.Fatal(err)
		}
		if err := os.WriteFile(path, []byte(strings.ReplaceAll(namesAndTexts[i+1], "/DIR/", dir+"/")), 0o600); err != nil {
			t.Fatal(err)
		}
		paths = append(paths, path)
	}
	return paths
}

func readOneMember(t *testing.T, paths ...string) Member {
	t.Helper()
	members, failures := Read(paths)
	if len(members) != 1 || len(failures) > 0 {
		t.Fatalf("got %d members and the failures %v", len(members), failures)
	}
	return members[0]
}

func collectValues(m Member) map[string]string {
	got := map[string]string{}
	for name, setting := range m.Settings {
		got[name] = setting.Value
	}
	return got
}

func TestReadAllFormatsYieldSameSettings(t *testing.T) {
	env, unit, yaml, pod := readSample(t, "member.env"), readSample(t, "member.service"), readSample(t, "member.yaml"), readSample(t, "pod.yaml")
	replacePairs := func(text string, pairs ...string) string {
		for i := 0; i < len(pairs); i += 2 {
			if !strings.Contains(text, pairs[i]) {
				t.Fatalf("the sample has no %q", pairs[i])
			}
			text = strings.ReplaceAll(text, pairs[i], pairs[i+1])
		}
		return text
	}
	forms := map[string]string{
		"env":                   env,
		"env with export":       replacePairs(env, "ETCD_", "export ETCD_"),
		"env with quotes":       replacePairs(env, "=m1\n", "='m1'\n", initialCluster, `"`+initialCluster+`"`),
		"env with comments":     "# name: old\n; ETCD_NAME=x\n\n" + replacePairs(env, "=m1\n", "=m1 # it's the first\n#ETCD_NAME=y\n"),
		"env continued":         replacePairs(env, ",m2", ",\\\nm2"),
		"env continued quoted":  replacePairs(env, initialCluster, `"`+initialCluster+`"`, ",m2", ",\\\nm2"),
		"env with spaces":       replacePairs(env, "ETCD_NAME=", "  ETCD_NAME = "),
		"env with variables":    "set -a\nIP=192.0.2.1\n" + replacePairs(env, "//192.0.2.1:", "//${IP}:"),
		"env with empty values": env + "ETCD_DISCOVERY_SRV=\nETCD_WAL_DIR=\"\"\nETCD_IMAGE_TAG=v3\nETCDCTL_API=3\n",
		"script":                "#!/bin/sh\nset -ae\nmkdir -p /var/lib/etcd\n" + replacePairs(env, "ETCD_NAME=m1\n", "N=m1\n") + "exec /usr/bin/etcd --name \"$N\"\n",
		"unit":                  unit,
		"unit with quotes":      replacePairs(unit, "ETCD_DATA_DIR=/var/lib/etcd", `"ETCD_DATA_DIR=/var/lib/etcd" 'NOTE=a b'`, "--name m1", `--name "m1"`),
		"unit with comments":    "# [Service]\n" + replacePairs(unit, "  --peer-auto-tls", "# --name x \\\n  ; and\n  --peer-auto-tls"),
		"unit with variables":   replacePairs(unit, "Environment=", "Environment=N=m1 \"MORE=-peer-auto-tls\" ", "--name m1", "--name ${N}", "--peer-auto-tls", "$MORE $NONE"),
		"unit ending continued": strings.TrimSpace(unit) + " \\",
		"unit through a shell":  replacePairs(unit, "/usr/bin/etcd", `/bin/sh -c "GOMAXPROCS=$(nproc) exec /usr/bin/etcd`, initialCluster, initialCluster+`"`),
		"yaml":                  yaml,
		"yaml with quotes":      replacePairs(yaml, "name: m1", "'name': 'm1'", initialCluster, `"`+initialCluster+`"`),
		"yaml with comments":    "# etcd\n---\n" + replacePairs(yaml, "name: m1", "name: m1 # ETCD_NAME=x\n\nwal-dir:\ndiscovery-srv: ''\nlog-outputs: [stderr]"),
		"yaml continued":        replacePairs(yaml, initialCluster, `"`+initialCluster+`"`, ",m2", ",\\\n  m2"),
		"yaml with an alias":    "x-me: &me m1\n" + replacePairs(yaml, "name: m1", "name: *me"),
		"yaml with a repeat":    "name: old\n" + yaml,
		"pod":                   pod,
		"pod with args":         replacePairs(pod, "command:\n    - etcd", "args:", "- --name=m1", "- --name\n    - 'm1'"),
		"pod with variables":    replacePairs(pod, "env:", "env:\n    - {name: N, value: m1}\n    - {name: PORT, value: 2380}", "--name=m1", "--name=$(N)", "0.0.0.0:2380", "0.0.0.0:$(PORT)"),
		"pod through a shell":   replacePairs(pod, "- etcd\n", "- /bin/sh\n    - -ec\n    - |\n      exec etcd", "    - --", " \\\n        --", "\n \\", " \\"),
	}
	encodeUTF16 := func(text string) string {
		encoded, _ := unicode.UTF16(unicode.LittleEndian, unicode.UseBOM).NewEncoder().String(text)
		return encoded
	}
	toCRLF := func(text string) string { return strings.ReplaceAll(text, "\n", "\r\n") }
	for name, text := range forms {
		for encoding, text := range map[string]string{
			"clean": text, "CRLF": toCRLF(text), "BOM": "\uFEFF" + text, "both": "\uFEFF" + toCRLF(text), "UTF-16": encodeUTF16(toCRLF(text)), "no last newline": strings.TrimSpace(text),
		} {
			t.Run(name+"/"+encoding, func(t *testing.T) {
				m := readOneMember(t, writeFiles(t, "settings", text)...)
				if !maps.Equal(collectValues(m), expectedSettings) || len(m.Typos)+len(m.Shadowed) > 0 || m.UnreadSource != "" {
					t.Errorf("got %+v from\n%s", m, text)
				}
			})
		}
	}
}

func TestReadRecordsLineNumbers(t *testing.T) {
	for file, want := range map[string][2]int{"member.env": {1, 5}, "member.yaml": {1, 5}, "member.service": {6, 10}, "pod.yaml": {12, 16}} {
		m := readOneMember(t, filepath.Join("testdata", file))
		if got := [2]int{m.Settings["name"].Position.Line, m.Settings["initial-cluster"].Position.Line}; got != want {
			t.Errorf("%s: the name and the list are at lines %v, want %v", file, got, want)
		}
	}
}

func TestReadErrorsIncludeLineNumber(t *testing.T) {
	for _, c := range [][2]string{
		{"ETCD_NAME=a\nETCD_DATA_DIR=\"/var\nETCD_DEBUG=1\n", ":2: reached EOF without closing quote"},
		{"ETCD_NAME=a\nETCD_INITIAL_CLUSTER=a=http://a:1,\n  http://b:1\n", ":3: this line is not NAME=value"},
		{"[Service]\nExecStart=/usr/bin/etcd\n  --name=a\n", ":3: this line is not Key=value"},
		{"[Service]\n\nEnvironment=\"ETCD_NAME=a\n", ":3: Environment has an unterminated double-quoted string"},
		{"[Service]\nEnvironment=ETCD_NAME=a b\n", ":2: a word is not NAME=value"},
		{"[Service]\nExecStart=etcd --name a \\\n --client-cert-auth true\n", ":3: etcd refuses the word after --client-cert-auth"},
		{"[Service]\nExecStart=etcd --name\n", ":2: --name has no value"},
		{"name: a\ndata-dir: [x\n", ":2: not valid as YAML"},
		{"name: a\n\tdata-dir: x\n", ":2: not valid as YAML"},
		{"name: a\nlisten-peer-urls:\n- http://0.0.0.0:2380\n", ":2: etcd takes listen-peer-urls as one string"},
		{"apiVersion: apps/v1\nkind: StatefulSet\n", ":2: of Kubernetes objects only kind Pod"},
		{"kind: Pod\nspec:\n  containers:\n  - name: web\n", ":1: no container"},
		{"kind: Pod\nspec:\n  containers:\n  - name: etcd\n    command:\n    - etcd\n    - --name a\n", ":7: etcd refuses --name and its value"},
		{"kind: Pod\nspec:\n  containers: 3\n", ":3: not valid as YAML"},
		{"name:\u00a0a\ndata-dir: x\n", "no-break space"},
		{"#!/bin/sh\nexec etcd \\\n --name a\n --data-dir=/d\n", ":4: this flag does not reach etcd"},
		{"#!/bin/sh\nETCD_NAME = a\netcd --data-dir=/d\n", ":2: a shell takes this line for a command"},
		{"[Service]\nExecStart=etcd --auto-tls true\n", "write --auto-tls=true"},
		{"# nothing\n", "settings: no etcd settings"},
		{"A=xxxxxxxx\n" + strings.Repeat("A=$A$A\n", 60), ":13: the value is longer"},
		{strings.Repeat("#\n", maxFileSize), "KiB"},
		{"kind: Pod\n" + buildAliasBomb() + "spec: {containers: *a29}\n", "not valid as YAML"},
		{buildAliasBomb(), "excessive aliasing"},
		{"a: " + strings.Repeat("[", 30000), "exceeded max depth"},
	} {
		members, failures := Read(writeFiles(t, "settings", c[0]))
		if len(members) > 0 || len(failures) != 1 || !strings.Contains(failures[0].Error(), c[1]) {
			t.Errorf("Read(%.80q) failed with %v, want %q", c[0], failures, c[1])
		}
	}
	if _, failures := Read([]string{filepath.Join(t.TempDir(), "absent")}); len(failures) != 1 || !strings.Contains(failures[0].Error(), "no such file") {
		t.Errorf("Read of a missing file failed with %v, want \"no such file\"", failures)
	}
}

func buildAliasBomb() string {
	text := "a0: &a0 [x, x]\n"
	for i := 1; i < 30; i++ {
		text += fmt.Sprintf("a%d: &a%[1]d [*a%d, *a%[2]d, *a%[2]d]\n", i, i-1)
	}
	return text
}

func TestReadMergesRelatedFiles(t *testing.T) {
	const unit = "[Service]\nEnvironment=ETCD_NAME=%H ETCD_DATA_DIR=/old\nEnvironmentFile=-/DIR/default/%p\nExecStart=/usr/bin/etcd $ARGS\n"
	checkValues := func(m Member, want map[string]string) {
		t.Helper()
		if !maps.Equal(collectValues(m), want) || m.UnreadSource != "" {
			t.Errorf("got %+v, want %v", m, want)
		}
	}
	paths := writeFiles(t, "etcd.service", unit, "default/etcd", "ETCD_NAME=m1\nARGS=--max-wals 3\n", "etcd.service.d/10.conf", "[Service]\nEnvironment=ETCD_DATA_DIR=/new\n")
	want := map[string]string{"name": "m1", "data-dir": "/new", "max-wals": "3"}
	checkValues(readOneMember(t, paths[0]), want)
	checkValues(readOneMember(t, paths[2], paths[1], paths[0], paths[0]), want)

	paths = writeFiles(t, "lib/etcd.service", unit, "lib/etcd", "ETCD_NAME=copied\n",
		"etc/etcd.service.d/20.conf", "[Service]\nEnvironment=\nExecStart=\nExecStart=/usr/bin/etcd --max-wals=4\n")
	checkValues(readOneMember(t, paths...), map[string]string{"name": "copied", "max-wals": "4"})

	paths = writeFiles(t, "etcd.service", "[Service]\nExecStart=/usr/bin/etcd --config-file /DIR/etcd.yml --name other\n", "etcd.yml", "name: m1\n")
	m := readOneMember(t, paths[0])
	if checkValues(m, map[string]string{"name": "m1"}); len(m.Overridden) != 1 {
		t.Errorf("overridden: %v", m.Overridden)
	}

	// Units from two machines must not both be given this machine's environment file.
	members, _ := Read(writeFiles(t, "a/etcd.service", unit, "b/etcd.service", unit, "default/etcd", "ETCD_NAME=local\n")[:2])
	for _, m := range members {
		if _, known := m.Get("name"); known || m.IsUnset("initial-cluster") {
			t.Errorf("got %+v", m)
		}
	}
	if len(members) != 2 {
		t.Errorf("got %d members", len(members))
	}
}

func TestReadLeavesHostSpecificValuesUnknown(t *testing.T) {
	markerPath := filepath.Join(t.TempDir(), "trap")
	for _, text := range []string{
		"ETCD_NAME=$(touch " + markerPath + ")\n", "ETCD_NAME=etcd-${HOSTNAME}\n", "[Service]\nEnvironment=ETCD_NAME=%H\n", "ETCD_DATA_DIR=/d\n",
		"#!/bin/sh\nETCD_NAME=a\nif x; then ETCD_NAME=b; fi\n",
		"kind: Pod\nspec:\n  containers:\n  - name: etcd\n    args: [--name=$(POD)]\n    env: [{name: POD, value: '', valueFrom: {fieldRef: {fieldPath: metadata.name}}}]\n",
	} {
		if name, known := readOneMember(t, writeFiles(t, "settings", text)...).Get("name"); known {
			t.Errorf("file %q: name = %q, want an unknown value", text, name.Value)
		}
	}
	if _, err := os.Stat(markerPath); err == nil {
		t.Error("a command in a file was run")
	}
}

func TestReadContainerHostPaths(t *testing.T) {
	if got := readOneMember(t, "testdata/pod.yaml").ResolveHostPath("data-dir"); got != "/mnt/etcd" {
		t.Errorf("host path of the Pod's data-dir = %q, want /mnt/etcd", got)
	}
	m := readOneMember(t, writeFiles(t, "etcd.service",
		"[Service]\nExecStart=/usr/bin/docker run --name etcd -v /d:/etcd --rm registry.example/etcd:v3.5 /usr/local/bin/etcd --name m1 --data-dir /etcd\n")...)
	if m.Settings["name"].Value != "m1" || m.ResolveHostPath("data-dir") != "" {
		t.Errorf("got %+v", m)
	}
}

func TestReadCorruptFilesDoesNotPanic(t *testing.T) {
	samples := []string{readSample(t, "member.env"), readSample(t, "member.yaml"), readSample(t, "member.service"), readSample(t, "pod.yaml")}
	path := writeFiles(t, "settings", "")[0]
	rapid.Check(t, func(t *rapid.T) {
		text := rapid.SampledFrom(samples).Draw(t, "sample")
		for range 4 {
			offset := rapid.IntRange(0, len(text)).Draw(t, "at")
			fragment := rapid.SampledFrom([]string{"\n", "\\", "\"", "'", "$", "${", "$(", "%", "&a ", "*a", "- ", ": ", "[", "{", "=", " ", "\x00", "!!x ", "|", "export ", "\n---\n", "<("}).Draw(t, "junk")
			text = text[:offset] + fragment + text[min(len(text), offset+rapid.IntRange(0, 9).Draw(t, "cut")):]
		}
		if err := os.WriteFile(path, []byte(text), 0o600); err != nil {
			t.Fatal(err)
		}
		if members, failures := Read([]string{path}); len(members)+len(failures) != 1 {
			t.Fatalf("got %v and %v", members, failures)
		}
	})
}
