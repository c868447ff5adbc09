// Package cloudfake fakes the clouds' machines, volumes and metadata services for tests. Each fake is written from its
// cloud's published documentation, shares no code with the platform package that calls it, and rejects the requests
// that the cloud would reject.
package cloudfake

import (
	"fmt"
	"net/http"
	"net/netip"
	"slices"
	"sync"
	"time"
)

// Names of the cluster's resources in every fake.
const (
	Project = "lab-project"
	Group   = "etcd"
	// Token is the only credential that the APIs accept. The metadata services return it.
	Token = "lab-token"
	// Hook is the termination hook that Quorate must complete. UnrelatedHook belongs to other software.
	Hook          = "quorate-leave"
	UnrelatedHook = "ship-logs"

	tagKey, tagValue = "quorate-cluster", "etcd"
)

// Kind is one of the clouds.
type Kind struct {
	Name string
	// Zones lists three zones in one region, if the cloud has zones, and then one zone in another region.
	Zones []string
	// ByTag and ByGroup are values for --peers, and Volumes is one for --volumes. Not every cloud has groups.
	ByTag, ByGroup, Volumes string
	// Env returns the environment variables that point a process at the API and at its machine's metadata service. api
	// and metadata are each host:port.
	Env func(api, metadata string) []string

	newAPIHandler      func(c *Cloud) http.Handler
	newMetadataHandler func(c *Cloud, machine int) http.Handler
	devicePath         func(v Volume) string
}

// Kinds lists every cloud.
var Kinds = []Kind{AWS, GCE, DigitalOcean}

// State is a machine's lifecycle state.
type State int

// The states. An Unlisted machine is running, but is omitted from every listing.
const (
	Running State = iota
	Stopped
	Terminated
	Unlisted
)

// Machine is an instance or a Droplet.
type Machine struct {
	Number int
	// Name is used by Compute Engine, where a machine may reuse the name of a terminated one.
	Name, Zone string
	Addr       netip.Addr
	// Foreign means that the machine neither has the cluster's tag nor is in its group.
	Foreign bool
	State   State

	preemptedAt time.Time
	// terminating is set when the group selects the machine for termination. hooks is set when the lifecycle hooks
	// start to wait.
	terminating bool
	hooks       []string
}

// Volume is a block device.
type Volume struct {
	Number int
	Zone   string
	// Foreign means that the volume lacks the cluster's tag. Shared means that it allows several attachments.
	Foreign, Shared, Used bool
	// BackingDevice is the device that backs the volume. It is passed to OnDeviceChange.
	BackingDevice string
	// AttachedTo is the number of the machine that the volume is attached to, or zero.
	AttachedTo int

	// deviceName is the attachment's name. pending is true until an attach or detach has taken effect.
	deviceName         string
	pending, detaching bool
}

// inventory is the resources that listings return.
type inventory struct {
	machines []Machine
	volumes  []Volume
}

// Cloud is one account. It serves the cloud's API as an http.Handler.
type Cloud struct {
	Kind
	// OnDeviceChange is called when a device is added to or removed from a machine. Set it before the first request.
	OnDeviceChange func(machine int, backing, link string, present bool)

	handler http.Handler

	mu sync.Mutex
	inventory
	lastNumber int
	desired    int
	// jobs are the attachments and detachments so far, by number.
	jobs []*job
	faults
}

// job is an attachment or a detachment, which Google calls an operation and DigitalOcean an action.
type job struct {
	number  int
	done    chan struct{}
	failure string
}

// New returns an account with an empty group.
func New(kind Kind) *Cloud {
	c := &Cloud{Kind: kind, lastNumber: 1000, OnDeviceChange: func(int, string, string, bool) {}}
	c.visibleMachines = map[netip.Addr][]int{}
	c.handler = kind.newAPIHandler(c)
	return c
}

func (c *Cloud) withLock(fn func()) {
	c.mu.Lock()
	defer c.mu.Unlock()
	fn()
}

func (c *Cloud) findMachine(number int) *Machine {
	if i := slices.IndexFunc(c.machines, func(m Machine) bool { return m.Number == number }); i >= 0 {
		return &c.machines[i]
	}
	return nil
}

func (c *Cloud) findVolume(number int) *Volume {
	if i := slices.IndexFunc(c.volumes, func(v Volume) bool { return v.Number == number }); i >= 0 {
		return &c.volumes[i]
	}
	return nil
}

// Launch adds m and returns its number.
func (c *Cloud) Launch(m Machine) int {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.lastNumber++
	if m.Number = c.lastNumber; m.Name == "" {
		m.Name = fmt.Sprint("etcd-", m.Number)
	}
	c.machines = append(c.machines, m)
	return m.Number
}

// SetDesired sets the capacity of the group, in each region.
func (c *Cloud) SetDesired(n int) { c.withLock(func() { c.desired = n }) }

// SetState sets the state of machine. Termination detaches its volumes.
func (c *Cloud) SetState(machine int, state State) {
	c.withLock(func() {
		c.findMachine(machine).State = state
		for i, v := range c.volumes {
			if v.AttachedTo == machine && state == Terminated {
				c.clearAttachment(&c.volumes[i])
			}
		}
	})
}

// Preempt sends machine a spot or preemption notice.
func (c *Cloud) Preempt(machine int) {
	c.withLock(func() { c.findMachine(machine).preemptedAt = time.Now() })
}

// ScaleIn makes the auto-scaling group select machine for termination. The hooks start to wait transitionDelay after
// the notice.
func (c *Cloud) ScaleIn(machine int) {
	c.withLock(func() { c.findMachine(machine).terminating = true })
	time.AfterFunc(transitionDelay, func() { c.withLock(func() { c.findMachine(machine).hooks = []string{Hook, UnrelatedHook} }) })
}

// IsHookCompleted reports whether the lifecycle action of hook has been completed for machine.
func (c *Cloud) IsHookCompleted(machine int, hook string) (completed bool) {
	c.withLock(func() {
		completed = c.findMachine(machine).hooks != nil && !slices.Contains(c.findMachine(machine).hooks, hook)
	})
	return completed
}

// AddVolume adds v and returns its number.
func (c *Cloud) AddVolume(v Volume) int {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.lastNumber++
	v.Number = c.lastNumber
	c.volumes = append(c.volumes, v)
	return v.Number
}

// DeleteVolume destroys a volume.
func (c *Cloud) DeleteVolume(number int) {
	c.withLock(func() { c.volumes = slices.DeleteFunc(c.volumes, func(v Volume) bool { return v.Number == number }) })
}

// ListAttachedVolumes returns the numbers of the volumes that are attached to machine, including pending attachments.
func (c *Cloud) ListAttachedVolumes(machine int) (attached []int) {
	c.withLock(func() {
		for _, v := range c.volumes {
			if v.AttachedTo == machine {
				attached = append(attached, v.Number)
			}
		}
	})
	return attached
}

// Close makes all later API calls fail, and stops calls to OnDeviceChange.
func (c *Cloud) Close() {
	c.SetDown(true)
	c.withLock(func() { c.OnDeviceChange = func(int, string, string, bool) {} })
}

// transitionDelay is the time from an attach or detach request until it takes effect.
const transitionDelay = 150 * time.Millisecond

func (c *Cloud) attach(v *Volume, machine int, deviceName string) *job {
	v.AttachedTo, v.deviceName = machine, deviceName
	return c.startTransition(v, func(v *Volume) { c.OnDeviceChange(v.AttachedTo, v.BackingDevice, c.devicePath(*v), true) })
}

func (c *Cloud) detach(v *Volume) *job {
	v.detaching = true
	return c.startTransition(v, c.clearAttachment)
}

func (c *Cloud) clearAttachment(v *Volume) {
	c.OnDeviceChange(v.AttachedTo, v.BackingDevice, c.devicePath(*v), false)
	v.AttachedTo, v.deviceName, v.detaching = 0, "", false
	v.Used = v.Used || c.Name == "gce" // Compute Engine records detachments itself
}

func (c *Cloud) startTransition(v *Volume, effect func(*Volume)) *job {
	j, number, attachedTo := c.newJob(), v.Number, v.AttachedTo
	v.pending = true
	time.AfterFunc(transitionDelay, func() {
		c.withLock(func() {
			if v := c.findVolume(number); v != nil {
				if v.pending = false; v.AttachedTo == attachedTo {
					effect(v)
				}
			}
			close(j.done)
		})
	})
	return j
}

func (c *Cloud) newJob() *job {
	c.jobs = append(c.jobs, &job{number: len(c.jobs) + 1, done: make(chan struct{})})
	return c.jobs[len(c.jobs)-1]
}

func (j *job) isDone() bool {
	select {
	case <-j.done:
		return true
	default:
		return false
	}
}

// NewMetadataHandler returns the metadata service of machine. Faults injected into the API do not affect it.
func (c *Cloud) NewMetadataHandler(machine int) http.Handler {
	handler := c.newMetadataHandler(c, machine)
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		c.withLock(func() { handler.ServeHTTP(w, r) })
	})
}
