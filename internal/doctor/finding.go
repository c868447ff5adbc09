package doctor

import (
	"fmt"
	"reflect"
	"regexp"
	"strings"
	"time"

	"github.com/quorate-io/quorate/internal/sanitize"
)

// Severity is the importance of a finding.
type Severity string

// The severities, from highest to lowest.
const (
	Error   Severity = "error"
	Warning Severity = "warning"
	Info    Severity = "info"
)

// Finding describes one problem, or one notable fact.
type Finding struct {
	Code     string   `json:"code"`
	Severity Severity `json:"severity"`
	Summary  string   `json:"summary"`
	Evidence []string `json:"evidence"`
	// Fix has one step per line: a command, a DNS record, a setting, or a note prefixed with "# ".
	Fix string `json:"fix"`

	kind *findingCode
	// subjects are the host:port pairs that the finding applies to. A cause with no subjects applies to all.
	subjects []string
}

// findingCode is a kind of finding. Scripts depend on its id.
type findingCode struct {
	id, meaning string
	// hides lists the codes of its symptoms, which are omitted from the report if they have the same subject.
	hides []*findingCode
}

// safeText is a string that is safe to print and to paste into a shell. Only constants and safeSprintf produce it.
type safeText string

var shellSafeWord = regexp.MustCompile(`^[\w@%+=:,./-]+$`)

// safeSprintf formats args with format, which must use %v for every argument. Most arguments are untrusted (from DNS,
// certificates, members or files), so each one that is not a safeText is quoted as one shell word without terminal
// control characters.
func safeSprintf(format safeText, args ...any) safeText {
	words := make([]any, len(args))
	for i, arg := range args {
		words[i] = formatArg(arg)
	}
	return safeText(fmt.Sprintf(string(format), words...))
}

func formatArg(arg any) string {
	switch arg := arg.(type) {
	case safeText:
		return string(arg)
	case time.Duration:
		return formatDuration(arg)
	}
	if list := reflect.ValueOf(arg); list.Kind() == reflect.Slice {
		items := make([]string, list.Len())
		for i := range items {
			items[i] = formatArg(list.Index(i).Interface())
		}
		if len(items) == 0 {
			return "none"
		}
		return strings.Join(items, ", ")
	}
	word := sanitize.Line(fmt.Sprint(arg))
	switch {
	case shellSafeWord.MatchString(word):
		return word
	case strings.Contains(word, "'") && !strings.ContainsAny(word, "\"$`\\!"):
		return `"` + word + `"`
	}
	return "'" + strings.ReplaceAll(word, "'", `'\''`) + "'"
}

const day = 24 * time.Hour

func formatDuration(d time.Duration) string {
	switch {
	case d >= 2*day:
		return fmt.Sprintf("%d days", d/day)
	case d >= 2*time.Hour:
		return fmt.Sprintf("%d hours", d/time.Hour)
	case d >= 2*time.Minute:
		return fmt.Sprintf("%d min", d/time.Minute)
	case d >= time.Second:
		return fmt.Sprintf("%d s", d/time.Second)
	}
	return fmt.Sprintf("%d ms", d.Milliseconds())
}

func formatCount(n int, noun safeText) safeText {
	if n == 1 {
		return safeSprintf("1 %v", noun)
	}
	return safeSprintf("%v %vs", n, noun)
}

func formatMiB(bytes int64) safeText { return safeSprintf("%v MiB", bytes>>20) }

// checkResult is the result of one check.
type checkResult struct {
	findings []*Finding
	// detail is printed next to the claim. If unchecked is set, it is the reason.
	detail    safeText
	unchecked bool
}

func (result *checkResult) skip(reason safeText, args ...any) {
	result.unchecked, result.detail = true, safeSprintf(reason, args...)
}

func (result *checkResult) addFinding(kind *findingCode, severity Severity, summary safeText, args ...any) *Finding {
	f := &Finding{Code: kind.id, Severity: severity, Summary: string(safeSprintf(summary, args...)), Evidence: []string{}, kind: kind}
	result.findings = append(result.findings, f)
	return f
}

func (f *Finding) addSubjects(subjects []string) *Finding {
	f.subjects = append(f.subjects, subjects...)
	return f
}

func (f *Finding) addEvidence(evidence safeText, args ...any) *Finding {
	f.Evidence = appendUnique(f.Evidence, string(safeSprintf(evidence, args...)))
	return f
}

// addFixNote appends note to the fix as a comment line.
func (f *Finding) addFixNote(note safeText, args ...any) *Finding {
	return f.addFixStep("# "+note, args...)
}

// addFixStep appends a command, DNS record or setting to the fix.
func (f *Finding) addFixStep(step safeText, args ...any) *Finding {
	f.Fix = strings.TrimPrefix(f.Fix+"\n"+string(safeSprintf(step, args...)), "\n")
	return f
}
