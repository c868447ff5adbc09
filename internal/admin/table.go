package admin

import (
	"cmp"
	"fmt"
	"strconv"
	"strings"
	"text/tabwriter"

	"github.com/dustin/go-humanize"

	"github.com/quorate-io/quorate/internal/sanitize"
)

// Text is the status for a person: the sentence, then the table.
func (s Status) Text() string {
	var text strings.Builder
	table := tabwriter.NewWriter(&text, 0, 0, 2, ' ', 0)
	row := func(cells ...string) {
		for i := range cells {
			cells[i] = sanitize.Line(cmp.Or(cells[i], "-"))
		}
		fmt.Fprintln(table, strings.Join(cells, "\t"))
	}
	heading := func(cells ...string) {
		fmt.Fprintln(table)
		row(cells...)
	}
	row(s.Summary + ".")
	if s.ClusterID != 0 {
		title := fmt.Sprintf("%s: cluster %s, generation %d, size %d", s.Domain, s.ClusterID, s.Generation, s.Size)
		if s.Isolated {
			title += ", ISOLATED"
		}
		heading(title)
		heading("SLOT", "MACHINE", "ROLE", "LAG", "VERSION", "SIZE", "DNS", "STATE")
	}
	for _, m := range s.Members {
		lag, size := "", ""
		if m.Lag != nil {
			lag = strconv.FormatUint(*m.Lag, 10)
		}
		if m.DBSize > 0 {
			size = humanize.IBytes(uint64(m.DBSize))
		}
		row(m.Name, m.Machine, string(m.Role), lag, m.Version, size, string(m.DNS), cmp.Or(m.Problem, "ok"))
	}
	machines := func(title string, list []MachineStatus) {
		for i, m := range list {
			if i == 0 {
				heading(title, "STATE")
			}
			if m.State == s.Summary {
				m.State = "waiting, as above"
			}
			row(m.Machine, m.State)
		}
	}
	machines("SPARE", s.Spares)
	machines("UNREACHABLE", s.Unreachable)
	for i, data := range s.Quarantined {
		if i == 0 {
			heading("MACHINE", "OLD DATA, KEPT UNTIL YOU DELETE IT")
		}
		row(data.Machine, data.Path)
	}
	if s.DNSError != "" && !strings.Contains(s.Summary, s.DNSError) {
		heading("DNS: " + s.DNSError)
	}
	for _, warning := range s.Warnings {
		heading("Warning: " + warning + ".")
	}
	if s.Backups != nil && s.ClusterID != 0 {
		heading(s.Backups.describe())
	}
	_ = table.Flush() // a strings.Builder does not fail
	return text.String()
}
