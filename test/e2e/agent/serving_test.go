package agent_test

import (
	"crypto/tls"
	"errors"
	"io"
	"net"
	"net/netip"
	"os"
	"path/filepath"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/prometheus/common/expfmt"
	"github.com/prometheus/common/model"

	"github.com/quorate-io/quorate/internal/pki"
	"github.com/quorate-io/quorate/test/lab"
)

func TestProbesAndMetricsReflectMemberState(t *testing.T) {
	c, _ := planLoopbackCluster(t, lab.ClusterOptions{Machines: 4})
	c.Start(c.Agents[:3]...)
	leader, followers := c.WaitForRoles()
	spare := c.Agents[3]
	spare.Start()

	waitForResponse(t, c, leader, "/readyz", "200 ok")
	waitForResponse(t, c, leader, "/health", `200 {"health":"true"`)
	waitForResponse(t, c, spare, "/livez", "200 ok")
	waitForResponse(t, c, spare, "/readyz", "503 Waiting as a spare")

	page := strings.TrimPrefix(c.Operator.FetchURL(nil, "http://"+leader.Host.Addr(2381)+"/metrics"), "200 ")
	parser := expfmt.NewTextParser(model.UTF8Validation)
	families, err := parser.TextToMetricFamilies(strings.NewReader(page))
	lab.NoError(t, err)
	for name, want := range map[string]float64{"quorate_voters": 3, "quorate_member": 1, "quorate_generation": 1, "etcd_server_has_leader": 1} {
		if metrics := families[name].GetMetric(); len(metrics) != 1 || metrics[0].GetGauge().GetValue() != want {
			t.Errorf("%s is %v, want %v", name, metrics, want)
		}
	}

	// Without quorum the agent is live, but not ready.
	followers[0].Process.Kill()
	followers[1].Process.Kill()
	waitForResponse(t, c, leader, "/metrics", "quorate_has_leader 0")
	waitForResponse(t, c, leader, "/livez", "200 ok")
	waitForResponse(t, c, leader, "/readyz", "503 ")
}

func TestAgentNotifiesSystemd(t *testing.T) {
	c, _ := planLoopbackCluster(t, lab.ClusterOptions{Size: 1})
	a := c.Agents[0]
	name := "@quorate-test-" + a.Host.IP.String()
	socket, err := net.ListenUnixgram("unixgram", &net.UnixAddr{Name: name})
	lab.NoError(t, err)
	defer socket.Close()
	_ = socket.SetDeadline(time.Now().Add(lab.WaitTimeout))
	waitForNotification := func(want string) {
		t.Helper()
		for message := make([]byte, 4096); ; {
			n, err := socket.Read(message)
			if err != nil {
				t.Fatalf("waiting for %s: %v", want, err)
			}
			if strings.HasPrefix(string(message[:n]), want) {
				return
			}
		}
	}
	a.Host.Env = []string{"NOTIFY_SOCKET=" + name, "WATCHDOG_USEC=1500000"}
	a.Start()
	waitForNotification("READY=1")
	waitForNotification("STATUS=Healthy: 1 voter")
	waitForNotification("WATCHDOG=1")
	a.Process.Signal(syscall.SIGTERM)
	waitForNotification("STOPPING=1")
	go func() { _, _ = io.Copy(io.Discard, socket) }() // systemd keeps reading
	a.Process.Wait()
}

func TestCertificatesRenewAutomatically(t *testing.T) {
	c, _ := planLoopbackCluster(t, lab.ClusterOptions{Flags: []string{"--cert-lifetime", "12s"}})
	c.Start(c.Agents...)
	w, before := c.StartWriter(), c.WaitHealthy()
	dialer := tls.Dialer{Config: c.TLS}
	fetchExpiry := func() time.Time {
		conn, err := dialer.DialContext(t.Context(), "tcp", c.Agents[0].Host.Addr(2379))
		lab.NoError(t, err)
		defer conn.Close()
		return conn.(*tls.Conn).ConnectionState().PeerCertificates[0].NotAfter
	}
	first := fetchExpiry()
	lab.WaitUntil(t, "the first certificates to have expired", func() error {
		if !time.Now().After(first.Add(time.Second)) || !fetchExpiry().After(first) {
			return errors.New("not yet")
		}
		return nil
	})

	// A repair needs new connections of every kind.
	target := c.FindAgent(before.Members[2])
	target.WipeDisk()
	target.Start()
	waitForReplacement(t, c, before, 2)
	w.WaitAndVerify()
}

func TestUserProvidedCertificatesSupportRepair(t *testing.T) {
	c, _ := planLoopbackCluster(t, lab.ClusterOptions{})
	// Externally issued leaf certificates, and no CA key.
	var addrs []netip.Addr
	for _, a := range c.Agents {
		addrs = append(addrs, a.Host.IP)
	}
	issued, err := pki.OpenMachine(c.PKI, c.Operator.Path("issued"), c.Naming, addrs, 0)
	lab.NoError(t, err)
	files := issued.Files()
	for name, from := range map[string]string{"server.crt": files.ServerCert, "server.key": files.ServerKey, "peer.crt": files.PeerCert, "peer.key": files.PeerKey} {
		err = errors.Join(err, os.Link(from, filepath.Join(c.PKI, name)))
	}
	lab.NoError(t, errors.Join(err, os.Remove(filepath.Join(c.PKI, "ca.key")), os.Remove(filepath.Join(c.PKI, "peer-ca.key"))))
	c.Start(c.Agents...)
	w, before := c.StartWriter(), c.WaitHealthy()
	target := c.FindAgent(before.Members[0])
	target.WipeDisk()
	target.Start()
	waitForReplacement(t, c, before, 0)
	w.WaitAndVerify()
}
