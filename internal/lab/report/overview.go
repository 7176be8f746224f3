package report

import (
	"math"
	"slices"

	"github.com/warmpath/warmpath/internal/base/text"
)

// overview sets the workloads side by side: by goodput if it was searched for
// several, else by p95 time to first token. It is empty for a single workload.
func (c *comparison) overview() []block {
	if searched := filter(c.sections, func(s *section) bool { return len(s.goodputs) > 0 }); len(searched) > 1 {
		return []block{sideBySide(c, "Goodput by workload, in requests/s", searched,
			func(s *section) []*Goodput { return s.goodputs }, goodputCaveats, column[*Goodput]{get: goodputRate, format: number, best: highest})}
	}
	if played := filter(c.sections, func(s *section) bool { return len(s.runs) > 0 }); len(played) > 1 {
		return []block{sideBySide(c, "p95 time to first token by workload, in seconds, at the highest rate tabled", played,
			(*section).busiestRuns, runCaveats,
			column[*Run]{get: func(r *Run) Figure { return r.FirstToken.P95 }, format: seconds, best: lowest})}
	}
	return nil
}

func sideBySide[T result](c *comparison, title string, sections []*section, results func(*section) []T, caveats func([]T) []string, measure column[T]) block {
	const workloadsPerTable = 6
	groups := byContender(slices.Concat(collect(sections, results)...))
	who := collect(groups, func(own []T) contender { return own[0].contender() })
	seeds := func(s *section, i int) []T {
		return filter(results(s), func(r T) bool { return r.contender() == who[i] })
	}
	b := block{Title: title, Ratios: c.ratiosNote(who)}

	for chunk := range slices.Chunk(sections, workloadsPerTable) {
		t := table{Columns: collect(chunk, func(s *section) heading {
			return heading{text.Printable(s.workload), unlessZero(s.workers, count(s.workers, "worker"))}
		})}
		for i := range who {
			r := row{Pen: c.pen(who[i])}
			for _, s := range chunk {
				next := measure.cell(seeds(s, i))
				own := byContender(results(s))
				leaders, _ := measure.leaders(own)
				next.Best = slices.ContainsFunc(leaders, func(leader int) bool { return own[leader][0].contender() == who[i] })
				if join("", caveats(seeds(s, i))...) != "" && len(seeds(s, i)) > 0 {
					next.Text, b.Caveats = "! "+next.Text, []string{"See the caveat under that workload's own table."}
				}
				r.Cells = append(r.Cells, next)
			}
			t.Rows = append(t.Rows, r)
		}
		b.Tables = append(b.Tables, t)
	}
	if b.Ratios == "" {
		return b
	}

	last := &b.Tables[len(b.Tables)-1]
	last.Columns = append(last.Columns, heading{"Geometric", "mean ratio"})
	for i := range who {
		baseline, logs := c.baselineOf(who, i), 0.0
		for _, s := range sections {
			logs += math.Log(float64(measure.ratioOf(seeds(s, i), seeds(s, baseline))))
		}
		last.Rows[i].Cells = append(last.Rows[i].Cells, ratioCell(Figure(math.Exp(logs/float64(len(sections)))), baseline == i))
	}
	return b
}
