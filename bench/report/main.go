// Command report draws charts from the results of a run, and prints their tables and every target.
package main

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"log"
	"os"
	"path/filepath"

	"github.com/quorate-io/quorate/bench/measure"
)

var charts = map[string]struct {
	table measure.Table
	draw  func(measure.Grid) drawing
}{
	"healing.svg":    {measure.Healing, drawDotChart},
	"outage.svg":     {measure.Outage, drawBarChart},
	"throughput.svg": {measure.Throughput, drawBarChart},
	"backups.svg":    {measure.Backups, drawBarChart},
	"commands.svg":   {measure.Commands, drawDotChart},
}

func main() {
	log.SetFlags(0)
	if len(os.Args) != 3 {
		log.Fatal("usage: report RESULTS-FILE OUTPUT-DIR")
	}
	if err := writeReport(os.Stdout, os.Args[1], os.Args[2]); err != nil {
		log.Fatal(err)
	}
}

func writeReport(w io.Writer, resultsPath, outputDir string) error {
	results, err := measure.ReadResults(resultsPath)
	if err != nil {
		return err
	}
	results.PrintTables(w)
	failed := results.PrintPartResults(w)
	results.PrintTargets(w, measure.Targets)
	if err := drawCharts(results, outputDir); err != nil {
		return fmt.Errorf("drawing the charts: %w", err)
	}
	if failed {
		return errors.New("a part failed")
	}
	return nil
}

// drawCharts also overwrites a chart that has no data, so that no chart remains from an earlier run.
func drawCharts(results measure.Results, outputDir string) error {
	if err := os.MkdirAll(outputDir, 0o755); err != nil {
		return err
	}
	for name, chart := range charts {
		grid := results.BuildGrid(chart.table)
		d := drawing{Title: grid.Title, Note: "Not measured: `make bench` draws this chart.", Height: top}
		if len(grid.Rows) > 0 {
			d = chart.draw(grid)
		}
		var text bytes.Buffer
		if err := svg.Execute(&text, d); err != nil {
			return err
		}
		if err := os.WriteFile(filepath.Join(outputDir, name), text.Bytes(), 0o644); err != nil {
			return err
		}
	}
	return nil
}
