//go:build lab

package guides

import (
	"encoding/json"
	"fmt"
	"regexp"
	"strings"
	"testing"

	"github.com/quorate-io/quorate/internal/admin"
	"github.com/quorate-io/quorate/test/lab"
)

// Backs up, recovers and restores the quick start's cluster by every documented method. The cluster uses Knot and the
// systemd unit.
func TestBackupAndRecoveryGuidesRun(t *testing.T) {
	t.Parallel()
	f := newFixture(t, 3)
	f.startKnot()
	f.startS3("example-backups", "other")
	workstation := f.workstation
	workstation.runCommand("quick-start.md: quorate init")
	f.workstation.copyTo("pki", "/etc/quorate/pki", f.machines...)
	for _, m := range f.machines {
		m.writeFile("/etc/quorate/config.yaml", FindBlockText(t, "quick-start.md", "domain:"))
		m.installUnit()
	}
	f.machines[0].runCommand("install.md: systemctl enable")
	for _, m := range f.machines[1:] {
		m.runCommand("monitoring.md: systemctl enable")
	}
	f.machines[0].retryCommand("quick-start.md: status --config")
	f.machines[0].retryCommand("clouds.md: quorate doctor")
	lab.RequireContains(t, workstation.retryCommand("quick-start.md: member list"), "started, etcd-0", "started, etcd-1", "started, etcd-2")
	workstation.retryScript(etcdctlCommand + "put greeting hello")

	name := f.enableBackups()

	f.wipeMachines(f.machines[0], f.machines[2])
	workstation.retryScript("quorate recover --endpoints 10.0.0.2 --pki pki --dry-run")
	workstation.runCommand("recovery.md: quorate recover")

	workstation.runCommand("recovery.md: export QUORATE_ENDPOINTS")
	workstation.runCommand("recovery.md: export QUORATE_IDENTITY")
	f.wipeAllMachines()
	workstation.retryCommand("recovery.md: quorate restore latest")
	f.waitForGreeting("hello")
	f.wipeAllMachines()
	workstation.retryCommand("recovery.md: restore NAME", "NAME", name)
	f.waitForGreeting("hello")
	f.backUpAnotherCluster("from afar")
	f.wipeAllMachines()
	workstation.retryCommand("recovery.md: s3://other")
	f.waitForGreeting("from afar")
	f.extractBackup(name)
	f.wipeAllMachines()
	workstation.retryCommand("recovery.md: restore snapshot.db")
	f.waitForGreeting("hello")
}

// s3RequestCommand sends a request that moto accepts as signed.
const s3RequestCommand = `curl -fsS --aws-sigv4 aws:amz:us-east-1:s3 --user lab:lab "$AWS_ENDPOINT_URL"/`

func (f *fixture) startS3(buckets ...string) {
	_, endpoint, _ := strings.Cut(f.AddHost("s3").StartS3().URL, "endpoint=")
	variables := append([]string{"AWS_ENDPOINT_URL=" + endpoint}, lab.S3Env...)
	f.workstation.Env = append(f.workstation.Env, variables...)
	for _, m := range f.machines {
		m.writeFile("/etc/quorate/environment", strings.Join(variables, "\n"))
	}
	for _, bucket := range buckets {
		f.workstation.runScript(s3RequestCommand + bucket + " -X PUT")
	}
}

// enableBackups changes the settings by following the upgrade procedure, takes a backup and returns its name.
func (f *fixture) enableBackups() string {
	workstation := f.workstation
	workstation.runCommand("backups.md: age-keygen -o")
	settings := strings.Replace(FindBlockText(f.t, "backups.md", "backup-recipients:"), "age1...", workstation.runCommand("backups.md: age-keygen -y"), 1)
	for _, m := range f.machines {
		m.writeFile("/etc/quorate/config.yaml", FindBlockText(f.t, "quick-start.md", "domain:")+settings)
		m.runCommand("upgrades.md: install")
		m.runCommand("upgrades.md: systemctl restart")
		m.runCommand("upgrades.md: until")
	}
	name := regexp.MustCompile(`\S+\.age\b`).FindString(workstation.retryCommand("backups.md: backup now"))
	lab.RequireContains(f.t, workstation.runCommand("backups.md: backup list"), name, "_manual.db.zst.age")
	lab.RequireContains(f.t, workstation.runCommand("backups.md: backup verify"), "is intact")
	return name
}

// extractBackup extracts the backup name to snapshot.db without using Quorate.
func (f *fixture) extractBackup(name string) {
	workstation := f.workstation
	workstation.installPrograms(lab.BuildEtcdutl(f.t))
	workstation.runScript(s3RequestCommand + "example-backups/etcd/" + name + " -o BACKUP.db.zst.age")
	workstation.runCommand("backups.md: age -d")
	workstation.runCommand("backups.md: zstd -d")
	workstation.runCommand("backups.md: etcdutl")
}

func (f *fixture) backUpAnotherCluster(greeting string) {
	const endpointFlag = " --endpoints http://10.0.0.4:2379 "
	workstation := f.workstation
	defer workstation.Start("agent", "bash", "-c",
		"exec quorate agent --domain old.example.org --size 1 --data-dir old --insecure --peers 10.0.0.4 --backup s3://other/etcd").Stop()
	workstation.retryScript("etcdctl" + endpointFlag + "put greeting '" + greeting + "'")
	workstation.retryScript("quorate backup now --insecure" + endpointFlag)
}

// wipeMachines kills the machines, deletes their data, and boots them without starting the agent.
func (f *fixture) wipeMachines(machines ...*machine) {
	for _, m := range machines {
		m.Kill()
	}
	for _, m := range machines {
		m.runScript("rm -rf /var/lib/quorate")
		m.startSystemd()
	}
}

// wipeAllMachines wipes every machine, starts the agents, and waits until all are listed as spares.
func (f *fixture) wipeAllMachines() {
	f.wipeMachines(f.machines...)
	for _, m := range f.machines {
		m.runScript("systemctl restart quorate")
	}
	lab.WaitUntil(f.t, "empty machines", func() error {
		var status admin.Status
		result := f.workstation.Run(lab.BuildQuorate(f.t), "status", "--endpoints", "10.0.0.2", "--pki", "pki", "-o", "json")
		if json.Unmarshal([]byte(result.Stdout), &status) != nil || len(status.Spares) != len(f.machines) {
			return fmt.Errorf("%v", result)
		}
		return nil
	})
}

func (f *fixture) waitForGreeting(greeting string) {
	f.t.Helper()
	f.waitHealthy()
	f.workstation.retryScript(etcdctlCommand + "get greeting | grep -x '" + greeting + "'")
}

func TestUpgradeGuideUpgradesExternalEtcdBinary(t *testing.T) {
	t.Parallel()
	f := newFixture(t, 3)
	f.startKnot()
	f.workstation.runCommand("quick-start.md: quorate init")
	f.copyPKI()
	for _, m := range f.machines {
		m.installPrograms(lab.OlderEtcdPath(t, "3.5"))
		m.writeFile("/etc/quorate/config.yaml", FindBlockText(t, "quick-start.md", "domain:")+"etcd-binary: /usr/local/bin/etcd\n")
	}
	for _, m := range f.machines {
		m.startCommand("quick-start.md: quorate agent")
	}
	f.waitHealthy()
	for _, m := range f.machines {
		m.runScript(`ln -sf "$1" /usr/local/bin/etcd`, lab.OlderEtcdPath(t, "3.6"))
	}
	f.workstation.retryScript("quorate restart --pki pki --endpoints srv://etcd.example.org --dry-run | grep -c moves | grep -x 3")
	f.workstation.runCommand("upgrades.md: quorate restart")
	f.workstation.retryScript(etcdctlCommand + "endpoint status | grep -c ', 3.6.18,' | grep -x 3")
}
