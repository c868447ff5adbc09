package main

import (
	_ "embed"
	"html/template"
	"math"
	"slices"
	"strings"

	"github.com/quorate-io/quorate/bench/measure"
)

//go:embed chart.svg.tmpl
var svgText string

var svg = template.Must(template.New("chart").Parse(svgText))

// Lengths are pixels.
const (
	width     = 800
	margin    = 16
	top       = 68
	rowHeight = 18
)

type drawing struct {
	Title, Note string
	Height      int
	Lines       []line
	Ranges      []line // drawn over the boxes
	Boxes       []box
	Labels      []label
}

func (drawing) Width() int { return width }

type line struct {
	Class          string
	X1, Y1, X2, Y2 int
}

type box struct {
	Class                       string
	X, Y, Width, Height, Radius int
}

type label struct {
	Class, Anchor, Text string
	X, Y                int
}

// drawBarChart draws a group of bars for each row of g. Each group has its own scale from zero, unless the table has a
// ceiling.
func drawBarChart(g measure.Grid) drawing {
	const left, maxBarLength = 170, 540
	d := drawing{Title: g.Title, Note: "Each group has its own scale, from zero. A line spans the runs.", Height: top}
	if g.Ceiling > 0 {
		d.Note = "A line spans the runs."
	}
	for _, row := range g.Rows {
		d.Labels = append(d.Labels, label{"strong", "start", row, margin, d.Height})
		maxValue := max(g.Ceiling, math.SmallestNonzeroFloat64)
		for _, column := range g.Columns {
			maxValue = slices.Max(slices.Concat(g.Cell(row, column), []float64{maxValue}))
		}
		scaleLength := func(x float64) int { return int(math.Round(x / maxValue * maxBarLength)) }
		for _, column := range g.Columns {
			s := g.Cell(row, column)
			if len(s) == 0 {
				continue
			}
			d.Height += rowHeight
			y, end, class := d.Height, left+scaleLength(slices.Max(s)), "other"
			if strings.HasPrefix(column, "Quorate") {
				class = "ours"
			}
			d.Boxes = append(d.Boxes, box{class, left, y - 6, scaleLength(s.Median()), 12, 0})
			d.Ranges = append(d.Ranges, line{"", left + scaleLength(slices.Min(s)), y, end, y})
			d.Labels = append(d.Labels, label{"", "end", column, left - 8, y}, label{"", "start", g.FormatValue(s.Median()), end + 6, y})
		}
		d.Height += 3 * rowHeight / 2
	}
	return d
}

// drawDotChart suits values of very different magnitudes: each row of g is a line on one logarithmic scale, with its
// values at the right.
func drawDotChart(g measure.Grid) drawing {
	const left, length, valueWidth = 300, 350, 66
	d := drawing{Title: g.Title, Note: "The scale is logarithmic. A line spans the runs.", Height: top}
	first, last := findDecadeRange(g)
	toX := func(x float64) int {
		return left + int(math.Round(length*max(0, math.Log10(x)-first)/(last-first)))
	}
	// The columns differ in marker shape as well as in colour.
	newMarker := func(column, x, y int) box {
		return box{[]string{"other", "ours"}[column%2], x - 4, y - 4, 8, 8, 4 * (column % 2)}
	}
	for i, column := range g.Columns {
		x := left + i*200
		d.Boxes = append(d.Boxes, newMarker(i, x, top), newMarker(i, left+length+(i+1)*valueWidth-8, top+rowHeight))
		d.Labels = append(d.Labels, label{"", "start", column, x + 10, top})
	}
	d.Height += rowHeight
	for power := first; power <= last; power++ {
		x := toX(math.Pow(10, power))
		d.Lines = append(d.Lines, line{"grid", x, d.Height + 9, x, d.Height + len(g.Rows)*rowHeight + 9})
		d.Labels = append(d.Labels, label{"", "middle", measure.FormatNumber(math.Pow(10, power)), x, d.Height})
	}
	for _, row := range g.Rows {
		d.Height += rowHeight
		y := d.Height
		d.Lines = append(d.Lines, line{"grid", left, y, left + length, y})
		d.Labels = append(d.Labels, label{"", "end", row, left - 12, y})
		for i, column := range g.Columns {
			if s := g.Cell(row, column); len(s) > 0 {
				m := newMarker(i, toX(s.Median()), y)
				d.Boxes = append(d.Boxes, m)
				d.Ranges = append(d.Ranges, line{m.Class, toX(slices.Min(s)), y, toX(slices.Max(s)), y})
				d.Labels = append(d.Labels, label{m.Class, "end", g.FormatValue(s.Median()), left + length + (i+1)*valueWidth, y})
			}
		}
	}
	d.Height += rowHeight + 4
	return d
}

// findDecadeRange returns the exponents of the powers of ten that enclose the values of g. A value under 0.001 is drawn
// on the axis.
func findDecadeRange(g measure.Grid) (first, last float64) {
	var all []float64
	for _, row := range g.Rows {
		for _, column := range g.Columns {
			all = append(all, g.Cell(row, column)...)
		}
	}
	first = max(-3, math.Floor(math.Log10(slices.Min(all))))
	return first, max(first+1, math.Ceil(math.Log10(slices.Max(all))))
}
