package doctor

import (
	"cmp"
	"slices"
)

// check tests one claim. It depends only on the topology.
type check struct {
	claim string
	codes []*findingCode
	run   func(*topology, *checkResult)
}

type topic struct {
	name    string
	applies func(*Facts) bool
	checks  []check
}

func isLive(f *Facts) bool { return f.Live }

func hasConfigs(f *Facts) bool { return len(f.Configs)+len(f.Unreadable) > 0 }

// topics are ordered from cause to effect. Findings of equal severity keep this order.
var topics = []topic{
	{"Agent", func(f *Facts) bool { return f.Agent != nil }, agentChecks},
	{"Settings", hasConfigs, slices.Concat(settingsChecks, bootstrapChecks)},
	{"DNS", func(f *Facts) bool { return f.Live || len(f.Domains)+len(f.Names) > 0 }, slices.Concat(recordChecks, nameChecks)},
	{"Connections", isLive, portChecks},
	{"TLS", func(f *Facts) bool {
		return f.Live || slices.ContainsFunc(f.Configs, func(c Config) bool { return len(c.Files) > 0 })
	}, slices.Concat(certificateChecks, trustChecks)},
	{"Membership", isLive, slices.Concat(identityChecks, memberURLChecks, memberChecks, publishedChecks, versionChecks)},
	{"Health", isLive, slices.Concat(quorumChecks, storageChecks)},
	{"Backups", func(f *Facts) bool { return len(f.Backups) > 0 }, backupChecks},
}

// Mark is the result of a check.
type Mark string

// The marks other than the severities error and warning.
const (
	Pass       Mark = "pass"
	NotChecked Mark = "not checked"
)

// Check is a claim and its result.
type Check struct {
	Topic  string `json:"topic"`
	Claim  string `json:"claim"`
	Mark   Mark   `json:"mark"`
	Detail string `json:"detail,omitempty"`
}

// Report is the result of Diagnose.
type Report struct {
	// Findings are ordered by severity, and then causes before their effects.
	Findings []*Finding `json:"findings"`
	Checks   []Check    `json:"checks"`
}

// Count returns the number of findings with the given severity.
func (r Report) Count(severity Severity) int {
	return len(filterSlice(r.Findings, func(f *Finding) bool { return f.Severity == severity }))
}

func compareSeverity(a, b *Finding) int {
	order := []Severity{Error, Warning, Info}
	return cmp.Compare(slices.Index(order, a.Severity), slices.Index(order, b.Severity))
}

// Diagnose runs every check that applies.
func Diagnose(facts *Facts) Report {
	topo := newTopology(facts)
	report := Report{Findings: []*Finding{}}
	var (
		results []checkResult
		all     []*Finding
	)
	for _, t := range topics {
		if !t.applies(facts) {
			continue
		}
		for _, c := range t.checks {
			var result checkResult
			c.run(topo, &result)
			results, all = append(results, result), append(all, result.findings...)
			report.Checks = append(report.Checks, Check{Topic: t.name, Claim: c.claim})
		}
	}
	for i, result := range results {
		shown := filterSlice(result.findings, func(f *Finding) bool { return findCause(f, all) == nil })
		report.Checks[i].Mark, report.Checks[i].Detail = result.computeMark(shown, all)
		report.Findings = append(report.Findings, shown...)
	}
	slices.SortStableFunc(report.Findings, compareSeverity)
	return report
}

// findCause returns the finding in all that explains symptom, or nil. A finding never hides one of higher severity.
func findCause(symptom *Finding, all []*Finding) *Finding {
	return findFirst(all, func(cause *Finding) bool {
		return slices.Contains(cause.kind.hides, symptom.kind) && compareSeverity(cause, symptom) <= 0 &&
			(len(cause.subjects) == 0 || hasOverlap(cause.subjects, symptom.subjects))
	})
}

func (result checkResult) computeMark(shown, all []*Finding) (Mark, string) {
	if problems := filterSlice(shown, func(f *Finding) bool { return f.Severity != Info }); len(problems) > 0 {
		codes := appendUnique(nil, mapSlice(problems, func(f *Finding) string { return f.Code })...)
		return Mark(slices.MinFunc(problems, compareSeverity).Severity), formatArg(codes)
	}
	if hidden := subtractSlice(result.findings, shown); len(hidden) > 0 {
		return NotChecked, "first fix " + findCause(hidden[0], all).Code
	}
	if result.unchecked {
		return NotChecked, string(result.detail)
	}
	return Pass, string(result.detail)
}
