package messages

import (
	"encoding/json"
	"errors"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/quorate-io/quorate/internal/cluster"
	"github.com/quorate-io/quorate/internal/reason"
)

// listCodes returns the value of each Code constant in the source of package reason.
func listCodes(t *testing.T) []reason.Code {
	t.Helper()
	paths, err := filepath.Glob("../../reason/*.go")
	if err != nil || len(paths) == 0 {
		t.Fatalf("cannot list the files of package reason: %v", err)
	}
	declaration := regexp.MustCompile(`\w+\s+Code = "([^"]*)"`)
	var codes []reason.Code
	for _, path := range paths {
		source, err := os.ReadFile(path)
		if err != nil {
			t.Fatal(err)
		}
		for _, match := range declaration.FindAllSubmatch(source, -1) {
			codes = append(codes, reason.Code(match[1]))
		}
	}
	return codes
}

func TestCatalogHasOneTemplateForEachCode(t *testing.T) {
	codes := listCodes(t)
	for i, code := range codes {
		if slices.Contains(codes[:i], code) {
			t.Errorf("two constants have the code %q", code)
		}
		if catalog[code] == "" {
			t.Errorf("code %q has no template", code)
		}
	}
	templateCount := 0
	for _, part := range parts {
		templateCount += len(part)
	}
	if templateCount != len(codes) {
		t.Errorf("there are %d templates for %d codes", templateCount, len(codes))
	}
}

func TestTemplatesUseOnlyKnownPlaceholders(t *testing.T) {
	args := reason.Args{Member: "m", Other: "o", Machine: "a", ID: "i", Name: "n", Version: "v", Required: "r", Detail: "d"}
	causes := slices.Repeat([]reason.Reason{reason.External("cause")}, 3)
	for code, template := range catalog {
		r := code.With(args, causes...)
		os.Expand(template, func(name string) string {
			if expand(r, name) == "" {
				t.Errorf("the template of %q has the unknown placeholder %q", code, name)
			}
			return ""
		})
		if text := Render(r); text == "" || strings.Contains(text, "$") {
			t.Errorf("code %q renders as %q", code, text)
		}
		// A report from another agent may lack any argument or cause.
		Render(code.New())
	}
}

func TestRenderCombinesCauses(t *testing.T) {
	a, b, c := reason.External("a"), reason.External("b"), reason.External("costs $1")
	for want, r := range map[string]reason.Reason{
		"":                  reason.None,
		"a":                 reason.List.New(a, reason.None),
		"a and b":           reason.List.New(a, b),
		"a, b and costs $1": reason.List.New(a, b, c),
		"a; b":              reason.Join(a, reason.None, b),
		"a (b)":             reason.WithDetail.New(a, b),
		"from-next-release": reason.Code("from-next-release").New(a),
	} {
		if got := Render(r); got != want {
			t.Errorf("got %q, want %q", got, want)
		}
	}
}

func TestExpandInflectsNoun(t *testing.T) {
	for count, noun := range []string{"voters", "voter", "voters"} {
		if got, want := expand(reason.Healthy.With(reason.Args{Count: count}), "count:voter"), strconv.Itoa(count)+" "+noun; got != want {
			t.Errorf("got %q, want %q", got, want)
		}
	}
}

func TestAsErrorKeepsCode(t *testing.T) {
	if err := AsError(reason.None); err != nil {
		t.Errorf("AsError(None) = %v, want nil", err)
	}
	if typed, isTyped := errors.AsType[Error](AsError(reason.NoQuorum.New())); !isTyped || typed.Reason.Code != reason.NoQuorum {
		t.Errorf("got %+v, want code %s", typed, reason.NoQuorum)
	}
}

func TestAddTextMatchesDecodedCause(t *testing.T) {
	original := &cluster.Report{
		Cause: reason.Removing.With(reason.Args{Member: "etcd-1"}, reason.UnresponsiveFor.With(reason.Args{Duration: time.Minute})),
		DNS:   cluster.DNS{Blocker: reason.External("denied")}, Maintenance: cluster.Maintenance{StartBlockerCause: reason.External("no binary")},
	}
	var decoded cluster.Report
	text, err := json.Marshal(AddText(original))
	if err := errors.Join(err, json.Unmarshal(text, &decoded)); err != nil {
		t.Fatal(err)
	}
	if decoded.Reason == "" || decoded.Reason != Render(decoded.Cause) || decoded.DNS.Error != "denied" || decoded.Maintenance.StartBlocker != "no binary" {
		t.Errorf("the report %s lacks the text of a cause", text)
	}
	if original.Reason != "" {
		t.Error("AddText modified its argument")
	}
}
