package pki

import (
	"maps"
	"os"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/quorate-io/quorate/internal/cluster"
)

func applyPhase(t *testing.T, f pkiDir, phase Phase, keepClientCA bool) {
	t.Helper()
	requireNoError(t, tryApplyPhase(f, phase, keepClientCA))
}

func tryApplyPhase(f pkiDir, phase Phase, keepClientCA bool) error {
	r, err := ReadRotation(string(f))
	if err == nil {
		r, err = r.PlanTransition(phase, keepClientCA, time.Now())
	}
	if err != nil {
		return err
	}
	return r.Write(time.Now())
}

func writeFiles(t *testing.T, f pkiDir, files map[string]string) pkiDir {
	t.Helper()
	for name, text := range files {
		writeFile(t, f.filePath(name), text)
	}
	return f
}

func newAdoptedPKIDir(t *testing.T) pkiDir {
	t.Helper()
	dir := t.TempDir()
	_, err := InitFromUnmanaged(dir, string(newTestPKIDir(t)), time.Now())
	requireNoError(t, err)
	return pkiDir(dir)
}

// checkMutualHandshakes connects a and b in both directions, as an agent and as an admin.
func checkMutualHandshakes(t *testing.T, a, b *Machine) error {
	t.Helper()
	for _, pair := range [][2]*Machine{{a, b}, {b, a}} {
		if _, err := runHandshake(t, pair[0].AgentServerConfig(), pair[1].PeerClientConfig()); err != nil {
			return err
		}
		if _, err := runHandshake(t, pair[0].AgentServerConfig(), pair[1].EtcdClientConfig()); err != nil {
			return err
		}
	}
	return nil
}

func TestRotationAdjacentPhasesInteroperate(t *testing.T) {
	f := newTestPKIDir(t)
	var machines []*Machine
	for _, phase := range Phases {
		if phase != PhaseCancel {
			applyPhase(t, f, phase, false)
		}
		machines = append(machines, openTestMachine(t, writeFiles(t, pkiDir(t.TempDir()), readDirFiles(t, string(f)))))
	}
	for i, a := range machines {
		for j, b := range machines[i:] {
			if err := checkMutualHandshakes(t, a, b); (err == nil) != (j <= 1) {
				t.Errorf("%s with %s: %v", Phases[i], Phases[i+j], err)
			}
		}
	}
}

func TestMachineFollowsRotationAndRollback(t *testing.T) {
	f := newTestPKIDir(t)
	before, m := readDirFiles(t, string(f)), openTestMachine(t, f)
	server, client := m.AgentServerConfig(), m.PeerClientConfig()
	for _, phase := range []Phase{PhaseTrust, PhaseSwitch, PhaseDrop, PhaseSwitch, PhaseTrust, PhaseCancel} {
		applyPhase(t, f, phase, false)
		_, err := m.Renew(time.Now())
		requireNoError(t, err)
		r, err := ReadRotation(string(f))
		requireNoError(t, err)
		required, err := r.ComputeRequiredCAUse()
		requireNoError(t, err)
		if !maps.EqualFunc(required, m.Trust().CAs, func(a, b cluster.CAUse) bool {
			return slices.Equal(a.Signers, b.Signers) && slices.Equal(a.Trusted, b.Trusted)
		}) {
			t.Fatalf("%s: the machine has %v, want %v", phase, m.Trust().CAs, required)
		}
		fresh := openTestMachine(t, f)
		_, err = runHandshake(t, server, fresh.PeerClientConfig())
		requireNoError(t, err)
		_, err = runHandshake(t, fresh.AgentServerConfig(), client)
		requireNoError(t, err)
		_, err = runHandshake(t, server, NewAgentClientConfig(loadClientConfig(t, AdminFiles(string(f)))))
		requireNoError(t, err)
		_, err = Init(string(f), time.Now())
		requireNoError(t, err)
	}
	after := readDirFiles(t, string(f))
	for _, name := range []string{"ca.crt", "ca.key", "peer-ca.crt", "peer-ca.key"} {
		if before[name] != after[name] {
			t.Errorf("%s differs from its contents before the rotation", name)
		}
	}
}

func TestRotationStepResumesAfterCrashAtAnyPoint(t *testing.T) {
	f := newAdoptedPKIDir(t)
	for _, phase := range []Phase{PhaseTrust, PhaseSwitch, PhaseDrop} {
		before := readDirFiles(t, string(f))
		applyPhase(t, f, phase, false)
		after := readDirFiles(t, string(f))
		changed := slices.DeleteFunc(slices.Sorted(maps.Keys(after)), func(name string) bool { return before[name] == after[name] || name == rotationFile })
		for written := range 1 << len(changed) {
			crashed := writeFiles(t, pkiDir(t.TempDir()), before)
			writeFile(t, crashed.filePath(rotationFile), after[rotationFile])
			for i, name := range changed {
				if written>>i&1 == 1 {
					writeFile(t, crashed.filePath(name), after[name])
				}
			}
			openTestMachine(t, crashed)
			if written == 0 {
				requireErrorContains(t, tryApplyPhase(crashed, PhaseCancel, false), "was interrupted")
			}
			applyPhase(t, crashed, phase, false)
			_, err := runHandshake(t, openTestMachine(t, f).AgentServerConfig(), NewAgentClientConfig(loadClientConfig(t, AdminFiles(string(crashed)))))
			requireNoError(t, err)
			got := readDirFiles(t, string(crashed))
			got["client.crt"], got["client.key"] = after["client.crt"], after["client.key"]
			if !maps.Equal(got, after) {
				t.Fatalf("resuming %s with file mask %b of %v written gives different files", phase, written, changed)
			}
		}
	}
}

func TestMachineIgnoresPartiallyCopiedDir(t *testing.T) {
	f := newTestPKIDir(t)
	m, other := openTestMachine(t, f), openTestMachine(t, writeFiles(t, pkiDir(t.TempDir()), readDirFiles(t, string(f))))
	for _, text := range []string{"", "-----BEGIN CERTIFICATE-----\nMIIB", readDirFiles(t, string(newTestPKIDir(t)))["peer-ca.crt"]} {
		writeFile(t, f.certPath(peerCAName), text)
		if !m.HasSourceChanged() {
			t.Error("HasSourceChanged is false after the file changed")
		}
		if _, err := m.Renew(time.Now()); err == nil || m.Trust().Problem == "" || m.HasSourceChanged() {
			t.Errorf("with %q, the error is %v and the report %v", text, err, m.Trust())
		}
		requireNoError(t, checkMutualHandshakes(t, m, other))
	}
}

func TestRotationRejectsInvalidSteps(t *testing.T) {
	f := newTestPKIDir(t)
	requireErrorContains(t, tryApplyPhase(f, PhaseCancel, false), "no CA rotation has started")
	applyPhase(t, f, PhaseTrust, false)
	applyPhase(t, f, PhaseSwitch, false)
	requireErrorContains(t, tryApplyPhase(f, PhaseCancel, false), "one step at a time")
	files := readDirFiles(t, string(f))

	writeFile(t, f.certPath(peerCAName), readDirFiles(t, string(newTestPKIDir(t)))["peer-ca.crt"])
	requireErrorContains(t, tryApplyPhase(f, PhaseDrop, false), "is not as `quorate rotate-ca` left it")
	for _, text := range []string{"{", `{"phase":"switch"}`, strings.Replace(files[rotationFile], `"ca"`, `"../ca"`, 1)} {
		writeFile(t, writeFiles(t, f, files).filePath(rotationFile), text)
		requireErrorContains(t, tryApplyPhase(f, PhaseDrop, false), "is damaged")
	}
	for name, text := range files {
		writeFile(t, f.filePath(name), "\ufeff", strings.ReplaceAll(text, "\n", "\r\n"), "\r\n")
	}
	applyPhase(t, f, PhaseDrop, false)

	requireNoError(t, os.Remove(f.keyPath(peerCAName)))
	requireErrorContains(t, tryApplyPhase(f, PhaseTrust, false), "only you can issue new ones")
}

func TestAdoptedCASharedUntilEtcdDropsIt(t *testing.T) {
	f := newAdoptedPKIDir(t)
	m, clientCA := openTestMachine(t, f), readDirFiles(t, string(f))["ca.crt"]
	if _, err := runHandshake(t, m.AgentServerConfig(), NewAgentClientConfig(newClient(t, f, "app", false))); err == nil {
		t.Error("a client certificate was accepted as an agent")
	}
	_, err := runHandshake(t, m.AgentServerConfig(), newClientWithCert(t, f, m.member.current.Load().Certificate))
	requireErrorContains(t, err, "not an admin")
	for _, phase := range []Phase{PhaseTrust, PhaseSwitch, PhaseDrop} {
		_, _, err := m.PrepareEtcdFiles()
		requireNoError(t, err)
		applyPhase(t, f, phase, true)
		if _, err := m.Renew(time.Now()); err != nil || !m.Trust().Shared {
			t.Fatalf("%s: %v, %v", phase, m.Trust(), err)
		}
	}
	if _, _, err := m.PrepareEtcdFiles(); err != nil || m.Trust().Shared || readDirFiles(t, string(f))["ca.crt"] != clientCA {
		t.Errorf("at the end: %v, %v", m.Trust(), err)
	}
}

func TestInitFromUnmanagedResumesAfterCrash(t *testing.T) {
	unmanaged, dir := newTestPKIDir(t), t.TempDir()
	_, err := InitFromUnmanaged(dir, string(unmanaged), time.Now())
	requireNoError(t, err)
	complete, crashed := readDirFiles(t, dir), map[string]string{}
	for _, name := range []string{"member-ca.key", "member-ca.crt", "ca.key", "ca.crt", "peer-ca.key"} {
		crashed[name] = complete[name]
		f := writeFiles(t, pkiDir(t.TempDir()), crashed)
		_, err := InitFromUnmanaged(string(f), string(newTestPKIDir(t)), time.Now())
		requireErrorContains(t, err, "already has a CA")
		_, err = InitFromUnmanaged(string(f), string(unmanaged), time.Now())
		requireNoError(t, err)
		openTestMachine(t, f)
	}
}

func TestIssueClientRejectsExistingCertFromOldCA(t *testing.T) {
	f, out := newTestPKIDir(t), pkiDir(t.TempDir())
	issueAppCert := func() error {
		_, err := IssueClient(string(f), ClientRequest{Name: "app", Lifetime: time.Hour, OutDir: string(out)}, time.Now())
		return err
	}
	requireNoError(t, issueAppCert())
	applyPhase(t, f, PhaseTrust, false)
	requireNoError(t, issueAppCert())
	applyPhase(t, f, PhaseSwitch, false)
	requireErrorContains(t, issueAppCert(), "app.crt is from the old CA")
	requireNoError(t, os.Remove(out.certPath("app")))
	requireNoError(t, issueAppCert())
	requireNoError(t, issueAppCert())
}
