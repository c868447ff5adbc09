package measure

import (
	"context"
	"fmt"
	"math/rand/v2"
	"path/filepath"
	"slices"
	"strings"
	"sync"

	clientv3 "go.etcd.io/etcd/client/v3"
	"golang.org/x/sync/errgroup"

	"github.com/quorate-io/quorate/test/lab"
)

// Dataset describes the values with which a database is filled.
type Dataset struct {
	ValueBytes int
	// PerWrite is the number of values in one Raft entry. It must divide batchSize.
	PerWrite int
}

const batchSize = 128

var (
	// Objects has values of about the size of Kubernetes objects.
	Objects = Dataset{ValueBytes: 3800, PerWrite: batchSize}
	// Entries produces a long Raft log. After 100 entries, etcd sends a snapshot to a new member, as on any cluster
	// that is in use.
	Entries = Dataset{ValueBytes: 24_000, PerWrite: 1}
)

// Fill adds keys under prefix until megabytes of the database are in use. The values compress about as well as
// Kubernetes objects.
func (d Dataset) Fill(t lab.TB, client *clientv3.Client, prefix string, megabytes int) {
	ctx, text, offset := context.Background(), sampleText(), 0
	for {
		status, err := client.Status(ctx, client.Endpoints()[0])
		if lab.RequireSuccess(t, "reading the size", err); status.DbSizeInUse >= int64(megabytes)*1e6 {
			return
		}
		puts := make([]clientv3.Op, batchSize)
		for i := range puts {
			offset = (offset + d.ValueBytes) % (len(text) - d.ValueBytes)
			puts[i] = clientv3.OpPut(fmt.Sprintf("%s%012d/%03d", prefix, status.Header.Revision, i), text[offset:offset+d.ValueBytes])
		}
		var writers errgroup.Group
		writers.SetLimit(16)
		for write := range slices.Chunk(puts, d.PerWrite) {
			writers.Go(func() error {
				_, err := client.Txn(ctx).Then(write...).Commit()
				return err
			})
		}
		lab.RequireSuccess(t, "filling", writers.Wait())
	}
}

// sampleText is the text from which values are sliced. It is longer than a compressor's window, so reusing it does not
// improve compression.
var sampleText = sync.OnceValue(func() string {
	var text strings.Builder
	for random := rand.New(rand.NewPCG(1, 0)); text.Len() < 32<<20; {
		fmt.Fprintf(&text, `{"name":"worker-%d","uid":"%016x","image":"registry.example.org/team-%d/app:1.%d","ready":true,"restartCount":%d,"imagePullPolicy":"IfNotPresent"},`,
			random.IntN(1000), random.Uint64(), random.IntN(20), random.IntN(50), random.IntN(3))
	}
	return text.String()
})

// EtcdctlCommand returns the start of an etcdctl command line for endpoints, with the admin certificate of c.
func EtcdctlCommand(t lab.TB, c *lab.Cluster, endpoints ...string) []string {
	return []string{
		lab.BuildEtcdctl(t), "--command-timeout=5m", "--endpoints", strings.Join(endpoints, ","),
		"--cacert", filepath.Join(c.PKI, "ca.crt"), "--cert", filepath.Join(c.PKI, "client.crt"), "--key", filepath.Join(c.PKI, "client.key"),
	}
}

// RestoreManually follows etcd's recovery guide on all members concurrently, and returns the seconds until all serve.
// fetch returns the path of the snapshot file on a host.
func RestoreManually(t lab.TB, unmanaged *lab.UnmanagedCluster, fetch func(*lab.Host) string) float64 {
	etcdutl := lab.BuildEtcdutl(t)
	var initialMembers []string
	for _, m := range unmanaged.Members {
		initialMembers = append(initialMembers, m.Name+"="+m.PeerURL)
	}
	return TimeSeconds(func() {
		var restores sync.WaitGroup
		for _, m := range unmanaged.Members {
			restores.Go(func() {
				m.Host.MustRun(etcdutl, "snapshot", "restore", fetch(m.Host), "--data-dir", m.DataDir, "--bump-revision", "1000000000", "--mark-compacted",
					"--name", m.Name, "--initial-cluster", strings.Join(initialMembers, ","), "--initial-advertise-peer-urls", m.PeerURL)
				m.Start()
			})
		}
		restores.Wait()
		unmanaged.WaitReady()
	})
}

// CheckThreeVoters reads the member list linearizably. It returns an error unless there are three voters and none has
// the ID oldID.
func CheckThreeVoters(ctx context.Context, client *clientv3.Client, oldID uint64) error {
	list, err := client.MemberList(ctx)
	if err != nil {
		return err
	}
	for _, m := range list.Members {
		if m.IsLearner || m.ID == oldID || len(list.Members) != 3 {
			return fmt.Errorf("the members are %v", list.Members)
		}
	}
	return nil
}
