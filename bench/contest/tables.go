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

// How closely the simulator must agree with a replay.
const (
	maxHitRateGap = 0.02
	maxP95Gap     = 0.15
)

// series is one contender's runs on one workload.
type series []report.Run

func runsOf(file *report.File, name, workload string) (s series) {
	for _, run := range file.Runs {
		if run.Name == name && run.Workload == workload {
			s = append(s, run)
		}
	}
	return s
}

type measure func(*report.Run) report.Figure

func p50(r *report.Run) report.Figure          { return r.FirstToken.P50 }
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

func (s series) behind() bool {
	return slices.ContainsFunc(s, func(run report.Run) bool { return run.Behind })
}

// paired keeps the seeds that both have, in one order.
func paired(a, b series) (left, right series) {
	for _, run := range a {
		if i := slices.IndexFunc(b, func(other report.Run) bool { return other.Seed == run.Seed }); i >= 0 {
			left, right = append(left, run), append(right, b[i])
		}
	}
	return left, right
}

// bySeed combines the figures of two paired series.
func bySeed(a, b series, of measure, combine func(a, b float64) float64) []float64 {
	values := a.values(of)
	for i, other := range b.values(of) {
		values[i] = combine(values[i], other)
	}
	return values
}

func over(a, b float64) float64  { return a / b }
func minus(a, b float64) float64 { return a - b }

func mean(values []float64) (sum float64) {
	for _, value := range values {
		sum += value
	}
	return sum / float64(len(values))
}

// noLower reports whether the mean lead is at least zero, give or take half its range over the seeds.
func noLower(leads []float64) bool { return mean(leads)+(slices.Max(leads)-slices.Min(leads))/2 >= 0 }

func writeTables(out io.Writer, file *report.File, events []*event, withTargets bool) {
	fmt.Fprintln(out, "Simulated workers. Each figure is the mean over seeds, with its range. TTFT is the time to first token.")
	fmt.Fprintln(out)
	header(out, "Workload", "Router", "Seeds", "Within limits", "TTFT p50", "TTFT p95", "Per token p95", "Hit rate", "Failed", "Kept up")
	for _, e := range events {
		for _, name := range contenderNames(file) {
			s := runsOf(file, name, e.name)
			if len(s) == 0 {
				continue
			}
			failed := 0
			for _, run := range s {
				failed += run.Failed
			}
			row(out, e.name, name, len(s), spread(s.values(withinLimits), percent), seconds(mean(s.values(p50))), spread(s.values(p95), seconds),
				seconds(mean(s.values(perTokenP95))), percent(mean(s.values(hitRate))), failed, choose(s.behind(), "**no**", "yes"))
		}
	}
	if withTargets {
		fmt.Fprintln(out)
		header(out, "Target", "Workload", "Needed", "Measured", "Verdict")
		for _, e := range events {
			writeTargets(out, file, e)
		}
	}
	writeNotes(out, file)
}

// contenderNames lists the known contenders, and then any others in the file.
func contenderNames(file *report.File) []string {
	names := []string{ours.name, simulatedName}
	for _, c := range slices.Concat(tunedPeers, peerDefaults, []*contender{kvAware, roundRobin}) {
		names = append(names, c.name)
	}
	for _, run := range file.Runs {
		if !slices.Contains(names, run.Name) {
			names = append(names, run.Name)
		}
	}
	return names
}

func writeTargets(out io.Writer, file *report.File, e *event) {
	judge := func(target, needed, other string, decide func(us, them series) (measured string, met bool)) {
		us, them := paired(runsOf(file, ours.name, e.name), runsOf(file, other, e.name))
		if len(us) == 0 {
			row(out, target, e.name, needed, "", "not run")
			return
		}
		measured, met := decide(us, them)
		row(out, target, e.name, needed, measured, choose(met, "met", "**missed**")+when(us.behind() || them.behind(), ", but a run did not keep up"))
	}
	judge("TTFT p95 ÷ "+baseline.name+"'s", fmt.Sprintf("≤ %g", e.targetRatio), baseline.name, func(us, them series) (string, bool) {
		ratios := bySeed(us, them, p95, over)
		return spread(ratios, ratio), mean(ratios) <= e.targetRatio
	})
	for _, peer := range slices.Concat(tunedPeers, peerDefaults, []*contender{kvAware}) {
		// A peer's other settings count too, if they turn out to be its best.
		if !slices.Contains(tunedPeers, peer) && !beatsTuned(file, peer, e.name) {
			continue
		}
		judge("Within limits − "+peer.name, "≥ 0, within the spread", peer.name, func(us, them series) (string, bool) {
			leads := bySeed(us, them, withinLimits, minus)
			return spread(leads, points), noLower(leads)
		})
	}
	judge("Hit rate, replayed − simulated", "within "+strings.TrimPrefix(points(maxHitRateGap), "+"), simulatedName, func(us, them series) (string, bool) {
		gaps := bySeed(us, them, hitRate, minus)
		return spread(gaps, points), math.Abs(mean(gaps)) <= maxHitRateGap
	})
	judge("TTFT p95, replayed ÷ simulated", fmt.Sprintf("%g to %g", 1-maxP95Gap, 1+maxP95Gap), simulatedName, func(us, them series) (string, bool) {
		ratios := bySeed(us, them, p95, over)
		return spread(ratios, ratio), math.Abs(mean(ratios)-1) <= maxP95Gap
	})
}

func beatsTuned(file *report.File, untuned *contender, workload string) bool {
	tuned := tunedPeers[slices.IndexFunc(tunedPeers, func(c *contender) bool { return c.router == untuned.router })]
	a, b := paired(runsOf(file, untuned.name, workload), runsOf(file, tuned.name, workload))
	return mean(bySeed(a, b, withinLimits, minus)) > 0
}
