package enginemodel

import (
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
	mixing := 0
	if e.model.MixedChunks {
		// A long prompt's next chunk comes before the answers that have outgrown its memory.
		if e.Prefilling() {
			e.retractUntilAStepFits()
		}
		mixing = len(e.decoding)
	}
	e.planQueue()
	var took time.Duration
	promised, budget := e.promisedTokens()+mixing, max(1, e.model.ChunkTokens-mixing)
	for i := 0; budget > 0; i++ {
		if i == len(e.prefill.requests) && !e.admit(&promised) {
			break
		}
		r := e.prefill.requests[i]
		tokens := min(budget, r.prompt.length-r.computed)
		took += e.model.prefillTime(r.computed, tokens)
		e.compute(r, tokens)
		promised, budget = promised-tokens, budget-tokens
	}
	e.prefill.mixed = mixing > 0 && e.Prefilling()
	if e.prefill.mixed {
		// One pass over the weights serves both.
		took = max(took, time.Duration(e.model.DecodeStepNanos)) - time.Duration(e.model.DecodeStepNanos)
		took += e.model.decodeTime(mixing, e.contextTokens(), 1)
	}
	e.prefill.end = e.now + max(took, time.Duration(e.model.PrefillFloorNanos))
	// Only now is every prefix that the batch needs locked.
	e.makeRoom()
}

func (e *Engine) finishPrefill(events []Event) []Event {
	if e.prefill.mixed {
		e.generate(1)
	}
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
			if r.resumedAt == 0 {
				events = append(events, Event{FirstToken, e.now, r})
			}
		}
		return true
	})
	return e.retire(events)
}

func (e *Engine) startDecode() {
	retracted := e.retractUntilAStepFits()
	e.decode = decodeRun{start: e.now, contextTokens: e.contextTokens(), steps: e.freeTokens() / len(e.decoding)}
	for _, r := range e.decoding {
		e.decode.steps = min(e.decode.steps, r.output.length-r.generated)
	}
	if retracted { // A waiting request may fit in what that has freed.
		e.endRunAfterStep()
	}
}

// contextTokens is what a decode step reads.
func (e *Engine) contextTokens() (tokens int) {
	for _, r := range e.decoding {
		tokens += r.prompt.length + r.generated
	}
	return tokens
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
	if steps > 0 {
		e.generate(steps)
		e.decode.done += steps
	}
}

func (e *Engine) generate(steps int) {
	for _, r := range e.decoding {
		r.generated += steps
		e.compute(r, steps)
	}
	e.makeRoom()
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

// compute gives r memory. The caller makes room.
func (e *Engine) compute(r *Request, tokens int) {
	r.computed += tokens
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
	r.state, r.held = outside, nil
}
