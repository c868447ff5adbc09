package srv_test

import (
	"regexp"
	"strings"
	"testing"

	"github.com/quorate-io/quorate/internal/fuzztest"
	"github.com/quorate-io/quorate/srv"
)

func FuzzList(f *testing.F) {
	// Lists are pasted into commands and manifests.
	shellSafePattern := regexp.MustCompile(`^[a-z0-9_.,:/%\[\]-]+$`)
	fuzztest.FuzzText(f, func(t *testing.T, text string) {
		list, err := srv.Parse(text)
		if err != nil {
			if strings.Contains(text, "@") && strings.Contains(err.Error(), `"`) {
				t.Fatalf("the error quotes what may be a password: %v", err)
			}
			return
		}
		reparsed, err := srv.Parse(list.Strings()...)
		if err != nil || reparsed.String() != list.String() || len(reparsed.Fixed) != len(list.Fixed) || !shellSafePattern.MatchString(list.String()) {
			t.Fatalf("%q round-tripped to %q, %v", list, reparsed, err)
		}
	}, "srv://Etcd.Example.Test./prod", "https://a.test:2379/, b_1.test. 192.0.2.1:1", "http://[fe80::1%25eth0]:1,fe80::1%eth0,[::1]", "https://root:secret@a.test")
}
