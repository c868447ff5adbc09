package measure

import (
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"log"
	"os"
	"slices"
)

// RecordVariable is the environment variable with the path of the file to which every program appends its entries, one
// JSON object per line.
const RecordVariable = "BENCH_RECORD"

// Entry has exactly one of its fields set.
type Entry struct {
	Figure  *Figure     `json:",omitempty"`
	Reading *Reading    `json:",omitempty"`
	Ending  *PartResult `json:",omitempty"`
}

// PartResult is the duration and outcome of one part of a program.
type PartResult struct {
	Part    string
	Seconds float64
	Failed  bool
}

// Results holds the entries of a run. If two are for the same cell or target, the later one is used.
type Results []Entry

// recorded holds the entries of this process.
var recorded Results

// recordEntry writes e immediately, so that a later crash does not lose it.
func recordEntry(e Entry) {
	recorded = append(recorded, e)
	if path := os.Getenv(RecordVariable); path != "" {
		if err := e.appendToFile(path); err != nil {
			log.Printf("cannot append an entry to %s: %v", path, err)
		}
	}
}

func (e Entry) appendToFile(path string) error {
	file, err := os.OpenFile(path, os.O_WRONLY|os.O_APPEND|os.O_CREATE, 0o644)
	if err != nil {
		return err
	}
	return errors.Join(json.NewEncoder(file).Encode(e), file.Close())
}

// ReadResults reads the entries in the file at path.
func ReadResults(path string) (Results, error) {
	file, err := os.Open(path)
	if err != nil {
		return nil, err
	}
	defer file.Close()
	var r Results
	for decoder := json.NewDecoder(file); decoder.More(); {
		var e Entry
		if err := decoder.Decode(&e); err != nil {
			return nil, fmt.Errorf("%s, entry %d: %w", path, len(r)+1, err)
		}
		r = append(r, e)
	}
	return r, nil
}

func appendUnique[T comparable](list []T, item T) []T {
	if slices.Contains(list, item) {
		return list
	}
	return append(list, item)
}

// BuildGrid collects the cells of table t.
func (r Results) BuildGrid(t Table) Grid {
	g := Grid{Table: t, cells: map[[2]string]Sample{}}
	for _, e := range r {
		if f := e.Figure; f != nil && f.Table == t && len(f.Sample) > 0 {
			g.Rows, g.Columns = appendUnique(g.Rows, f.Row), appendUnique(g.Columns, f.Column)
			g.cells[[2]string{f.Row, f.Column}] = f.Sample
		}
	}
	return g
}

// PrintTables prints every table that has a figure.
func (r Results) PrintTables(w io.Writer) {
	var tables []Table
	for _, e := range r {
		if e.Figure != nil {
			tables = appendUnique(tables, e.Figure.Table)
		}
	}
	for _, t := range tables {
		r.BuildGrid(t).Print(w)
	}
}

// PrintPartResults prints how long each part took, and reports whether any failed.
func (r Results) PrintPartResults(w io.Writer) (failed bool) {
	rows, total := [][]string{{"Part", "Seconds", ""}}, 0.0
	for _, e := range r {
		if result := e.Ending; result != nil {
			rows = append(rows, []string{result.Part, FormatNumber(result.Seconds), map[bool]string{true: "FAILED"}[result.Failed]})
			total, failed = total+result.Seconds, failed || result.Failed
		}
	}
	printRows(w, append(rows, []string{"All", FormatNumber(total), ""}))
	return failed
}
