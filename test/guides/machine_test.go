//go:build lab

package guides

import (
	"path/filepath"
	"strings"
	"testing"

	"github.com/quorate-io/quorate/test/lab"
)

// privateDirsScript gives a host, in its mount namespace, a private copy of each directory that a guide writes to. The
// quorate user can execute the programs, and the home directory looks like a checkout after `make build`.
const privateDirsScript = `
programs=$1 checkout=$2
mkdir .layers .lib .local && chmod 755 .lib .local && mount -t tmpfs tmpfs .layers
overlay() {
	layer=$PWD/.layers$1
	mkdir -p "$layer"/{old,new,work} && chmod 755 "$layer/new" && mount --rbind "$1" "$layer/old"
	mount -t overlay overlay -o "lowerdir=$1,upperdir=$layer/new,workdir=$layer/work" "$1"
}
overlay /etc
for file in resolv.conf hosts nsswitch.conf; do mount --bind ".layers/etc/old/$file" "/etc/$file"; done
overlay /usr/bin
mount --bind .lib /var/lib
mount --bind .local /usr/local/bin
mkdir /var/lib/programs && mount --bind -o ro "$programs" /var/lib/programs
rm -rf /etc/quorate /etc/kubernetes && mkdir -p /etc/quorate /etc/systemd/system
ln -sf /var/lib/programs/{quorate,etcdctl} "$checkout/test/guides/testdata/systemctl" /usr/bin/
ln -s /var/lib/programs bin && ln -s "$checkout/deploy" deploy
`

// machine is a host that a reader of the guides is logged in to, as root.
type machine struct {
	*lab.Host
	t *testing.T
}

func newMachine(t *testing.T, h *lab.Host) *machine {
	m := &machine{Host: h, t: t}
	h.Env = append(h.Env, "HOME="+h.Dir, "PATH=/usr/local/bin:/usr/bin:/usr/sbin:/bin:/sbin")
	lab.BuildEtcdctl(t) // built in the same directory as quorate
	m.runScript(privateDirsScript, filepath.Dir(lab.BuildQuorate(t)), RepositoryRoot())
	return m
}

// installPrograms adds programs to the PATH.
func (m *machine) installPrograms(programs ...string) {
	m.runScript(`ln -s "$@" /usr/local/bin/`, programs...)
}

// writeFile writes text to path in the machine's mount namespace.
func (m *machine) writeFile(path, text string) { m.runScript(`printf %s "$2" >"$1"`, path, text) }

// copyTo copies a file or directory to the machines in others, overwriting existing files.
func (m *machine) copyTo(from, to string, others ...*machine) {
	stagingPath := m.Path(".parcel")
	m.runScript(`rm -rf "$2" && cp -R "$1" "$2"`, from, stagingPath)
	for _, other := range others {
		other.runScript(`mkdir -p "$(dirname "$2")" && cp -RT "$1" "$2"`, stagingPath, to)
	}
}

// startSystemd starts the fake systemd without starting any service.
func (m *machine) startSystemd() { m.Start("systemd", "systemctl", "init").WaitForOutput("ready") }

// fixture is the network in the docs' examples: machines from 10.0.0.1, an admin's workstation, and the DNS server for
// example.org at 10.0.0.53.
type fixture struct {
	*lab.Lab
	t           *testing.T
	machines    []*machine
	workstation *machine
	dns         *machine
}

// newFixture creates the machines and copies a new TSIG key to each. It does not start a DNS server.
func newFixture(t *testing.T, machineCount int) *fixture {
	f := &fixture{Lab: lab.NewExample(t), t: t}
	for _, h := range f.AddHosts("machine", machineCount) {
		f.machines = append(f.machines, newMachine(t, h))
	}
	f.workstation, f.dns = newMachine(t, f.AddHost("workstation")), newMachine(t, f.DNS())
	f.dns.runCommand("rfc2136.md: tsig-keygen")
	f.dns.copyTo("/etc/quorate/tsig.key", "/etc/quorate/tsig.key", f.machines...)
	return f
}

const zoneFile = "$TTL 5\n@ SOA ns1 hostmaster 1 60 60 600 1\n@ NS ns1\nns1 A 10.0.0.53\n"

const knotServerConfig = `server:
  listen: 0.0.0.0@53
  rundir: /var/lib
  udp-workers: 1
  tcp-workers: 2
database:
  storage: /var/lib
template:
  - id: default
    storage: /var/lib
log:
  - target: stderr
    any: info
`

// startKnot serves the zone with the guide's settings for Knot.
func (f *fixture) startKnot() {
	secret := strings.TrimSpace(f.dns.runScript(`grep secret /etc/quorate/tsig.key | cut -d'"' -f2`))
	f.dns.writeFile("/var/lib/example.org.zone", zoneFile)
	f.dns.writeFile("knot.conf", knotServerConfig+strings.Replace(FindBlockText(f.t, "rfc2136.md", "update-owner"), "BASE64", secret, 1))
	f.dns.Start("knot", "knotd", "--config", "knot.conf").WaitForOutput("loaded, serial")
}

// With recursion and validation disabled, BIND queries no other server.
const bindServerConfig = `options { directory "/var/lib/bind"; pid-file none; session-keyfile none; recursion no; dnssec-validation no; };
controls {};
`

// startBIND serves the zone with the guide's settings for BIND.
func (f *fixture) startBIND() {
	f.dns.runScript("mkdir -p /var/lib/bind /etc/bind && chown root: /etc/bind && cp /etc/quorate/tsig.key /etc/bind/quorate.key")
	f.dns.writeFile("/var/lib/bind/example.org", zoneFile)
	f.dns.writeFile("/etc/bind/lab.conf", bindServerConfig+FindBlockText(f.t, "rfc2136.md", "update-policy"))
	f.dns.Start("bind", "named", "-g", "-n", "1", "-c", "/etc/bind/lab.conf").WaitForOutput(" running\n")
}

// installUnit prepares a machine that has its certificates and settings for `systemctl enable`.
func (m *machine) installUnit() {
	m.startSystemd()
	m.runCommand("monitoring.md: bin/quorate")
	m.runCommand("monitoring.md: quorate.service")
	m.runCommand("monitoring.md: quorate.sysusers")
	m.runCommand("monitoring.md: systemd-sysusers")
	m.runCommand("rfc2136.md: chown")
}

// waitHealthy waits until `quorate status` on the workstation reports three healthy voters.
func (f *fixture) waitHealthy() {
	f.t.Helper()
	f.workstation.retryScript("quorate status --endpoints srv://etcd.example.org --pki pki | grep '^Healthy: 3 voters'")
}

// etcdctlCommand is etcdctl with the admin's certificate and the endpoints of all members.
const etcdctlCommand = "etcdctl --cacert pki/ca.crt --cert pki/client.crt --key pki/client.key --endpoints 10.0.0.1:2379,10.0.0.2:2379,10.0.0.3:2379 "
