package cli

import (
	"slices"
	"strings"
	"testing"
)

func TestCheckOSSupportRejectsOnlyMemberCommands(t *testing.T) {
	var rejected []string
	for _, cmd := range newCommands() {
		paths := [][]string{{"quorate", cmd.Name}}
		for _, sub := range cmd.Commands {
			paths = append(paths, []string{"quorate", cmd.Name, sub.Name})
		}
		for _, path := range paths {
			if err := checkOSSupport("linux", path); err != nil {
				t.Error(err)
			}
			if checkOSSupport("darwin", path) != nil {
				rejected = append(rejected, strings.Join(path[1:], " "))
			}
		}
	}
	if want := []string{"dev", "agent", "adopt member", "adopt undo"}; !slices.Equal(rejected, want) {
		t.Errorf("commands rejected on macOS: got %q, want %q", rejected, want)
	}
}
