//go:build lab

package backup_test

import (
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/quorate-io/quorate/internal/admin"
	"github.com/quorate-io/quorate/internal/cluster"
	"github.com/quorate-io/quorate/test/lab"
)

func TestEncryptedBackupRestoresWithStandardTools(t *testing.T) {
	t.Parallel()
	l := lab.NewLoopback(t)
	workstation := l.AddHost("desk")
	key := workstation.Path("key.txt")
	workstation.MustRun("age-keygen", "-o", key)
	c := l.StartCluster(lab.ClusterOptions{Size: 1, Insecure: true, Flags: []string{
		"--backup", "file://" + workstation.Path("store"), "--backup-recipients", workstation.MustRun("age-keygen", "-y", key),
	}})
	putKey(t, c, "precious")
	backup := decodeOutput[cluster.Backup](t, c.RunCLI("backup", "now", "-o", "json"))
	checkOutput(t, c.RunCLI("backup", "verify"), 1, "--identity")
	saved, err := os.ReadFile(key)
	lab.NoError(t, err)
	crlfKeyFile := workstation.WriteFile("notepad.txt", "\ufeff"+strings.ReplaceAll(string(saved), "\n", "\r\n"))
	checkOutput(t, c.RunCLI("backup", "verify", "--identity", crlfKeyFile), 0, backup.Name+" is intact")

	unmanaged := l.PlanUnmanaged([]*lab.Host{workstation}, lab.UnmanagedOptions{}).Members[0]
	workstation.MustRun("age", "-d", "-i", key, "-o", workstation.Path("snapshot.db.zst"), filepath.Join(workstation.Path("store"), backup.Name))
	workstation.MustRun("zstd", "-d", workstation.Path("snapshot.db.zst"))
	workstation.MustRun(lab.BuildEtcdutl(t), "snapshot", "restore", workstation.Path("snapshot.db"), "--data-dir", unmanaged.DataDir,
		"--name", unmanaged.Name, "--initial-cluster", unmanaged.Name+"="+unmanaged.PeerURL, "--initial-advertise-peer-urls", unmanaged.PeerURL)
	unmanaged.Start()
	unmanaged.WaitReady()
	checkOutput(t, workstation.Run(lab.BuildEtcdctl(t), "--endpoints", unmanaged.ClientURL, "get", "precious"), 0, "value")

	workstation.MustRun(lab.BuildEtcdctl(t), "--endpoints", unmanaged.ClientURL, "snapshot", "save", workstation.Path("plain.db"))
	checkOutput(t, workstation.Run(lab.BuildQuorate(t), "backup", "verify", workstation.Path("plain.db")), 0, "plain.db is intact: revision 2")
}

func TestS3BackupsContinueAfterFollowerFails(t *testing.T) {
	t.Parallel()
	l := lab.NewLoopback(t)
	s3 := l.AddHost("s3").StartS3()
	c := l.PlanCluster(lab.ClusterOptions{Flags: []string{"--backup", s3.URL, "--backup-interval", "2s"}})
	for _, a := range c.Agents {
		a.Host.Env = lab.S3Env
		a.Start()
	}
	// An empty store shows that the cluster is new, so `quorate found` is not needed.
	c.WaitHealthy()
	last := waitForBackups(c, "the first backup", func(b *admin.BackupStatus) bool { return b.Last != nil }).Last
	for _, a := range c.Agents {
		if strings.Contains(a.Process.Output(), last.Name) {
			a.Host.Kill()
		}
	}
	revision := putKey(t, c, "later")
	waitForBackups(c, "another member's backup", func(b *admin.BackupStatus) bool { return b.Last != nil && b.Last.Revision >= revision })

	c.Operator.Env = lab.S3Env
	checkOutput(t, c.Operator.Run(lab.BuildQuorate(t), "backup", "verify", "--backup", s3.URL), 0, "is intact: revision 2")
}
