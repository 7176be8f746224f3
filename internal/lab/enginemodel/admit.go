package enginemodel

import (
	"cmp"
	"slices"
)

// These are SGLang's defaults. It takes a request's max_tokens for the length of
// its output, and counts on a share of what is left of that. A replay asks for
// exactly the tokens that it gets, so here max_tokens is the output's length.
const (
	longestGuess = 4096
	// The share falls from the first to the last in guessSteps decode steps.
	firstGuess, lastGuess, guessSteps = 0.7, 0.7 * 0.14, 600
	// After a retraction, it is the share generated so far, with this many more tokens each.
	stepsAfterRetraction = 20

	// Of a longer queue none is sorted, and only this many are renewed.
	maxPlanned = 128
	// Waiting prefixes are renewed once in this many looks at the queue.
	renewalInterval = 32
)

// guess is the share as of a decode step.
type guess struct {
	share float64
	step  int
}

func (e *Engine) guessFrom(share float64) { e.guess = guess{share, e.totals.DecodeSteps} }

// planQueue comes before each round of admissions.
func (e *Engine) planQueue() {
	if len(e.queue) == 0 {
		return
	}
	switch {
	case e.model.LongestMatchFirst && len(e.queue) <= maxPlanned:
		for _, r := range e.queue {
			r.matched = e.lookUp(r).depth
		}
		slices.SortStableFunc(e.queue, func(a, b *Request) int { return b.matched - a.matched })
	case e.model.RenewWaiting && e.plans%renewalInterval == 0:
		// The next to be admitted is then the last to be evicted.
		for _, r := range slices.Backward(e.queue[:min(len(e.queue), maxPlanned)]) {
			e.lookUp(r)
		}
	}
	e.plans++
}

// lookUp leaves out the last token, which is always computed: its logits give the first output.
func (e *Engine) lookUp(r *Request) *node {
	return e.cache.match(r.Partition, r.prompt.slice(0, r.prompt.length-1))
}

// freeTokens includes those that can be evicted.
func (e *Engine) freeTokens() int { return e.model.PoolTokens - e.cache.lockedTokens - e.privateTokens }

// toCome is the most memory that r is taken to need, once it has that many tokens.
func (e *Engine) toCome(r *Request, computed int) int {
	if !e.model.GuessOutputs {
		return r.peakTokens() - computed
	}
	return min(r.peakTokens(), max(computed, r.prompt.length)+longestGuess) - computed
}

// promisedTokens is the memory that admission keeps for the running requests.
func (e *Engine) promisedTokens() (tokens int) {
	if len(e.queue) == 0 { // Nothing would read it.
		return 0
	}
	for _, r := range e.decoding {
		tokens += e.toCome(r, r.computed)
	}
	if e.model.GuessOutputs {
		fallen := float64(e.totals.DecodeSteps-e.guess.step) * (firstGuess - lastGuess) / guessSteps
		tokens = int(float64(tokens) * max(lastGuess, e.guess.share-fallen))
	}
	for _, r := range e.prefill.requests {
		tokens += e.toCome(r, r.computed)
	}
	return tokens
}

// admit moves the first waiting request into the prefill batch if it fits, and adds to the promised tokens.
func (e *Engine) admit(promised *int) bool {
	if len(e.queue) == 0 || e.runningRequests() >= e.model.MaxRunning {
		return false
	}
	r := e.queue[0]
	prefix := e.lookUp(r)
	e.cache.lock(prefix)
	needed := e.toCome(r, prefix.depth)
	if *promised+needed > e.freeTokens() {
		e.cache.unlock(prefix)
		return false
	}
	e.dequeue(0)
	r.state, r.held, r.computed = running, prefix, prefix.depth
	if r.resumedAt == 0 {
		r.cached = prefix.depth
	}
	*promised += needed
	e.prefill.requests = append(e.prefill.requests, r)
	return true
}

// retractUntilAStepFits sends decoding requests to the end of the queue: the one
// with the shortest output so far, and of those the one with the longest prompt.
// Its output's memory is freed, and its prompt is left to the cache.
func (e *Engine) retractUntilAStepFits() (retracted bool) {
	unfinished := 0
	for _, r := range e.prefill.requests {
		unfinished += r.prompt.length - r.computed
	}
	for len(e.decoding) > 0 && len(e.decoding)+unfinished > e.freeTokens() {
		r := slices.MinFunc(e.decoding, func(a, b *Request) int {
			return cmp.Or(a.Generated()-b.Generated(), (b.prompt.length-b.resumedAt)-(a.prompt.length-a.resumedAt))
		})
		e.decoding = slices.DeleteFunc(e.decoding, func(other *Request) bool { return other == r })
		e.privateTokens -= r.computed - r.held.depth
		e.release(r)
		r.prompt, r.output = r.prompt.followedBy(r.output.slice(0, r.generated)), r.output.slice(r.generated, r.output.length)
		r.resumedAt, r.generated = r.Generated(), 0
		e.enqueue(r)
		e.totals.Retractions++
		retracted = true
	}
	if retracted {
		generated, asked := 0, 1
		for _, r := range e.decoding {
			generated, asked = generated+r.Generated()+stepsAfterRetraction, asked+r.resumedAt+r.output.length
		}
		e.guessFrom(min(1, float64(generated)/float64(asked)))
	}
	return retracted
}
