package worker

import (
	"context"
	"math"
	"strings"
	"sync"
	"time"

	"github.com/warmpath/warmpath/internal/lab/enginemodel"
)

// SGLang measures its throughput over this many decode steps.
const throughputSteps = 40

// realtime keeps an engine's clock in step with the real one. The engine is
// advanced when it is asked something and when a job has news, never on a tick,
// so a late wake-up delays a reply but changes nothing in the model.
type realtime struct {
	start          time.Time
	speed          float64
	streamInterval int
	timer          *time.Timer
	observer       Observer // may be nil
	// settled, if set, is called after each use of the engine, before it is unlocked.
	settled func()

	mu      sync.Mutex
	engine  *enginemodel.Engine
	events  []enginemodel.Event
	jobs    map[*job]struct{} // that are not over
	streams map[*job]struct{} // that are past their first token
	totals  finishedTotals

	measuredFrom    time.Duration
	measuredTotals  enginemodel.Totals
	tokensPerSecond float64
}

// finishedTotals sums up the requests that ran to their end.
type finishedTotals struct {
	requests, promptTokens, cachedTokens, generatedTokens int
}

// job is a request in the engine, as its handler sees it.
type job struct {
	id      string
	request enginemodel.Request
	stream  bool
	// news is signalled when progress has changed.
	news              chan struct{}
	finished, aborted bool
}

type progress struct {
	generated, cachedTokens int
	finished, aborted       bool
}

func newRealtime(engine *enginemodel.Engine, speed float64, streamInterval int, observer Observer) *realtime {
	return &realtime{
		start:          time.Now(),
		speed:          speed,
		streamInterval: streamInterval,
		timer:          time.NewTimer(math.MaxInt64),
		observer:       observer,
		engine:         engine,
		jobs:           map[*job]struct{}{},
		streams:        map[*job]struct{}{},
	}
}

func (rt *realtime) run(ctx context.Context) {
	defer rt.timer.Stop()
	for {
		select {
		case <-ctx.Done():
			return
		case <-rt.timer.C:
			rt.withEngine(func() {})
		}
	}
}

func (rt *realtime) submit(id string, request enginemodel.Request, stream bool) (j *job, err error) {
	j = &job{id: id, request: request, stream: stream, news: make(chan struct{}, 1)}
	j.request.Tag = j
	rt.withEngine(func() {
		if err = rt.engine.Submit(&j.request); err != nil {
			return
		}
		rt.jobs[j] = struct{}{}
		if rt.observer != nil {
			rt.observer.Submitted(&j.request)
		}
	})
	return j, err
}

func (rt *realtime) abort(j *job) {
	rt.withEngine(func() {
		rt.engine.Abort(&j.request)
		rt.end(j)
	})
}

// abortByID ends every job whose id starts with prefix, as SGLang does.
func (rt *realtime) abortByID(prefix string) {
	rt.withEngine(func() {
		for j := range rt.jobs {
			if strings.HasPrefix(j.id, prefix) {
				rt.engine.Abort(&j.request)
				j.aborted = true
				rt.end(j)
			}
		}
	})
}

func (rt *realtime) end(j *job) {
	j.finished = true
	delete(rt.jobs, j)
	delete(rt.streams, j)
	j.signal()
}

func (rt *realtime) progress(j *job) progress {
	rt.mu.Lock()
	defer rt.mu.Unlock()
	return progress{j.request.Generated(), j.request.CachedTokens(), j.finished, j.aborted}
}

func (rt *realtime) flush() (flushed bool) {
	rt.withEngine(func() { flushed = rt.engine.Flush() })
	return flushed
}

// load also returns the tokens generated in a second, of late. That is a second
// of the model's, so a router that weighs it chooses alike at any speed.
func (rt *realtime) load() (load enginemodel.Load, tokensPerSecond float64) {
	rt.withEngine(func() { load, tokensPerSecond = rt.engine.Load(), rt.tokensPerSecond })
	return load, tokensPerSecond
}

func (rt *realtime) finished() (totals finishedTotals) {
	rt.withEngine(func() { totals = rt.totals })
	return totals
}

// withEngine brings the engine up to the present, calls use, and sets the
// timer for the next news.
func (rt *realtime) withEngine(use func()) {
	rt.mu.Lock()
	defer rt.mu.Unlock()
	now := time.Duration(float64(time.Since(rt.start)) * rt.speed)
	rt.advance(now)
	rt.measureThroughput(now)
	use()
	if rt.settled != nil {
		rt.settled()
	}

	next, busy := rt.engine.Next()
	if len(rt.streams) > 0 {
		next, busy = rt.engine.NextWithin(rt.streamInterval - rt.engine.Totals().DecodeSteps%rt.streamInterval)
	}
	if busy {
		rt.timer.Reset(time.Duration(math.Ceil(float64(next)/rt.speed)) - time.Since(rt.start))
	}
}

func (rt *realtime) advance(now time.Duration) {
	intervalsBefore := rt.engine.Totals().DecodeSteps / rt.streamInterval
	rt.events = rt.engine.Advance(now, rt.events[:0])
	for _, event := range rt.events {
		if rt.observer != nil {
			rt.observer.Reached(event, rt.engine.Load())
		}
		j := event.Request.Tag.(*job)
		switch {
		case event.Kind == enginemodel.Finished:
			rt.totals.requests++
			rt.totals.promptTokens += len(j.request.Prompt)
			rt.totals.cachedTokens += j.request.CachedTokens()
			rt.totals.generatedTokens += j.request.Generated()
			rt.end(j)
		case j.stream:
			rt.streams[j] = struct{}{}
			j.signal()
		}
	}
	clear(rt.events)
	if rt.engine.Totals().DecodeSteps/rt.streamInterval != intervalsBefore {
		for j := range rt.streams {
			j.signal()
		}
	}
}

func (rt *realtime) measureThroughput(now time.Duration) {
	totals := rt.engine.Totals()
	switch _, busy := rt.engine.Next(); {
	case !busy:
		rt.tokensPerSecond = 0
	case totals.DecodeSteps-rt.measuredTotals.DecodeSteps >= throughputSteps:
		rt.tokensPerSecond = float64(totals.GeneratedTokens-rt.measuredTotals.GeneratedTokens) / (now - rt.measuredFrom).Seconds()
	default:
		return
	}
	rt.measuredFrom, rt.measuredTotals = now, totals
}

func (j *job) signal() {
	select {
	case j.news <- struct{}{}:
	default:
	}
}
