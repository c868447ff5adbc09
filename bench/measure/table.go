package measure

import (
	"fmt"
	"io"
	"slices"
	"strings"
	"text/tabwriter"
)

// Table identifies a set of measurements.
type Table struct {
	// Title ends with the unit.
	Title string
	// Ceiling, if it is set, is the value at which the measurement stops.
	Ceiling float64 `json:",omitempty"`
}

// The tables that have charts.
var (
	Healing    = Table{Title: "Forming and healing, seconds"}
	Outage     = Table{Title: "From a member's fault to the last failed put, seconds", Ceiling: 3}
	Throughput = Table{Title: "Throughput, requests a second"}
	Backups    = Table{Title: "Backup and restore, seconds"}
	Commands   = Table{Title: "Commands, seconds"}
)

// Figure is one cell of a table.
type Figure struct {
	Table       Table
	Row, Column string
	Sample      Sample
}

// Record stores the cell at row and column, with one value for each run.
func (t Table) Record(row, column string, values ...float64) {
	recordEntry(Entry{Figure: &Figure{t, row, column, values}})
}

// FormatValue formats x, or returns "over CEILING" if x has reached t.Ceiling.
func (t Table) FormatValue(x float64) string {
	if t.Ceiling > 0 && x >= t.Ceiling {
		return "over " + FormatNumber(t.Ceiling)
	}
	return FormatNumber(x)
}

// Grid holds the cells of a table. Rows and columns are in the order in which they were first recorded.
type Grid struct {
	Table
	Rows, Columns []string
	cells         map[[2]string]Sample
}

// Cell returns the sample at row and column, which is empty if nothing was measured.
func (g Grid) Cell(row, column string) Sample { return g.cells[[2]string{row, column}] }

func (g Grid) formatCell(s Sample) string {
	if len(s) == 0 {
		return ""
	}
	minText, maxText := g.FormatValue(slices.Min(s)), g.FormatValue(slices.Max(s))
	if minText == maxText {
		return minText
	}
	return fmt.Sprintf("%s (%s to %s)", g.FormatValue(s.Median()), minText, maxText)
}

// Print writes the median and range of each cell to w.
func (g Grid) Print(w io.Writer) {
	rows := [][]string{append([]string{g.Title}, g.Columns...)}
	for _, row := range g.Rows {
		cells := []string{row}
		for _, column := range g.Columns {
			cells = append(cells, g.formatCell(g.Cell(row, column)))
		}
		rows = append(rows, cells)
	}
	printRows(w, rows)
}

// printRows writes Markdown that is also aligned for a terminal.
func printRows(w io.Writer, rows [][]string) {
	fmt.Fprintln(w)
	aligned := tabwriter.NewWriter(w, 0, 0, 1, ' ', 0)
	for _, row := range slices.Insert(rows, 1, slices.Repeat([]string{"---"}, len(rows[0]))) {
		fmt.Fprintf(aligned, "| %s\t|\n", strings.Join(row, "\t| "))
	}
	_ = aligned.Flush()
}
