package index

import "iter"

const (
	// The index and the engine never evict at quite the same moment, so evidence
	// must differ from the capacity by this factor to count.
	capacityMargin = 1.1
	// One that has been learned is lowered more readily: too large is the dearer mistake.
	learnedCapacityMargin = 1.02

	// A learned capacity stays within this factor of the one that was set.
	maxCapacityFactor = 8
)

// sizing is the evidence about a worker's capacity.
type sizing struct {
	toldTokens int

	// A flush explains only the loss of entries from before it. So the capacity
	// is lowered by two shortfalls that one flush could not both explain.
	shortfall, earlierShortfall shortfall

	hadSurplus bool

	ghosts ghosts
}

// A shortfall is a run of expiries that one flush could explain. Times are the cache's.
type shortfall struct {
	// flushedBefore is the latest that such a flush could have been. It is zero if there is no shortfall.
	flushedBefore uint64
	// depthTokens is the least among its losses.
	depthTokens int
}

func (x *Index) noteShortfall(c *cache, l loss) {
	s := &c.sizing
	if l.used > s.shortfall.flushedBefore {
		s.earlierShortfall, s.shortfall = s.shortfall, shortfall{flushedBefore: l.claimedAt, depthTokens: l.depthTokens}
	}
	s.shortfall.depthTokens = min(s.shortfall.depthTokens, l.depthTokens)

	if s.isFlush(s.shortfall.depthTokens) || s.isFlush(s.earlierShortfall.depthTokens) {
		return
	}
	c.lowerCapacity(max(s.shortfall.depthTokens, s.earlierShortfall.depthTokens))

	// If a second worker agrees, the size that both were said to have is wrong.
	agreed := maxCapacityTokens
	for other := range x.alike(c) {
		if o := &other.sizing; other != c && !o.isFlush(o.shortfall.depthTokens) {
			agreed = min(agreed, max(o.shortfall.depthTokens, c.capacityTokens))
		}
	}
	for other := range x.alike(c) {
		if !other.sizing.hadSurplus {
			other.lowerCapacity(agreed)
		}
	}
}

// isFlush says whether a loss at this depth leaves too little for any likely capacity.
func (s *sizing) isFlush(depthTokens int) bool { return depthTokens <= s.toldTokens/maxCapacityFactor }

func (c *cache) lowerCapacity(tokens int) {
	margin := learnedCapacityMargin
	if c.capacityTokens == c.sizing.toldTokens {
		margin = capacityMargin
	}
	if float64(tokens)*margin < float64(c.capacityTokens) {
		c.capacityTokens = tokens
	}
}

// noteSurplus takes the capacity with which the index would have kept an entry that the
// worker had. Requests seldom go to a worker for what it is taken to have lost, so the
// news counts also for the workers like it that have shown no shortfall.
func (x *Index) noteSurplus(c *cache, neededTokens int) {
	if float64(neededTokens) <= capacityMargin*float64(c.capacityTokens) {
		return
	}
	s := &c.sizing
	s.shortfall, s.earlierShortfall, s.hadSurplus = shortfall{}, shortfall{}, true
	tokens := int(min(int64(neededTokens), maxCapacityFactor*int64(s.toldTokens)))
	for other := range x.alike(c) {
		if other.sizing.shortfall == (shortfall{}) {
			other.capacityTokens = max(other.capacityTokens, tokens)
		}
	}
}

// alike yields the caches that were said to be of c's size, c among them.
func (x *Index) alike(c *cache) iter.Seq[*cache] {
	return func(yield func(*cache) bool) {
		for _, other := range x.caches {
			if other != nil && other.sizing.toldTokens == c.sizing.toldTokens && !yield(other) {
				return
			}
		}
	}
}

// depthAt returns how many tokens had been used no earlier than this, when the claim was made.
func (c *cache) depthAt(claim *Claim, used uint64) int {
	if c.sizing.ghosts.evictedThrough > used {
		// Younger entries have been evicted since, and cannot be told from the older ones.
		return claim.heldTokens
	}
	older := c.sizing.ghosts.evictedTokens - claim.evictedTokens
	for e := c.lru.next; e != &c.lru && (e.pins > 0 || e.used < used); e = e.next {
		if e.pins == 0 {
			older += int64(e.tokens + e.answerTokens)
		}
	}
	return int(max(0, int64(claim.heldTokens)-older))
}

// ghosts remembers the first keys of evicted entries, for one to two turnovers of the cache.
type ghosts struct {
	evictedTokens int64
	// evictedThrough is when the last of them was used.
	evictedThrough uint64
	// The values are evictedTokens before the entry went.
	newer, older map[uint64]int64
	newerSince   int64
}

// Entries shorter than this on average are forgotten sooner.
const tokensPerGhost = 256

func (g *ghosts) add(e *entry, capacityTokens int) {
	if e.node != nil && !e.node.isEnd() {
		if g.newer == nil || g.evictedTokens-g.newerSince > int64(capacityTokens) || len(g.newer) > capacityTokens/tokensPerGhost {
			g.newer, g.older, g.newerSince = make(map[uint64]int64, len(g.newer)), g.newer, g.evictedTokens
		}
		g.newer[e.node.key] = g.evictedTokens
	}
	g.evictedTokens, g.evictedThrough = g.evictedTokens+int64(e.tokens), max(g.evictedThrough, e.used)
}

// neededFor returns the capacity that would have kept the entry which starts
// with key, or zero if none was evicted lately.
func (c *cache) neededFor(key uint64) int {
	g := &c.sizing.ghosts
	before, found := g.newer[key]
	if !found {
		if before, found = g.older[key]; !found {
			return 0
		}
	}
	return int(min(maxCapacityTokens, int64(c.tokens+c.runningTokens)+g.evictedTokens-before))
}
