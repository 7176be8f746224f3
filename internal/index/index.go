// Package index estimates which prompt prefixes each worker has cached. It
// keeps hashes, never text or tokens, and leaves the choice of a worker to its
// caller. Package prefixindex is the part of it that is public.
//
// Prompts may be built and shared by any goroutine. Callers serialize all calls
// on one index.
package index

import "slices"

// DefaultCapacityTokens is the pool assumed for a worker whose own is unknown.
const DefaultCapacityTokens = 1 << 19

// No real pool comes near this. It keeps sums of tokens from overflowing.
const maxCapacityTokens = 1 << 30

// An Index shadows the prefix caches of a set of workers.
//
// Workers are numbered by [Index.AddWorker]. Passing any other number, or that
// of a removed worker, panics.
type Index struct {
	tree    tree
	caches  []*cache // by worker; nil for a free number
	workers int

	// age is the clock by which uses fade. It counts claims, not time, so that
	// popularity does not depend on the rate of requests.
	age float64

	matches Matches
	path    []step
}

// New returns an index with no workers.
func New() *Index {
	return &Index{tree: newTree()}
}

// AddWorker adds a worker with an empty cache and returns its number, which is
// the lowest not in use. Cached prompts and running requests share the worker's
// capacity; zero means [DefaultCapacityTokens].
func (x *Index) AddWorker(capacityTokens int) int {
	worker := slices.Index(x.caches, nil)
	if worker < 0 {
		worker = len(x.caches)
		x.caches = append(x.caches, nil)
	}
	if x.workers == 0 {
		x.tree.trust = initialTrust
	}
	x.caches[worker] = newCache(&x.tree, worker)
	x.workers++
	x.SetCapacity(worker, capacityTokens)
	return worker
}

// RemoveWorker forgets a worker. Its open claims become void.
func (x *Index) RemoveWorker(worker int) {
	x.caches[worker].discard()
	x.caches[worker] = nil
	x.workers--
}

// Clear empties a worker's cache, as after a flush or a restart. Its open
// claims become void.
func (x *Index) Clear(worker int) {
	old := x.caches[worker]
	old.discard()
	x.caches[worker] = newCache(&x.tree, worker)
	x.caches[worker].capacityTokens = old.capacityTokens
	x.caches[worker].size = sizeEvidence{reportedTokens: old.size.reportedTokens, unknown: old.size.unknown}
}

// SetCapacity resizes a worker's pool and evicts what no longer fits. Zero
// means [DefaultCapacityTokens]. Repeating the last size keeps what
// [Index.Correct] has learned since.
func (x *Index) SetCapacity(worker, tokens int) {
	unknown := tokens <= 0
	if unknown {
		tokens = DefaultCapacityTokens
	}
	c := x.caches[worker]
	tokens = min(tokens, maxCapacityTokens)
	if tokens != c.size.reportedTokens {
		c.capacityTokens, c.size = tokens, sizeEvidence{reportedTokens: tokens}
		c.evict()
	}
	c.size.unknown = unknown
}

// SetRunningOutput states how many tokens a worker's running requests have
// generated so far, and evicts to make room for them.
func (x *Index) SetRunningOutput(worker, tokens int) {
	c := x.caches[worker]
	c.runningTokens = max(0, tokens)
	c.evict()
}

// Usage is the state of one worker's pool.
type Usage struct {
	// Tokens counts cached and claimed prompts and the output of finished
	// requests. It exceeds the capacity only while open claims alone do.
	Tokens int

	// ClaimedTokens is the part of Tokens that open claims hold. A prefix that
	// several share counts once.
	ClaimedTokens int

	// CapacityTokens is the one that was set, or that [Index.Correct] has learned.
	CapacityTokens int
}

// Usage returns the state of a worker's pool.
func (x *Index) Usage(worker int) Usage {
	c := x.caches[worker]
	return Usage{Tokens: c.tokens, ClaimedTokens: c.pinnedTokens, CapacityTokens: c.capacityTokens}
}
