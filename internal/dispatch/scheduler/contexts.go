package scheduler

import (
	"container/list"
	"math"

	"github.com/warmpath/warmpath/internal/index"
	"github.com/warmpath/warmpath/internal/observe/record"
)

// A finished request leaves an idle context on its worker: its prompt and answer, less
// the prefix that it shares with other sessions. The next turn finds it again by a block in
// the middle of that part, so a history may fork or have its end rewritten.
//
// Each worker reserves room for its idle contexts, weighed by their chance of being used again soon.
// The scenarios are those of TestHolding, in internal/lab/simulate.
const (
	// A context under this share of a pool is not tracked, and its request is never held for memory.
	// Scenario: shared_documents.
	smallShare = 1.0 / 128
	// "Soon" is this many turnovers. Scenario: agents_that_fit.
	horizonTurnovers = 4
	// First turns are taken for lone requests if they return this much less often than later ones.
	// Scenario: TestLoneRequestsBesideAgentsAreNotHeld.
	loneShare = 0.25

	// Idle times are binned by doubling, from an eighth of a second to over an hour. Older contexts are forgotten.
	firstBinSeconds, idleBins = 0.125, 16
	// These bound the contexts. Even the smallest then fill each pool twice.
	contextsPerWorker, maxContexts = 256, 1 << 16
	// One event moves at most this many contexts to their next bins.
	maxAgedAtOnce = 256
	// The chance of a return spans about this many contexts.
	returnSamples = 256
)

// A turn says whether a context has been used again before. Many requests have no second turn, but a second predicts a third.
type turn uint8

const (
	firstTurn turn = iota
	laterTurn
)

type byIdleTime [laterTurn + 1][idleBins]float64

type idleContext struct {
	// anchor is the key of a block, and session that of the client's name for it, or zero.
	anchor, session uint64
	shared, tokens  int
	end             uint64
	blocks          int
	turn            turn
	since           float64
	// owner is the worker's reservation at that time. A flush gives the worker a new one.
	owner *reservation
	bin   int
	place *list.Element // nil once it is forgotten
	// spared is its place among its owner's, if it has one. usedTokens was its worker's at that time.
	spared     *list.Element
	usedTokens int64
}

// A reservation sums one worker's idle contexts.
type reservation struct {
	tokens byIdleTime
	// reserved is tokens times the chances of this version. Version zero is stale.
	reserved float64
	version  int
	// spared has the contexts that bulk must not evict, oldest first.
	spared       list.List
	sparedTokens int
}

// Each of a worker's reservations is nil until it has an idle context.
type reservations struct{ reservation, bulkReservation *reservation }

// A lineage is what a request takes over from its session's earlier turns.
type lineage struct {
	shared int
	turn   turn
}

type contexts struct {
	byKey map[uint64]*idleContext
	bins  [idleBins]list.List // of *idleContext, oldest first
	count int

	// Of the contexts that have left each bin, returned is the share that were used again.
	returned [laterTurn + 1][idleBins]mean
	// returns has the chances of being used again soon, and chances those that pay for a reservation.
	returns, chances byIdleTime
	version          int
	// changes counts the samples since the chances were worked out.
	changes, samples int

	// shared is the prefix that a first turn finds cached.
	shared mean
	length mean
}

func newContexts() *contexts {
	c := &contexts{byKey: map[uint64]*idleContext{}, shared: mean{span: returnSamples}, length: mean{span: returnSamples}, version: 1}
	for bin := range idleBins {
		c.returned[firstTurn][bin].span, c.returned[laterTurn][bin].span = returnSamples, returnSamples
	}
	return c
}

func binEnd(bin int) float64 { return firstBinSeconds * float64(int(1)<<bin) }

// sessionKey includes the first block, since an agent's side requests have its session's name and another system prompt.
func sessionKey(r *Request) uint64 {
	if r.Session == 0 {
		return 0
	}
	return r.Session ^ r.Prompt.PrefixKey(blockTokens)
}

// find returns the context that the request continues, or nil.
func (c *contexts) find(r *Request) *idleContext {
	if c.count == 0 {
		return nil
	}
	keys := index.KeysOf(r.Prompt)
	for i := len(keys) - 1; i >= 0; i-- {
		if found := c.byKey[keys[i]]; found != nil && (r.QuotesAnswer || found.blocks <= len(keys) && keys[found.blocks-1] == found.end) {
			return found
		}
	}
	return c.byKey[sessionKey(r)]
}

// lineageOf takes the request's longest match, and its context if it has one.
func (c *contexts) lineageOf(r *Request, found *idleContext, matched int) lineage {
	switch {
	case found != nil:
		return lineage{min(found.shared, r.Prompt.Tokens()), laterTurn}
	case r.QuotesAnswer:
		// The match includes its own earlier turns.
		return lineage{shared: min(matched, int(c.shared.value))}
	}
	return lineage{shared: matched}
}

// resume notes that a context's next turn has come. It may be nil, or forgotten.
func (c *contexts) resume(found *idleContext) {
	if found != nil && found.place != nil {
		c.sample(found, 1)
		c.forget(found)
	}
}

func (c *contexts) add(added *idleContext, limit int) {
	for _, key := range [...]uint64{added.anchor, added.session} {
		if earlier := c.byKey[key]; earlier != nil {
			c.forget(earlier)
		}
		if key != 0 {
			c.byKey[key] = added
		}
	}
	for bin := idleBins - 1; c.count >= limit && bin >= 0; bin-- {
		if oldest := c.bins[bin].Front(); oldest != nil {
			c.forget(oldest.Value.(*idleContext))
		}
	}
	c.enterBin(added)
}

func (c *contexts) forget(gone *idleContext) {
	c.leaveBin(gone)
	gone.stopSparing()
	delete(c.byKey, gone.anchor)
	delete(c.byKey, gone.session)
}

func (c *contexts) enterBin(idle *idleContext) {
	idle.place = c.bins[idle.bin].PushBack(idle)
	idle.owner.tokens[idle.turn][idle.bin] += float64(idle.tokens)
	idle.owner.version = 0
	c.count++
}

func (c *contexts) leaveBin(idle *idleContext) {
	c.bins[idle.bin].Remove(idle.place)
	idle.owner.tokens[idle.turn][idle.bin] -= float64(idle.tokens)
	idle.place, idle.owner.version = nil, 0
	c.count--
}

func (c *contexts) sample(idle *idleContext, returned float64) {
	c.returned[idle.turn][idle.bin].add(returned)
	c.changes++
}

// ageContexts ages those that a request of this class is weighed against.
// It returns the eligible workers' turnover, or zero while the gates are off.
func (s *Scheduler) ageContexts(at float64, class record.Class) (turnoverSeconds float64) {
	if s.contexts == nil {
		return 0
	}
	turnoverSeconds = s.turnoverSeconds()
	s.contexts.age(at, turnoverSeconds)
	if class == record.ClassBulk {
		s.bulkContexts.age(at, turnoverSeconds)
	}
	return turnoverSeconds
}

// age brings the bins and the chances to the present.
func (c *contexts) age(at, turnoverSeconds float64) {
	for bin, moves := 0, 0; bin < idleBins && c.count > 0; bin++ {
		for ; c.bins[bin].Len() > 0 && moves < maxAgedAtOnce; moves++ {
			oldest := c.bins[bin].Front().Value.(*idleContext)
			if at-oldest.since < binEnd(bin) {
				break
			}
			c.sample(oldest, 0)
			if bin == idleBins-1 {
				c.forget(oldest)
				continue
			}
			c.leaveBin(oldest)
			oldest.bin++
			c.enterBin(oldest)
		}
	}
	// The first samples each count, and later ones in batches.
	if c.changes > min(c.samples, returnSamples)/8 {
		c.samples, c.changes = c.samples+c.changes, 0
		c.estimateChances(turnoverSeconds)
	}
}

func (c *contexts) estimateChances(turnoverSeconds float64) {
	c.version++
	var stays byIdleTime
	for bin := range idleBins {
		// Until they have samples of their own, later turns are taken to be like first ones.
		first, later := &c.returned[firstTurn][bin], &c.returned[laterTurn][bin]
		stays[firstTurn][bin] = 1 - first.value
		stays[laterTurn][bin] = 1 - (later.value*float64(later.count)+first.value)/float64(later.count+1)
	}
	for turn := range stays {
		// pays is the prefill that a pool full of such contexts would save each second. Under one
		// second, the room is worth more to the requests that wait. Scenario: rare_returns.
		var pays float64
		for bin := range idleBins {
			// It is taken to be in the middle of its bin.
			staysIdle, idleSeconds, from := 1.0, 0.0, binEnd(bin)*0.75
			until := from + horizonTurnovers*turnoverSeconds
			for next := bin; next < idleBins && from < until; next++ {
				to := min(until, binEnd(next))
				later := staysIdle * math.Pow(stays[turn][next], (to-from)/(binEnd(next)/2))
				if next == bin {
					later = stays[turn][bin]
				}
				staysIdle, idleSeconds, from = later, idleSeconds+(to-from)*(staysIdle+later)/2, to
			}
			c.returns[turn][bin], c.chances[turn][bin] = 1-staysIdle, 1-staysIdle
			if bin == 0 {
				pays = (1 - staysIdle) / idleSeconds * prefillSeconds(turnoverSeconds, int(c.length.value), 0) / max(1, c.length.value)
			}
			if pays < 1 {
				c.chances[turn][bin] = 0
			}
		}
	}
}

// fewStay reports whether most new requests are lone ones, and not the start of a session.
func (c *contexts) fewStay() bool {
	return c.returns[firstTurn][0] < loneShare*c.returns[laterTurn][0]
}

// reservedTokens leaves out bulk. It is zero while nothing is held.
func (s *Scheduler) reservedTokens(w *worker) float64 { return s.contexts.reserved(w.reservation) }

func (c *contexts) reserved(r *reservation) float64 {
	if c == nil || r == nil {
		return 0
	}
	if r.version != c.version {
		r.reserved, r.version = 0, c.version
		for turn := range r.tokens {
			for bin, tokens := range &r.tokens[turn] {
				r.reserved += tokens * c.chances[turn][bin]
			}
		}
	}
	return r.reserved
}

// Unreserve frees the room that a worker keeps for its idle contexts.
func (s *Scheduler) Unreserve(id WorkerID) {
	if w := s.worker(id); w != nil {
		w.reservations = reservations{}
	}
}

// SetCacheDisabled says whether a worker keeps nothing between turns.
func (s *Scheduler) SetCacheDisabled(id WorkerID, disabled bool) {
	if w := s.worker(id); w != nil {
		w.noCache = disabled
	}
}

func (w *worker) smallTokens() int { return int(smallShare * float64(w.poolTokens)) }

// beginTurn gives a new lease the context that it will leave.
func (s *Scheduler) beginTurn(l *Lease, r *Request, from lineage) {
	if !r.QuotesAnswer && from.turn == firstTurn {
		s.contextsOf(r.Class).shared.add(float64(from.shared))
	}
	keys := index.KeysOf(r.Prompt)
	if len(keys) == 0 || r.SessionEnds {
		return
	}
	middle := min(len(keys)-1, len(keys)*(from.shared+l.PromptTokens)/(2*l.PromptTokens))
	l.leaves = idleContext{anchor: keys[middle], end: keys[len(keys)-1], blocks: len(keys), session: sessionKey(r), shared: from.shared, turn: from.turn}
}

// endTurn leaves the context of a lease that has been prefilled, and reports whether it has one.
func (s *Scheduler) endTurn(l *Lease, at float64, outputTokens int) bool {
	w, tokens := l.worker, l.PromptTokens-l.leaves.shared+min(max(0, outputTokens), maxOutputTokens)
	if s.contexts == nil || l.leaves.anchor == 0 || tokens < w.smallTokens() || w.noCache || !l.sameCache() {
		return false
	}
	owner, contexts := &w.reservation, s.contextsOf(l.Class)
	if l.Class == record.ClassBulk {
		owner = &w.bulkReservation
	}
	if *owner == nil {
		*owner = new(reservation)
	}
	left := l.leaves
	left.tokens, left.since, left.owner, left.usedTokens = min(tokens, w.cacheTokens()), at, *owner, w.usedTokens
	left.spared, left.owner.sparedTokens = left.owner.spared.PushBack(&left), left.owner.sparedTokens+left.tokens
	contexts.length.add(float64(l.PromptTokens))
	contexts.add(&left, min(maxContexts, contextsPerWorker*len(s.workers)))
	return true
}
