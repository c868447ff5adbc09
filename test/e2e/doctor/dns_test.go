//go:build lab

package doctor_test

import (
	"fmt"
	"testing"

	"github.com/quorate-io/quorate/internal/doctor"
	"github.com/quorate-io/quorate/test/lab"
)

func TestDoctorReportsMisnamedSRVRecords(t *testing.T) {
	f := newFixture(t, 3)
	f.startClusterWithDNS()
	for _, names := range [][2]string{
		{"_client._tcp." + zone, "_peer._tcp." + zone},
		{"_etcd_client._tcp." + zone, "_etcd_server._tcp." + zone},
		{clientSRV + "." + zone, peerSRV + "." + zone},
		{"_etcd-client._udp." + zone, "_etcd-peer._tcp." + zone},
	} {
		f.knot.DeleteRecords(clientSRV, "SRV")
		f.knot.DeleteRecords(peerSRV, "SRV")
		f.waitForFindings("srv-missing", "--endpoints", srvZone)
		f.knot.SetRecords(names[0], "SRV", formatSRVValues(lab.ClientPort, 0, 1, 2)...)
		f.knot.SetRecords(names[1], "SRV", formatSRVValues(lab.PeerPort, 0, 1, 2)...)
		f.publishFix(f.waitForFindings("srv-misnamed", "--endpoints", srvZone).requireText(names[:]...).requireMark(doctor.Pass, "there is one cluster"))
		f.waitForFindings("", "--endpoints", srvZone).requireMark(doctor.Pass, "SRV records and members match")
		f.knot.DeleteRecords(names[0], "SRV")
		f.knot.DeleteRecords(names[1], "SRV")
	}
}

func TestDoctorReportsKubernetesPortNames(t *testing.T) {
	f := newFixture(t, 3)
	s := f.planSRVCluster()
	f.knot.SetRecords("_client._tcp."+zone, "SRV", formatSRVValues(lab.ClientPort, 0, 1, 2)...)
	f.knot.SetRecords("_peer._tcp."+zone, "SRV", formatSRVValues(lab.PeerPort, 0, 1, 2)...)
	s.Members[0].Start()
	s.Members[0].Process.WaitForOutput("no such host")
	for _, args := range [][]string{{"--endpoints", srvZone}, {"--etcd-config", writeEnvFile(s.Members[0])}} {
		f.waitForFindings("srv-misnamed", args...).requireText("rename client to etcd-client, peer to etcd-server")
	}
}

func TestDoctorReportsMistypedRecords(t *testing.T) {
	f := newFixture(t, 3)
	f.startClusterWithDNS()
	correctValue := "0 0 2379 " + hostName(2) + "."
	f.knot.SetRecords("alias."+zone, "CNAME", hostName(2)+".")
	for _, c := range []struct{ record, codes, substring string }{
		{correctValue + zone + ".", "srv-bad-record", correctValue},
		{"0 2379 0 " + hostName(2) + ".", "srv-bad-record", correctValue},
		{"0 0 2379 etcd-2.", "srv-bad-record", correctValue},
		{"0 0 2379 " + hostName(2) + ":2379.", "srv-bad-record", correctValue},
		{"0 0 2379 " + f.hosts[2].IP.String() + ".", "srv-bad-record", "an address as its target"},
		{"0 0 2379 etcd-${count.index}." + zone + ".", "srv-bad-record", "template"},
		{"0 0 2380 " + hostName(2) + ".", "wrong-port", correctValue},
		{"0 0 2379 alias." + zone + ".", "srv-alias", "is a CNAME"},
	} {
		f.knot.SetRecords(clientSRV, "SRV", append(formatSRVValues(lab.ClientPort, 0, 1), c.record)...)
		f.waitForFindings(c.codes, "--endpoints", srvZone).requireText(c.substring)
	}
	f.publishSRV(0, 1)
	f.waitForFindings("srv-missing-member", "--endpoints", srvZone).requireText(correctValue)
	f.publishSRV(0, 1, 2)

	const secure = "_etcd-client-ssl._tcp." + zone
	f.knot.SetRecords(secure, "SRV", formatSRVValues(lab.ClientPort, 0, 1, 2)...)
	f.waitForFindings("wrong-scheme srv-both-schemes", "--endpoints", srvZone).requireText(clientSRV)
	f.knot.DeleteRecords(secure, "SRV")

	f.knot.SetRecords(hostName(2), "AAAA", f.hosts[2].IP6.String())
	f.waitForFindings("dead-address", "--endpoints", srvZone).requireText(f.hosts[2].IP6.String())
	f.knot.DeleteRecords(hostName(2), "AAAA")

	f.knot.SetRecordsWithTTL(hostName(2), "A", 86400, f.hosts[2].IP.String())
	f.knot.SetNegativeTTL(3600)
	f.waitForFindings("dns-long-ttl dns-long-negative-ttl", "--endpoints", srvZone).requireText(hostName(2))
	f.knot.SetNegativeTTL(5)

	f.knot.SetRecords(hostName(2), "A", f.hosts[1].IP.String())
	f.waitForFindings("srv-same-address", "--endpoints", srvZone).requireText(hostName(1), hostName(2))

	f.knot.Stop()
	f.waitForFindings("dns-failed", "--endpoints", srvZone)
}

func TestDoctorReportsCachedNegativeAnswer(t *testing.T) {
	f := newFixture(t, 3)
	f.publishAddresses()
	f.publishSRV(0, 1, 2)
	f.knot.SetNegativeTTL(600)
	f.knot.DeleteRecords(hostName(1), "A")
	f.StartUnmanaged(f.hosts, lab.UnmanagedOptions{})
	f.startCachingResolver()
	f.waitForFindings("dns-no-address", "--endpoints", srvZone).requireText("go on denying a new record")
	f.knot.SetRecords(hostName(1), "A", f.hosts[1].IP.String())
	f.waitForFindings("dns-stale-cache", "--endpoints", srvZone).requireText("gives none for "+hostName(1), "gives "+f.hosts[1].IP.String())
}

func TestDoctorReportsStaleCachedSRVSet(t *testing.T) {
	f := newFixture(t, 4)
	f.startClusterWithDNS()
	f.knot.SetRecordsWithTTL(peerSRV, "SRV", 300, formatSRVValues(lab.PeerPort, 0, 1, 3)...)
	f.startCachingResolver()
	f.waitForFindings("srv-stale-target srv-missing-member", "--endpoints", srvZone)
	f.publishSRV(0, 1, 2)
	f.waitForFindings("dns-stale-cache", "--endpoints", srvZone).requireText(peerSRV, hostName(3))
}

func TestDoctorReportsStaleHostsFileEntry(t *testing.T) {
	f := newFixture(t, 4)
	f.startClusterWithDNS()
	f.operator.SetHosts(fmt.Sprintf("# old block\n%s %s\n# new block\n%s %[2]s\n", f.hosts[3].IP, hostName(1), f.hosts[1].IP))
	f.waitForFindings("hosts-file-stale", "--endpoints", srvZone).requireText("gives "+f.hosts[3].IP.String(), "off line 4 of /etc/hosts")
}

func TestDoctorReportsLocalhostInSearchDomain(t *testing.T) {
	f := newFixture(t, 1)
	f.publishAddresses()
	f.knot.SetRecords("localhost."+zone, "A", f.hosts[0].IP.String())
	settings := f.operator.WriteFile("etcd.env", "ETCD_NAME=solo\n")
	f.requireNoFindings("--etcd-config", settings)
	f.operator.SetResolvConf(fmt.Sprintf("nameserver %s\nsearch %s\n", f.knot.Host.IP, zone))
	f.operator.ClearHosts()
	f.waitForFindings("dns-localhost", "--etcd-config", settings).requireText("through the search domain " + zone)
}
