package doctor

import (
	"cmp"
	"slices"
	"time"
)

var (
	alarmCorrupt = &findingCode{id: "alarm-corrupt", meaning: "etcd has found a member's data to differ, and refuses writes."}
	alarmNoSpace = &findingCode{id: "alarm-no-space", hides: []*findingCode{quotaNear, fragmented}, meaning: "A database has reached its quota, and all members refuse writes."}
	quotaNear    = &findingCode{id: "quota-near", hides: []*findingCode{fragmented}, meaning: "A database has used over 80% of its quota."}
	fragmented   = &findingCode{id: "fragmented", meaning: "Over half of a database file, and over 100 MiB, is free space."}
	diskSlow     = &findingCode{id: "disk-slow", meaning: "Over 1% of a member's disk syncs since its start took longer than etcd advises, or than a heartbeat."}
)

var storageChecks = []check{
	{"no alarm is raised", []*findingCode{alarmCorrupt, alarmNoSpace}, checkAlarms},
	{"the database has room", []*findingCode{quotaNear, fragmented}, checkDatabaseSize},
	{"disks are fast enough", []*findingCode{diskSlow}, checkDiskLatency},
}

const (
	minReclaimableBytes = 100 << 20
	// minSyncCount prevents the few slow syncs at a member's startup from dominating the percentile.
	minSyncCount = 500
	// These are the bounds of etcd's histogram buckets just above its default heartbeat interval, and just above the 10
	// ms and 25 ms that its FAQ recommends for the WAL and the database.
	heartbeatThreshold  = 128 * time.Millisecond
	slowFsyncThreshold  = 16 * time.Millisecond
	slowCommitThreshold = 32 * time.Millisecond
)

// filterMeasuredNodes returns the nodes that reported their status or their metrics.
func (topo *topology) filterMeasuredNodes() []*node {
	return filterSlice(topo.nodes, func(n *node) bool { return n.status != nil || n.metrics != nil })
}

// databaseSizes returns sizes in bytes. Before etcd 3.6 only the metrics include the quota.
func (n *node) databaseSizes() (size, inUse, quota int64) {
	status, metrics := cmp.Or(n.status, &Status{}), cmp.Or(n.metrics, &Metrics{})
	return cmp.Or(status.Size, metrics.Size), cmp.Or(status.SizeInUse, metrics.SizeInUse), cmp.Or(status.Quota, metrics.Quota)
}

func (topo *topology) addSizeEvidence(f *Finding, n *node) {
	size, inUse, quota := n.databaseSizes()
	f.addEvidence("%v has a file of %v with %v in use, and a quota of %v", topo.formatNodeLabel(n), formatMiB(size), formatMiB(inUse), formatMiB(quota))
}

func checkAlarms(topo *topology, result *checkResult) {
	if len(topo.filterMeasuredNodes()) == 0 {
		result.skip(noMembers)
	}
	var alarms []Alarm
	for _, n := range topo.nodes {
		for _, port := range n.ports {
			alarms = appendUnique(alarms, port.Alarms...)
		}
	}
	corrupt := filterSlice(alarms, func(a Alarm) bool { return !a.NoSpace })
	if len(corrupt) > 0 {
		f := result.addFinding(alarmCorrupt, Error, "etcd has found corrupt data, and refuses writes").addEvidence("the CORRUPT alarm is raised").
			addFixNote("The alarm may name a healthy member, since the leader assumes that its own data is correct.").
			addFixNote("Replace only a member that the finding %v names. To compare a large database, raise --hash-limit.", dataDiverged.id)
		if topo.Managed {
			f.addFixNote("The agents clear the alarm once the member that it names has gone. If that member is healthy, clear the alarm yourself.")
		}
		f.addFixNote("Once all hold the same data:")
		for _, m := range topo.members {
			if slices.Contains(corrupt, Alarm{MemberID: m.ID}) {
				f.addEvidence("it names %v", m.formatLabel())
			}
		}
		f.addFixStep("%v alarm disarm", topo.formatEtcdctl())
	}
	if slices.ContainsFunc(alarms, func(a Alarm) bool { return a.NoSpace }) {
		f := result.addFinding(alarmNoSpace, Error, "a database has reached its quota, so writes fail with \"database space exceeded\"").addEvidence("the NOSPACE alarm is raised")
		topo.adviseCompaction(f, topo.filterMeasuredNodes())
		switch {
		case topo.Managed:
			f.addFixNote("The agents clear the alarm once every member has room.")
		case len(corrupt) > 0:
			f.addFixNote("Disarming clears every alarm, so leave that to the fix of %v.", alarmCorrupt.id)
		default:
			f.addFixStep("%v alarm disarm", topo.formatEtcdctl())
		}
	}
}

func (topo *topology) adviseCompaction(f *Finding, nodes []*node) {
	revision := safeText("REVISION")
	if n := findFirst(topo.nodes, func(n *node) bool { return n.status != nil }); n != nil {
		revision = safeSprintf("%v", n.status.Revision)
	}
	f.addFixNote("This drops old revisions, and no keys. If the database stays full, delete keys or raise --quota-backend-bytes.")
	if topo.Managed {
		f.addFixNote("By default the agents keep an hour of history, and 10 minutes once the database is full. To drop it all now:")
	} else {
		f.addFixNote("Unless a client compacts, as Kubernetes does, also set --auto-compaction-retention=1h.")
	}
	f.addFixStep("%v compact --physical %v", topo.formatEtcdctl(), revision)
	topo.adviseDefrag(f, nodes)
}

func (topo *topology) adviseDefrag(f *Finding, nodes []*node) {
	for _, n := range nodes {
		topo.addSizeEvidence(f, n)
	}
	if topo.Managed {
		f.addFixNote("The agents defragment one member at a time when that is worth it. To have it done now:").addFixStep("%v", topo.formatQuorateCommand("defrag"))
		return
	}
	f.addFixNote("Each member stops serving while it defragments, so do one at a time:")
	for _, n := range nodes {
		f.addFixStep("%v defrag --command-timeout=5m", topo.formatEtcdctlForNode(n))
	}
}

func checkDatabaseSize(topo *topology, result *checkResult) {
	var (
		nearQuota, needDefrag []*node
		largest               int64
	)
	for _, n := range topo.filterMeasuredNodes() {
		size, inUse, quota := n.databaseSizes()
		if quota > 0 && size > quota/5*4 {
			nearQuota = append(nearQuota, n)
		}
		if inUse > 0 && size-inUse > max(inUse, minReclaimableBytes) {
			needDefrag = append(needDefrag, n)
		}
		if size > largest {
			largest, result.detail = size, safeSprintf("%v of %v", formatMiB(size), formatMiB(quota))
		}
	}
	if largest == 0 {
		result.skip(noMembers)
	}
	if len(nearQuota) > 0 {
		topo.adviseCompaction(result.addFinding(quotaNear, Warning, "the database is close to its quota, at which all writes stop"), nearQuota)
	}
	if len(needDefrag) > 0 {
		topo.adviseDefrag(result.addFinding(fragmented, Warning, "most of the database file is free space, which counts against the quota"), needDefrag)
	}
}

// computeP99 returns the limit of the bucket that holds the 99th percentile, or twice the last limit if no bucket does.
func (h Histogram) computeP99() (limit time.Duration) {
	for _, bucket := range h.Buckets {
		if limit = bucket.Limit; bucket.Count*100 >= h.Count*99 {
			return limit
		}
	}
	return 2 * limit
}

func checkDiskLatency(topo *topology, result *checkResult) {
	nodes := filterSlice(topo.nodes, func(n *node) bool { return n.metrics != nil && n.metrics.Fsync.Count >= minSyncCount })
	if len(nodes) == 0 {
		result.skip("no member's metrics show %v syncs yet", minSyncCount)
		return
	}
	result.detail = safeSprintf("99%% of syncs within %v", slices.Max(mapSlice(nodes, func(n *node) time.Duration { return n.metrics.Fsync.computeP99() })))
	for _, n := range nodes {
		fsync, commit := n.metrics.Fsync.computeP99(), n.metrics.Commit.computeP99()
		slowCommits := n.metrics.Commit.Count >= minSyncCount && commit > slowCommitThreshold
		var f *Finding
		switch {
		case fsync > heartbeatThreshold:
			f = result.addFinding(diskSlow, Warning, "the disk of %v is slow enough to cause elections", topo.formatNodeLabel(n))
		case fsync > slowFsyncThreshold || slowCommits:
			f = result.addFinding(diskSlow, Info, "the disk of %v is slower than etcd advises", topo.formatNodeLabel(n))
		default:
			continue
		}
		f.addEvidence("99%% of its %v log syncs took up to %v, and of its database commits up to %v", n.metrics.Fsync.Count, fsync, commit).
			addFixNote("Give etcd an SSD of its own. Until then, raise --heartbeat-interval and --election-timeout on every member.")
	}
}
