package main

import (
	"encoding/json"
	"encoding/xml"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/quorate-io/quorate/bench/measure"
)

func newCellEntry(t measure.Table, row, column string, values ...float64) measure.Entry {
	return measure.Entry{Figure: &measure.Figure{Table: t, Row: row, Column: column, Sample: values}}
}

func TestBarChartScalesToCeilingOrRowMaximum(t *testing.T) {
	table := measure.Outage
	d := drawBarChart(measure.Results{
		newCellEntry(table, "frozen", "none", 3), newCellEntry(table, "frozen", "Quorate", 0.2, 1, 1.5),
		newCellEntry(table, "killed", "none", 0), newCellEntry(table, "killed", "Quorate", 0),
		newCellEntry(table, "alone", "Quorate", 0.1),
	}.BuildGrid(table))
	var widths []int
	for _, b := range d.Boxes {
		widths = append(widths, b.Width)
	}
	if want := []int{540, 180, 0, 0, 18}; !slices.Equal(widths, want) {
		t.Errorf("the widths are %v, want %v", widths, want)
	}
	rates := measure.Throughput
	if perRow := drawBarChart(measure.Results{newCellEntry(rates, "large", "x", 10), newCellEntry(rates, "small", "x", 9000)}.BuildGrid(rates)); perRow.Boxes[0].Width != 540 {
		t.Errorf("a row is drawn on another's scale: %+v", perRow.Boxes)
	}
	if r, from := d.Ranges[1], d.Boxes[1].X; r.X1-from != 36 || r.X2-from != 270 {
		t.Errorf("0.2 to 1.5 of 3 is drawn as %+v from %d", r, from)
	}
	if d.Boxes[0].Class == d.Boxes[1].Class || !slices.ContainsFunc(d.Labels, func(l label) bool { return l.Text == "over 3" }) {
		t.Errorf("Quorate's bar has the same class as the other, or the ceiling is labeled as a measured value: %+v", d)
	}
}

func TestDotChartUsesLogScaleWithinBounds(t *testing.T) {
	table := measure.Commands
	d := drawDotChart(measure.Results{newCellEntry(table, "a", "x", 0), newCellEntry(table, "b", "x", 0.01), newCellEntry(table, "c", "x", 0.1), newCellEntry(table, "c", "y", 100)}.BuildGrid(table))
	var offsets []int
	for _, r := range d.Ranges {
		offsets = append(offsets, r.X1-d.Ranges[0].X1)
	}
	if want := []int{0, 70, 140, 350}; !slices.Equal(offsets, want) {
		t.Errorf("the dots are at %v, want %v", offsets, want)
	}
	for _, l := range d.Labels {
		if l.X < 0 || l.X > width || l.Y > d.Height {
			t.Errorf("%+v is outside the chart", l)
		}
	}
}

func runReport(t *testing.T, outputDir string, entries ...measure.Entry) (string, error) {
	t.Helper()
	var results, output strings.Builder
	for _, e := range entries {
		if err := json.NewEncoder(&results).Encode(e); err != nil {
			t.Fatal(err)
		}
	}
	path := filepath.Join(t.TempDir(), "record")
	if err := os.WriteFile(path, []byte(results.String()), 0o600); err != nil {
		t.Fatal(err)
	}
	err := writeReport(&output, path, outputDir)
	return regexp.MustCompile(" +").ReplaceAllString(output.String(), " "), err
}

func readChartTexts(t *testing.T, path string) []string {
	t.Helper()
	var chart struct {
		Texts []string `xml:"text"`
	}
	content, err := os.ReadFile(path)
	if err == nil {
		err = xml.Unmarshal(content, &chart)
	}
	if err != nil {
		t.Fatal(err)
	}
	return chart.Texts
}

func TestChartsAreValidXMLWithOnlyCurrentResults(t *testing.T) {
	const row = `a <b> & "c"`
	outputDir := t.TempDir()
	for _, measured := range []bool{true, false} {
		var entries []measure.Entry
		for _, chart := range charts {
			if measured {
				entries = append(entries, newCellEntry(chart.table, row, "Quorate", 1.234))
			}
		}
		if _, err := runReport(t, outputDir, entries...); err != nil {
			t.Fatal(err)
		}
		for name := range charts {
			if got := readChartTexts(t, filepath.Join(outputDir, name)); slices.Contains(got, row) != measured || slices.Contains(got, "1.23") != measured {
				t.Errorf("measured is %t, but %s contains the texts %q", measured, name, got)
			}
		}
	}
}

func TestReportListsEveryTargetAfterFailure(t *testing.T) {
	newReadingEntry := func(target measure.Target, value float64) measure.Entry {
		return measure.Entry{Reading: &measure.Reading{Target: target.Name, Value: value}}
	}
	output, err := runReport(t, t.TempDir(),
		newReadingEntry(measure.ColdStart, 9), newReadingEntry(measure.ColdStart, 3), newReadingEntry(measure.IdleMemory, 57), newReadingEntry(measure.IdleCPU, 1),
		newReadingEntry(measure.Puts, 0.94), newReadingEntry(measure.Gets, 0.95), newCellEntry(measure.Healing, "cold", "Floor", 4, 1, 2, 12345),
		measure.Entry{Ending: &measure.PartResult{Part: "heal dead", Seconds: 7, Failed: true}})
	if err == nil {
		t.Error("writeReport returned nil although a part failed")
	}
	for _, want := range []string{
		"| at most 3× the floor | 3 | met |", "| at most 45 MiB | 57 | MISSED |", "| under 1% of a core | 1 | MISSED |", "| 0.94 | MISSED |", "| 0.95 | met |",
		"| at most 2 s past --replace-after | | NOT MEASURED |", "| cold | 3 (1 to 12,345) |", "| heal dead | 7 | FAILED |",
	} {
		if !strings.Contains(output, want) {
			t.Errorf("no %q in\n%s", want, output)
		}
	}
	for _, target := range measure.Targets {
		if n := strings.Count(output, "\n| "+target.Name+" |"); n != 1 {
			t.Errorf("%q has %d rows", target.Name, n)
		}
	}
}
