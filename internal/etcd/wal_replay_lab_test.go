//go:build lab

package etcd_test

import (
	"testing"

	"github.com/quorate-io/quorate/test/lab"
)

func TestReplayWALAndRestoreWithOlderEtcd(t *testing.T) {
	for _, minor := range []string{"3.5", "3.6"} {
		t.Run(minor, func(t *testing.T) { testReplayWALAndRestore(t, lab.OlderEtcdPath(t, minor)) })
	}
}

func TestCreateRestoreImageRejectsIncompatibleVersion(t *testing.T) {
	t.Parallel()
	l := lab.NewLoopback(t)
	old, next := lab.OlderEtcdPath(t, "3.5"), lab.OlderEtcdPath(t, "3.6")
	member := l.StartUnmanaged(l.AddHosts("old", 1), lab.UnmanagedOptions{Command: []string{old}}).Members[0]
	putKey(t, member.Host.NewEtcdClient(nil, member.ClientURL), "key")
	member.Process.Stop()

	db := replayWAL(t, old, member)
	_, err := createRestoreImage(t, "", db, l.AddHost("skipped"), 0)
	assertErrorContains(t, err, "--etcd-binary of 3.6 first")

	upgraded := startRestoredMember(t, next, db, l.AddHost("next"), 0)
	assertKeys(t, upgraded.Host.NewEtcdClient(nil, upgraded.ClientURL), "key")
	upgraded.Process.WaitForOutput(`"cluster-version":"3.6"`)
	upgraded.Process.Stop()
	_, err = createRestoreImage(t, old, replayWAL(t, next, upgraded), l.AddHost("back"), 0)
	assertErrorContains(t, err, "from etcd 3.6, which etcd 3.5")
}
