package platforms_test

import (
	"context"
	"fmt"
	"log/slog"
	"net"
	"net/http"
	"net/http/httptest"
	"net/netip"
	"os"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/quorate-io/quorate/internal/cloud"
	"github.com/quorate-io/quorate/internal/cloud/cloudfake"
	"github.com/quorate-io/quorate/internal/cloud/platforms"
	"github.com/quorate-io/quorate/internal/cloud/volume"
	"github.com/quorate-io/quorate/internal/cluster"
)

// TestMain ensures that no SDK points at a real service, even between tests.
func TestMain(m *testing.M) {
	notFoundServer := httptest.NewServer(http.NotFoundHandler())
	defer notFoundServer.Close()
	for _, kind := range cloudfake.Kinds {
		for _, variable := range kind.Env(notFoundServer.Listener.Addr().String(), notFoundServer.Listener.Addr().String()) {
			name, value, _ := strings.Cut(variable, "=")
			_ = os.Setenv(name, value)
		}
	}
	m.Run()
}

// fixture wraps one fake cloud. The SDKs read the environment, so tests that use it cannot run in parallel.
type fixture struct {
	*cloudfake.Cloud
	t        *testing.T
	api      string
	hosts    sync.Map // by machine number
	lastAddr netip.Addr

	connections atomic.Int32
}

// forEachCloud runs test as a subtest for every cloud.
func forEachCloud(t *testing.T, test func(t *testing.T, f *fixture)) {
	t.Helper()
	for _, kind := range cloudfake.Kinds {
		t.Run(kind.Name, func(t *testing.T) { test(t, newFixture(t, kind)) })
	}
}

func newFixture(t *testing.T, kind cloudfake.Kind) *fixture {
	f := &fixture{Cloud: cloudfake.New(kind), t: t, lastAddr: netip.MustParseAddr("10.0.0.0")}
	f.OnDeviceChange = func(machine int, _, device string, present bool) {
		if h, ok := f.hosts.Load(machine); ok {
			h.(*fakeHost).devices.Store(device, present)
		}
	}
	server := httptest.NewUnstartedServer(f.Cloud)
	server.Config.ConnState = func(_ net.Conn, state http.ConnState) {
		if state == http.StateNew {
			f.connections.Add(1)
		}
	}
	server.Start()
	t.Cleanup(server.Close)
	f.api = server.Listener.Addr().String()
	return f
}

// machine is a fake machine whose agent has opened the platform.
type machine struct {
	cloud.Machines
	cluster.Instance
	number        int
	volumeManager *volume.Manager
	host          *fakeHost
	dir           string
	log           *logBuffer
}

func (f *fixture) launchMachine(m cloudfake.Machine) (number int, addr netip.Addr) {
	f.lastAddr = f.lastAddr.Next()
	m.Addr = f.lastAddr
	return f.Launch(m), m.Addr
}

func (f *fixture) startMachine(peers string, m cloudfake.Machine) *machine {
	f.t.Helper()
	started := &machine{host: &fakeHost{}, dir: f.t.TempDir(), log: &logBuffer{}}
	started.number, _ = f.launchMachine(m)
	f.hosts.Store(started.number, started.host)
	metadata := httptest.NewServer(f.NewMetadataHandler(started.number))
	f.t.Cleanup(metadata.Close)
	for _, variable := range f.Env(f.api, metadata.Listener.Addr().String()) {
		name, value, _ := strings.Cut(variable, "=")
		f.t.Setenv(name, value)
	}
	calls := f.CallCount()
	machines, volumeManager, err := platforms.Open(peers, f.Volumes)
	requireNoError(f.t, err)
	started.Machines, started.volumeManager = machines, volumeManager.(*volume.Manager)
	started.volumeManager.Host = started.host
	started.Instance, err = machines.DescribeSelf(f.t.Context())
	requireNoError(f.t, err)
	if started.Zone != m.Zone || started.Addr != f.lastAddr || started.ID == "" || f.CallCount() != calls {
		f.t.Fatalf("after %d API calls, DescribeSelf for the machine in %s at %v returned %+v", f.CallCount()-calls, m.Zone, f.lastAddr, started.Instance)
	}
	return started
}

func (f *fixture) startMachineInZone(zoneIndex int) *machine {
	f.t.Helper()
	return f.startMachine(f.ByTag, cloudfake.Machine{Zone: f.Zones[zoneIndex]})
}

func requireNoError(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func waitUntil(t *testing.T, description string, condition func() bool) {
	t.Helper()
	for deadline := time.Now().Add(time.Minute); !condition(); time.Sleep(5 * time.Millisecond) {
		if time.Now().After(deadline) {
			t.Fatalf("timed out after a minute waiting for %s", description)
		}
	}
}

// fakeHost is an in-memory volume.Host with devices and one mount.
type fakeHost struct {
	devices sync.Map
	mounted string
	// uuidSuffix is appended to each UUID, to simulate other volumes that reuse the same device names.
	uuidSuffix string
}

func (h *fakeHost) HasDevice(device string) bool {
	present, _ := h.devices.Load(device)
	return present == true
}

func (h *fakeHost) IsMounted(device, _ string) bool { return h.mounted == device }
func (h *fakeHost) ReadFileSystemUUID(_ context.Context, device string) string {
	return device + h.uuidSuffix
}
func (h *fakeHost) Unmount(context.Context, string) error { h.mounted = ""; return nil }

func (h *fakeHost) PrepareFileSystem(_ context.Context, v volume.Volume) error {
	if !h.HasDevice(v.Device) || h.mounted != "" {
		return fmt.Errorf("preparing %s, which is absent, or while %q is mounted", v.Device, h.mounted)
	}
	return nil
}

func (h *fakeHost) Mount(_ context.Context, device, _ string) error {
	h.mounted = device
	return nil
}

type logBuffer struct {
	mu   sync.Mutex
	text strings.Builder
}

func (l *logBuffer) Write(p []byte) (int, error) {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.text.Write(p)
}

func (l *logBuffer) contains(text string) bool {
	l.mu.Lock()
	defer l.mu.Unlock()
	return strings.Contains(l.text.String(), text)
}

func (m *machine) claimVolume(ctx context.Context, preferred cluster.VolumeID) (cluster.VolumeID, error) {
	ctx, cancel := context.WithTimeout(ctx, time.Minute)
	defer cancel()
	return m.volumeManager.Claim(ctx, m.dir, preferred, slog.New(slog.NewTextHandler(m.log, nil)))
}

// requireClaimWaitsFor fails the test unless Claim logs reason, and cancels the claim when it does.
func (m *machine) requireClaimWaitsFor(t *testing.T, reason string) {
	t.Helper()
	m.log = &logBuffer{}
	log := m.log
	ctx, cancel := context.WithCancel(t.Context())
	defer cancel()
	go func() {
		for ctx.Err() == nil && !log.contains(reason) {
			time.Sleep(5 * time.Millisecond)
		}
		cancel()
	}()
	if id, err := m.claimVolume(ctx, ""); err == nil || !m.log.contains(reason) {
		t.Fatalf("Claim returned %q, %v, and did not wait for %q:\n%s", id, err, reason, &m.log.text)
	}
}
