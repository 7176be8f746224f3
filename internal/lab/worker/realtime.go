package worker

import (
	"context"
	"math"
	"strings"
	"sync"
	"time"

	"github.com/warmpath/warmpath/internal/base/wait"
	"github.com/warmpath/warmpath/internal/lab/enginemodel"
)

// SGLang measures its throughput over this many decode steps.
const throughputSteps = 40

// realtime keeps an engine's clock in step with the real one. The engine is
// advanced when it is asked something and when a job is due to change, never on a
// tick, so a late wake-up delays a reply but changes nothing in the model.
// One mutex guards the engine, and no I/O happens under it.
type realtime struct {
	options     Options
	description Description
	timer       *time.Timer
	// afterUse is called after each use of the engine, before it is unlocked.
	afterUse func()

	mu      sync.Mutex
	engine  *enginemodel.Engine
	events  []enginemodel.Event
	jobs    map[*job]struct{} // that are not over
	streams map[*job]struct{} // that are past their first token
	load    Load

	// The throughput was last measured at this time, with these totals.
	measuredAt     time.Duration
	measuredTotals enginemodel.Totals
}

// job is a request in the engine, as its handler sees it.
type job struct {
	id      string
	request enginemodel.Request
	stream  bool
	// changed is signalled when the job's status has changed.
	changed           wait.Signal
	finished, aborted bool
}

type jobStatus struct {
	generated, cachedTokens int
	finished, aborted       bool
}

func newRealtime(engine *enginemodel.Engine, options Options, description Description, afterUse func()) *realtime {
	return &realtime{
		engine: engine, options: options, description: description, afterUse: afterUse,
		timer: time.NewTimer(math.MaxInt64), jobs: map[*job]struct{}{}, streams: map[*job]struct{}{},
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
	j = &job{id: id, request: request, stream: stream, changed: wait.NewSignal()}
	j.request.Tag = j
	rt.withEngine(func() {
		err = rt.engine.Submit(&j.request)
		if err != nil {
			return
		}
		rt.jobs[j] = struct{}{}
	})
	return j, err
}

func (rt *realtime) abort(j *job) {
	rt.withEngine(func() {
		rt.engine.Abort(&j.request)
		rt.end(j)
	})
}

func (rt *realtime) Abort(prefix string, all bool) {
	rt.withEngine(func() {
		for j := range rt.jobs {
			if all || prefix != "" && strings.HasPrefix(j.id, prefix) {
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
	j.changed.Send()
}

func (rt *realtime) status(j *job) jobStatus {
	rt.mu.Lock()
	defer rt.mu.Unlock()
	return jobStatus{j.request.Generated(), j.request.CachedTokens(), j.finished, j.aborted}
}

func (rt *realtime) Flush() (flushed bool) {
	rt.withEngine(func() { flushed = rt.engine.Flush() })
	return flushed
}

func (rt *realtime) Describe() Description { return rt.description }

func (rt *realtime) Loads() []Load {
	var load Load
	rt.withEngine(func() {
		load = rt.load
		load.Load = rt.engine.Load()
	})
	return []Load{load}
}

// withEngine brings the engine up to the present, calls use, and sets the
// timer for the next change.
func (rt *realtime) withEngine(use func()) {
	rt.mu.Lock()
	defer rt.mu.Unlock()
	now := time.Duration(float64(time.Since(rt.description.Started)) * rt.options.Speed)
	rt.advance(now)
	rt.measureThroughput(now)
	use()
	rt.afterUse()

	next, busy := rt.engine.Next()
	if len(rt.streams) > 0 {
		next, busy = rt.engine.NextWithin(rt.options.StreamInterval - rt.engine.Totals().DecodeSteps%rt.options.StreamInterval)
	}
	if busy {
		rt.timer.Reset(time.Duration(math.Ceil(float64(next)/rt.options.Speed)) - time.Since(rt.description.Started))
	}
}

func (rt *realtime) advance(now time.Duration) {
	intervalsBefore := rt.engine.Totals().DecodeSteps / rt.options.StreamInterval
	rt.events = rt.engine.Advance(now, rt.events[:0])
	for _, event := range rt.events {
		j := event.Request.Tag.(*job)
		switch {
		case event.Kind == enginemodel.Finished:
			rt.load.Finished.Requests++
			rt.load.Finished.PromptTokens += len(j.request.Prompt)
			rt.load.Finished.CachedTokens += j.request.CachedTokens()
			rt.load.Finished.OutputTokens += j.request.Generated()
			rt.end(j)
		case j.stream:
			rt.streams[j] = struct{}{}
			j.changed.Send()
		}
	}
	clear(rt.events)
	if rt.engine.Totals().DecodeSteps/rt.options.StreamInterval != intervalsBefore {
		for j := range rt.streams {
			j.changed.Send()
		}
	}
}

func (rt *realtime) measureThroughput(now time.Duration) {
	totals := rt.engine.Totals()
	switch _, busy := rt.engine.Next(); {
	case !busy:
		rt.load.TokensPerSecond = 0
	case totals.DecodeSteps-rt.measuredTotals.DecodeSteps >= throughputSteps:
		rt.load.TokensPerSecond = float64(totals.GeneratedTokens-rt.measuredTotals.GeneratedTokens) / (now - rt.measuredAt).Seconds()
	default:
		return
	}
	rt.measuredAt, rt.measuredTotals = now, totals
}
