package index

import (
	"slices"
	"sort"
)

// Correct learns from the cached tokens that the worker reported for a claim's
// request, give or take toleranceTokens. Call it before [Index.Release].
//
// The worker evicts in order of last use. So if it has lost one entry it has lost
// the older ones, and Correct drops those and returns true. If that keeps
// happening, or the worker still holds what the index has evicted, its capacity
// is not what [Index.SetCapacity] said, and Correct changes it. A miss where the
// worker may be unable to resume a prompt is no loss.
func (x *Index) Correct(claim *Claim, cachedTokens, toleranceTokens int) (expired bool) {
	c := claim.cache
	if c == nil || c.tree == nil || claim.end == nil {
		return false
	}
	// Part of a block may be cached for another prompt's sake, so only whole ones count as found.
	foundTokens := max(toleranceTokens, BlockTokens)
	if cachedTokens > claim.matchedTokens+claim.endTokens-toleranceTokens {
		if claim.matchedTokens >= foundTokens {
			c.noteResumed(claim)
			if claim.matchedUse > 0 {
				c.noteFound(claim)
			}
		}
		if cachedTokens >= claim.matchedTokens+foundTokens {
			claim.noteUnseenPast(cachedTokens)
			x.noteSurplus(c, claim)
		}
		return false
	}

	used, position := claim.endUse, cachedTokens+toleranceTokens-1
	if position < claim.matchedTokens {
		used = claim.entryAt(position).used // a pinned entry keeps the time of its use before the claim
	}
	if used > 0 && used <= c.evidence.expiredThrough {
		return false
	}
	had := c.noteNotResumed(claim, position, used)
	if used > claim.clock {
		return false
	}
	if used > 0 && cachedTokens >= foundTokens && claim.entryAt(cachedTokens-foundTokens).used == used && c.isRecent(used) {
		// Neither eviction nor a flush takes half of a recent prompt.
		// Scenario: TestPartialHitsOnRecentPromptsExpireNothing.
		c.evidence.contradict()
		return false
	}
	if had <= c.evidence.expiredThrough || had > claim.clock {
		return false
	}
	return x.noteLost(c, loss{used: had, claimedAt: claim.clock, depthTokens: c.depthAt(claim, had)})
}

// entryAt returns the entry that holds the claimed prompt's token at this position.
func (claim *Claim) entryAt(position int) *entry {
	e := claim.end
	for start := claim.promptTokens - e.tokens; start > position && e.parent != nil; start -= e.tokens {
		e = e.parent
	}
	return e
}

const (
	// One loss may be caused by the request itself, so it takes this many to expire
	// anything. Scenario: TestFlushesCostTwoMistakesAndNoCapacity.
	minLosses = 2

	// A cache that does not evict by last use, such as a state-space model's, loses
	// recent entries and keeps older ones. Each such contradiction requires one more
	// loss. Scenario: TestMissesAtRandomLeaveTheIndexWhole.
	maxContradictions = 12

	// Each hit fades the contradictions. Scenario: TestAFlushIsNoticedAgainOnceRandomMissesStop.
	contradictionFade = 0.98

	// Only an entry used in this last share of the cache's time span can contradict.
	// Scenario: TestDisorderAmongOldEntriesDoesNotHideAFlush.
	recentShare = 0.25
)

// lossEvidence is the evidence that a worker has lost entries.
type lossEvidence struct {
	losses         []loss // that have not been acted on, most recently used first
	expiredThrough uint64 // entries last used up to this time have been dropped
	contradictions float64
}

// A loss is an entry that the worker did not have.
type loss struct {
	used, claimedAt uint64 // by the cache's clock
	// depthTokens is the capacity that would have kept it.
	depthTokens int
}

func (e *lossEvidence) contradict() { e.contradictions = min(maxContradictions, e.contradictions+1) }

// noteFound drops the losses that a hit contradicts: those of entries more recent than the one found.
func (c *cache) noteFound(claim *Claim) {
	e := &c.evidence
	e.losses = slices.DeleteFunc(e.losses, func(l loss) bool {
		contradicted := l.used > claim.matchedUse && l.claimedAt < claim.clock
		if contradicted && c.isRecent(l.used) {
			e.contradict()
		}
		return contradicted
	})
	e.contradictions *= contradictionFade
}

// noteLost records a loss. Once enough agree, it drops all that is older than they are.
func (x *Index) noteLost(c *cache, l loss) (expired bool) {
	e := &c.evidence
	at := sort.Search(len(e.losses), func(i int) bool { return e.losses[i].used <= l.used })
	e.losses = slices.Insert(e.losses, at, l)
	needed := minLosses + int(e.contradictions)
	if len(e.losses) < needed {
		return false
	}
	agreed := e.losses[needed-1]
	e.losses = e.losses[:needed-1]
	// A flush often shows in only one recent entry, a shared prefix that is then
	// computed again at once. Scenario: silent_flush_shared.txtar.
	if needed == minLosses && c.size.isFlush(e.losses[0].depthTokens) {
		agreed, e.losses = e.losses[0], nil
	}
	e.expiredThrough = agreed.used
	for leaf := c.oldest(); leaf != nil && leaf.used <= e.expiredThrough; leaf = c.oldest() {
		c.evictLeaf(leaf)
	}
	x.noteShortfall(c, agreed)
	return true
}

func (c *cache) isRecent(used uint64) bool {
	oldestUse := c.tombstones.evictedThrough
	if oldest := c.oldest(); oldest != nil {
		oldestUse = max(oldestUse, oldest.used)
	}
	return float64(c.clock-used) < recentShare*float64(c.clock-oldestUse)
}
