package report

import (
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/warmpath/warmpath/internal/base/text"
)

// A caveat is what a reader must know about one contender's seeds. Those that
// do not apply are empty.

func goodputCaveats(seeds []*Goodput) []string {
	none := slices.ContainsFunc(seeds, func(g *Goodput) bool { return g.RequestsPerSecond == 0 })
	return []string{unlessZero(none, "no rate that was tried met the limits")}
}

func sizingCaveats(seeds []*Sizing) []string {
	none := filter(seeds, func(s *Sizing) bool { return s.WorkersNeeded == 0 })
	return []string{unlessZero(len(none), "no fleet that was tried met the limits"+unlessZero(len(none) < len(seeds), " on "+count(len(none), "seed")))}
}

func runCaveats(seeds []*Run) []string {
	var requests, failures int
	var behind, overloaded, unreported, overclaimed, uncounted bool
	var lag Figure
	causes := map[string]int{}
	for _, run := range seeds {
		requests, failures = requests+run.Requests, failures+run.Failed
		behind, overloaded = behind || run.Behind, overloaded || run.Overloaded
		unreported = unreported || !run.HitRate.Known() && run.Failed < run.Requests
		overclaimed = overclaimed || run.HitRate > 1
		uncounted = uncounted || run.RequestsPerSecond > 0 && !run.OutputTokensPerSecond.Known()
		lag = max(lag, run.LagP95Seconds)
		for cause, n := range run.Failures {
			causes[cause] += n
		}
	}
	counted := collect(slices.Sorted(maps.Keys(causes)), func(cause string) string {
		return text.Printable(cause) + ": " + short(float64(causes[cause]))
	})
	late := unlessZero(lag > Figure(maxLag.Seconds()), " (5% of requests left over "+formatFigure(lag, duration)+" late)")
	return []string{
		unlessZero(requests == 0, "no requests were sent"),
		unlessZero(failures, fmt.Sprintf("%s of %s failed (%s)", short(float64(failures)), count(requests, "request"), strings.Join(counted, ", "))),
		unlessZero(behind, "the test rig could not keep up"+late+", so these figures are not to be trusted"),
		unlessZero(overloaded, "overloaded, with waits still growing when the run ended"),
		unlessZero(unreported, "the server reported no cached tokens (SGLang needs --enable-cache-report)"),
		unlessZero(uncounted, "the server reported no output tokens, so the limit per token was not checked"),
		unlessZero(overclaimed, "the server reported more cached tokens than prompt tokens"),
	}
}

// untrusted results get no ratio.
func untrusted[T any](seeds []T) bool {
	runs, _ := any(seeds).([]*Run)
	return slices.ContainsFunc(runs, func(r *Run) bool { return r.Behind })
}

// sweepCaveats names the rates at which the runs plotted against load lost requests.
func (c *comparison) sweepCaveats(s *section) []string {
	var caveats []string
	for _, own := range byContender(filter(s.runs, func(r *Run) bool { return r.Failed > 0 && r.Clients == 0 })) {
		rates := collect(byRate(own), func(seeds []*Run) string { return short(seeds[0].Rate) })
		caveats = append(caveats, fmt.Sprintf("%s: requests failed at %s requests/s.", c.label(own[0].contender()), strings.Join(rates, ", ")))
	}
	return caveats
}

// glossary explains what the comparison's tables hold.
func (c *comparison) glossary() []string {
	anyRun := func(test func(Run) bool) bool { return slices.ContainsFunc(c.Runs, test) }
	goal := strings.Join(describeAll(c.cases()[len(c.Runs):], (*Case).goalPercent), " or ")
	averaged := len(distinct(collect(c.cases(), func(c *Case) Case {
		return Case{Name: c.Name, Source: c.Source, Kind: c.Kind, Workload: c.Workload, Workers: c.Workers, Rate: c.Rate, Clients: c.Clients}
	}))) < len(c.cases())
	prices := describeAll(c.cases(), func(c *Case) string {
		return unlessZero(c.Workers > 0 && c.GPUs > 0 && c.GPUHourCost > 0, fmt.Sprintf("%s at %g", count(c.GPUs, "GPU"), c.GPUHourCost))
	})
	workerPrices := describeAll(c.cases(), func(c *Case) string {
		return unlessZero(c.Workers == 0 && c.GPUHourCost > 0, fmt.Sprint(c.GPUHourCost))
	})
	return filter([]string{
		unlessZero(len(c.Goodputs), "Goodput is the highest rate at which "+goal+" of requests meet the limits."),
		unlessZero(len(c.Sizings), "Workers needed is the smallest fleet on which "+goal+" of requests meet the limits."),
		unlessZero(anyRun(func(r Run) bool { return r.Clients == 0 }), "Throughput counts answers and their output tokens, without the first and last tenth to end."),
		unlessZero(anyRun(func(r Run) bool { return r.Clients > 0 }), "With clients, throughput counts while all are busy; sessions an hour count to the last answer."),
		unlessZero(anyRun(func(r Run) bool { return r.Held > 0 && !r.Sweep }), "Held is the share of requests that waited in the router. That wait counts in the time to first token."),
		unlessZero(anyRun(func(r Run) bool { return r.PooledHitRate.Known() }), "Pooled is the hit rate of one cache as large as the whole fleet's."),
		unlessZero(anyRun(func(r Run) bool { return r.Failed > 0 }), `A failed request misses the limits and counts as slowest; a percentile among them reads "failed".`),
		unlessZero(len(prices), "Cost is that of the whole fleet, busy or idle: "+strings.Join(prices, "; ")+" a GPU-hour."),
		unlessZero(len(c.Sizings) > 0 && len(workerPrices) > 0, fmt.Sprintf("A month is %d hours of the whole fleet, at %s a GPU-hour.", hoursAMonth, strings.Join(workerPrices, " or "))),
		unlessZero(slices.ContainsFunc(c.Sizings, func(s Sizing) bool { return s.Name == RivalName }),
			OurName+" is warmpath's default. A saving's range covers the seeds, and one worker either way for rounding. It does not cover errors of the engine model."),
		unlessZero(anyRun(func(r Run) bool { return !r.Sweep && !r.supports(99) }),
			fmt.Sprintf("With too few requests a figure reads n/a: p50 needs %d, throughput %d, p95 %d and p99 %d.", 2*fewestAbove, fewestToTrim, 20*fewestAbove, 100*fewestAbove)),
		unlessZero(averaged, "± is the distance to the furthest seed: in points for a share, else in percent."),
	}, func(line string) bool { return line != "" })
}
