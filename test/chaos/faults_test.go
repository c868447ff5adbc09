//go:build lab

package chaos_test

import (
	"fmt"
	"path/filepath"
	"slices"
	"strings"
	"syscall"

	"github.com/quorate-io/quorate/test/lab"
)

// fault is a failure to inject. apply injects it on a machine and returns a function that undoes it. Any process that
// it stopped is restarted after the undo.
type fault struct {
	name  string
	apply func(*lab.Agent) (undo func())
}

func withoutUndo(apply func(*lab.Agent)) func(*lab.Agent) func() {
	return func(a *lab.Agent) func() { apply(a); return func() {} }
}

// transientFaults returns the faults that lose no disk, so quorum can be regained after any number of them.
func (c *campaign) transientFaults() []fault {
	suspendWith := func(send func(*lab.Process, syscall.Signal)) func(*lab.Agent) func() {
		return func(a *lab.Agent) func() {
			process := a.Process
			send(process, syscall.SIGSTOP)
			return func() { send(process, syscall.SIGCONT) }
		}
	}
	return []fault{
		{"killed", withoutUndo(func(a *lab.Agent) { a.Host.Kill() })},
		{"power cut", func(a *lab.Agent) func() { a.Host.PowerOff(); return a.Host.Reconnect }},
		{"terminated", withoutUndo(func(a *lab.Agent) { a.Process.Signal(syscall.SIGTERM) })},
		{"etcd killed", withoutUndo(func(a *lab.Agent) { a.Process.SignalChildren(syscall.SIGKILL) })},
		{"frozen", func(a *lab.Agent) func() { a.Host.Freeze(); return a.Host.Unfreeze }},
		{"agent frozen", suspendWith((*lab.Process).Signal)},
		{"etcd frozen", suspendWith((*lab.Process).SignalChildren)},
		{"partitioned", func(a *lab.Agent) func() { return c.lab.Partition(c.splitHosts(a)) }},
		{"outbound blocked", func(a *lab.Agent) func() {
			group, others := c.splitHosts(a)
			return c.lab.BlockTraffic(group, others, lab.PeerPort, 2382)
		}},
		{"inbound blocked", func(a *lab.Agent) func() {
			group, others := c.splitHosts(a)
			return c.lab.BlockTraffic(others, group, lab.PeerPort, 2382)
		}},
		{"delayed", func(a *lab.Agent) func() { return a.Host.Throttle(100 + c.random.IntN(400)) }},
		{"disk full", c.fillDisk},
		{"DNS outage", func(*lab.Agent) func() { c.knot.Host.Disconnect(); return c.knot.Host.Reconnect }},
		{"replace", withoutUndo(func(*lab.Agent) { c.startCommand("replace", fmt.Sprint("etcd-", c.random.IntN(clusterSize))) })},
		{"pause", withoutUndo(func(*lab.Agent) { c.startCommand("pause") })},
		{"restart", withoutUndo(func(*lab.Agent) { c.startCommand("restart") })},
		{"defrag", withoutUndo(func(*lab.Agent) { c.startCommand("defrag") })},
		{"scale up", withoutUndo(func(*lab.Agent) { c.startCommand("scale", "7") })},
	}
}

// splitHosts returns the host of a, with at most one other random host, as group, and the remaining hosts as others.
func (c *campaign) splitHosts(a *lab.Agent) (group, others []*lab.Host) {
	secondIndex := c.random.IntN(2 * len(c.Agents))
	for i, other := range c.Agents {
		if other == a || i == secondIndex {
			group = append(group, other.Host)
		} else {
			others = append(others, other.Host)
		}
	}
	return group, others
}

// startCommand runs a quorate command in the background. The command may be rejected or time out.
func (c *campaign) startCommand(args ...string) {
	c.commands = append(c.commands, c.StartCLI(append(args, "--yes", "--timeout", "3s")...))
}

// Each machine's data directory is a small tmpfs that only that machine sees.
const diskSizeOption = "size=1g"

func (c *campaign) fillDisk(a *lab.Agent) func() {
	used := strings.Fields(a.Host.MustRun("df", "--output=used", "-k", a.DataDir))[1]
	if used == "0" {
		used = "4" // a size of 0 means no limit
	}
	a.Host.Run("mount", "-o", "remount,size="+used+"k", a.DataDir) // fails if more data was written since df ran
	return func() { a.Host.MustRun("mount", "-o", "remount,"+diskSizeOption, a.DataDir) }
}

func wipeDisk(a *lab.Agent) {
	a.Host.Kill()
	a.Host.MustRun("find", a.DataDir, "-mindepth", "1", "-delete")
}

func (c *campaign) moveDisk(from, to *lab.Agent) {
	stagingPath := filepath.Join(c.lab.Dir, "transit")
	from.Host.Kill()
	from.Host.MustRun("cp", "-a", "--sparse=always", from.DataDir, stagingPath)
	wipeDisk(from)
	wipeDisk(to)
	to.Host.MustRun("cp", "-a", stagingPath+"/.", to.DataDir)
	to.Host.MustRun("rm", "-r", stagingPath)
	to.Start()
}

// chooseLosses picks the faults that remove a member or its disk. They either start a round or occur once within it. No
// round can permanently lose a majority of the voters.
func (c *campaign) chooseLosses(members, spares []*lab.Agent) (immediate []injection, delayed []fault) {
	c.random.Shuffle(len(members), func(i, j int) { members[i], members[j] = members[j], members[i] })
	wiped := fault{"wiped", withoutUndo(wipeDisk)}
	moved := fault{"disk moved", withoutUndo(func(a *lab.Agent) { c.moveDisk(a, spares[slices.Index(members, a)]) })}
	switch c.random.IntN(8) {
	case 0:
		return []injection{{wiped, members[0]}, {wiped, members[1]}}, nil
	case 1:
		return []injection{{moved, members[0]}, {moved, members[1]}}, nil
	case 2:
		return []injection{{moved, members[0]}}, nil
	case 3, 4:
		return nil, []fault{wiped}
	case 5:
		return nil, []fault{{"scale down", withoutUndo(func(*lab.Agent) { c.startCommand("scale", "3") })}}
	}
	return nil, nil
}
