package index

import "slices"

// Correct learns from the cached tokens that the worker reported for a claim's
// request, give or take toleranceTokens. Call it before [Index.Release].
//
// The worker evicts in order of last use. So if it has lost one entry it has lost
// the older ones, and Correct drops those and returns true. If that keeps
// happening, or the worker still holds what the index has evicted, its capacity
// is not what [Index.SetCapacity] said, and Correct changes it.
func (x *Index) Correct(claim *Claim, cachedTokens, toleranceTokens int) (expired bool) {
	c := claim.cache
	if c == nil || c.tree == nil || claim.end == nil {
		return false
	}
	// Part of a block may be cached for another prompt's sake, so only whole ones count as found.
	foundTokens := max(toleranceTokens, BlockTokens)
	if cachedTokens > claim.matchedTokens+claim.endTokens-toleranceTokens {
		if claim.matchedTokens >= foundTokens && claim.deepestUse > 0 {
			c.noteFound(claim)
		}
		if claim.neededTokens > 0 && cachedTokens >= claim.matchedTokens+foundTokens {
			x.noteSurplus(c, claim.neededTokens)
		}
		return false
	}

	used := claim.endUse
	if position := cachedTokens + toleranceTokens - 1; position < claim.matchedTokens {
		used = claim.entryAt(position).used // a pinned entry keeps the time of its use before the claim
	}
	if used <= c.doubts.expiredThrough || used > claim.clock {
		return false
	}
	if cachedTokens >= foundTokens && claim.entryAt(cachedTokens-foundTokens).used == used && c.isYoung(used) {
		c.doubts.contradict() // neither eviction nor a flush takes half of a recent prompt
		return false
	}
	return x.noteLost(c, loss{used: used, claimedAt: claim.clock, depthTokens: c.depthAt(claim, used)})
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
	// One loss may be the request's own doing, so it takes this many to expire anything.
	minLosses = 2

	// Caches that do not go by last use, such as those of state-space models, lose
	// recent entries and keep older ones. Each such case asks for one more loss.
	maxContradictions = 12
	contradictionFade = 0.98

	// An entry is young if it was used in this last part of the cache's span.
	youngShare = 0.25
)

// doubts is the evidence that a worker has lost entries.
type doubts struct {
	losses         []loss // that have not been acted on, youngest first
	expiredThrough uint64
	contradictions float64
}

// A loss is an entry that the worker did not have.
type loss struct {
	used, claimedAt uint64 // by the cache's clock
	// depthTokens is the capacity that would have kept it.
	depthTokens int
}

func (d *doubts) contradict() { d.contradictions = min(maxContradictions, d.contradictions+1) }

// noteFound drops the losses that are younger than an entry which the worker has since been found to hold.
func (c *cache) noteFound(claim *Claim) {
	d := &c.doubts
	d.losses = slices.DeleteFunc(d.losses, func(l loss) bool {
		contradicted := l.used > claim.deepestUse && l.claimedAt < claim.clock
		if contradicted && c.isYoung(l.used) {
			d.contradict()
		}
		return contradicted
	})
	d.contradictions *= contradictionFade
}

func (x *Index) noteLost(c *cache, l loss) (expired bool) {
	d := &c.doubts
	at := slices.IndexFunc(d.losses, func(other loss) bool { return other.used <= l.used })
	if at < 0 {
		at = len(d.losses)
	}
	d.losses = slices.Insert(d.losses, at, l)
	needed := minLosses + int(d.contradictions)
	if len(d.losses) < needed {
		return false
	}
	agreed := d.losses[needed-1]
	d.losses = d.losses[:needed-1]
	// A flush often shows in one recent entry alone: a shared prefix, which is then back at once.
	if needed == minLosses && c.sizing.isFlush(d.losses[0].depthTokens) {
		agreed, d.losses = d.losses[0], nil
	}
	d.expiredThrough = agreed.used
	for leaf := c.oldest(); leaf != nil && leaf.used <= d.expiredThrough; leaf = c.oldest() {
		c.evictLeaf(leaf)
	}
	x.noteShortfall(c, agreed)
	return true
}

func (c *cache) isYoung(used uint64) bool {
	oldestUse := c.sizing.ghosts.evictedThrough
	if oldest := c.oldest(); oldest != nil {
		oldestUse = max(oldestUse, oldest.used)
	}
	return float64(c.clock-used) < youngShare*float64(c.clock-oldestUse)
}
