// Package sglangrule models how sglang_router 0.3.2 places requests under its default policy,
// for the simulator to compare with. It knows only what that router knows: the text that it has
// sent, and its own open requests. "bench/run sglang-rule" checks it against the real one.
package sglangrule

import (
	"slices"
	"time"
)

// Options are the router's flags of the same names.
type Options struct {
	CacheThreshold      float64
	BalanceAbsThreshold int
	BalanceRelThreshold float64
	// MaxTreeSize is the characters that each worker keeps in the tree, after each EvictionInterval.
	MaxTreeSize      int
	EvictionInterval time.Duration
}

// DefaultOptions are the router's.
func DefaultOptions() Options {
	return Options{CacheThreshold: 0.3, BalanceAbsThreshold: 64, BalanceRelThreshold: 1.5, MaxTreeSize: 1 << 26, EvictionInterval: time.Minute}
}

// TunedOptions suit workers that each cache that many tokens. They are the best that "bench/run contest"
// found for the real router on agents and on RAG.
func TunedOptions(poolTokens int) Options {
	return Options{CacheThreshold: 0.7, BalanceAbsThreshold: 12, BalanceRelThreshold: 1.1, MaxTreeSize: charsPerWord * poolTokens, EvictionInterval: time.Second}
}

// Reason is the branch of the rule that placed a request.
type Reason int

// The branches, in the order in which they are tried.
const (
	// Imbalance takes the least loaded worker.
	Imbalance Reason = iota
	// Match takes the one worker that the tree names where the match ends, whatever its load.
	Match
	// Miss takes the least loaded worker.
	Miss
)

// A Router places requests on workers that are numbered from 0.
type Router struct {
	options   Options
	open      []int
	tree      tree
	text      abridged
	evictions time.Duration // how many intervals have passed
}

// New returns a router that has sent nothing.
func New(workers int, options Options) *Router {
	return &Router{options: options, open: make([]int, workers), tree: tree{chars: make([]int, workers)}}
}

// Place chooses a worker, and counts the request there until Finish. Ties go to the lowest number.
func (r *Router) Place(now time.Duration, chat Chat) (worker int, why Reason) {
	if interval := r.options.EvictionInterval; interval > 0 && now/interval > r.evictions {
		r.evictions = now / interval
		r.tree.evict(r.options.MaxTreeSize)
	}
	r.text.set(chat)
	least, most := slices.Min(r.open), slices.Max(r.open)
	worker, why = slices.Index(r.open, least), Miss
	// The real router compares in 32 bits.
	if most-least > r.options.BalanceAbsThreshold && float32(most) > float32(least)*float32(r.options.BalanceRelThreshold) {
		why = Imbalance
	} else if owner, chars := r.tree.match(&r.text); chars > 0 && float32(chars)/float32(r.text.charsTo(len(r.text.bytes))) > float32(r.options.CacheThreshold) {
		worker, why = owner, Match
	}
	r.tree.insert(&r.text, worker)
	r.open[worker]++
	return worker, why
}

// Finish follows the end of a request's answer.
func (r *Router) Finish(worker int) { r.open[worker]-- }
