package enginemodel

import "container/heap"

// cache is a radix tree of tokens that follows SGLang's at page size 1. Where
// its nodes begin and end matters, because eviction takes a whole leaf at a
// time: nodes split wherever a lookup ends or leaves, and never merge again.
type cache struct {
	root      *node
	evictable leafHeap
	clock     uint64

	tokens       int // in all nodes
	lockedTokens int // in nodes that a running request holds

	listener func(*CacheChange) // may be nil
	change   CacheChange        // reused by every call of it
}

type node struct {
	parent   *node
	edge     edge // this node's key in parent.children
	children children
	tokens   text
	depth    int // tokens from the root to this node's end
	locks    int
	lastUsed uint64
	heapSlot int // -1 unless in cache.evictable
}

func newCache() *cache {
	return &cache{root: &node{heapSlot: -1}}
}

// match returns the node where the longest cached prefix of tokens ends, and
// marks that prefix as used.
func (c *cache) match(partition string, tokens text) *node {
	return c.descend(c.root, partition, tokens)
}

// insert caches tokens as the continuation of from, marks the whole path as
// used and returns its last node.
func (c *cache) insert(from *node, partition string, tokens text) *node {
	for n := from; n != c.root; n = n.parent {
		c.touch(n)
	}
	last := c.descend(from, partition, tokens)
	rest := tokens.slice(last.depth-from.depth, tokens.length)
	if rest.length == 0 {
		return last
	}
	leaf := &node{
		parent:   last,
		edge:     c.edgeFrom(last, partition, rest.first()),
		tokens:   rest.detached(),
		depth:    last.depth + rest.length,
		heapSlot: -1,
	}
	last.children.add(leaf)
	c.tokens += rest.length
	c.touch(leaf)
	c.updateEvictable(last)
	c.updateEvictable(leaf)
	c.announce(Stored, leaf)
	return leaf
}

func (c *cache) descend(n *node, partition string, tokens text) *node {
	for tokens.length > 0 {
		child := n.children.get(c.edgeFrom(n, partition, tokens.first()))
		if child == nil {
			break
		}
		// As in SGLang, a partial match renews the node's unmatched end too.
		c.touch(child)
		shared := child.tokens.sharedWith(tokens)
		if shared < child.tokens.length {
			return c.split(child, shared)
		}
		n, tokens = child, tokens.slice(shared, tokens.length)
	}
	return n
}

func (c *cache) edgeFrom(n *node, partition string, token uint64) edge {
	if n == c.root {
		return edge{partition, token}
	}
	return edge{token: token}
}

// split gives the first tokens of n to a new parent, and returns that. Both
// halves are copied, so that neither keeps the other's memory alive.
func (c *cache) split(n *node, tokens int) *node {
	head := &node{
		parent:   n.parent,
		edge:     n.edge,
		tokens:   n.tokens.slice(0, tokens).detached(),
		depth:    n.parent.depth + tokens,
		locks:    n.locks,
		heapSlot: -1,
	}
	head.parent.children.remove(n)
	head.parent.children.add(head)
	n.parent, n.tokens = head, n.tokens.slice(tokens, n.tokens.length).detached()
	n.edge = edge{token: n.tokens.first()}
	head.children.add(n)
	c.touch(head)
	return head
}

// lock keeps the path to n from eviction until the matching unlock.
func (c *cache) lock(n *node) {
	for ; n != c.root; n = n.parent {
		n.locks++
		if n.locks == 1 {
			c.lockedTokens += n.tokens.length
			c.updateEvictable(n)
		}
	}
}

func (c *cache) unlock(n *node) {
	for ; n != c.root; n = n.parent {
		n.locks--
		if n.locks == 0 {
			c.lockedTokens -= n.tokens.length
			c.updateEvictable(n)
		}
	}
}

// shrink evicts unlocked leaves, least recently used first, until at most
// maxTokens remain. maxTokens must cover the locked tokens.
func (c *cache) shrink(maxTokens int) {
	for c.tokens > maxTokens {
		leaf := heap.Pop(&c.evictable).(*node)
		leaf.parent.children.remove(leaf)
		c.tokens -= leaf.tokens.length
		c.updateEvictable(leaf.parent)
		c.announce(Removed, leaf)
	}
}

// flush empties a cache in which nothing is locked.
func (c *cache) flush() {
	*c = cache{root: &node{heapSlot: -1}, listener: c.listener}
	c.announce(Cleared, c.root)
}

func (c *cache) touch(n *node) {
	c.clock++
	n.lastUsed = c.clock
	if n.heapSlot >= 0 {
		heap.Fix(&c.evictable, n.heapSlot)
	}
}

// updateEvictable keeps n in the heap exactly while it is an unlocked leaf.
func (c *cache) updateEvictable(n *node) {
	evictable := n != c.root && n.locks == 0 && n.children.empty()
	switch {
	case evictable && n.heapSlot < 0:
		heap.Push(&c.evictable, n)
	case !evictable && n.heapSlot >= 0:
		heap.Remove(&c.evictable, n.heapSlot)
	}
}

// leafHeap is a container/heap with the least recently used node on top.
type leafHeap []*node

func (h leafHeap) Len() int           { return len(h) }
func (h leafHeap) Less(i, j int) bool { return h[i].lastUsed < h[j].lastUsed }

func (h leafHeap) Swap(i, j int) {
	h[i], h[j] = h[j], h[i]
	h[i].heapSlot, h[j].heapSlot = i, j
}

func (h *leafHeap) Push(x any) {
	n := x.(*node)
	n.heapSlot = len(*h)
	*h = append(*h, n)
}

func (h *leafHeap) Pop() any {
	last := len(*h) - 1
	n := (*h)[last]
	(*h)[last], *h = nil, (*h)[:last]
	n.heapSlot = -1
	return n
}
