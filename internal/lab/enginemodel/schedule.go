package enginemodel

import (
	"math"
	"slices"
	"time"
)

// schedule starts the next piece of work, if there is any.
func (e *Engine) schedule() {
	e.startPrefill()
	if len(e.prefill.requests) == 0 && len(e.decoding) > 0 {
		e.startDecode()
	}
}

func (e *Engine) startPrefill() {
	e.prefill.end = e.now
	budget := e.model.ChunkTokens
	for i := 0; budget > 0; i++ {
		if i == len(e.prefill.requests) && !e.admit() {
			break
		}
		r := e.prefill.requests[i]
		tokens := min(budget, r.prompt.length-r.computed)
		e.prefill.end += e.model.prefillTime(r.computed, tokens)
		e.compute(r, tokens)
		budget -= tokens
	}
	// Only now is every prefix that the batch needs locked.
	e.makeRoom()
}

// admit moves the first waiting request into the prefill batch, if it fits.
func (e *Engine) admit() bool {
	if len(e.queue) == 0 || e.runningRequests() >= e.model.MaxRunning {
		return false
	}
	r := e.queue[0]
	// The last token is always computed: its logits give the first output.
	prefix := e.cache.match(r.Partition, r.prompt.slice(0, r.prompt.length-1))
	e.cache.lock(prefix)
	needed := r.peakTokens() - prefix.depth
	if e.cache.lockedTokens+e.privateTokens+e.promisedTokens+needed > e.model.PoolTokens {
		e.cache.unlock(prefix)
		return false
	}
	e.dequeue(0)
	r.state, r.held, r.cached, r.computed = running, prefix, prefix.depth, prefix.depth
	e.promisedTokens += needed
	e.prefill.requests = append(e.prefill.requests, r)
	return true
}

func (e *Engine) finishPrefill(events []Event) []Event {
	e.prefill.requests = slices.DeleteFunc(e.prefill.requests, func(r *Request) bool {
		e.checkpoint(r, r.prompt.slice(r.held.depth, r.computed))
		switch {
		case r.aborted:
			e.release(r)
		case r.computed < r.prompt.length:
			return false
		default:
			r.generated = min(1, r.output.length)
			e.totals.GeneratedTokens += r.generated
			e.decoding = append(e.decoding, r)
			events = append(events, Event{FirstToken, e.now, r})
		}
		return true
	})
	return e.retire(events)
}

func (e *Engine) startDecode() {
	e.decode = decodeRun{start: e.now, steps: math.MaxInt}
	for _, r := range e.decoding {
		e.decode.contextTokens += r.prompt.length + r.generated
		e.decode.steps = min(e.decode.steps, r.output.length-r.generated)
	}
}

// stepEnd is the time at which the current run completes that many steps.
func (e *Engine) stepEnd(steps int) time.Duration {
	return e.decode.start + e.model.decodeTime(len(e.decoding), e.decode.contextTokens, steps)
}

func (e *Engine) endRunAfterStep() {
	e.decode.steps = min(e.decode.steps, e.decode.done+1)
}

// takeSteps completes decode steps. Nothing looks the cache up during a run,
// so evicting once for all of them takes the leaves that each would have.
func (e *Engine) takeSteps(steps int) {
	if steps == 0 {
		return
	}
	for _, r := range e.decoding {
		r.generated += steps
		e.compute(r, steps)
	}
	e.makeRoom()
	e.decode.done += steps
	e.totals.DecodeSteps += steps
	e.totals.GeneratedTokens += steps * len(e.decoding)
}

func (e *Engine) finishDecode(events []Event) []Event {
	e.takeSteps(e.decode.steps - e.decode.done)
	e.decode = decodeRun{}
	return e.retire(events)
}

// retire releases the decoding requests that are finished or aborted.
func (e *Engine) retire(events []Event) []Event {
	e.decoding = slices.DeleteFunc(e.decoding, func(r *Request) bool {
		if !r.aborted && r.generated < r.output.length {
			return false
		}
		e.checkpoint(r, r.output.slice(0, r.computed-r.prompt.length))
		e.release(r)
		if !r.aborted {
			events = append(events, Event{Finished, e.now, r})
		}
		return true
	})
	return events
}

// compute turns memory promised to r into memory in use. The caller makes room.
func (e *Engine) compute(r *Request, tokens int) {
	r.computed += tokens
	e.promisedTokens -= tokens
	e.privateTokens += tokens
}

func (e *Engine) makeRoom() { e.cache.shrink(e.model.PoolTokens - e.privateTokens) }

// checkpoint moves r's private tokens into the cache. Where another request
// has cached the same ones meanwhile, r's copy is freed.
func (e *Engine) checkpoint(r *Request, private text) {
	end := e.cache.insert(r.held, r.Partition, private)
	e.cache.lock(end)
	e.cache.unlock(r.held)
	r.held = end
	e.privateTokens -= private.length
}

func (e *Engine) release(r *Request) {
	e.cache.unlock(r.held)
	e.promisedTokens -= r.peakTokens() - r.computed
	r.state, r.held = outside, nil
}
