package tokenizer

import (
	"hash/maphash"
	"math"
	"slices"
	"sync"

	"github.com/hashicorp/golang-lru/v2/simplelru"
)

const (
	// A shorter segment is tokenized faster than it is looked up and stored.
	minCachedBytes = 64

	cacheShards = 16

	// entryOverheadBytes covers an entry's list node and its share of the map.
	entryOverheadBytes = 160
)

// cacheStep serves the text between added tokens, such as a turn of a chat,
// from the segment cache.
type cacheStep struct {
	cache        *segmentCache
	canCut       cutRule
	firstMatters bool // the same text has other ids at the very start
	next         step
}

func (s *cacheStep) run(e *encoding, piece []byte, first bool) {
	for len(piece) > 0 {
		end := s.canCut.segmentEnd(piece)
		s.runSegment(e, piece[:end], first)
		piece, first = piece[end:], false
	}
}

func (s *cacheStep) runSegment(e *encoding, segment []byte, first bool) {
	if len(segment) < minCachedBytes {
		s.next.run(e, segment, first)
		return
	}
	key := segmentKey(maphash.Bytes(s.cache.seed, segment))
	if first && s.firstMatters {
		key = ^key
	}
	if ids, ok := s.cache.get(key); ok {
		e.ids = append(e.ids, ids...)
		e.hold(0) // only the ids have grown
		return
	}
	start := len(e.ids)
	s.next.run(e, segment, first)
	s.cache.put(key, e.ids[start:])
}

// segmentKey stands for a text without holding it. The hash's seed is random and
// stays in this process, so nobody can craft a collision. By chance, a lookup
// among a million entries meets one less than once in 10^13 times, and the harm
// is a request placed less well: workers tokenize for themselves.
type segmentKey uint64

// segmentCache keeps the ids of the most recently used segments, up to a size.
type segmentCache struct {
	seed       maphash.Seed
	shardBytes int64
	shards     [cacheShards]cacheShard
}

type cacheShard struct {
	mu      sync.Mutex
	entries *simplelru.LRU[segmentKey, []uint32]
	bytes   int64
}

func newSegmentCache(maxBytes int64) *segmentCache {
	c := &segmentCache{seed: maphash.MakeSeed(), shardBytes: maxBytes / cacheShards}
	for i := range c.shards {
		// Bytes are the bound, not entries. Only a size below one is an error.
		c.shards[i].entries, _ = simplelru.NewLRU[segmentKey, []uint32](math.MaxInt, nil)
	}
	return c
}

func entryBytes(ids int) int64 { return entryOverheadBytes + 4*int64(ids) }

// get returns ids that the caller must not change.
func (c *segmentCache) get(key segmentKey) ([]uint32, bool) {
	shard := &c.shards[key%cacheShards]
	shard.mu.Lock()
	defer shard.mu.Unlock()
	return shard.entries.Get(key)
}

// put stores a copy of ids, unless they would take half of a shard.
func (c *segmentCache) put(key segmentKey, ids []uint32) {
	if entryBytes(len(ids)) > c.shardBytes/2 {
		return
	}
	ids = slices.Clone(ids)
	shard := &c.shards[key%cacheShards]
	shard.mu.Lock()
	defer shard.mu.Unlock()
	if shard.entries.Contains(key) {
		return
	}
	shard.entries.Add(key, ids)
	shard.bytes += entryBytes(cap(ids))
	for shard.bytes > c.shardBytes {
		_, evicted, _ := shard.entries.RemoveOldest()
		shard.bytes -= entryBytes(cap(evicted))
	}
}
