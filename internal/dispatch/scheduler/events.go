package scheduler

import (
	"maps"
	"slices"
	"sort"
	"time"

	"github.com/warmpath/warmpath/internal/index"
	"github.com/warmpath/warmpath/internal/observe/record"
)

// Tiers is the set of memories in which a worker holds a block.
type Tiers uint8

// The tiers.
const (
	OnDevice Tiers = 1 << iota
	OnHost
)

// Block is where a worker holds the block with one of the index's keys.
// With no tiers, it is gone.
type Block struct {
	Key   uint64
	Tiers Tiers
}

const (
	blockTokens = index.BlockTokens

	// A hit in host memory must still be copied to the device. Scenario: events_host.txtar.
	hostHitValue = 0.9

	// Correction can be wrong. So a worker is still preferred for what it is thought to have
	// lost, where no other has more than this share of it. Scenario: doubts.txtar.
	doubtedValue = 0.125

	// Events show an adapter's blocks as the base model's. They are taken to be gone
	// when the cache has turned over this often. Scenario: events_adapter.txtar.
	aliasTurnovers = 2
)

// feed is what a worker's cache events have confirmed.
type feed struct {
	followed bool
	blocks   map[uint64]Tiers
	hasHost  bool
	// pageTokens is zero, or the length of the pages that events name.
	pageTokens int

	// unknownTokens is how much of the cache may date from before the events
	// that were seen. While there is any, a removed block stays in the map as a
	// tombstone, to tell it from one that no event mentioned. Scenario: events_partial.txtar.
	unknownTokens int

	// stored is the tokens that it has lately cached, whichever router sent them.
	stored fading

	// Until the worker's sentTokens reach this, blocks may be an adapter's.
	aliasedUntil int64

	pendingPrompts
	reliability
}

func (f *feed) inUse() bool { return f.followed && !f.unreliable }

// FollowEvents says whether to take a worker's matches from what Confirm is told.
// Its estimates are kept up either way.
func (s *Scheduler) FollowEvents(id WorkerID, follow bool) {
	if w := s.worker(id); w != nil && w.feed.followed != follow {
		s.dropPending(w)
		w.feed.followed = follow
	}
}

// SetEventPageTokens sets the length of the pages that a worker's events name, which
// may exceed the unit in which it matches. Zero is that unit.
func (s *Scheduler) SetEventPageTokens(id WorkerID, tokens int) {
	if w := s.worker(id); w != nil {
		w.feed.pageTokens = tokens
	}
}

// ResetEvents forgets what has been confirmed. Complete says that the worker's
// cache is empty too. If not, estimates are used for the blocks that no event
// has mentioned, until the cache has turned over.
func (s *Scheduler) ResetEvents(id WorkerID, complete bool) {
	w := s.worker(id)
	if w == nil {
		return
	}
	s.dropPending(w)
	w.feed.blocks, w.feed.hasHost, w.feed.unknownTokens, w.feed.reliability = nil, false, 0, reliability{}
	if !complete {
		w.feed.unknownTokens = s.index.Usage(w.slot).CapacityTokens
	}
}

// Confirm applies the changes that a worker's events have shown, in order.
// The caller bounds how many blocks are held at once.
func (s *Scheduler) Confirm(now time.Time, id WorkerID, changes []Block) {
	at := s.clock.advance(now)
	w := s.worker(id)
	if w == nil {
		return
	}
	f := &w.feed
	if f.blocks == nil {
		f.blocks = make(map[uint64]Tiers)
	}
	storedTokens := 0
	if len(changes) > 0 {
		f.changedAt = at
	}
	for _, block := range changes {
		if block.Tiers != 0 && f.blocks[block.Key] == 0 {
			storedTokens += blockTokens
		}
		if block.Tiers == 0 && f.unknownTokens <= 0 {
			delete(f.blocks, block.Key)
			continue
		}
		f.blocks[block.Key] = block.Tiers
		f.hasHost = f.hasHost || block.Tiers&OnHost != 0
		if block.Tiers != 0 {
			s.confirmPending(w, block.Key)
		}
	}
	if f.followed { // else this may be replayed history
		f.stored.add(at, storedTokens)
	}
	f.noteTurnover(storedTokens)
	s.expirePending(w, at)
}

func (f *feed) noteTurnover(tokens int) {
	if f.unknownTokens <= 0 {
		return
	}
	f.unknownTokens -= tokens
	if f.unknownTokens <= 0 {
		maps.DeleteFunc(f.blocks, func(_ uint64, tiers Tiers) bool { return tiers == 0 })
	}
}

// blockKey returns the key of the last of a prompt's first blocks, or zero for none.
func blockKey(p *index.Prompt, blocks int) uint64 {
	if blocks == 0 {
		return 0
	}
	return p.PrefixKey(blocks * blockTokens)
}

// held counts the prompt's leading blocks that are in any of the tiers. A worker
// that holds a block holds those before it, so this is a binary search. It tries
// the guess first, which is usually right.
func (f *feed) held(p *index.Prompt, tiers Tiers, guess int) int {
	holds := func(blocks int) bool { return blocks == 0 || f.blocks[blockKey(p, blocks)]&tiers != 0 }
	least, most := 0, p.Tokens()/blockTokens
	switch {
	case !holds(guess):
		most = guess - 1
	case guess == most || !holds(guess+1):
		return guess
	default:
		least = guess + 1
	}
	return least + sort.Search(most-least, func(i int) bool { return !holds(least + i + 1) })
}

// A prediction is what a worker should report as cached. weightedTokens discounts
// the part that is only in host memory, and adds a little for one that correction has dropped.
type prediction struct {
	tokens, weightedTokens int
	// doomedTokens are confirmed, but the estimates expect the prefills that are ahead to evict them.
	// Scenario: TestHolding/agents_with_events.
	doomedTokens int
}

// predictFromEvents corrects the estimate with the confirmed blocks.
// pending is the prompt's match among those that events have yet to show.
func (w *worker) predictFromEvents(p *index.Prompt, match index.Match, estimate, pending int) prediction {
	f := &w.feed
	blocks := f.held(p, OnDevice|OnHost, estimate/blockTokens)
	confirmed := blocks * blockTokens
	tokens := max(confirmed, min(pending, estimate))

	promptBlocks := match.PromptTokens / blockTokens
	switch {
	case estimate/blockTokens == tokens/blockTokens:
		tokens = estimate // they agree, and the estimate is finer than a block
	case estimate < tokens:
		if w.sentTokens < f.aliasedUntil {
			tokens = estimate // the extra blocks may be an adapter's
		}
	case f.unknownTokens > 0 && !f.mentions(blockKey(p, blocks+1)):
		tokens = estimate // the next block may be older than the events
	case tokens/blockTokens >= promptBlocks && f.justFinished(p, promptBlocks):
		tokens = estimate // the answer's events are still to come
	}
	tokens = min(tokens, p.Tokens()-1)

	onHostOnly := 0
	if f.hasHost && pending < confirmed {
		onHostOnly = max(0, min(tokens, confirmed)-max(pending, f.held(p, OnDevice, blocks)*blockTokens))
	}
	return prediction{tokens: tokens, weightedTokens: tokens - int((1-hostHitValue)*float64(onHostOnly))}
}

func (f *feed) mentions(key uint64) bool {
	_, found := f.blocks[key]
	return found
}

// predict fills s.predictions for these workers, and returns the longest.
func (s *Scheduler) predict(at float64, workers []*worker, query *index.Request, visibility record.Visibility, matches []index.Match) (longest int) {
	s.predictions = slices.Grow(s.predictions[:0], len(matches))[:len(matches)]
	var pending []index.Match
	for _, w := range workers {
		estimate := predictCached(query, matches[w.slot])
		predicted := prediction{tokens: estimate, weightedTokens: estimate}
		if w.feed.followed {
			s.expirePending(w, at)
		}
		if w.feed.inUse() && visibility == record.Visible && query.Prompt.Tokens() > 0 {
			if pending == nil {
				pending = s.pending.Match(index.Request{Prompt: query.Prompt}).ByWorker
			}
			predicted = w.predictFromEvents(&query.Prompt, matches[w.slot], estimate, pending[w.slot].PromptTokens)
			if w.queuedTokens() > 0 {
				predicted.doomedTokens = max(0, predicted.tokens-estimate)
			}
		} else if s.index.Doubts(w.slot, &query.Prompt, matches[w.slot]) {
			predicted.weightedTokens += int(doubtedValue * float64(query.Prompt.Tokens()-1-estimate))
		}
		s.predictions[w.slot], longest = predicted, max(longest, predicted.tokens)
	}
	return longest
}

// Indexing is how a worker's part of the index is kept.
type Indexing struct {
	// FromEvents says that its events are followed, and show what it serves.
	FromEvents bool
	// Expiries counts the times that its reports showed entries to be gone.
	Expiries uint64
	// CapacityScale is its learned capacity over the one that was set.
	CapacityScale float64
}

// Indexing returns zero for a worker that is not in the pool.
func (s *Scheduler) Indexing(id WorkerID) Indexing {
	w := s.worker(id)
	if w == nil {
		return Indexing{}
	}
	scale := float64(s.index.Usage(w.slot).CapacityTokens) / float64(w.cacheTokens())
	return Indexing{FromEvents: w.feed.inUse(), Expiries: w.expiries, CapacityScale: scale}
}
