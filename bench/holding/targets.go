package holding

import (
	"fmt"
	"math"
	"slices"

	"github.com/warmpath/warmpath/bench/harness"
)

// A view is the rows of one engine model. A figure that rests on a missing row is NaN.
type view struct {
	*suite
	model string
}

func (v view) row(part, workload string, level int, role string) row {
	return v.find(key{part, v.model, workload, level, role})
}

func perSecond(f figures) float64 { return f.PerSecond }
func hitRate(f figures) float64   { return f.HitRate }
func p95(f figures) float64       { return f.P95Seconds }
func p99(f figures) float64       { return f.P99Seconds }

// ratio compares the seeds that both rows have, at the same rates.
func ratio(a, b row, get func(figures) float64) float64 {
	var ours, theirs float64
	for i := range min(len(a.Seeds), len(b.Seeds)) {
		if x, y := a.Seeds[i], b.Seeds[i]; x.Seed == y.Seed && (x.Offered == y.Offered || y.Offered == 0) {
			ours, theirs = ours+get(x), theirs+get(y)
		}
	}
	return ours / theirs
}

// lead is our throughput over that of the best of these roles.
func (v view) lead(part, workload string, level int, roles ...string) float64 {
	least := math.Inf(1)
	for _, role := range roles {
		least = min(least, ratio(v.row(part, workload, level, ours), v.row(part, workload, level, role), perSecond))
	}
	return least
}

// A figure is one case of a target.
type figure struct {
	value float64
	where string
}

type target struct {
	name   string
	bound  float64
	atMost bool
	cases  func(view) []figure
}

type loop struct {
	workload string
	clients  int
}

func closed(roles []string, loops ...loop) func(view) []figure {
	return func(v view) (cases []figure) {
		for _, l := range loops {
			cases = append(cases, figure{v.lead(closedPart, l.workload, l.clients, roles...), fmt.Sprintf("%s at %d", l.workload, l.clients*scale(v.model))})
		}
		return cases
	}
}

func each(workloads []string, value func(v view, workload string) float64) func(view) []figure {
	return func(v view) (cases []figure) {
		for _, workload := range workloads {
			cases = append(cases, figure{value(v, workload), workload})
		}
		return cases
	}
}

func one(value func(view) float64) func(view) []figure {
	return func(v view) []figure { return []figure{{value: value(v)}} }
}

func goodputLead(part string) func(view, string) float64 {
	return func(v view, workload string) float64 { return v.lead(part, workload, 0, rival) }
}

func steadyNames() (names []string) {
	for _, w := range openLoops {
		if w.steady() {
			names = append(names, w.name)
		}
	}
	return names
}

func meanSteadyLead(v view) float64 {
	var logs []float64
	for _, workload := range steadyNames() {
		logs = append(logs, math.Log(v.lead(steadyPart, workload, 0, rival)))
	}
	return math.Exp(harness.Mean(logs))
}

func (v view) onTimeOverGoodput(workload string) float64 {
	return ratio(v.row(refusingPart, workload, overloadPercent, ours), v.row(baselinePart, workload, 0, off), perSecond)
}

func (v view) harm(workload string, percent int) float64 {
	return ratio(v.row(harmPart, workload, percent, ours), v.row(harmPart, workload, percent, off), p99)
}

func harms(v view) (cases []figure) {
	for _, workload := range openLoopNames() {
		for _, percent := range harmLoads {
			cases = append(cases, figure{v.harm(workload, percent), fmt.Sprintf("%s at %d%%", workload, percent)})
		}
	}
	return cases
}

func replicaShares(v view) []figure {
	share := func(four, single, without row) float64 {
		return (ratio(four, without, perSecond) - 1) / (ratio(single, without, perSecond) - 1)
	}
	return []figure{
		{share(v.row(replicasPart, "swe", replicaClients, replicas), v.row(closedPart, "swe", replicaClients, ours), v.row(closedPart, "swe", replicaClients, off)), "swe"},
		{share(v.row(replicasPart, conv, 0, replicas), v.row(steadyPart, conv, 0, ours), v.row(baselinePart, conv, 0, off)), conv},
	}
}

var (
	onFCFS, onEither = []string{off, rival}, []string{off, rival, rivalLPM}
	otherLoops       = []loop{{"swe", 64}, {"swe", 256}, {"rollout", 512}, {"slowtools", 128}}
)

var targets = []target{
	{"`swe`, 128 clients ÷ the best rival", 2.8, false, closed(onFCFS, loop{"swe", 128})},
	{"The same, if the rival's workers may use `lpm`", 2.8, false, closed(onEither, loop{"swe", 128})},
	{"`swe` at 64 and 256, `rollout`, `slowtools`", 1.6, false, closed(onFCFS, otherLoops...)},
	{"The same, with `lpm`", 1.6, false, closed(onEither, otherLoops...)},
	{"`batch`, 2,048 clients", 2.4, false, closed(onFCFS, loop{"batch", 2048})},
	{"The same, with `lpm`", 2.4, false, closed(onEither, loop{"batch", 2048})},
	{"Real sessions at 64 and 128 clients ÷ holding off", 1.6, false, closed([]string{off}, loop{realSessions, 64}, loop{realSessions, 128})},
	{"Their hit rate at 64", 0.85, false, one(func(v view) float64 { return v.row(closedPart, realSessions, 64, ours).mean(hitRate) })},
	{"Real sessions at 24 to 128 clients ÷ ThunderAgent", 1, false, closed([]string{thunderRole},
		loop{realSessions, 24}, loop{realSessions, 40}, loop{realSessions, 64}, loop{realSessions, 128})},
	{"Their p95 first token at 24 ÷ sticky sessions'", 1, true, one(func(v view) float64 {
		return ratio(v.row(closedPart, realSessions, 24, ours), v.row(closedPart, realSessions, 24, stickyRole), p95)
	})},
	{"With limits: goodput on `conv` ÷ the best rival", 1.4, false, each([]string{conv}, goodputLead(steadyPart))},
	{"The same in bursts", 1.65, false, each(burstNames, goodputLead(burstsPart))},
	{"The steady workloads' geometric mean", 1.12, false, one(meanSteadyLead)},
	{"The worst of them", 0.98, false, each(steadyNames(), goodputLead(steadyPart))},
	{"Refusing, at twice the goodput: answers on time ÷ goodput", 1.2, false, each(refuseNames, view.onTimeOverGoodput)},
	{"Default flags at up to 80% of the goodput: p99 first token ÷ holding off", 1.05, true, harms},
	{"Four replicas: share of one router's gain", 0.9, false, replicaShares},
}

// verdict rests on the worst case, and is never "met" while a case is missing.
func (t *target) verdict(v view) string {
	all := t.cases(v)
	cases := slices.DeleteFunc(slices.Clone(all), func(f figure) bool { return math.IsNaN(f.value) })
	if len(cases) == 0 {
		return "not measured"
	}
	worst := cases[0]
	for _, f := range cases {
		if t.atMost == (f.value > worst.value) {
			worst = f
		}
	}
	met := worst.value == t.bound || t.atMost == (worst.value < t.bound)
	word := harness.Verdict(met)
	if met && len(cases) < len(all) {
		word = fmt.Sprintf("in %d of %d cases", len(cases), len(all))
	}
	return fmt.Sprintf("%.3f %s", worst.value, word) + harness.Choose(len(all) > 1, " ("+worst.where+")", "")
}
