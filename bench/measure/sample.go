// Package measure holds the code that the benchmarks share: running their parts, filling databases, the targets, and
// the results from which bench/report draws its charts.
package measure

import (
	"fmt"
	"math"
	"slices"
	"strconv"
	"time"

	"github.com/dustin/go-humanize"
)

// Sample holds one value for each run.
type Sample []float64

// TimeSeconds calls fn and returns its duration in seconds.
func TimeSeconds(fn func()) float64 {
	start := time.Now()
	fn()
	return time.Since(start).Seconds()
}

// AddTiming calls fn and appends its duration in seconds to s.
func (s *Sample) AddTiming(fn func()) { *s = append(*s, TimeSeconds(fn)) }

// Median returns the middle value, or the mean of the two middle values if len(s) is even.
func (s Sample) Median() float64 {
	sorted := slices.Sorted(slices.Values(s))
	return (sorted[(len(s)-1)/2] + sorted[len(s)/2]) / 2
}

func (s Sample) Mean() float64 {
	sum := 0.0
	for _, value := range s {
		sum += value
	}
	return sum / float64(len(s))
}

// FormatNumber rounds x to three significant digits, or to an integer if that has more digits.
func FormatNumber(x float64) string {
	if math.Abs(x) >= 100 {
		return humanize.Comma(int64(math.Round(x)))
	}
	rounded, _ := strconv.ParseFloat(fmt.Sprintf("%.3g", x), 64)
	return strconv.FormatFloat(rounded, 'f', -1, 64)
}
