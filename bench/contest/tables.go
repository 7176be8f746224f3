package contest

import (
	"fmt"
	"math"
	"slices"
	"strings"

	"github.com/warmpath/warmpath/bench/harness"
	"github.com/warmpath/warmpath/internal/lab/report"
)

// How closely the simulator must agree with a replay.
const (
	maxHitRateGap = 0.02
	maxP95Gap     = 0.15
)

// series is one contender's runs on one workload.
type series []report.Run

func (r *results) series(name, workload string) series {
	return slices.DeleteFunc(slices.Clone(r.Runs), func(run report.Run) bool { return run.Name != name || run.Workload != workload })
}

func (s series) withClients(clients int) series {
	return slices.DeleteFunc(s, func(run report.Run) bool { return run.Clients != clients })
}

// verdicts are the cells for the failed requests, and for whether the rig kept up.
func (s series) verdicts() (failed int, keptUp string) {
	for _, run := range s {
		failed += run.Failed
	}
	return failed, harness.Choose(slices.ContainsFunc(s, func(run report.Run) bool { return run.Behind }), "**no**", "yes")
}

type measure func(*report.Run) report.Figure

func p50(r *report.Run) report.Figure          { return r.FirstToken.P50 }
func p99(r *report.Run) report.Figure          { return r.FirstToken.P99 }
func longest(r *report.Run) report.Figure      { return r.LongestFirstToken }
func answers(r *report.Run) report.Figure      { return r.RequestsPerSecond }
func p95(r *report.Run) report.Figure          { return r.FirstToken.P95 }
func perTokenP95(r *report.Run) report.Figure  { return r.PerToken.P95 }
func hitRate(r *report.Run) report.Figure      { return r.HitRate }
func withinLimits(r *report.Run) report.Figure { return r.WithinLimits }

func (s series) values(of measure) (values []float64) {
	for i := range s {
		values = append(values, float64(of(&s[i])))
	}
	return values
}

func (s series) mean(of measure) float64 { return harness.Mean(s.values(of)) }

// compare combines two contenders' figures on each seed that both have.
func (s series) compare(other series, of measure, combine func(a, b float64) float64) (values []float64, behind bool) {
	for _, a := range s {
		if i := slices.IndexFunc(other, func(b report.Run) bool { return b.Seed == a.Seed }); i >= 0 {
			values, behind = append(values, combine(float64(of(&a)), float64(of(&other[i])))), behind || a.Behind || other[i].Behind
		}
	}
	return values, behind
}

func over(a, b float64) float64  { return a / b }
func minus(a, b float64) float64 { return a - b }

func (s *suite) Print(page *harness.Page) {
	page.Linef("Simulated workers. Each figure is the mean over seeds, with its range. TTFT is the time to first token.")
	s.printLoops(page)
	s.printPriority(page)
	s.printOpenLoops(page)
	s.printTrials(page)
	s.printNotes(page)
}

func (r *results) has(workload string) bool {
	return slices.ContainsFunc(r.Runs, func(run report.Run) bool { return run.Workload == workload })
}

func (s *suite) loopSizes() (sizes []int) {
	for _, run := range s.Runs {
		if run.Workload == swe {
			sizes = append(sizes, run.Clients)
		}
	}
	slices.Sort(sizes)
	return slices.Compact(sizes)
}

func (s *suite) printLoops(page *harness.Page) {
	if !s.has(swe) {
		return
	}
	page.Section("Agents in closed loops")
	page.Linef("A request that still waits at the end counts with its wait so far.\n")
	page.Table("Agents", "Router", "Seeds", "Answers/s", "warmpath ÷ it", "Hit rate", "TTFT p50", "TTFT p95", "TTFT p99", "Longest",
		"New sessions' TTFT p50", "Their p95", "Failed", "Kept up")
	for _, size := range s.loopSizes() {
		for _, name := range s.contenderNames() {
			runs, first := s.series(name, swe).withClients(size), s.series(name, swe+firstTurnsPart).withClients(size)
			if len(runs) == 0 {
				continue
			}
			gains, _ := s.series(ours.name, swe).withClients(size).compare(runs, answers, over)
			failed, keptUp := runs.verdicts()
			page.Row(size, name, len(runs), spread(runs.values(answers), ratio), spread(gains, ratio), percent(runs.mean(hitRate)),
				seconds(runs.mean(p50)), seconds(runs.mean(p95)), seconds(runs.mean(p99)), seconds(runs.mean(longest)),
				seconds(first.mean(p50)), seconds(first.mean(p95)), failed, keptUp)
		}
	}
}

func (s *suite) printPriority(page *harness.Page) {
	if !s.has(priority) {
		return
	}
	page.Section("Chats beside a bulk job")
	page.Table("Router", "Seeds", "Chats within limits", "TTFT p50", "TTFT p95", "TTFT p99", "Per token p95", "Failed",
		"The job's answers/s", "Its hit rate", "Its TTFT p99", "Its failed", "Kept up")
	for _, name := range s.contenderNames() {
		if chats, job := s.series(name, priority), s.series(name, priority+jobPart); len(chats) > 0 {
			failed, keptUp := chats.verdicts()
			jobFailed, _ := job.verdicts()
			page.Row(name, len(chats), spread(chats.values(withinLimits), percent), seconds(chats.mean(p50)), spread(chats.values(p95), seconds),
				seconds(chats.mean(p99)), seconds(chats.mean(perTokenP95)), failed,
				spread(job.values(answers), ratio), percent(job.mean(hitRate)), seconds(job.mean(p99)), jobFailed, keptUp)
		}
	}
}

func (s *suite) printOpenLoops(page *harness.Page) {
	workloads := slices.DeleteFunc(slices.Clone(workloadNames), func(name string) bool { return name == swe || name == priority || !s.has(name) })
	if len(workloads) == 0 {
		return
	}
	page.Section("At a fixed rate")
	page.Table("Workload", "Router", "Seeds", "Within limits", "TTFT p50", "TTFT p95", "TTFT p99", "Per token p95", "Hit rate", "Failed", "Kept up")
	for _, workload := range workloads {
		for _, name := range s.contenderNames() {
			if runs := s.series(name, workload); len(runs) > 0 {
				failed, keptUp := runs.verdicts()
				page.Row(workload, name, len(runs), spread(runs.values(withinLimits), percent), seconds(runs.mean(p50)), spread(runs.values(p95), seconds),
					seconds(runs.mean(p99)), seconds(runs.mean(perTokenP95)), percent(runs.mean(hitRate)), failed, keptUp)
			}
		}
	}
	if len(s.tries) == 0 {
		page.Linef("")
		page.Table("Target", "Workload", "Needed", "Measured", "Verdict")
		for _, workload := range workloads {
			s.printTargets(page, workload)
		}
	}
}

// namesOf lists a peer's contenders in the results: each name begins with its router's.
func (s *suite) namesOf(peer *harness.Router) []string {
	return slices.DeleteFunc(s.contenderNames(), func(name string) bool { return !strings.HasPrefix(name, peer.Name) })
}

// contenderNames lists the known contenders, and then any others in the results.
func (s *suite) contenderNames() []string {
	names := []string{ours.name, patient.name, simulatedName}
	for _, c := range slices.Concat(tunedPeers, peerDefaults) {
		names = append(names, c.name)
	}
	for _, run := range s.Runs {
		if !slices.Contains(names, run.Name) && !strings.Contains(run.Workload, tuningPart) {
			names = append(names, run.Name)
		}
	}
	return names
}

// A target compares warmpath with another contender, seed by seed.
type target struct {
	name, needed, other string
	of                  measure
	combine             func(ours, theirs float64) float64
	format              func(float64) string
	// met is given the mean over the seeds, and half of the range.
	met func(mean, spread float64) bool
}

func (s *suite) targets(workload string) []target {
	var targets []target
	if most := schedules[workload].targetRatio; most > 0 {
		targets = append(targets, target{
			"TTFT p95 ÷ " + baseline.name + "'s", fmt.Sprintf("≤ %g", most), baseline.name,
			p95, over, ratio, func(mean, _ float64) bool { return mean <= most },
		})
	}
	for _, tuned := range tunedPeers {
		for _, name := range s.namesOf(tuned.router) {
			// A peer's other settings count too, if they turn out to be its best.
			leads, _ := s.series(name, workload).compare(s.series(tuned.name, workload), withinLimits, minus)
			if name == tuned.name || harness.Mean(leads) > 0 {
				targets = append(targets, target{
					"Within limits − " + name, "≥ 0, within the spread", name,
					withinLimits, minus, points, func(mean, spread float64) bool { return mean+spread >= 0 },
				})
			}
		}
	}
	return append(targets, target{
		"Hit rate, replayed − simulated", fmt.Sprintf("within %.1f pt", 100*maxHitRateGap), simulatedName,
		hitRate, minus, points, func(mean, _ float64) bool { return math.Abs(mean) <= maxHitRateGap },
	}, target{
		"TTFT p95, replayed ÷ simulated", fmt.Sprintf("%g to %g", 1-maxP95Gap, 1+maxP95Gap), simulatedName,
		p95, over, ratio, func(mean, _ float64) bool { return math.Abs(mean-1) <= maxP95Gap },
	})
}

func (s *suite) printTargets(page *harness.Page, workload string) {
	for _, t := range s.targets(workload) {
		values, behind := s.series(ours.name, workload).compare(s.series(t.other, workload), t.of, t.combine)
		if len(values) == 0 {
			page.Row(t.name, workload, t.needed, "", "not run")
			continue
		}
		verdict := harness.Verdict(t.met(harness.Mean(values), (slices.Max(values)-slices.Min(values))/2))
		page.Row(t.name, workload, t.needed, spread(values, t.format), verdict+harness.Choose(behind, ", but a run did not keep up", ""))
	}
}

func spread(values []float64, format func(float64) string) string {
	if len(values) <= 1 {
		return format(harness.Mean(values))
	}
	return fmt.Sprintf("%s (%s to %s)", format(harness.Mean(values)), format(slices.Min(values)), format(slices.Max(values)))
}

func percent(share float64) string { return figure("%.1f%%", 100*share) }
func points(share float64) string  { return figure("%+.1f pt", 100*share) }
func ratio(value float64) string   { return figure("%.2f", value) }
func seconds(value float64) string {
	return harness.Choose(value < 1, figure("%.0f ms", 1000*value), figure("%.2f s", value))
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
