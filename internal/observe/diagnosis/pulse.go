package diagnosis

import (
	"iter"
	"net/http"
	"time"

	"github.com/warmpath/warmpath/internal/observe/record"
)

const (
	// A trouble is judged on this much time, so that it shows and clears within 15 s (TestATroubleShowsAndClearsAfterCalmTraffic).
	troubleSpan = 10 * time.Second
	// Light traffic is judged on up to a minute, until that holds enoughOutcomes (TestFailuresInLightTrafficAreNamed).
	pulseSeconds, enoughOutcomes = 60, 10
	// A worker's share of failed attempts covers about this many.
	attemptsRemembered = 8
)

// A pulse has a sum for each of the latest seconds.
type pulse[T any] struct {
	origin time.Time
	slots  [pulseSeconds]struct {
		second int64
		sum    T
	}
}

func (p *pulse[T]) secondAt(t time.Time) int64 { return int64(max(0, t.Sub(p.origin))/time.Second) + 1 }

func (p *pulse[T]) at(t time.Time) *T {
	if p.origin.IsZero() {
		p.origin = t
	}
	second := p.secondAt(t)
	slot := &p.slots[second%pulseSeconds]
	if slot.second < second {
		slot.second, slot.sum = second, *new(T)
	}
	return &slot.sum
}

// newestFirst yields the sums of the seconds that had any, with their ages.
func (p *pulse[T]) newestFirst(now time.Time) iter.Seq2[time.Duration, *T] {
	return func(yield func(time.Duration, *T) bool) {
		newest := p.secondAt(now)
		for age := range min(pulseSeconds, newest) {
			if slot := &p.slots[(newest-age)%pulseSeconds]; slot.second == newest-age && !yield(time.Duration(age)*time.Second, &slot.sum) {
				return
			}
		}
	}
}

// workersBusy stands for the replies with which workers turn down what they have no room for.
const workersBusy record.Failure = "workers_busy"

// outcomes counts requests by how they ended.
type outcomes struct {
	requests int64
	failures map[record.Failure]int64
}

// service follows how requests fare, which needs no prompt.
type service struct {
	outcomes pulse[outcomes]
	// failing has the workers that have lately failed what a peer then served. There are at most maxWorkers.
	failing map[string]*failing
}

type failing struct {
	share float64
	last  time.Time
}

func (s *service) observe(r *record.Request) {
	ended, failure := r.Arrived.Add(r.Duration), r.Failure
	if failure == record.FailureClientGone || failure == record.FailureAborted { // the client changed its mind
		return
	}
	second := s.outcomes.at(ended)
	second.requests++
	if failure == "" {
		s.compareWorkers(r.Attempts, ended)
		return
	}
	if (failure == record.FailureRejected || failure == record.FailureWorkerError) && len(r.Attempts) > 0 {
		if last := &r.Attempts[len(r.Attempts)-1]; last.Status == http.StatusTooManyRequests || last.Status == http.StatusServiceUnavailable {
			failure = workersBusy
		}
	}
	if second.failures == nil {
		second.failures = make(map[record.Failure]int64)
	}
	second.failures[failure]++
}

// compareWorkers takes the attempts of a request that was served. Retries hide a refusing worker from every other figure.
func (s *service) compareWorkers(attempts []record.Attempt, now time.Time) {
	for i := range attempts {
		for leg := &attempts[i]; leg != nil; leg = leg.Prefill {
			if f := s.failing[leg.Worker]; f != nil {
				f.share -= f.share / attemptsRemembered
			}
			if leg.Error == "" || leg.Worker == attempts[len(attempts)-1].Worker {
				continue
			}
			if len(s.failing) >= maxWorkers && s.failing[leg.Worker] == nil {
				clear(s.failing)
			}
			f := entry(&s.failing, leg.Worker)
			f.share, f.last = f.share+1.0/attemptsRemembered, now
		}
	}
}

// latest sums the requests that tell how things stand now.
func (s *service) latest(now time.Time) outcomes {
	sum := outcomes{failures: make(map[record.Failure]int64)}
	var failed, failedLately int64
	for age, second := range s.outcomes.newestFirst(now) {
		// Older failures count only while they go on, or nothing has been served since.
		if age >= troubleSpan && (sum.requests >= enoughOutcomes || failedLately == 0 && (sum.requests > failed || sum.requests == 0 && !second.allFailed())) {
			break
		}
		sum.requests += second.requests
		for failure, count := range second.failures {
			sum.failures[failure] += count
			failed += count
		}
		if age < troubleSpan {
			failedLately = failed
		}
	}
	return sum
}

func (o *outcomes) allFailed() bool {
	served := o.requests
	for _, count := range o.failures {
		served -= count
	}
	return served == 0
}

// churn sums what a model's caches did.
type churn struct{ requests, prompt, uncached, evicted, evictedRequests int64 }

func (c *churn) add(o *churn) {
	*c = churn{c.requests + o.requests, c.prompt + o.prompt, c.uncached + o.uncached, c.evicted + o.evicted, c.evictedRequests + o.evictedRequests}
}

func churnOf(m *miss) *churn {
	return &churn{1, m.prompt, m.prompt - m.cached, m.causes.Evicted, min(1, m.causes.Evicted/minLossTokens)}
}

func latestChurn(p *pulse[churn], now time.Time) (sum churn) {
	for age, second := range p.newestFirst(now) {
		if age >= troubleSpan && (sum.requests >= enoughOutcomes || sum.evictedRequests == 0) {
			break
		}
		sum.add(second)
	}
	return sum
}
