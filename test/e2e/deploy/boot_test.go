//go:build lab

package deploy_test

import (
	"crypto/sha256"
	"encoding/base64"
	"encoding/json"
	"encoding/pem"
	"fmt"
	"maps"
	"net"
	"net/http"
	"net/http/httptest"
	"os"
	"slices"
	"strings"
	"testing"

	"github.com/quorate-io/quorate/internal/admin"
	"github.com/quorate-io/quorate/internal/cloud/cloudfake"
	"github.com/quorate-io/quorate/test/e2e/cloud/cloudenv"
	"github.com/quorate-io/quorate/test/lab"
)

// clouds lists each module's additional inputs, and the script that delivers secrets to its machines.
var clouds = []struct {
	module        string
	kind          cloudfake.Kind
	inputs        variables
	secretsScript string
}{
	{
		"aws", cloudfake.AWS, variables{"zone_id": cloudenv.HostedZone, "subnet_ids": []string{"a", "b", "c"}},
		buildFakeCLIScript("aws", "secretsmanager get-secret-value --secret-id etcd-pki --query SecretString --output text"),
	},
	{
		"google", cloudfake.GCE, variables{"project": cloudfake.Project, "managed_zone": cloudenv.ManagedZone, "zones": cloudfake.GCE.Zones[:3], "subnetwork": "lab"},
		buildFakeCLIScript("gcloud", "secrets versions access latest --secret etcd-pki"),
	},
	{
		"digitalocean", cloudfake.DigitalOcean,
		variables{"zone": cloudenv.Zone, "region": "lab1", "agent_token": cloudfake.Token, "ssh": variables{"keys": []string{"1"}, "from": []string{"192.0.2.1/32"}}},
		"install -D secrets /run/quorate/secrets",
	},
}

// buildFakeCLIScript returns a script that installs a fake of the cloud CLI program, which responds only to request.
func buildFakeCLIScript(program, request string) string {
	return fmt.Sprintf(`printf '#!/bin/sh\n[ "$*" = "%s" ] && cat %%s/secrets\n' "$PWD" | install /dev/stdin /usr/local/sbin/%s`, request, program)
}

// privateSystemScript gives a host private system directories in its mount namespace, so that it can install files. Its
// fake systemctl only logs its arguments.
const privateSystemScript = `
mkdir -p upper/etc upper/usr work/etc work/usr
cp /etc/resolv.conf /etc/hosts upper/etc/
for dir in etc usr; do mount -t overlay overlay -o "lowerdir=/$dir,upperdir=$PWD/upper/$dir,workdir=$PWD/work/$dir" /$dir; done
mount -t tmpfs tmpfs /run
mount -t tmpfs tmpfs /var/lib
ln -sf /proc/self/fd/0 /dev/stdin
printf '#!/bin/sh\necho "$*" >>/run/systemctl.log\n' | install /dev/stdin /usr/local/sbin/systemctl
`

const (
	filesAddr = "127.0.0.1:8443"
	// binaryStub is the file that each machine downloads instead of the 100 MB binary.
	binaryStub = "#!/bin/sh\nexec /run/quorate-binary \"$@\"\n"
)

// moduleOutput is the configuration, startup script and secrets that a module generates for its machines.
type moduleOutput struct{ Config, Script, Secrets string }

// renderModule applies module without the files that need a provider, and returns its output.
func (w workstation) renderModule(module string, values variables) (r moduleOutput) {
	dir := "deploy/terraform/" + module + "/"
	for _, name := range []string{"main.tf", "access.tf", "tests"} {
		lab.NoError(w.t, os.RemoveAll(w.Path(dir+name)))
	}
	w.WriteFile(dir+"machine.tf", "output \"machine\" {\n value = module.machine\n sensitive = true\n}\n")
	w.writeVariables(module, values)
	w.runTofu(module, "init", "-no-color")
	w.runTofu(module, "apply", "-auto-approve", "-no-color")
	lab.NoError(w.t, json.Unmarshal([]byte(w.runTofu(module, "output", "-json", "machine")), &r))
	return r
}

// Each machine runs its module's startup script, and then the command of the installed unit, as the unit's user.
func TestTerraformModulesProduceRunningClusters(t *testing.T) {
	t.Parallel()
	for _, cloud := range clouds {
		for name, inputs := range map[string]variables{"own-disks": {"spares": 1}, "volumes": {"volume_gib": 1}} {
			t.Run(cloud.module+"/"+name, func(t *testing.T) {
				t.Parallel()
				s := cloudenv.New(t, cloud.kind)
				values := variables{
					"domain": "Etcd." + cloudenv.Zone + ".", "name": "etcd", "pki_dir": s.PKI,
					"binary": variables{"url": "https://" + filesAddr + "/quorate", "sha256": fmt.Sprintf("%X", sha256.Sum256([]byte(binaryStub)))},
				}
				maps.Copy(values, cloud.inputs)
				maps.Copy(values, inputs)
				s.Operator.WriteFile("pki/application.key", "for one application only")
				r := newWorkstation(t, s.Lab.AddHost("workstation")).renderModule(cloud.module, values)
				checkSecrets(t, r)

				zones, spares := []int{0, 1, 2, 0}, 1
				if name == "volumes" {
					zones, spares = zones[:3], 0
					for _, zone := range zones {
						s.AddVolume(zone)
					}
				}
				s.Cloud.SetDesired(len(zones))
				var machines []*cloudenv.Instance
				for _, zone := range zones {
					i := s.AddInstance(zone)
					i.Host.WriteFile("secrets", r.Secrets)
					script := i.Host.WriteFile("user-data", r.Script)
					// The second run simulates a reboot.
					bootInstance(t, i, cloud.secretsScript, "bash "+script+"; bash "+script)
					if calls := i.Host.MustRun("cat", "/run/systemctl.log"); calls != "daemon-reload\nenable --now --no-block quorate\n" {
						t.Errorf("unexpected systemctl calls:\n%s", calls)
					}
					machines = append(machines, i)
				}
				for _, i := range machines {
					i.Start()
				}
				checkCluster(t, s, s.WaitForMembers(3, spares), name == "volumes")
			})
		}
	}
}

func checkSecrets(t *testing.T, r moduleOutput) {
	var paths []string
	for line := range strings.Lines(r.Secrets) {
		path, content, _ := strings.Cut(strings.TrimSpace(line), " ")
		plain, err := base64.StdEncoding.DecodeString(content)
		lab.NoError(t, err)
		if paths = append(paths, path); len(plain) > 4 && (strings.Contains(r.Script, content) || strings.Contains(r.Script+r.Config, string(plain))) {
			t.Errorf("%s is in the user data", path)
		}
	}
	if !slices.Contains(paths, "pki/peer-ca.key") || slices.Contains(paths, "pki/client.key") || slices.Contains(paths, "pki/application.key") {
		t.Errorf("the machines get %v", paths)
	}
	if len(r.Script) > 16<<10 {
		t.Errorf("the user data has %d bytes, which exceeds the EC2 limit", len(r.Script))
	}
}

// bootInstance runs the shell scripts secretsScript and userData on i, and configures the agent's command line as the
// installed unit would.
func bootInstance(t *testing.T, i *cloudenv.Instance, secretsScript, userData string) {
	h, mux := i.Host, http.NewServeMux()
	mux.HandleFunc("/quorate", func(w http.ResponseWriter, _ *http.Request) { fmt.Fprint(w, binaryStub) })
	mux.Handle("/", http.FileServer(http.Dir(deployDir+"/systemd")))
	files := httptest.NewUnstartedServer(mux)
	lab.NoError(t, files.Listener.Close())
	lab.NoError(t, h.RunInNetwork(func() (err error) {
		files.Listener, err = net.Listen("tcp", filesAddr)
		return err
	}))
	files.StartTLS()
	defer files.Close()
	ca := h.WriteFile("files.crt", string(pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: files.Certificate().Raw})))
	// The token must come from the file that the module delivers.
	h.Env = append(h.Env, "CURL_CA_BUNDLE="+ca, "DIGITALOCEAN_TOKEN=", "PATH=/usr/local/sbin:/usr/sbin:/usr/bin:/sbin:/bin")
	h.MustRun("sh", "-ec", privateSystemScript+secretsScript+"\ntouch /run/quorate-binary\nmount --bind \"$0\" /run/quorate-binary", lab.BuildQuorate(t))

	h.MustRun("sh", "-ec", userData)
	if result := h.Run("systemd-analyze", "verify", "--man=no", "quorate.service"); result.Code != 0 || strings.Contains(result.Stderr, "quorate.service") {
		t.Errorf("systemd-analyze: %v", result)
	}
	if exposed := h.MustRun("sh", "-c", "find /etc/quorate -perm /077 -type f '(' -name '*.key' -o -name '*.token' -o -name environment ')'; ls /run/quorate/* 2>/dev/null || true"); exposed != "" {
		t.Errorf("others can read %s", exposed)
	}

	unit := map[string]string{}
	for line := range strings.Lines(h.MustRun("sh", "-c", "cat /etc/systemd/system/quorate.service /etc/systemd/system/quorate.service.d/* || true")) {
		key, value, _ := strings.Cut(strings.TrimSpace(line), "=")
		unit[key] = value
	}
	h.MustRun("sh", "-c", strings.TrimPrefix(unit["ExecStartPre"], "+"))
	capabilities := strings.ToLower(strings.NewReplacer("CAP_", "+", " ", ",").Replace(unit["CapabilityBoundingSet"]))
	i.DataDir = "/var/lib/quorate"
	i.Argv = append([]string{
		"setpriv", "--reuid", unit["User"], "--regid", unit["User"], "--clear-groups", "--no-new-privs", "--bounding-set", "-all," + capabilities, "--pdeathsig", "keep",
	}, strings.Fields(unit["ExecStart"])...)
}

func checkCluster(t *testing.T, s *cloudenv.Env, status admin.Status, wantVolumes bool) {
	w := s.StartWriter()
	w.WaitForWrites(5)
	w.Verify()
	for slot, member := range status.Members {
		if got := s.DNS.Lookup(fmt.Sprint("etcd-", slot, ".", s.Naming.Domain), "A"); !slices.Equal(got, []string{member.Machine}) {
			t.Errorf("slot %d is on %s, but its A record is %v", slot, member.Machine, got)
		}
		if mounted := s.FindInstance(member).Host.Run("mountpoint", "-q", "/var/lib/quorate").Code == 0; mounted != wantVolumes {
			t.Errorf("on %s, a volume is mounted: %t", member.Machine, mounted)
		}
	}
}
