//go:build lab

package guides

import (
	"testing"

	"github.com/quorate-io/quorate/internal/cloud/cloudfake"
	"github.com/quorate-io/quorate/test/e2e/cloud/cloudenv"
)

func TestVolumesGuideMountsVolume(t *testing.T) {
	t.Parallel()
	f := cloudenv.New(t, cloudfake.AWS)
	f.Cloud.SetDesired(3)
	var machines []*machine
	for zone := range 3 {
		f.AddVolume(zone)
		m := newMachine(t, f.AddInstance(zone).Host)
		m.copyTo(f.PKI, "/etc/quorate/pki", m)
		machines = append(machines, m)
	}
	for _, m := range machines {
		m.startCommand("volumes.md: quorate agent", "example.org", cloudenv.Zone, "Z0123456789", cloudenv.HostedZone)
	}
	f.WaitForMembers(3, 0)
	machines[0].runScript("mountpoint /var/lib/quorate")
}
