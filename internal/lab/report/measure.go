package report

import (
	"cmp"
	"encoding/binary"
	"fmt"
	"maps"
	"slices"
	"time"

	"github.com/cespare/xxhash/v2"

	"github.com/warmpath/warmpath/internal/lab/replay"
)

const (
	// maxLag is how late one request in twenty may leave before the delay shows
	// in the times to first token.
	maxLag = 50 * time.Millisecond

	maxTimelineSteps = 60
	// requestsPerStep keeps a short run's timeline from being all noise.
	requestsPerStep = 100

	// maxListedWorkers bounds a run against a server that makes up names.
	maxListedWorkers = 16_384
)

// Measure sums up the results of one run, which may come in any order.
func Measure(results []replay.Result, setup Setup) Run {
	run := blankRun()
	run.Case, run.Sweep = setup.stored(), setup.Sweep
	run.Requests = max(len(results), replay.CountRequests(setup.Sessions))
	if setup.PooledHitRate > 0 {
		run.PooledHitRate = measured(setup.PooledHitRate)
	}

	answered := filter(pointers(results), func(result *replay.Result) bool { return result.Err == nil })
	slices.SortStableFunc(answered, func(a, b *replay.Result) int { return cmp.Compare(a.Due, b.Due) })
	run.Failed = run.Requests - len(answered)
	if run.Failed > 0 {
		run.Failures = countFailures(results, run.Requests-len(results))
	}

	run.measureLatency(answered, setup.Limits)
	if len(results) > 0 {
		lag := samplesOf(pointers(results), func(result *replay.Result) time.Duration { return result.Lag }).Percentile(95)
		run.LagP95Seconds, run.Behind = measured(lag.Seconds()), lag > maxLag
		run.measureThroughput(results, answered)
		held := filter(pointers(results), func(result *replay.Result) bool { return result.Held > 0 })
		run.Held = measured(float64(len(held)) / float64(len(results)))
	}
	run.HitRate = hitRate(answered, cacheReported(answered))
	run.Overloaded = setup.Clients == 0 && stillGrowing(answered, setup.Limits)
	if !setup.Sweep {
		run.Timeline, run.Load = timeline(answered), load(answered)
	}
	return run
}

func countFailures(results []replay.Result, unsent int) map[string]int {
	failures := map[string]int{}
	for i := range results {
		if err := results[i].Err; err != nil {
			failures[failureCause(err)]++
		}
	}
	if unsent > 0 {
		failures["never sent"] = unsent
	}
	return failures
}

func samplesOf(results []*replay.Result, get func(*replay.Result) time.Duration) replay.Samples {
	samples := collect(results, get)
	slices.Sort(samples)
	return samples
}

func waitOf(result *replay.Result) time.Duration { return result.FirstToken }

func (r *Run) measureLatency(answered []*replay.Result, limits replay.Limits) {
	severalTokens := filter(answered, func(result *replay.Result) bool { return result.OutputTokens > 1 })
	waits := samplesOf(answered, waitOf)
	if len(waits) > 0 {
		r.LongestFirstToken = measured(waits.Percentile(100).Seconds())
	}
	r.FirstToken = r.latency(waits)
	r.PerToken = r.latency(samplesOf(severalTokens, (*replay.Result).PerToken))
	r.EndToEnd = r.latency(samplesOf(answered, func(result *replay.Result) time.Duration { return result.Latency }))
	if limits != (replay.Limits{}) && r.Requests > 0 {
		r.WithinLimits = measured(float64(len(filter(answered, limits.Met))) / float64(r.Requests))
	}
}

func (r *Run) latency(times replay.Samples) Latency {
	if len(times) == 0 && (r.Failed == 0 || r.Failed < r.Requests) {
		return unknownLatency
	}
	const endless = time.Duration(1<<63 - 1)
	times = append(times, slices.Repeat(replay.Samples{endless}, r.Failed)...)
	at := func(percent float64) Figure {
		if duration := times.Percentile(percent); duration != endless {
			return measured(duration.Seconds())
		}
		return failed
	}
	latency := Latency{P50: at(50), P95: at(95), P99: at(99)}
	if !r.Sweep {
		latency.Curve = collect(curvePercents, at)
	}
	return latency
}

// measureThroughput leaves out the first and the last tenth of the requests to
// end. Over the whole run, one long answer or session would set the figure.
func (r *Run) measureThroughput(results []replay.Result, answered []*replay.Result) {
	ends := samplesOf(pointers(results), func(result *replay.Result) time.Duration { return result.Due + result.Latency })
	start := slices.MinFunc(results, func(a, b replay.Result) int { return cmp.Compare(a.Due, b.Due) }).Due
	end := ends.Percentile(100)
	r.Seconds = measured((end - start).Seconds())
	if from, to := ends.Percentile(10), ends.Percentile(90); len(ends) >= fewestToTrim && from < to {
		start, end = from, to
	}
	if r.Clients > 0 {
		loop := replay.MeasureLoop(results, r.Clients)
		start, end, r.SessionsPerHour = loop.From, loop.Until, measured(loop.SessionsPerHour)
	}
	if start == end {
		return
	}

	requests, outputTokens := 0, 0
	for _, result := range answered {
		if ended := result.Due + result.Latency; ended > start && ended <= end {
			requests, outputTokens = requests+1, outputTokens+result.OutputTokens
		}
	}
	seconds := (end - start).Seconds()
	r.RequestsPerSecond = measured(float64(requests) / seconds)
	// Answers without a single token mean that the server reports no usage.
	if outputTokens > 0 || requests == 0 {
		r.OutputTokensPerSecond = measured(float64(outputTokens) / seconds)
	}
}

func cacheReported(answered []*replay.Result) bool {
	return slices.ContainsFunc(answered, func(result *replay.Result) bool { return result.CacheReported })
}

// hitRate counts a reply with no cached tokens as a miss, provided that the
// server reports them at all: SGLang leaves the count out when it is zero.
func hitRate(answered []*replay.Result, reported bool) Figure {
	var promptTokens, cachedTokens int
	for _, result := range answered {
		promptTokens += result.PromptTokens
		cachedTokens += result.CachedTokens
	}
	if !reported || promptTokens == 0 {
		return unknown
	}
	return measured(float64(cachedTokens) / float64(promptTokens))
}

// stillGrowing reports whether the median wait rose through each third of the
// run, to past the limit and past a second.
func stillGrowing(answered []*replay.Result, limits replay.Limits) bool {
	third := len(answered) / 3
	if third < 10 {
		return false
	}
	median := func(part int) time.Duration { return samplesOf(answered[part*third:][:third], waitOf).Percentile(50) }
	first, middle, last := median(0), median(1), median(2)
	return first < middle && middle < last && last > 2*first && last > max(limits.FirstToken, time.Second)
}

func timeline(answered []*replay.Result) Timeline {
	if !cacheReported(answered) {
		return Timeline{}
	}
	start := answered[0].Due
	steps := make([][]*replay.Result, min(max(len(answered)/requestsPerStep, 1), maxTimelineSteps))
	step := (answered[len(answered)-1].Due-start)/time.Duration(len(steps)) + 1
	for _, result := range answered {
		i := (result.Due - start) / step
		steps[i] = append(steps[i], result)
	}
	hitRates := collect(steps, func(results []*replay.Result) Figure { return hitRate(results, true) })
	return Timeline{StepSeconds: float64(measured(step.Seconds())), HitRate: hitRates}
}

func load(answered []*replay.Result) Load {
	type work struct{ requests, uncachedTokens int }
	byWorker := map[string]work{}
	for _, result := range answered {
		if result.Worker != "" {
			sum := byWorker[result.Worker]
			byWorker[result.Worker] = work{sum.requests + 1, sum.uncachedTokens + max(0, result.PromptTokens-result.CachedTokens)}
		}
	}
	var load Load
	reported := cacheReported(answered)
	for _, worker := range slices.SortedFunc(maps.Values(byWorker), func(a, b work) int {
		return cmp.Or(cmp.Compare(b.requests, a.requests), cmp.Compare(b.uncachedTokens, a.uncachedTokens))
	})[:min(len(byWorker), maxListedWorkers)] {
		load.Requests = append(load.Requests, worker.requests)
		if reported {
			load.UncachedTokens = append(load.UncachedTokens, worker.uncachedTokens)
		}
	}
	return load
}

// fingerprint hashes the traffic's sizes, in order. It leaves out times, so that
// one file played at two rates is the same traffic, and segment ids, which may
// be hashes of users' text.
func fingerprint(sessions []replay.Session) string {
	if len(sessions) == 0 {
		return ""
	}
	hash := xxhash.New()
	var buffer []byte
	for i := range sessions {
		prefixTokens := 0
		for _, segment := range sessions[i].Prefix {
			prefixTokens += segment.Tokens
		}
		buffer = binary.AppendVarint(buffer[:0], int64(prefixTokens))
		buffer = binary.AppendVarint(buffer, int64(len(sessions[i].Turns)))
		for _, turn := range sessions[i].Turns {
			buffer = binary.AppendVarint(buffer, int64(turn.Input.Tokens))
			buffer = binary.AppendVarint(buffer, int64(turn.OutputTokens))
		}
		_, _ = hash.Write(buffer) // a hash takes everything
	}
	return fmt.Sprintf("%016x", hash.Sum64())
}
