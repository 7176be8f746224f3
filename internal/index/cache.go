package index

// Tokens alone do not bound memory: a prompt may have one token, and an
// estimate may be far too low. So a cache also evicts when it takes more than
// this many bytes for each token of capacity, which ordinary traffic never does.
const (
	maxBytesPerToken = 16
	spareBytes       = 64 << 10
	entryBytes       = 320 // with its node and map slot
	keyBytes         = 8
)

// cache is one worker's part of the tree, since its start or last flush.
type cache struct {
	tree   *tree // nil once discarded
	worker int

	capacityTokens int
	runningTokens  int
	tokens         int
	pinnedTokens   int // of the entries that open claims hold
	openTokens     int // that open claims have added
	bytes          int

	// Every entry is on one of these circular lists. lru runs from least to most
	// recently used, with children ahead of their parents, so its first
	// unpinned entry is a leaf. A claim leaves its entries in lru, which keeps it
	// cheap. They move to pinned only if eviction reaches them.
	lru, pinned entry

	// clock counts claims and releases.
	clock uint64

	evidence   lossEvidence
	size       sizeEvidence
	tombstones tombstones
}

// An entry is one worker's copy of a node. Without a node it is anonymous:
// output that takes up room and that no prompt can match.
type entry struct {
	cache  *cache
	worker int
	node   *node
	parent *entry

	prev, next *entry

	// fused is the only child, if the two are one node in the engine's tree
	// and so are evicted together. They are separate here because the child is an
	// end, or because another worker's prompt branches between them.
	fused *entry

	tokens       int
	answerTokens int    // in an end: the latest answer, which follows it
	used         uint64 // when its last claim ended, by the cache's clock; zero if that claim was withdrawn
	resumed      uint64 // when the worker last resumed a prompt after it; zero if it has since failed to
	pins         int    // open claims
	served       bool   // false until a claim on it is released
	branched     bool   // a claim's match has stopped after it
	hasPast      bool   // the worker had some of it before the index did
}

func newCache(t *tree, worker int) *cache {
	c := &cache{tree: t, worker: worker}
	c.lru.prev, c.lru.next = &c.lru, &c.lru
	c.pinned.prev, c.pinned.next = &c.pinned, &c.pinned
	return c
}

func (c *cache) tick() uint64 {
	c.clock++
	return c.clock
}

// add makes the most recently used entry. n and parent may be nil.
func (c *cache) add(n *node, parent *entry, tokens int) *entry {
	e := &entry{cache: c, worker: c.worker, node: n, parent: parent, tokens: tokens}
	e.linkBefore(&c.lru)
	c.tokens += tokens
	c.bytes += entryBytes
	if n != nil {
		n.addHolder(e)
		c.bytes += len(n.keys) * keyBytes
	}
	return e
}

// extend adds the next entry of a prompt. The engine makes one node of all that
// a prompt adds, so the entry is fused with its parent if that is new too.
func (c *cache) extend(n *node, parent *entry, tokens int, parentIsNew bool) *entry {
	e := c.add(n, parent, tokens)
	if parent != nil {
		parent.fused = nil
		if parentIsNew {
			parent.fused = e
		}
	}
	return e
}

// split gives the first blocks of e to a new parent entry for upper.
func (c *cache) split(e *entry, upper *node) *entry {
	parent := &entry{
		cache: c, worker: c.worker, node: upper, parent: e.parent, fused: e,
		tokens: e.tokens * len(upper.keys) / len(e.node.keys), used: e.used, pins: e.pins, served: e.served, hasPast: e.hasPast,
	}
	parent.linkBefore(e.next)
	if e.parent != nil && e.parent.fused == e {
		e.parent.fused = parent
	}
	e.parent = parent
	e.tokens -= parent.tokens
	c.bytes += entryBytes
	return parent
}

// detach takes a leaf out of the tree and makes it anonymous, at the same place in lru.
func (c *cache) detach(e *entry) {
	if e.node == nil {
		return
	}
	c.tree.dropHolder(e)
	c.bytes -= len(e.node.keys) * keyBytes
	if e.parent != nil && e.parent.fused == e {
		e.parent.fused = nil
	}
	e.node, e.parent = nil, nil
}

func (c *cache) remove(e *entry) {
	c.detach(e)
	c.resize(e, 0, 0)
	e.unlink()
	c.bytes -= entryBytes
}

func (c *cache) resize(e *entry, tokens, answerTokens int) {
	c.tokens += tokens + answerTokens - e.tokens - e.answerTokens
	e.tokens, e.answerTokens = tokens, answerTokens
}

func (c *cache) pin(e *entry) {
	e.pins++
	if e.pins == 1 {
		c.pinnedTokens += e.tokens
	}
}

func (c *cache) unpin(e *entry) {
	e.pins--
	if e.pins == 0 {
		c.pinnedTokens -= e.tokens
		e.used = c.clock
		e.unlink()
		e.linkBefore(&c.lru)
	}
}

// serve unpins the path to e, which the worker has now computed.
func (c *cache) serve(e *entry) {
	for c.tick(); e != nil; e = e.parent {
		e.served = true
		c.unpin(e)
	}
}

func (c *cache) overfull() bool {
	return c.tokens > c.capacityTokens-c.runningTokens || (c.bytes-spareBytes)/maxBytesPerToken > c.capacityTokens
}

// evict mirrors the engine: it drops whole leaves, least recently used
// first, until the rest fits or is pinned. An answer is a leaf of its own.
func (c *cache) evict() {
	for c.overfull() {
		leaf := c.oldest()
		if leaf == nil {
			return
		}
		c.evictLeaf(leaf)
	}
}

// oldest returns the least recently used entry that is not pinned, or nil.
func (c *cache) oldest() *entry {
	for e := c.lru.next; e != &c.lru; e = c.lru.next {
		if e.pins == 0 {
			return e
		}
		e.unlink()
		e.linkBefore(&c.pinned)
	}
	return nil
}

func (c *cache) evictLeaf(leaf *entry) {
	if leaf.answerTokens > 0 {
		c.tombstones.evictedTokens += int64(leaf.answerTokens)
		c.resize(leaf, leaf.tokens, 0)
		return
	}
	for more := true; more; {
		parent := leaf.parent
		more = parent != nil && parent.fused == leaf
		c.tombstones.add(leaf, c.capacityTokens)
		c.remove(leaf)
		leaf = parent
	}
}

// discard takes all of the cache out of the tree, pinned or not.
func (c *cache) discard() {
	for _, list := range []*entry{&c.lru, &c.pinned} {
		for list.next != list {
			c.remove(list.next)
		}
	}
	c.tree = nil
}

func (e *entry) linkBefore(next *entry) {
	e.prev, e.next = next.prev, next
	e.prev.next, next.prev = e, e
}

func (e *entry) unlink() {
	e.prev.next, e.next.prev = e.next, e.prev
	e.prev, e.next = nil, nil
}
