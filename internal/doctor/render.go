package doctor

import (
	"fmt"
	"slices"
	"strings"
)

// Text formats the report for a terminal: every claim under its topic, and then the findings.
func (r Report) Text() string {
	var b strings.Builder
	for _, checks := range groupBy(r.Checks, func(c Check) string { return c.Topic }) {
		fmt.Fprintln(&b, checks[0].Topic)
		if !slices.ContainsFunc(checks, func(c Check) bool { return c.Mark != NotChecked }) {
			checks = []Check{{Mark: NotChecked, Claim: strings.Join(appendUnique(nil, mapSlice(checks, func(c Check) string { return c.Detail })...), "; ")}}
		}
		for _, c := range checks {
			if c.Detail != "" {
				c.Claim += " (" + c.Detail + ")"
			}
			fmt.Fprintf(&b, "  %-11s  %s\n", c.Mark, c.Claim)
		}
	}
	for _, f := range r.Findings {
		fmt.Fprintf(&b, "\n%s [%s]: %s\n", f.Severity, f.Code, f.Summary)
		for _, line := range f.Evidence {
			fmt.Fprintf(&b, "  - %s\n", line)
		}
		fmt.Fprintf(&b, "  Fix:\n    %s\n", strings.ReplaceAll(f.Fix, "\n", "\n    "))
	}
	fmt.Fprintf(&b, "\n%s, %s.", formatCount(r.Count(Error), "error"), formatCount(r.Count(Warning), "warning"))
	if r.Count(Error)+r.Count(Warning) > 1 {
		fmt.Fprintf(&b, " Start with the first, %s.", r.Findings[0].Code)
	}
	return b.String() + "\n"
}

// RenderCodesPage returns the manual's page of finding codes, in Markdown.
func RenderCodesPage() string {
	var b strings.Builder
	b.WriteString("# Doctor's codes\n\n<!-- Generated from the checks by `make docs`. -->\n\n" +
		"Each finding of [`quorate doctor`](doctor.md) has one of these codes. A cause hides the symptoms in its last\n" +
		"column, where they concern the same member or address.\n")
	for _, t := range topics {
		fmt.Fprintf(&b, "\n## %s\n\n| Claim | Code | Meaning | Hides |\n|---|---|---|---|\n", t.name)
		for _, c := range t.checks {
			for _, kind := range c.codes {
				hidden := mapSlice(kind.hides, func(symptom *findingCode) string { return "`" + symptom.id + "`" })
				fmt.Fprintf(&b, "| %s | `%s` | %s | %s |\n", c.claim, kind.id, kind.meaning, strings.Join(hidden, ", "))
				c.claim = ""
			}
		}
	}
	return b.String()
}
