package doctor

import (
	"slices"

	"github.com/coreos/go-semver/semver"

	"github.com/quorate-io/quorate/internal/cluster"
)

var (
	versionSkew    = &findingCode{id: "version-skew", meaning: "Members run different minor versions. One apart is an unfinished upgrade; etcd supports no more."}
	versionHazard  = &findingCode{id: "version-hazard", meaning: "etcd 3.5.0 to 3.5.2 can lose committed writes in a crash."}
	versionUpgrade = &findingCode{id: "version-upgrade", meaning: "The release is past its end of life, or must be patched before the next minor version."}
)

var versionChecks = []check{
	{"members run one safe version", []*findingCode{versionSkew, versionHazard, versionUpgrade}, checkVersions},
}

func checkVersions(topo *topology, result *checkResult) {
	var (
		versions []*semver.Version
		evidence []safeText
	)
	for _, n := range topo.nodes {
		if version, err := semver.NewVersion(n.version); err == nil && version.Major == 3 {
			versions, evidence = append(versions, version), append(evidence, safeSprintf("%v runs %v", topo.formatNodeLabel(n), n.version))
		}
	}
	if len(versions) == 0 {
		result.skip("no member gave its version")
		return
	}
	if n := findFirst(topo.nodes, func(n *node) bool { return n.clusterVersion != "" && n.clusterVersion != "not_decided" }); n != nil {
		evidence = append(evidence, safeSprintf("the cluster's version, by which clients choose their API, is %v", n.clusterVersion))
	}
	semver.Sort(versions)
	result.detail = safeSprintf("%v", slices.Compact(mapSlice(versions, (*semver.Version).String)))
	oldest, newest := versions[0], versions[len(versions)-1]
	reportVersionSkew(result, oldest, newest)
	switch minPatch := int64(cluster.MinUpgradeVersion(int(oldest.Minor)).Patch); {
	case slices.ContainsFunc(versions, func(version *semver.Version) bool { return version.Minor == 5 && version.Patch <= 2 }):
		result.addFinding(versionHazard, Error, "etcd 3.5.0 to 3.5.2 can lose committed writes in a crash").
			addFixNote("Move the members, one at a time, to %v or a later patch.", cluster.MinUpgradeVersion(5))
	case oldest.Minor < 5:
		result.addFinding(versionUpgrade, Info, "etcd 3.%v is past its end of life", oldest.Minor).addFixNote("Take a snapshot, and upgrade one minor version at a time.")
	case oldest.Patch < minPatch:
		severity := Info
		if newest.Minor > oldest.Minor {
			severity = Warning
		}
		result.addFinding(versionUpgrade, severity, "going from %v straight to 3.%v is not safe", oldest, oldest.Minor+1).
			addFixNote("First move every member to 3.%v.%v or a later patch.", oldest.Minor, minPatch)
	}
	for _, f := range result.findings {
		for _, line := range evidence {
			f.addEvidence("%v", line)
		}
	}
}

func reportVersionSkew(result *checkResult, oldest, newest *semver.Version) {
	switch gap := newest.Minor - oldest.Minor; {
	case gap > 1:
		result.addFinding(versionSkew, Error, "members run 3.%v and 3.%v, and etcd cannot skip a minor version", oldest.Minor, newest.Minor).
			addFixNote("Bring every member to 3.%v first, and go on from there one minor version at a time.", oldest.Minor+1)
	case gap == 1:
		result.addFinding(versionSkew, Warning, "an upgrade from 3.%v to 3.%v is unfinished", oldest.Minor, newest.Minor).
			addFixNote("Move the other members to %v, one at a time.", newest)
	}
}
