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
}

// This bounds a generation, so entries that are shorter on average are forgotten sooner.
const tokensPerTombstone = 256

func (t *tombstones) add(e *entry, capacityTokens int) {
	if e.node != nil && !e.node.isEnd() {
		if t.newer == nil || t.evictedTokens-t.newerSince > int64(capacityTokens) || len(t.newer) > capacityTokens/tokensPerTombstone {
			t.newer, t.older, t.newerSince = make(map[uint64]int64, len(t.newer)), t.newer, t.evictedTokens
		}
		t.newer[e.node.key] = t.evictedTokens
	}
	t.evictedTokens, t.evictedThrough = t.evictedTokens+int64(e.tokens), max(t.evictedThrough, e.used)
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
