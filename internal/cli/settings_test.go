package cli

import (
	"context"
	"fmt"
	"os"
	"path/filepath"
	"testing"

	"github.com/urfave/cli/v3"
)

func TestConfigKeySetsOnlyFlagsWithSameMeaning(t *testing.T) {
	path := filepath.Join(t.TempDir(), "config.yaml")
	text := "timeout: 4s\noperation-timeout: 1h\nsize: auto\ndata-dir: /agent\ndev-size: 5\n"
	if err := os.WriteFile(path, []byte(text), 0o600); err != nil {
		t.Fatal(err)
	}
	for _, test := range []struct{ command, flag, want string }{
		{"doctor", "timeout", "4s"}, {"restore", "timeout", "1h0m0s"}, {"endpoints", "timeout", "5m0s"}, {"dev", "size", "5"}, {"dev", "data-dir", ""},
	} {
		root, got := Root(), "not run"
		root.Command(test.command).Action = func(_ context.Context, cmd *cli.Command) error {
			got = fmt.Sprint(cmd.Value(test.flag))
			return nil
		}
		if err := root.Run(t.Context(), []string{"quorate", test.command, "--config", path}); err != nil || got != test.want {
			t.Errorf("%s --%s = %q, %v; want %q", test.command, test.flag, got, err, test.want)
		}
	}
}
