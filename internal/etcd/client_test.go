package etcd_test

import (
	"context"
	"fmt"
	"slices"
	"testing"
	"time"

	"github.com/quorate-io/quorate/internal/cluster"
	"github.com/quorate-io/quorate/internal/etcd"
	"github.com/quorate-io/quorate/test/lab"
)

// A name would make the agents mistake an initial member that starts late for one whose disk was rolled back.
func TestListMembersOmitsNameOfUnstartedMember(t *testing.T) {
	l := lab.NewLoopback(t)
	unmanaged := l.PlanUnmanaged(l.AddHosts("m", 3), lab.UnmanagedOptions{})
	unmanaged.Members[0].Start()
	unmanaged.Members[1].Start()
	client, err := etcd.Dial(cluster.Naming{ClientPort: lab.ClientPort}, unmanaged.Members[0].Host.IP, nil)
	if err != nil {
		t.Fatal(err)
	}
	defer client.Close()
	lab.WaitUntil(t, "only the two running members to have names", func() error {
		ctx, cancel := context.WithTimeout(t.Context(), time.Second)
		defer cancel()
		list, err := client.ListMembers(ctx, 0, true)
		if named := slices.DeleteFunc(slices.Clone(list.Members), func(m cluster.Member) bool { return m.Name == "" }); len(list.Members) != 3 || len(named) != 2 {
			return fmt.Errorf("the members are %v (%w)", list.Members, err)
		}
		return nil
	})
}
