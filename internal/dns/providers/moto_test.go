//go:build lab

package providers_test

import (
	"testing"

	"github.com/aws/aws-sdk-go-v2/aws"
	api "github.com/aws/aws-sdk-go-v2/service/route53"
	"github.com/aws/aws-sdk-go-v2/service/route53/types"

	"github.com/quorate-io/quorate/internal/cloud/sdk"
	"github.com/quorate-io/quorate/internal/cluster"
	"github.com/quorate-io/quorate/internal/dns"
	"github.com/quorate-io/quorate/internal/dns/dnstest"
	"github.com/quorate-io/quorate/test/lab"
)

// motoProvider skips the compare-and-swap cases, which moto cannot check: it accepts every conflicting write.
type motoProvider struct{ dns.Provider }

func (motoProvider) CanCompareAndSwap() bool { return false }

func TestRoute53OnMoto(t *testing.T) {
	host := lab.NewLoopback(t).AddHost("moto")
	host.Start("moto", lab.CondaBinaryPath(t, "moto_server", "moto_server"), "-H", host.IP.String(), "-p", "5000")
	setSDKEndpoints(t, "http://"+host.Addr(5000))
	cfg, err := sdk.LoadAWSConfig(t.Context())
	if err != nil {
		t.Fatal(err)
	}
	cfg.Retryer = func() aws.Retryer { return aws.NopRetryer{} }
	createZone := func(reference string, vpc *types.VPC) (provider dns.Provider) {
		lab.WaitUntil(t, "a hosted zone", func() error {
			zone, err := api.NewFromConfig(cfg).CreateHostedZone(t.Context(), &api.CreateHostedZoneInput{
				Name: aws.String(zoneName), CallerReference: &reference, VPC: vpc, HostedZoneConfig: &types.HostedZoneConfig{PrivateZone: vpc != nil, Comment: &reference},
			})
			if err == nil {
				provider = openProvider(t, "route53://"+*zone.HostedZone.Id)
			}
			return err
		})
		return provider
	}
	public := createZone("public", nil)
	private := createZone("private", &types.VPC{VPCId: aws.String("vpc-1"), VPCRegion: types.VPCRegionEuWest1})
	dnstest.RunSuite(t, motoProvider{private}, zoneName)

	// The listing spans several pages, in moto's order, and must include nothing from the private zone with the same
	// name.
	z := dnstest.Zone{T: t, Provider: public, Domain: zoneName}
	z.AssertSets(z.NewSet("host.every-type", cluster.TypeA))
	var unrelatedSets []cluster.RecordSet
	for _, name := range generateUnrelatedNames(800) {
		unrelatedSets = append(unrelatedSets, dnstest.NewSet(name, cluster.TypeA, "198.51.100.1"))
	}
	z.MustApply(nil, unrelatedSets...)
	z.MustApply(nil, append(buildClusterSets(zoneName, "192.0.2.1", "192.0.2.2", "192.0.2.3"), unrelatedSets[25])...)
}
