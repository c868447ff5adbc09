package dev

import (
	"net/netip"
	"strings"
	"testing"

	"github.com/quorate-io/quorate/internal/admin"
)

func TestInstructionsTargetOneFollowerForAnyDirName(t *testing.T) {
	h := &workDir{dir: "/home/skill"}
	var status admin.Status
	for addr, role := range map[string]admin.Role{"127.0.0.11": admin.RoleLeader, "127.0.0.12": admin.RoleFollower, "127.0.0.13": admin.RoleFollower} {
		h.machines = append(h.machines, machine{addr: netip.MustParseAddr(addr), dir: string(role)})
		status.Members = append(status.Members, admin.MemberStatus{Machine: addr, Role: role})
	}
	if text := h.formatInstructions("quorate", status); strings.Count(text, "kill -9 $(cat follower/pid)") != 1 || strings.Contains(text, "leader/pid") {
		t.Error(text)
	}
}
