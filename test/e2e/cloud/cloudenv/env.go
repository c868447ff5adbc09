// Package cloudenv runs real agents in the lab, against fakes of one cloud and its DNS service.
package cloudenv

import (
	"net/http"
	"slices"
	"strconv"
	"sync"

	"github.com/quorate-io/quorate/internal/admin"
	"github.com/quorate-io/quorate/internal/cloud/cloudfake"
	"github.com/quorate-io/quorate/internal/dns/dnsfake"
	"github.com/quorate-io/quorate/test/lab"
)

// The DNS zone, and its identifiers in Route 53 and Cloud DNS.
const (
	Zone        = "example.test"
	HostedZone  = "Z0LAB"
	ManagedZone = "lab"
)

const apiPort, metadataPort = 8080, 8081

// Env is one fake cloud account. Its Cluster's Agents are the instances that have not been terminated.
type Env struct {
	*lab.Cluster
	Lab   *lab.Lab
	Cloud *cloudfake.Cloud
	DNS   *dnsfake.API

	t      lab.TB
	api    *lab.Host
	argv   []string
	writer *lab.Writer

	mu        sync.Mutex
	instances map[int]*Instance
}

// Instance is a cloud instance, with its own metadata service and its own /dev.
type Instance struct {
	*lab.Agent
	Number int
	Zone   int
}

// New returns an Env without instances. flags come last on each agent's command line. Agents discover each other by tag
// unless flags contains --peers.
func New(t lab.TB, kind cloudfake.Kind, flags ...string) *Env {
	l := lab.New(t)
	e := &Env{Lab: l, Cloud: cloudfake.New(kind), t: t, api: l.AddHost("api"), instances: map[int]*Instance{}}
	e.Cluster = l.PlanCluster(lab.ClusterOptions{Size: 1})
	e.Agents = nil

	var dnsURL string
	switch kind.Name {
	case cloudfake.AWS.Name:
		e.DNS, dnsURL = dnsfake.NewRoute53(HostedZone, Zone), "route53://"+HostedZone
	case cloudfake.GCE.Name:
		e.DNS, dnsURL = dnsfake.NewCloudDNS(cloudfake.Project, ManagedZone, Zone), "clouddns://"+cloudfake.Project+"/"+ManagedZone
	default:
		e.DNS, dnsURL = dnsfake.NewDigitalOcean(Zone), "digitalocean://"+Zone
	}
	mux := http.NewServeMux()
	mux.Handle("/", e.Cloud)
	for _, path := range []string{"/2013-04-01/", "/dns/v1/", "/v2/domains/"} {
		mux.Handle(path, e.DNS)
	}
	e.Cloud.OnDeviceChange = e.setDeviceAttached
	e.serveHTTP(e.api, apiPort, mux)
	t.Cleanup(e.Cloud.Close)

	e.argv = slices.Concat([]string{lab.BuildQuorate(t), "agent", "--domain", e.Naming.Domain, "--pki", e.PKI, "--dns", dnsURL}, flags)
	if !slices.Contains(flags, "--peers") {
		e.argv = append(e.argv, "--peers", kind.ByTag)
	}
	return e
}

func (e *Env) serveHTTP(h *lab.Host, port uint16, handler http.Handler) {
	server, listener := &http.Server{Handler: handler}, h.Listen(port)
	go func() { _ = server.Serve(listener) }()
	e.t.Cleanup(func() { _ = server.Close() })
}

// AddInstance creates an instance in the zone with index zone, and does not start its agent.
func (e *Env) AddInstance(zone int) *Instance {
	e.mu.Lock()
	name := "instance" + strconv.Itoa(len(e.instances))
	e.mu.Unlock()
	h := e.Lab.AddHost(name)
	h.MustRun("sh", "-ec", privateDevScript)
	h.Env = e.Cloud.Env(e.api.Addr(apiPort), h.Addr(metadataPort))
	i := &Instance{Agent: &lab.Agent{Host: h, DataDir: h.Path("data")}, Zone: zone}
	i.Argv = slices.Concat(e.argv, []string{"--data-dir", i.DataDir})
	i.Number = e.Cloud.Launch(cloudfake.Machine{Zone: e.Cloud.Zones[zone], Addr: h.IP})
	e.serveHTTP(h, metadataPort, e.Cloud.NewMetadataHandler(i.Number))
	e.mu.Lock()
	e.instances[i.Number] = i
	e.mu.Unlock()
	e.setAgents(append(e.Agents, i.Agent))
	return i
}

// LaunchInstances creates an instance in each of zones, and then starts their agents.
func (e *Env) LaunchInstances(zones ...int) []*Instance {
	var launched []*Instance
	for _, zone := range zones {
		launched = append(launched, e.AddInstance(zone))
	}
	for _, i := range launched {
		i.Start()
	}
	return launched
}

// PowerOffInstance powers off i, and then sets its state in the cloud API to state.
func (e *Env) PowerOffInstance(i *Instance, state cloudfake.State) {
	i.Host.PowerOff()
	i.Unmount()
	e.Cloud.SetState(i.Number, state)
	e.setAgents(slices.DeleteFunc(e.Agents, func(a *lab.Agent) bool { return a == i.Agent }))
}

// Unmount unmounts the data directory, as a reboot does. The agent must have exited.
func (i *Instance) Unmount() {
	i.Host.MustRun("sh", "-c", `! mountpoint -q "$0" || umount "$0"`, i.DataDir)
}

func (e *Env) setAgents(agents []*lab.Agent) {
	if e.Agents = agents; e.writer != nil && len(agents) > 0 {
		e.writer.SetEndpoints(e.Endpoints()...)
	}
}

// StartWriter starts a Writer whose endpoints follow the current set of instances.
func (e *Env) StartWriter() *lab.Writer {
	e.writer = e.Cluster.StartWriter()
	return e.writer
}

// FindInstance returns the instance of member m, or nil if it has none.
func (e *Env) FindInstance(m admin.MemberStatus) *Instance {
	e.mu.Lock()
	defer e.mu.Unlock()
	for _, i := range e.instances {
		if i.Host.IP.String() == m.Machine {
			return i
		}
	}
	return nil
}

// WaitForMembers waits until the cluster is fully healthy, with the given numbers of members and spares, all on running
// instances.
func (e *Env) WaitForMembers(members, spares int) admin.Status {
	e.t.Helper()
	return e.WaitForStatus(strconv.Itoa(members)+" members and "+strconv.Itoa(spares)+" spares", func(status admin.Status) bool {
		isTerminated := func(m admin.MemberStatus) bool {
			i := e.FindInstance(m)
			return i == nil || !slices.Contains(e.Agents, i.Agent)
		}
		// The cause counts the spares that have reported to the leader's agent.
		sparesMatch := lab.HasSpares(status, spares)
		return lab.IsFullyHealthy(status) && len(status.Members) == members && sparesMatch && !slices.ContainsFunc(status.Members, isTerminated)
	})
}
