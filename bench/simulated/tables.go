package simulated

import (
	"fmt"
	"slices"

	"github.com/warmpath/warmpath/bench/harness"
)

func (s *suite) Print(page *harness.Page) {
	page.Section("Targets (simulated)")
	page.Table(append([]any{"Measure"}, harness.Cells("Target", views, func(v view) string { return v.title })...)...)
	for _, t := range targets {
		verdict := func(v view) string { return t.verdict(v.of(&s.result)) }
		page.Row(append([]any{t.name}, harness.Cells(fmt.Sprintf("%.2f", t.atLeast), views, verdict)...)...)
	}
	for _, v := range views {
		printGoodputs(page, v.title, v.of(&s.result).Goodputs)
	}
	for _, v := range views {
		printLoads(page, v.title, v.of(&s.result).Loads)
	}
}

func printGoodputs(page *harness.Page, title string, rows []goodputRow) {
	page.Section(title + ": simulated goodput")
	page.Table("Workload", "Workers", "Requests/s", "÷ best rival", "Not streamed ÷ best rival", "Best rival", "÷ tuned `cache_threshold`")
	slices.SortStableFunc(rows, func(a, b goodputRow) int { return a.Workers - b.Workers })
	for _, g := range rows {
		page.Row(g.Workload, g.Workers, fmt.Sprintf("%.2f", g.Streamed),
			ratio(g.Streamed, g.BestRival), ratio(g.NotStreamed, g.BestRival), g.BestRivalName, ratio(g.Streamed, g.TunedThreshold))
	}
}

// printLoads takes each workload's rows in the order of loadPercents.
func printLoads(page *harness.Page, title string, rows []loadRow) {
	if len(rows) == 0 {
		return
	}
	contestants := append([]policy{ours}, latencyRivals...)
	columns := harness.Cells("Workload", loadPercents, func(percent int) string { return fmt.Sprintf("Hit rate at %d%% (÷ pooled)", percent) })
	for _, p := range contestants {
		columns = append(columns, "p99 "+p.String())
	}
	page.Section(fmt.Sprintf("%s: simulated hit rate, and seconds to first token at %d%% load", title, slices.Max(loadPercents)))
	page.Table(columns...)
	for loads := range slices.Chunk(rows, len(loadPercents)) {
		cells := harness.Cells(loads[0].Workload, loads, func(l loadRow) string {
			return fmt.Sprintf("%.1f%% (%s)", 100*l.HitRate, ratio(l.HitRate, l.PooledHitRate))
		})
		for _, p := range contestants {
			cells = append(cells, fmt.Sprintf("%.2f", loads[len(loads)-1].P99FirstTokenSeconds[p.String()]))
		}
		page.Row(cells...)
	}
}

func ratio(a, b float64) string { return harness.Choose(b == 0, "", fmt.Sprintf("%.2f", a/b)) }
