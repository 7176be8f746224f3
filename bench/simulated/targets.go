package simulated

import (
	"fmt"
	"math"
	"slices"

	"github.com/warmpath/warmpath/bench/harness"
	"github.com/warmpath/warmpath/internal/lab/replay"
)

// A view is the rows that one column of the targets rests on.
type view struct {
	title   string
	seed    uint64
	heldOut bool
}

var views = []view{
	{"Tuning seed", harness.TuningSeed, false},
	{"Held-out seed", harness.HeldOutSeed, false},
	{"Held-out workloads", harness.HeldOutSeed, true},
}

func (v view) of(r *result) *result {
	outside := func(s setup) bool { return s.Seed != v.seed || (s.Set == heldOutSet) != v.heldOut }
	return &result{
		slices.DeleteFunc(slices.Clone(r.Goodputs), func(row goodputRow) bool { return outside(row.setup) }),
		slices.DeleteFunc(slices.Clone(r.Loads), func(row loadRow) bool { return outside(row.setup) }),
	}
}

// A figure is a ratio and the case that gave it. It is zero if there are no rows for it.
type figure struct {
	ratio float64
	where string
}

func (f *figure) lowerTo(ratio float64, where string) {
	if f.ratio == 0 || ratio < f.ratio {
		*f = figure{ratio, where}
	}
}

type target struct {
	name    string
	atLeast float64
	figure  func(*result) figure
}

var targets = []target{
	{"Goodput on conv ÷ round robin", 1.9, onTrace(func(g goodputRow) float64 { return g.RoundRobin })},
	{"Goodput on conv ÷ `cache_threshold`'s defaults", 1.5, onTrace(func(g goodputRow) float64 { return g.DefaultThreshold })},
	{"Goodput on conv ÷ the best rival", 1.1, onTrace(func(g goodputRow) float64 { return g.BestRival })},
	{"Goodput ÷ `cache_threshold` tuned for each, geometric mean", 1.07, meanOverTuned},
	{"Lowest goodput ÷ the best rival, hot aside", 0.95, lowestOverRival(false)},
	{"Lowest goodput ÷ the best rival, on hot", 0.93, lowestOverRival(true)},
	{"Lowest hit rate ÷ one pooled cache's", 0.95, lowestOverPooled},
}

func onTrace(theirs func(goodputRow) float64) func(*result) figure {
	return func(r *result) (f figure) {
		for _, row := range r.Goodputs {
			if row.Workload == harness.Conversation && row.Workers == replay.ReferenceWorkers {
				f.ratio = row.Streamed / theirs(row)
			}
		}
		return f
	}
}

func meanOverTuned(r *result) figure {
	logs, count := 0.0, 0
	for _, row := range r.Goodputs {
		if row.Set != extraSet && row.Workers == replay.ReferenceWorkers {
			logs, count = logs+math.Log(row.Streamed/row.TunedThreshold), count+1
		}
	}
	if count == 0 {
		return figure{}
	}
	return figure{math.Exp(logs / float64(count)), fmt.Sprintf("%d workloads", count)}
}

func lowestOverRival(hot bool) func(*result) figure {
	return func(r *result) (f figure) {
		for _, row := range r.Goodputs {
			if (row.Workload == "hot") == hot {
				where := fmt.Sprintf("%s, %d workers", row.Workload, row.Workers)
				f.lowerTo(row.Streamed/row.BestRival, where)
				f.lowerTo(row.NotStreamed/row.BestRival, where+", not streamed")
			}
		}
		return f
	}
}

func lowestOverPooled(r *result) (f figure) {
	for _, row := range r.Loads {
		if row.PooledHitRate > 0 {
			f.lowerTo(row.HitRate/row.PooledHitRate, fmt.Sprintf("%s at %d%%", row.Workload, row.Percent))
		}
	}
	return f
}

func (t target) verdict(r *result) string {
	f := t.figure(r)
	if f.ratio == 0 {
		return ""
	}
	return fmt.Sprintf("%.3f %s", f.ratio, harness.Verdict(f.ratio >= t.atLeast)) + harness.Choose(f.where == "", "", " ("+f.where+")")
}
