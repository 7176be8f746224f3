package index

// tombstones remembers the first keys of evicted entries, for one to two turnovers
// of the cache. If the worker still has such an entry, its cache is larger than assumed.
type tombstones struct {
	// evictedTokens counts all that has been evicted.
	evictedTokens int64
	// evictedThrough is the latest use of any evicted entry.
	evictedThrough uint64

	// Two generations of keys. The values are evictedTokens before the eviction.
	newer, older map[uint64]int64
	newerSince   int64

	// guessedTokens is what was added for requests that the worker may never have run, newest generation
	// first. They push other entries out for a turnover, and the tombstones of those last two more.
	guessedTokens [4]int
}

// This bounds a generation, so entries that are shorter on average are forgotten sooner.
const tokensPerTombstone = 256

func (t *tombstones) add(e *entry, capacityTokens int) {
	if e.node != nil && !e.node.isEnd() {
		if t.newer == nil || t.evictedTokens-t.newerSince > int64(capacityTokens) || len(t.newer) > capacityTokens/tokensPerTombstone {
			t.newer, t.older, t.newerSince = make(map[uint64]int64, len(t.newer)), t.newer, t.evictedTokens
			copy(t.guessedTokens[1:], t.guessedTokens[:])
			t.guessedTokens[0] = 0
		}
		t.newer[e.node.key] = t.evictedTokens
	}
	t.evictedTokens, t.evictedThrough = t.evictedTokens+int64(e.tokens), max(t.evictedThrough, e.used)
}

// remove is for an entry that is sent again, after which a hit says nothing of its eviction.
func (t *tombstones) remove(key uint64) {
	delete(t.newer, key)
	delete(t.older, key)
}

// neededFor returns the capacity that would have kept the entry which starts
// with key, or zero if none was evicted lately.
func (c *cache) neededFor(key uint64) int {
	t := &c.tombstones
	before, found := t.newer[key]
	if !found {
		before, found = t.older[key]
	}
	if !found {
		return 0
	}
	return int(min(maxCapacityTokens, int64(c.tokens+c.runningTokens)+t.evictedTokens-before))
}

// unprovenTokens is the room that the index has made for what the worker may not have computed.
func (c *cache) unprovenTokens() int {
	tokens := c.openTokens + c.runningTokens
	for _, guessed := range c.tombstones.guessedTokens {
		tokens += guessed
	}
	return tokens
}

// Doubts reports whether a worker would match more than this of the prompt, but for what [Index.Correct] has concluded.
func (x *Index) Doubts(worker int, p *Prompt, m Match) bool {
	c := x.caches[worker]
	if c.evidence.expiredThrough == 0 && c.capacityTokens >= c.size.reportedTokens || len(p.keys) == 0 {
		return false
	}
	blocks := int((float64(m.PromptTokens) + 0.99) / p.blockTokens) // tokensIn rounds down
	if blocks >= len(p.keys) {
		return false
	}
	needed := c.neededFor(p.keys[blocks])
	return needed > 0 && needed <= c.size.reportedTokens
}
