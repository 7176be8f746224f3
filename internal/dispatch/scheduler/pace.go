package scheduler

import (
	"slices"
	"time"
)

// Paces are prefill times, in seconds per token.
const (
	// Below fastestPace, time to first token is mostly network and scheduling,
	// and its differences between workers are noise. Scenario: pace_one_token.txtar.
	fastestPace = 5e-6

	// The time of a prefill shorter than this is mostly overhead too. Scenario: pace_short.txtar.
	minSampleTokens = 1024

	// A prefill this long still tells a CPU from a GPU. Scenario: pace_short.txtar.
	minShortSampleTokens = 256

	paceSamples = 32

	// After its first sample, a worker needs this many more before its pace may be
	// half or twice the pool's. Otherwise one slow request would starve it of new
	// samples. Scenario: TestSlowFirstRequestDoesNotStarveAWorker.
	samplesToDiffer = 4

	// For the same reason, samples count half after this long without a new one.
	// Scenario: pace_recovery.txtar.
	sampleHalfLifeSeconds = 600
)

// pace measures one worker, or the whole pool. It takes the lower quartile of
// recent samples, because delays and mispredicted hits only ever add time.
// Scenario: pace_delays.txtar.
type pace struct {
	count     int // at most paceSamples
	quartile  float64
	sampledAt float64

	next    int
	samples *struct{ byAge, bySize [paceSamples]float64 }
}

func (p *pace) add(at, sample float64) {
	if p.samples == nil {
		p.samples = new(struct{ byAge, bySize [paceSamples]float64 })
	}
	sorted := p.samples.bySize[:p.count]
	if p.count == paceSamples {
		oldest := slices.Index(sorted, p.samples.byAge[p.next])
		sorted = slices.Delete(sorted, oldest, oldest+1)
	}
	sample = max(fastestPace, sample)
	rank, _ := slices.BinarySearch(sorted, sample)
	sorted = slices.Insert(sorted, rank, sample)
	p.samples.byAge[p.next] = sample
	p.next, p.count = (p.next+1)%paceSamples, len(sorted)

	p.quartile = sorted[(p.count-1)/4]
	p.sampledAt = at
}

// estimate returns the worker's pace, held closer to the pool's the fewer
// and older its samples are.
func (p *pace) estimate(at, poolPace float64) float64 {
	if p.count == 0 {
		return poolPace
	}
	evidence := float64(p.count-1) * sampleHalfLifeSeconds / (sampleHalfLifeSeconds + at - p.sampledAt)
	slack := 1 + evidence/samplesToDiffer
	return min(max(p.quartile, poolPace/slack), poolPace*slack)
}

// samplePace learns from a lease whose prefill has just ended.
func (s *Scheduler) samplePace(l *Lease, at float64) {
	// Another router's message may have been delayed, and so is a request in a queue.
	if l.mirrored || !l.foundNoQueue || l.uncachedTokens < minShortSampleTokens || !l.sameCache() {
		return
	}
	sample := (at - l.placedAt) / float64(l.uncachedTokens)
	if l.uncachedTokens < minSampleTokens {
		s.shortPace.add(at, sample)
		return
	}
	l.worker.pace.add(at, sample)
	s.poolPace.add(at, sample)
	l.worker.timedUntil = at + timedPrefillSeconds
}

// PrefillTime returns how long a worker should take over this many uncached tokens.
func (s *Scheduler) PrefillTime(id WorkerID, tokens int) time.Duration {
	w := s.worker(id)
	if w == nil {
		return 0
	}
	return time.Duration(float64(tokens) * w.pace.estimate(s.clock.seconds, s.typicalPace()) * float64(time.Second))
}

// typicalPace is the pool's. Short prefills are used until a long one has been
// seen. On slow hardware the default pace would make a cache hit look worthless
// beside the measured decode time. Scenario: TestShortChatsStayPutOnSlowWorkers.
func (s *Scheduler) typicalPace() float64 {
	if s.poolPace.count == 0 && s.shortPace.count > 0 {
		return s.shortPace.quartile
	}
	return s.poolPace.quartile
}
