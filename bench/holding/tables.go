package holding

import (
	"fmt"
	"math"
	"slices"

	"github.com/warmpath/warmpath/bench/harness"
	"github.com/warmpath/warmpath/internal/lab/enginemodel"
)

func (s *suite) Print(p *harness.Page) {
	var seeds []uint64
	for _, r := range s.Rows {
		for _, f := range r.Seeds {
			seeds = append(seeds, f.Seed)
		}
	}
	slices.Sort(seeds)
	p.Linef("Simulated, on 8 workers and the seeds %v. On the %s model, closed loops have %d times the clients, as it has that many times the pool.",
		slices.Compact(seeds), enginemodel.FastName, scale(enginemodel.FastName))
	p.Linef("A target with several cases shows its worst. Rates of offered load are shares of the goodput with holding off.")
	p.Linef("With limits, no first token may take over %v, so the longest hold is %v.\n", harness.LongestWait, holdWithLimits)
	p.Table("Measure", harness.Right("Target"), "Default model", "Fast model")
	for _, t := range targets {
		p.Row(t.name, harness.Choose(t.atMost, "≤ ", "≥ ")+fmt.Sprint(t.bound), t.verdict(view{s, modelNames[0]}), t.verdict(view{s, modelNames[1]}))
	}
	for _, model := range modelNames {
		v := view{s, model}
		v.printClosedLoops(p)
		v.printGoodputs(p)
		v.printRefusing(p)
		v.printHarm(p)
	}
}

func number(value float64) string {
	if math.IsNaN(value) {
		return ""
	}
	return fmt.Sprintf(harness.Choose(value < 100, "%.3g", "%.0f"), value)
}

func percent(share float64) string { return fmt.Sprintf("%.0f%%", 100*share) }

// table returns the rows that it is for, and writes its heading if there are any.
func (v view) table(p *harness.Page, title string, keep func(row) bool, columns ...any) []row {
	rows := slices.DeleteFunc(slices.Clone(v.Rows), func(r row) bool { return r.Model != v.model || !keep(r) })
	if len(rows) > 0 {
		p.Section(title + ", on the " + v.model + " model")
		p.Table(columns...)
	}
	return rows
}

type right = harness.Right

func held(f figures) float64    { return f.Held }
func longest(f figures) float64 { return f.LongestSeconds }

func (v view) printClosedLoops(p *harness.Page) {
	for _, r := range v.table(p, "Closed loops", func(r row) bool { return r.Part == closedPart || r.Part == replicasPart && r.Level > 0 },
		"Workload", right("Clients"), "Router", right("Answers/s"), right("Ours ÷ it"), right("Sessions/h"), right("Hits"), right("Held"),
		right("p95 first token, s"), right("Longest, s")) {
		p.Row(r.Workload, r.Level*scale(r.Model), r.Settings, number(r.mean(perSecond)), number(ratio(v.row(closedPart, r.Workload, r.Level, ours), r, perSecond)),
			number(r.mean(func(f figures) float64 { return f.SessionsPerHour })), percent(r.mean(hitRate)), percent(r.mean(held)),
			number(r.mean(p95)), number(r.mean(longest)))
	}
}

func (v view) printGoodputs(p *harness.Page) {
	isGoodput := func(r row) bool { return r.Level == 0 && (r.Role == ours || r.Role == replicas) }
	for _, r := range v.table(p, "Goodput with limits, in requests a second", isGoodput,
		"Workload", "Case", right("Ours"), right("Holding off"), right("Best rival"), right("Ratio"), "The rival") {
		part, without := burstsPart, row{}
		if r.Part != burstsPart {
			part, without = steadyPart, v.find(r.baseline())
		}
		best := v.row(part, r.Workload, 0, rival)
		p.Row(r.Workload, r.Part, number(r.mean(perSecond)), number(without.mean(perSecond)), number(best.mean(perSecond)), number(ratio(r, best, perSecond)), best.Settings)
	}
}

func (v view) printRefusing(p *harness.Page) {
	for _, r := range v.table(p, "Refusing at twice the goodput", func(r row) bool { return r.Part == refusingPart },
		"Workload", right("On time/s"), right("÷ goodput"), right("Refused")) {
		p.Row(r.Workload, number(r.mean(perSecond)), number(v.onTimeOverGoodput(r.Workload)), percent(r.mean(func(f figures) float64 { return f.Refused })))
	}
}

func (v view) printHarm(p *harness.Page) {
	for _, r := range v.table(p, "Default flags below the goodput", func(r row) bool { return r.Part == harmPart && r.Role == ours },
		"Workload", right("Load"), right("p99 first token, s"), right("÷ holding off"), right("Held"), right("Longest, s")) {
		p.Row(r.Workload, fmt.Sprintf("%d%%", r.Level), number(r.mean(p99)), number(v.harm(r.Workload, r.Level)), percent(r.mean(held)), number(r.mean(longest)))
	}
}
