package report

import (
	"fmt"
	"slices"
)

// PlotNames lists the report's plots. Those by load need runs at two rates or more. The others show one rate.
func PlotNames() []string {
	return []string{
		"first-token-by-load", "per-token-by-load", "end-to-end-by-load", "within-limits-by-load",
		"first-token", "per-token", "end-to-end", "hit-rate", "worker-requests", "worker-prefill",
	}
}

// chart is a plot in its own units, before it is given a size.
type chart struct {
	plot          string
	byLoad        bool
	title, xTitle string
	x, y          axis
	series        []series
	// reference is a level drawn across the plot, if it has a name.
	reference     float64
	referenceName string
}

type series struct {
	who    contender
	points []point
}

type point struct {
	x float64
	y spread
	// untrusted points are flagged, and no line runs through them.
	untrusted bool
}

func single(x float64, y Figure) point { return point{x: x, y: spread{y, y, y}} }

func hasFigure(p point) bool { return p.y.mean.Known() || p.y.mean == failed }

func (s series) visible() bool { return slices.ContainsFunc(s.points, hasFigure) }

// levels is every height that the y axis must hold.
func (ch *chart) levels() []float64 {
	var levels []float64
	if ch.referenceName != "" {
		levels = append(levels, ch.reference)
	}
	for _, s := range ch.series {
		for _, p := range s.points {
			if p.y.mean.Known() {
				levels = append(levels, float64(p.y.low), float64(p.y.high))
			}
		}
	}
	return levels
}

func (ch *chart) highest() float64 { return slices.Max(append(ch.levels(), 0)) }

// setReference draws a level only if all runs agree on it.
func (ch *chart) setReference(name string, runs []*Run, level func(*Run) float64) {
	if levels := distinct(collect(runs, level)); len(levels) == 1 && levels[0] > 0 {
		ch.reference, ch.referenceName = levels[0], name
	}
}

var latencyPlots = []struct {
	name, title string
	get         func(*Run) *Latency
	limit       func(*Run) float64
}{
	{"first-token", "Time to first token", firstToken, func(r *Run) float64 { return r.FirstTokenLimitSeconds }},
	{"per-token", "Time per output token", perToken, func(r *Run) float64 { return r.PerTokenLimitSeconds }},
	{"end-to-end", "End-to-end time", endToEnd, func(*Run) float64 { return 0 }},
}

func drawable(charts []*chart) []*chart {
	return filter(charts, func(ch *chart) bool { return slices.ContainsFunc(ch.series, series.visible) })
}

// loadCharts is empty unless the section has several rates.
func (s *section) loadCharts() []*chart {
	runs := filter(s.runs, func(r *Run) bool { return r.Rate > 0 })
	if len(byRate(runs)) < 2 {
		return nil
	}
	var charts []*chart
	for _, measure := range latencyPlots {
		ch := byLoad(measure.name, measure.title+", p95", runs, func(r *Run) Figure { return measure.get(r).P95 })
		ch.setReference("the limit", runs, measure.limit)
		ch.y = timeAxis(ch.levels())
		charts = append(charts, ch)
	}
	within := byLoad("within-limits", "Requests within the limits", runs, func(r *Run) Figure { return r.WithinLimits })
	within.setReference("the goal", runs, (*Run).goal)
	within.y = shareAxis(1)
	return drawable(append(charts, within))
}

func byLoad(plot, title string, runs []*Run, get func(*Run) Figure) *chart {
	highest := slices.Max(collect(runs, func(r *Run) float64 { return r.Rate }))
	ch := &chart{plot: plot + "-by-load", byLoad: true, title: title, xTitle: "Offered requests a second", x: linearAxis(highest, short)}
	for _, own := range byContender(runs) {
		ch.series = append(ch.series, series{own[0].contender(), collect(byRate(own), func(seeds []*Run) point {
			return point{x: seeds[0].Rate, y: spreadOf(seeds, get), untrusted: untrusted(seeds)}
		})})
	}
	return ch
}

// rateCharts is the plots of runs at one rate.
func (s *section) rateCharts(runs []*Run) []*chart {
	var charts []*chart
	for _, measure := range latencyPlots {
		ch := &chart{plot: measure.name, title: measure.title, xTitle: "Percentile of requests", x: percentileAxis()}
		for _, seeds := range byContender(runs) {
			ch.series = append(ch.series, distribution(seeds, measure.get))
		}
		ch.setReference("the limit", runs, measure.limit)
		ch.y = timeAxis(ch.levels())
		charts = append(charts, ch)
	}
	// Seeds differ in length and in which worker is busiest, so these show one.
	firstSeeds := collect(byContender(runs), func(seeds []*Run) *Run { return seeds[0] })
	return drawable(append(charts,
		hitRateChart(firstSeeds),
		s.workerChart("worker-requests", "Requests per worker", firstSeeds, func(r *Run) []int { return r.Load.Requests }),
		s.workerChart("worker-prefill", "Uncached prompt tokens per worker", firstSeeds, func(r *Run) []int { return r.Load.UncachedTokens })))
}

func distribution(seeds []*Run, get func(*Run) *Latency) series {
	s := series{who: seeds[0].contender()}
	seeds = filter(seeds, func(r *Run) bool { return len(get(r).Curve) > 0 })
	for i, percent := range curvePercents {
		mean := spreadOf(seeds, func(r *Run) Figure { return get(r).Curve[i] }).mean
		s.points = append(s.points, single(percent, mean))
		if !mean.Known() {
			break
		}
	}
	return s
}

func hitRateChart(runs []*Run) *chart {
	longest := slices.Max(collect(runs, func(r *Run) float64 { return r.Timeline.StepSeconds * float64(len(r.Timeline.HitRate)) }))
	unit, unitSeconds := "Seconds", 1.0
	if longest > 600 {
		unit, unitSeconds = "Minutes", 60
	}
	ch := &chart{plot: "hit-rate", title: "Token hit rate over time", xTitle: unit + " into the run" + whichSeed(runs), x: linearAxis(longest/unitSeconds, short)}
	for _, run := range runs {
		s := series{who: run.contender()}
		for i, rate := range run.Timeline.HitRate {
			s.points = append(s.points, single((float64(i)+0.5)*run.Timeline.StepSeconds/unitSeconds, rate))
		}
		ch.series = append(ch.series, s)
	}
	// Turns follow their answers, so the pooled rate can differ by contender: take the best.
	if pooled := filter(runs, func(r *Run) bool { return r.PooledHitRate.Known() }); len(pooled) > 0 {
		ch.reference, ch.referenceName = float64(spreadOf(pooled, func(r *Run) Figure { return r.PooledHitRate }).high), "one pooled cache over the whole run"
	}
	ch.y = shareAxis(ch.highest())
	return ch
}

func whichSeed(runs []*Run) string {
	if seeds := distinct(collect(runs, func(r *Run) uint64 { return r.Seed })); len(seeds) == 1 {
		return fmt.Sprintf(" (seed %d)", seeds[0])
	}
	return " (first seed)"
}

func (s *section) workerChart(plot, title string, runs []*Run, get func(*Run) []int) *chart {
	const maxPoints = 128
	workers := max(s.workers, slices.Max(collect(runs, func(r *Run) int { return len(get(r)) })))
	ch := &chart{plot: plot, title: title, xTitle: "Workers, busiest first" + whichSeed(runs), x: rankAxis(workers)}
	for _, run := range runs {
		line := series{who: run.contender()}
		if len(get(run)) > 0 {
			// A worker that no reply named was idle.
			loads := make([]int, workers)
			copy(loads, get(run))
			slices.Sort(loads)
			slices.Reverse(loads)
			points := min(workers, maxPoints)
			for i := range points {
				rank := i * (workers - 1) / max(points-1, 1)
				line.points = append(line.points, single(float64(rank+1), Figure(loads[rank])))
			}
		}
		ch.series = append(ch.series, line)
	}
	ch.y = linearAxis(ch.highest(), compact)
	return ch
}
