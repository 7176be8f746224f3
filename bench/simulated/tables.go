package main

import (
	"fmt"
	"io"
	"slices"
	"strings"
)

func writeTables(w io.Writer, r *result) {
	header := []string{"Measure", "Target"}
	for _, v := range views {
		header = append(header, v.title)
	}
	writeHeader(w, "Targets (simulated)", header...)
	for _, t := range targets {
		cells := []string{t.name, fmt.Sprintf("%.2f", t.atLeast)}
		for _, v := range views {
			cells = append(cells, t.verdict(v.of(r)))
		}
		writeRow(w, cells...)
	}
	for _, v := range views {
		writeGoodputs(w, v.title, v.of(r).Goodputs)
	}
	for _, v := range views {
		writeLoads(w, v.title, v.of(r).Loads)
	}
}

func writeGoodputs(w io.Writer, title string, rows []goodputRow) {
	writeHeader(w, title+": simulated goodput",
		"Workload", "Workers", "Requests/s", "÷ best rival", "Not streamed ÷ best rival", "Best rival", "÷ tuned `cache_threshold`")
	slices.SortStableFunc(rows, func(a, b goodputRow) int { return a.Workers - b.Workers })
	for _, g := range rows {
		writeRow(w, g.Workload, fmt.Sprint(g.Workers), fmt.Sprintf("%.2f", g.Streamed),
			ratio(g.Streamed, g.BestRival), ratio(g.NotStreamed, g.BestRival), g.BestRivalName, ratio(g.Streamed, g.TunedThreshold))
	}
}

// writeLoads takes each workload's rows in the order of loadPercents.
func writeLoads(w io.Writer, title string, rows []loadRow) {
	if len(rows) == 0 {
		return
	}
	header := []string{"Workload"}
	for _, percent := range loadPercents {
		header = append(header, fmt.Sprintf("Hit rate at %d%% (÷ pooled)", percent))
	}
	contestants := append([]policy{ours}, latencyRivals...)
	for _, p := range contestants {
		header = append(header, "p99 "+p.String())
	}
	writeHeader(w, fmt.Sprintf("%s: simulated hit rate, and seconds to first token at %d%% load", title, slices.Max(loadPercents)), header...)
	for loads := range slices.Chunk(rows, len(loadPercents)) {
		cells := []string{loads[0].Workload}
		for _, l := range loads {
			cells = append(cells, fmt.Sprintf("%.1f%% (%s)", 100*l.HitRate, ratio(l.HitRate, l.PooledHitRate)))
		}
		for _, p := range contestants {
			cells = append(cells, fmt.Sprintf("%.2f", loads[len(loads)-1].P99FirstTokenSeconds[p.String()]))
		}
		writeRow(w, cells...)
	}
}

func ratio(a, b float64) string {
	if b == 0 {
		return ""
	}
	return fmt.Sprintf("%.2f", a/b)
}

func writeHeader(w io.Writer, title string, columns ...string) {
	fmt.Fprintf(w, "\n### %s\n\n", title)
	writeRow(w, columns...)
	fmt.Fprintln(w, strings.Repeat("|---", len(columns))+"|")
}

func writeRow(w io.Writer, cells ...string) { fmt.Fprintln(w, "| "+strings.Join(cells, " | ")+" |") }
