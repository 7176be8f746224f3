package prefixindex

const (
	// The index and the engine never evict at quite the same moment, so evidence
	// must differ from the capacity by this factor to count.
	capacityMargin = 1.1

	// A learned capacity stays within this factor of the one that was set.
	maxCapacityFactor = 8

	// Shortfalls are of one run if the cache has turned over at most this often between them.
	shortfallTurnovers = 3

	// A capacity that was lowered grows back by this factor with each turnover
	// that has no shortfall, in case the cause has gone.
	capacityRecovery = 1.05
)

// sizing is the evidence about a worker's capacity.
type sizing struct {
	toldTokens int

	// A flush explains only the loss of entries from before it. So the capacity is
	// lowered when an entry is lost that was used after the shortfall before.
	shortfall, earlierShortfall shortfall

	ghosts ghosts
	// quietSince is ghosts.evictedTokens at the last shortfall or recovery.
	quietSince int64
}

// A shortfall is a run of expiries that one flush could explain.
type shortfall struct {
	began uint64 // by the cache's clock; zero if there is none
	// heldTokens is the least that any of them left in the cache.
	heldTokens int
}

func (c *cache) noteShortfall(expiredThrough uint64) {
	s, held := &c.sizing, c.tokens+c.runningTokens
	if expiredThrough > s.shortfall.began {
		s.earlierShortfall, s.shortfall = s.shortfall, shortfall{began: c.clock, heldTokens: held}
		if s.ghosts.evictedTokens-s.quietSince > shortfallTurnovers*int64(c.capacityTokens) {
			s.earlierShortfall = shortfall{}
		}
	}
	s.shortfall.heldTokens, s.quietSince = min(s.shortfall.heldTokens, held), s.ghosts.evictedTokens

	// What leaves next to nothing was a flush.
	if min(s.shortfall.heldTokens, s.earlierShortfall.heldTokens) < s.toldTokens/maxCapacityFactor {
		return
	}
	if most := max(s.shortfall.heldTokens, s.earlierShortfall.heldTokens); float64(most)*capacityMargin < float64(c.capacityTokens) {
		c.learnCapacity(most)
	}
}

// noteSurplus takes the capacity with which the index would have kept an entry that the worker had.
func (c *cache) noteSurplus(neededTokens int) {
	if float64(neededTokens) > capacityMargin*float64(c.capacityTokens) {
		c.sizing.shortfall, c.sizing.earlierShortfall = shortfall{}, shortfall{}
		c.learnCapacity(min(neededTokens, 2*c.capacityTokens))
	}
}

func (c *cache) recoverCapacity() {
	if s := &c.sizing; c.capacityTokens < s.toldTokens && s.ghosts.evictedTokens-s.quietSince > int64(c.capacityTokens) {
		s.quietSince = s.ghosts.evictedTokens
		c.capacityTokens = min(s.toldTokens, 1+int(capacityRecovery*float64(c.capacityTokens)))
	}
}

func (c *cache) learnCapacity(tokens int) {
	told := int64(c.sizing.toldTokens)
	c.capacityTokens = int(min(int64(tokens), told*maxCapacityFactor, maxCapacityTokens))
}

// ghosts remembers the first keys of evicted entries, for one to two turnovers of the cache.
type ghosts struct {
	evictedTokens int64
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
	g.evictedTokens += int64(e.tokens)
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
