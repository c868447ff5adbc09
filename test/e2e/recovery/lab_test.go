//go:build lab

package recovery_test

import (
	"context"
	"encoding/json"
	"fmt"
	"io"
	"maps"
	"net/http"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"filippo.io/age"
	clientv3 "go.etcd.io/etcd/client/v3"

	"github.com/quorate-io/quorate/internal/admin"
	"github.com/quorate-io/quorate/internal/cluster"
	"github.com/quorate-io/quorate/internal/reason"
	"github.com/quorate-io/quorate/test/e2e/gateway/gatewayenv"
	"github.com/quorate-io/quorate/test/lab"
)

const configMaps = "/api/v1/namespaces/default/configmaps"

// informer tracks the names of the ConfigMaps as a controller would: it lists from the API server's cache, and watches
// from that version for as long as the server allows.
type informer struct {
	mu    sync.Mutex
	names map[string]bool
}

type metadata struct {
	Metadata struct{ Name, ResourceVersion string }
}

func (i *informer) run(ctx context.Context, kube *gatewayenv.Kube) {
	for version := ""; ctx.Err() == nil; time.Sleep(100 * time.Millisecond) {
		if version == "" {
			version = i.list(ctx, kube)
		} else if events, err := kube.OpenResponse(ctx, http.MethodGet, configMaps+"?watch=true&resourceVersion="+version, ""); err == nil {
			version = i.watch(json.NewDecoder(events), version)
			events.Close()
		}
	}
}

func (i *informer) list(ctx context.Context, kube *gatewayenv.Kube) (version string) {
	body, err := kube.OpenResponse(ctx, http.MethodGet, configMaps+"?resourceVersion=0", "")
	if err != nil {
		return ""
	}
	defer body.Close()
	var list struct {
		metadata
		Items []metadata
	}
	if json.NewDecoder(body).Decode(&list) != nil {
		return ""
	}
	i.mu.Lock()
	defer i.mu.Unlock()
	i.names = map[string]bool{}
	for _, item := range list.Items {
		i.names[item.Metadata.Name] = true
	}
	return list.Metadata.ResourceVersion
}

// watch returns the resource version to resume from, or "" if the server reports that version as too old.
func (i *informer) watch(events *json.Decoder, version string) string {
	for {
		var event struct {
			Type   string
			Object metadata
		}
		if events.Decode(&event) != nil {
			return version
		} else if event.Type == "ERROR" {
			return ""
		}
		i.mu.Lock()
		if i.names[event.Object.Metadata.Name] = true; event.Type == "DELETED" {
			delete(i.names, event.Object.Metadata.Name)
		}
		i.mu.Unlock()
		version = event.Object.Metadata.ResourceVersion
	}
}

func (i *informer) waitForNames(t *testing.T, want ...string) {
	t.Helper()
	lab.WaitUntil(t, fmt.Sprint("the watcher to show ", want), func() error {
		i.mu.Lock()
		defer i.mu.Unlock()
		if got := slices.Sorted(maps.Keys(i.names)); !slices.Equal(got, want) {
			return fmt.Errorf("the watcher has %v", got)
		}
		return nil
	})
}

// sendS3Request reads or replaces a backup in moto, which does not require a valid signature.
func sendS3Request(t *testing.T, h *lab.Host, s3 *lab.S3, method, name, content string) string {
	t.Helper()
	_, endpoint, _ := strings.Cut(s3.URL, "endpoint=")
	request, err := http.NewRequestWithContext(t.Context(), method, endpoint+"/backups/etcd/"+name, strings.NewReader(content))
	lab.NoError(t, err)
	request.Header.Set("Authorization", "AWS4-HMAC-SHA256 Credential=lab/20270101/us-east-1/s3/aws4_request, SignedHeaders=host, Signature=0")
	response, err := h.NewHTTPClient(nil).Do(request)
	lab.NoError(t, err)
	defer response.Body.Close()
	body, err := io.ReadAll(response.Body)
	if err != nil || response.StatusCode != http.StatusOK {
		t.Fatalf("%s %s: %s %v", method, name, response.Status, err)
	}
	return string(body)
}

func TestRestoreFromS3ReachesKubernetesAfterTotalDiskLoss(t *testing.T) {
	t.Parallel()
	l := lab.New(t)
	knot, s3 := l.StartKnot("example.test"), l.AddHost("s3").StartS3()
	key, err := age.GenerateHybridIdentity()
	lab.NoError(t, err)
	c := l.PlanCluster(lab.ClusterOptions{DNS: knot.URL, Machines: 6, Flags: []string{"--backup", s3.URL, "--backup-recipients", key.Recipient().String()}})
	for _, a := range c.Agents {
		a.Host.Env = lab.S3Env
	}
	old, fresh := c.Agents[:3], c.Agents[3:]
	c.Start(old...)
	kube := gatewayenv.StartKube(t, l.AddHost("node"), c, "--cut-after=2s")
	sendChange := func(method, path, body string) {
		lab.WaitUntil(t, "the API server to accept a change", func() error { return kube.SendRequest(t.Context(), method, path, body) })
	}
	createConfigMap := func(name string) {
		sendChange(http.MethodPost, configMaps, "{apiVersion: v1, kind: ConfigMap, metadata: {name: "+name+"}}")
	}
	var watcher informer
	go watcher.run(t.Context(), kube)
	createConfigMap("deleted-later")
	createConfigMap("kept")
	var backup cluster.Backup
	lab.NoError(t, json.Unmarshal([]byte(c.RunCLI("backup", "now", "-o", "json").Stdout), &backup))
	sendChange(http.MethodDelete, configMaps+"/deleted-later", "")
	createConfigMap("made-later")
	watcher.waitForNames(t, "kept", "made-later")

	before := c.WaitHealthy()
	for _, a := range old {
		a.Host.PowerOff()
	}
	wipeAndStart(fresh...)
	requireAwaitingRestore := func() {
		t.Helper()
		status := c.WaitForStatus("three agents that do not bootstrap", func(s admin.Status) bool {
			return len(s.Spares) == 3 && s.Cause.Has(reason.AdviseRestore)
		})
		if status.ClusterID != before.ClusterID || status.Generation != 1 || status.Quorum {
			t.Fatalf("a cluster was bootstrapped:\n%s", status.Text())
		}
	}
	requireAwaitingRestore()

	restore := []string{"restore", "latest", "--identity", c.Operator.WriteFile("key.txt", key.String()+"\r\n"), "--yes"}
	lab.RequireFailure(t, c.RunCLI("restore", "latest", "--yes"), "--identity", "no data was changed")
	intact := sendS3Request(t, c.Operator, s3, http.MethodGet, backup.Name, "")
	for _, damaged := range []string{intact[:len(intact)-1], intact[:len(intact)/2] + string([]byte{intact[len(intact)/2] ^ 1}) + intact[len(intact)/2+1:]} {
		sendS3Request(t, c.Operator, s3, http.MethodPut, backup.Name, damaged)
		lab.RequireFailure(t, c.RunCLI(restore...), "no data was changed")
	}
	requireAwaitingRestore()
	sendS3Request(t, c.Operator, s3, http.MethodPut, backup.Name, intact)
	lab.NoError(t, c.RunCLI(restore...).Err())

	watcher.waitForNames(t, "deleted-later", "kept")
	createConfigMap("restored")
	watcher.waitForNames(t, "deleted-later", "kept", "restored")
	if kube.Exited() || kube.Gateway.Exited() {
		t.Error("the API server or the gateway has exited")
	}
}

func TestRecoverKeepsClientsOffOldMajority(t *testing.T) {
	t.Parallel()
	l := lab.New(t)
	knot := l.StartKnot("example.test")
	c := l.PlanCluster(lab.ClusterOptions{DNS: knot.URL, Machines: 5, Flags: []string{"--dns-check-interval", "2s"}})
	c.Start(c.Agents[:3]...)
	leader, followers := c.WaitForRoles()
	candidate, old, fresh := followers[0], []*lab.Agent{leader, followers[1]}, c.Agents[3:]
	gateway := gatewayenv.StartGateway(t, l.AddHost("client"), "127.0.0.1:2379", "--endpoints", "srv://"+c.Naming.Domain, "--pki", c.PKI, "--cut-after=2s")
	client := gateway.ConnectClient(c.TLS)
	oldClusterID, _ := gatewayenv.ReadIDs(t, client)

	// With one follower down, every acknowledged write is in the candidate's log, though the last may not be marked as
	// committed.
	w := c.Operator.StartWriter(lab.WriterOptions{Endpoints: []string{"https://" + leader.Host.Addr(lab.ClientPort)}, TLS: c.TLS, Interval: time.Microsecond})
	w.WaitForWrites(20)
	followers[1].Host.PowerOff()
	w.WaitForWrites(50)
	leader.Host.PowerOff()
	w.Stop()
	wipeAndStart(fresh...)
	c.WaitForStatus("lost quorum, and two spares", func(s admin.Status) bool {
		return !s.Quorum && len(s.Spares) == 2 && s.Cause.Has(reason.TooFewVotersToRecover, reason.AdviseRecover)
	})

	c.MustRunOperation("recover")
	recovered := c.WaitHealthy()
	w.SetEndpoints("https://" + candidate.Host.Addr(lab.ClientPort))
	w.Verify()

	// The old members return with their own quorum, and reach neither the new cluster nor, at first, the DNS server.
	oldHosts := []*lab.Host{old[0].Host, old[1].Host}
	l.Partition(oldHosts, []*lab.Host{candidate.Host, fresh[0].Host, fresh[1].Host})
	unblockDNS := l.Partition(oldHosts, []*lab.Host{knot.Host})
	for _, a := range old {
		a.Host.Reconnect()
		a.Start()
	}
	if id, _ := gatewayenv.ReadIDs(t, gatewayenv.Connect(t, c.Operator, c.TLS, "https://"+leader.Host.Addr(lab.ClientPort))); id != oldClusterID {
		t.Fatal("precondition failed: the old majority does not serve")
	}
	checkOnlyNewClusterReached := func() {
		t.Helper()
		for _, name := range []string{"etcd-0", "etcd-1", "etcd-2", "etcd-server"} {
			addrs := knot.Lookup(name+"."+c.Naming.Domain, "A")
			if len(addrs) == 0 || slices.ContainsFunc(oldHosts, func(h *lab.Host) bool { return slices.Contains(addrs, h.IP.String()) }) {
				t.Errorf("%s is %v", name, addrs)
			}
		}
		for _, gatewayClient := range []*clientv3.Client{client, gateway.ConnectClient(c.TLS), gateway.ConnectClient(c.TLS), gateway.ConnectClient(c.TLS)} {
			if id, _ := gatewayenv.ReadIDs(t, gatewayClient); cluster.ID(id) != recovered.ClusterID {
				t.Errorf("a client of the gateway reached cluster %x", id)
			}
		}
	}
	lab.WaitUntil(t, "the gateway to follow the record", func() error {
		if id, _ := gatewayenv.ReadIDs(t, client); cluster.ID(id) != recovered.ClusterID {
			return fmt.Errorf("the gateway routes to cluster %x", id)
		}
		return nil
	})
	checkOnlyNewClusterReached()
	unblockDNS()
	for _, a := range old {
		a.Process.WaitForLoggedCause(reason.QuarantiningForGeneration)
	}
	checkOnlyNewClusterReached()
	l.ClearFaults()
	c.WaitForSpares(3, 2)
}
