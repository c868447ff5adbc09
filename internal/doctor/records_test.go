package doctor

import (
	"strings"
	"testing"
)

func TestRecordWithPortZeroGetsDefaultPort(t *testing.T) {
	for i, want := range []string{"2379", "2379", "2380", "2380"} {
		domain := NewDomain("example.test", "", RolePeer)
		set := domain.Sets[i]
		set.Cached = Answer[SRV]{Reply: Found, Records: []SRV{{Target: "m1.example.test"}}}
		report := Diagnose(&Facts{Domains: []*Domain{domain}})
		if f := findFirst(report.Findings, func(f *Finding) bool { return f.kind == srvBadRecord }); f == nil || !strings.Contains(f.Fix, "SRV 0 0 "+want+" m1") {
			t.Errorf("want port %s for %s, got:\n%s", want, set.Name, report.Text())
		}
	}
}
