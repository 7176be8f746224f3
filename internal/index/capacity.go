package index

import "slices"

const (
	// The index and the engine never evict at quite the same moment, so evidence
	// must differ from the capacity by this factor to count.
	// Scenario: TestARightCapacityIsLeftAlone.
	capacityMargin = 1.1

	// A learned capacity is lowered more readily, since too large a one costs more
	// than too small. Scenario: TestALearnedCapacityEndsCloseToTheRealOne.
	learnedCapacityMargin = 1.02

	// A learned capacity stays within this factor of the reported one. A loss that
	// implies a smaller one is a flush. Scenario: TestFlushesCostTwoMistakesAndNoCapacity.
	maxCapacityFactor = 8

	// Where none was reported, it may fall to this. Scenario: TestASmallPoolOfUnknownSizeIsLearned.
	leastCapacityTokens = 512
)

// sizeEvidence is what replies have shown about a worker's capacity.
type sizeEvidence struct {
	// reportedTokens is the default if the size is unknown.
	reportedTokens int
	unknown        bool

	// One shortfall may be a flush, so it takes two to lower the capacity.
	shortfall, earlierShortfall shortfall

	// hadSurplus says that the worker has held an entry which the index had evicted.
	hadSurplus bool
}

// A shortfall is a series of losses that one flush could explain. The zero value is none.
type shortfall struct {
	// flushedBefore is the latest time of such a flush, by the cache's clock.
	flushedBefore uint64
	// depthTokens is the least among its losses.
	depthTokens int
}

func (x *Index) noteShortfall(c *cache, l loss) {
	s := &c.size
	if l.used > s.shortfall.flushedBefore {
		s.earlierShortfall, s.shortfall = s.shortfall, shortfall{flushedBefore: l.claimedAt, depthTokens: l.depthTokens}
	}
	s.shortfall.depthTokens = min(s.shortfall.depthTokens, l.depthTokens)

	if s.isFlush(s.shortfall.depthTokens) || s.isFlush(s.earlierShortfall.depthTokens) {
		return
	}
	c.lowerCapacity(max(s.shortfall.depthTokens, s.earlierShortfall.depthTokens))

	// If a second worker agrees, the size that both reported is wrong for all that
	// showed no surplus. Scenarios: TestWorkersOfOneSizeShareWhatTheyLearn,
	// TestUnequalWorkersKeepTheirOwnCapacities.
	agreed := maxCapacityTokens
	for _, other := range x.sameReportedSize(c) {
		if o := &other.size; other != c && !o.isFlush(o.shortfall.depthTokens) {
			agreed = min(agreed, max(o.shortfall.depthTokens, c.capacityTokens))
		}
	}
	for _, other := range x.sameReportedSize(c) {
		if !other.size.hadSurplus {
			other.lowerCapacity(agreed)
		}
	}
}

// isFlush reports whether a loss at this depth is too shallow for eviction to explain.
func (s *sizeEvidence) isFlush(depthTokens int) bool {
	if s.unknown {
		return depthTokens <= leastCapacityTokens
	}
	return depthTokens <= s.reportedTokens/maxCapacityFactor
}

func (c *cache) lowerCapacity(tokens int) {
	margin := learnedCapacityMargin
	if c.capacityTokens == c.size.reportedTokens {
		margin = capacityMargin
	}
	if float64(tokens)*margin < float64(c.capacityTokens) {
		c.capacityTokens = tokens
	}
}

// noteSurplus raises the capacity to what would have kept an entry that the worker
// still had. Such evidence is rare, because requests seldom go where they match
// nothing. So it also raises the workers of the same size that showed no shortfall.
// The scenarios are those of noteShortfall.
func (x *Index) noteSurplus(c *cache, claim *Claim) {
	s, neededTokens := &c.size, claim.neededTokens
	// Only what the worker has surely computed can show its report to be too low. Scenario: TestAFreezeDoesNotRaiseTheCapacity.
	if c.capacityTokens <= s.reportedTokens && float64(neededTokens-claim.unprovenTokens) <= capacityMargin*float64(s.reportedTokens) {
		neededTokens = min(neededTokens, s.reportedTokens)
	}
	if float64(neededTokens) <= capacityMargin*float64(c.capacityTokens) {
		return
	}
	s.shortfall, s.earlierShortfall, s.hadSurplus = shortfall{}, shortfall{}, true
	tokens := int(min(int64(neededTokens), maxCapacityFactor*int64(s.reportedTokens)))
	for _, other := range x.sameReportedSize(c) {
		if other.size.shortfall == (shortfall{}) {
			other.capacityTokens = max(other.capacityTokens, tokens)
		}
	}
}

// sameReportedSize returns the caches whose reported size is c's, c among them.
func (x *Index) sameReportedSize(c *cache) []*cache {
	return slices.DeleteFunc(slices.Clone(x.caches), func(other *cache) bool {
		return other == nil || other.size.reportedTokens != c.size.reportedTokens
	})
}

// depthAt returns how deep an entry last used at this time lay when the claim was
// made: the tokens that were at least as recent.
func (c *cache) depthAt(claim *Claim, used uint64) int {
	if c.tombstones.evictedThrough > used {
		// More recent entries have been evicted since, and cannot be told from the older ones.
		return claim.heldTokens
	}
	older := c.tombstones.evictedTokens - claim.evictedTokens
	for e := c.lru.next; e != &c.lru && (e.pins > 0 || e.used < used); e = e.next {
		if e.pins == 0 {
			older += int64(e.tokens + e.answerTokens)
		}
	}
	return int(max(0, int64(claim.heldTokens)-older))
}
