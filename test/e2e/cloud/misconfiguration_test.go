//go:build lab

package cloud_test

import (
	"fmt"
	"slices"
	"strings"
	"testing"

	"github.com/quorate-io/quorate/internal/cloud/cloudfake"
	"github.com/quorate-io/quorate/internal/reason"
	"github.com/quorate-io/quorate/test/e2e/cloud/cloudenv"
	"github.com/quorate-io/quorate/test/lab"
)

// writeConfig writes an agent configuration file with the additional lines, and returns its --config flag.
func (f fixture) writeConfig(i *cloudenv.Instance, lines ...string) string {
	text := fmt.Sprintf("domain: %s\npki: %s\ndata-dir: %s\n%s\n", f.Naming.Domain, f.PKI, i.DataDir, strings.Join(lines, "\n"))
	return "--config=" + i.Host.WriteFile("config.yaml", text)
}

func (f fixture) assertCommandOutput(i *cloudenv.Instance, code int, text string, args ...string) {
	f.t.Helper()
	result := i.Host.Run(append([]string{lab.BuildQuorate(f.t)}, args...)...)
	if result.Code != code || !strings.Contains(result.Stdout+result.Stderr, text) {
		f.t.Errorf("want status %d and %q, got %v", code, text, result)
	}
}

func TestPeersAndVolumesMisconfigurationIsReported(t *testing.T) {
	forEachCloud(t, func(t *testing.T, kind cloudfake.Kind) {
		f := newFixture(t, kind)
		i, peers := f.AddInstance(0), "peers: "+kind.ByTag
		assertDoctorOutput := func(code int, text string, lines ...string) {
			t.Helper()
			f.assertCommandOutput(i, code, text, "doctor", "--timeout=1m", f.writeConfig(i, lines...))
		}
		f.assertCommandOutput(i, 2, "has none: give 1, 3, 5 or 7", "agent", f.writeConfig(i, peers, "size: auto"))
		assertDoctorOutput(1, "is not among the 0 that --peers lists", peers+"-typo")
		f.AddVolume(3)
		assertDoctorOutput(1, "no volume in "+kind.Zones[0], peers, "volumes: "+kind.Volumes)
		f.AddVolume(0)
		assertDoctorOutput(0, "pass         the platform lists this machine", peers, "volumes: "+kind.Volumes)
		if attached := f.Cloud.ListAttachedVolumes(i.Number); len(attached) > 0 {
			t.Errorf("the doctor attached %v", attached)
		}
		permission := map[string]string{"aws": "ec2:DescribeInstances", "gce": "compute.instances.list", "digitalocean": "droplet:read"}[kind.Name]
		f.Cloud.DenyPermission(permission)
		assertDoctorOutput(1, permission, peers)
		f.Cloud.DenyPermission("")

		i.Argv[slices.Index(i.Argv, kind.ByTag)] += "-typo"
		i.Start()
		i.Process.WaitForLoggedCause(reason.SelfNotListed)
	})
}

func TestStatusAcceptsAgentConfig(t *testing.T) {
	t.Parallel()
	f := newFixture(t, cloudfake.AWS)
	i := f.LaunchInstances(0, 1, 2)[0]
	f.WaitForMembers(3, 0)
	f.assertCommandOutput(i, 0, "3 voters", "status", f.writeConfig(i, "peers: "+cloudfake.AWS.ByTag+"&region=eu-west-1,us-east-2"))
}
