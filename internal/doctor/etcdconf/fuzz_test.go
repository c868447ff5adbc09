package etcdconf

import (
	"testing"

	"github.com/quorate-io/quorate/internal/fuzztest"
)

const fuzzedFile = "fuzzed"

// The fuzz targets bypass reader, which would open any file that an input names.

func checkInvocation(t *testing.T, l *invocation, err *Error) {
	t.Helper()
	var m Member
	if err == nil {
		m, err = l.buildMember(fuzzedFile)
	}
	checkMember(t, m, err)
}

// checkMember checks that err and every setting have a position, and that the size of each value is bounded.
func checkMember(t *testing.T, m Member, err *Error) {
	t.Helper()
	if err != nil && (err.Position.File != fuzzedFile || err.Reason == "") {
		t.Fatalf("error %q lacks a position or a reason", err)
	}
	for name, s := range m.Settings {
		if s.Position.File != fuzzedFile || len(s.Value) > 64*maxFileSize {
			t.Fatalf("setting %s is too long or has the wrong file: %d bytes, at %q", name, len(s.Value), s.Position)
		}
		m.ResolveHostPath(name)
	}
}

func FuzzShell(f *testing.F) {
	fuzztest.FuzzText(f, func(t *testing.T, text string) {
		l := newInvocation()
		checkInvocation(t, l, l.readEnvironmentFile(text, fuzzedFile))
	}, append(fuzztest.ReadSeedFiles(f, "testdata/*.env"),
		"#!/bin/sh\nset -a\nA=${B:-x}; F=(--name \"$A\")\nif true; then C=1; fi\nexec etcd \"${F[@]}\" --data-dir=$(pwd)/${A%x} $((1+2)) ~ {a,b} *\n",
		"A=aaaaaaaa\nA=$A$A$A$A\nA=${A//a/$A}\nETCD_NAME = ${A:1:2}\n; note\n")...)
}

func FuzzUnit(f *testing.F) {
	fuzztest.FuzzText(f, func(t *testing.T, text string) {
		var l *invocation
		s := service{}
		err := s.addFile(text, fuzzedFile, "etcd@a.service")
		if err == nil {
			l, err = s.buildInvocation(func(word) (source, *Error) { return source{fuzzedFile, "ETCD_NAME=a\nFLAGS='--debug --x 1'\n"}, nil })
		}
		checkInvocation(t, l, err)
	}, append(fuzztest.ReadSeedFiles(f, "testdata/*.service"),
		"[Service]\nEnvironmentFile=-/e\nEnvironment=\"A=%i b\"\nExecStart=\nExecStart=-/bin/sh -c 'etcd $FLAGS \\\n# c\n --name ${A} $$B'\n",
		"[Service]\nExecStart=/usr/bin/docker run -e ETCD_NAME=a -v /d:/etcd r.test/etcd:v3.5 etcd --data-dir /etcd\n")...)
}

func FuzzYAML(f *testing.F) {
	fuzztest.FuzzText(f, func(t *testing.T, text string) {
		var keys map[string]any
		doc, err := parseYAML(source{fuzzedFile, text})
		if err == nil {
			err = doc.decode(&keys)
		}
		if err != nil {
			checkMember(t, Member{}, err)
			return
		}
		m, err := doc.parseEtcdSettings(keys)
		checkMember(t, m, err)
		l, err := doc.parsePodInvocation()
		checkInvocation(t, l, err)
	}, append(fuzztest.ReadSeedFiles(f, "testdata/*.yaml"), "a: &a [1, {b: c}]\nname: *a\n<<: {data-dir: 1.5}\n")...)
}
