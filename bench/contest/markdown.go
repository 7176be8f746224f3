//go:build linux

package main

import (
	"fmt"
	"io"
	"math"
	"slices"
	"strings"

	"github.com/warmpath/warmpath/internal/lab/report"
)

func header(out io.Writer, titles ...any) {
	row(out, titles...)
	fmt.Fprintln(out, strings.Repeat("|---", len(titles))+"|")
}

func row(out io.Writer, cells ...any) {
	for _, cell := range cells {
		fmt.Fprintf(out, "| %v ", cell)
	}
	fmt.Fprintln(out, "|")
}

func writeNotes(out io.Writer, file *report.File) {
	fmt.Fprintln(out)
	for _, note := range file.Notes {
		fmt.Fprintln(out, "-", note)
	}
}

func spread(values []float64, format func(float64) string) string {
	if len(values) == 1 {
		return format(values[0])
	}
	return fmt.Sprintf("%s (%s to %s)", format(mean(values)), format(slices.Min(values)), format(slices.Max(values)))
}

func percent(share float64) string { return figure("%.1f%%", 100*share) }
func points(share float64) string  { return figure("%+.1f pt", 100*share) }
func ratio(value float64) string   { return figure("%.2f", value) }

func seconds(value float64) string {
	if value < 1 {
		return figure("%.0f ms", 1000*value)
	}
	return figure("%.2f s", value)
}

func figure(format string, value float64) string {
	switch {
	case math.IsNaN(value):
		return "unknown"
	case math.IsInf(value, 0): // a percentile among the failed requests
		return "failed"
	}
	return fmt.Sprintf(format, value)
}

func choose(condition bool, yes, no string) string {
	if condition {
		return yes
	}
	return no
}

func when(condition bool, text string) string { return choose(condition, text, "") }
