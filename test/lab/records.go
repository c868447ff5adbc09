package lab

import (
	"context"
	"fmt"
	"slices"
	"strings"
	"time"

	clientv3 "go.etcd.io/etcd/client/v3"
)

// ListMembers returns the member list that etcd on machine a reports.
func (c *Cluster) ListMembers(a *Agent) (list *clientv3.MemberListResponse) {
	c.t.Helper()
	client := c.Operator.NewEtcdClient(c.TLS, c.Endpoint(a))
	defer client.Close()
	WaitUntil(c.t, "the member list of "+a.Host.Name, func() (err error) {
		ctx, cancel := context.WithTimeout(context.Background(), 3*time.Second)
		defer cancel()
		list, err = client.MemberList(ctx)
		return err
	})
	return list
}

// CheckDNSRecords compares the records in knot with etcd's member list, and with the machine on which each member
// actually responds.
func (c *Cluster) CheckDNSRecords(knot *Knot) {
	c.t.Helper()
	status := c.WaitHealthy()
	addressType, ssl := "A", "-ssl"
	if c.Operator.IP.Is6() {
		addressType = "AAAA"
	}
	if c.TLS == nil {
		ssl = ""
	}
	want := map[string][]string{}
	for slot := range 7 {
		want[fmt.Sprintf("etcd-%d %s", slot, addressType)] = nil
	}
	for _, member := range status.Members {
		list := c.ListMembers(c.FindAgent(member))
		if len(list.Members) != len(status.Members) {
			c.t.Fatalf("etcd lists %v, and status:\n%s", list.Members, status.Text())
		}
		for _, m := range list.Members {
			if m.ID != list.Header.MemberId {
				continue
			}
			for key, port := range map[string]int{"_etcd-server" + ssl: 2380, "_etcd-client" + ssl: 2379, "_quorate": 2382} {
				want[key+"._tcp SRV"] = append(want[key+"._tcp SRV"], fmt.Sprintf("0 1 %d %s.%s", port, m.Name, c.Naming.Domain))
			}
			want[m.Name+" "+addressType] = []string{member.Machine}
			want["etcd-server "+addressType] = append(want["etcd-server "+addressType], member.Machine)
			if record := knot.Lookup("_quorate."+c.Naming.Domain, "TXT"); len(record) != 1 || !strings.Contains(record[0], fmt.Sprintf("cluster=%x", list.Header.ClusterId)) {
				c.t.Errorf("the cluster record is %v", record)
			}
		}
	}
	for key, values := range want {
		name, recordType, _ := strings.Cut(key, " ")
		slices.Sort(values)
		if got := knot.Lookup(name+"."+c.Naming.Domain, recordType); !slices.Equal(got, values) {
			c.t.Errorf("%s is %v, want %v", key, got, values)
		}
	}
}
