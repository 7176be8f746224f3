// Package enginemodel models one SGLang worker's scheduler and prefix cache in virtual
// time. It reads no clock and does no I/O; package worker serves it over HTTP.
// Callers serialize all calls.
//
// The cache shares no code with the router's index on purpose: it is what the
// index is checked against.
package enginemodel

import (
	"errors"
	"slices"
	"sort"
	"time"
)

// Submit's refusals.
var (
	ErrEmptyPrompt = errors.New("the prompt is empty")
	ErrTooLong     = errors.New("the prompt and output do not fit the pool")
	ErrQueueFull   = errors.New("the queue is full")
)

// Engine is always in one of three states: idle, computing a batch of prompt
// tokens, or decoding. Prefill goes first, so a new prompt stalls every running request.
//
// Admission counts on memory for the outputs, but that is taken from the cache
// only as they grow.
//
// The engine has its own clock, which starts at zero. Advance moves it; every
// other call happens at the time it shows.
type Engine struct {
	model Model
	cache *cache
	now   time.Duration

	queue    []*Request
	prefill  prefillBatch
	decoding []*Request
	decode   decodeRun

	privateTokens int // computed by running requests, and not in the cache
	queuedTokens  int
	totals        Totals

	guess guess
	// plans counts the times that the queue was put in order.
	plans int
}

// prefillBatch is the prompt work in progress. Only its last request can be
// left unfinished, and that one opens the next batch.
type prefillBatch struct {
	requests []*Request
	end      time.Duration
	// mixed says that the decoding requests get a token from it too.
	mixed bool
}

// decodeRun is a series of decode steps over an unchanging batch. It costs the
// same to simulate whatever its length.
type decodeRun struct {
	start         time.Duration
	contextTokens int // of the whole batch, at the start
	steps, done   int // steps is 0 when there is no run
}

// Totals counts the work that an engine has completed.
type Totals struct {
	DecodeSteps     int
	GeneratedTokens int
	// Retractions counts the times that a running request had to wait again.
	Retractions int
}

// Load is an engine's state at one moment.
type Load struct {
	Running, Waiting int
	// UsedTokens is the memory that running requests hold. The rest of the
	// pool is free or can be evicted.
	UsedTokens int
	// EvictableTokens is the cache that no running request holds.
	EvictableTokens int
	// QueuedTokens is the length of the waiting requests' prompts.
	QueuedTokens int
}

// New returns an idle engine with an empty cache.
func New(model Model) (*Engine, error) {
	if err := model.validate(); err != nil {
		return nil, err
	}
	return &Engine{model: model, cache: newCache()}, nil
}

// Submit queues r. The engine keeps r until its Finished event, or until the
// step in which it is aborted ends.
func (e *Engine) Submit(r *Request) error {
	r.prompt, r.output = newText(r.Prompt, r.PromptRuns), newText(r.Output, r.OutputRuns)
	switch {
	case r.prompt.length == 0:
		return ErrEmptyPrompt
	case r.peakTokens() > e.model.PoolTokens:
		return ErrTooLong
	case len(e.queue) >= e.model.MaxQueued:
		return ErrQueueFull
	}
	e.enqueue(r)
	switch {
	case e.idle():
		e.guessFrom(firstGuess)
		e.schedule()
	case len(e.queue) == 1:
		// Behind a request that waits for room, r would change nothing: SGLang
		// does not look at its queue again until a running request has left.
		e.endRunAfterStep()
	}
	return nil
}

// Abort withdraws r, which gets no further event. What it has computed stays
// in the cache. Aborting a request that is over does nothing.
func (e *Engine) Abort(r *Request) {
	switch r.state {
	case outside:
		return
	case waiting:
		e.dequeue(slices.Index(e.queue, r))
		r.state = outside
	case running:
		r.aborted = true
	}
	e.endRunAfterStep()
}

// Flush empties the cache and returns true, unless any request is in the engine.
func (e *Engine) Flush() bool {
	if !e.idle() {
		return false
	}
	e.cache.flush()
	return true
}

// Next returns a time before which there is no event, unless Submit or Abort
// is called. It returns false when the engine is idle.
func (e *Engine) Next() (time.Duration, bool) {
	return e.NextWithin(e.decode.steps)
}

// NextWithin is Next for a caller that streams: it looks at most that many
// decode steps ahead.
func (e *Engine) NextWithin(steps int) (time.Duration, bool) {
	switch {
	case len(e.prefill.requests) > 0:
		return e.prefill.end, true
	case e.decode.steps > 0:
		return e.stepEnd(min(e.decode.done+steps, e.decode.steps)), true
	}
	return 0, false
}

// Advance moves the clock forward to now, and appends what happened on the way
// to events, in order of time.
func (e *Engine) Advance(now time.Duration, events []Event) []Event {
	now = max(now, e.now)
	for end, busy := e.Next(); busy && end <= now; end, busy = e.Next() {
		e.now = end
		if len(e.prefill.requests) > 0 {
			events = e.finishPrefill(events)
		} else {
			events = e.finishDecode(events)
		}
		e.schedule()
	}
	if run := e.decode; run.steps > 0 {
		e.takeSteps(sort.Search(run.steps-run.done, func(i int) bool { return e.stepEnd(run.done+i+1) > now }))
	}
	e.now = now
	return events
}

// Load reports the engine's state as of its clock.
func (e *Engine) Load() Load {
	return Load{
		Running:         e.runningRequests(),
		Waiting:         len(e.queue),
		UsedTokens:      e.cache.lockedTokens + e.privateTokens,
		EvictableTokens: e.cache.tokens - e.cache.lockedTokens,
		QueuedTokens:    e.queuedTokens,
	}
}

// Prefilling reports whether the work in progress is a batch of prompt tokens.
func (e *Engine) Prefilling() bool { return len(e.prefill.requests) > 0 }

// Totals reports the work completed as of the engine's clock.
func (e *Engine) Totals() Totals { return e.totals }

func (e *Engine) idle() bool { return e.runningRequests() == 0 }

func (e *Engine) runningRequests() int { return len(e.prefill.requests) + len(e.decoding) }

func (e *Engine) enqueue(r *Request) {
	r.state = waiting
	e.queue = append(e.queue, r)
	e.queuedTokens += r.prompt.length
}

func (e *Engine) dequeue(i int) {
	e.queuedTokens -= e.queue[i].prompt.length
	if i == 0 {
		e.queue[0], e.queue = nil, e.queue[1:]
		return
	}
	e.queue = slices.Delete(e.queue, i, i+1)
}
