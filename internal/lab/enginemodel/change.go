package enginemodel

import "slices"

// ChangeKind says what happened to the cache.
type ChangeKind uint8

const (
	// Stored tokens follow a prefix that is already cached.
	Stored ChangeKind = iota
	// Removed tokens were a leaf: nothing cached follows them.
	Removed
	// Cleared is a flush. It has no tokens.
	Cleared
)

// A CacheChange is a run of tokens that has entered or left the cache.
type CacheChange struct {
	Kind      ChangeKind
	Partition string
	// From and To are the run's depths: it is the path's tokens [From:To].
	From, To int

	path []*node // from the root's child to the run's own node
	ids  []uint32
	runs []Run
}

// OnCacheChange has listener called with every change from now on, in order.
// The change and its slices are valid only during the call, which must not use
// the engine. Nil stops the calls.
func (e *Engine) OnCacheChange(listener func(*CacheChange)) { e.cache.listener = listener }

// IDs returns the tokens from the root to To, if requests give theirs one by one.
func (c *CacheChange) IDs() []uint32 {
	c.ids = c.ids[:0]
	for _, n := range c.path {
		c.ids = append(c.ids, n.tokens.ids...)
	}
	return c.ids
}

// Runs returns the tokens from the root to To, if requests give theirs as runs.
// No run is empty, and none continues the one before it.
func (c *CacheChange) Runs() []Run {
	c.runs = c.runs[:0]
	for _, n := range c.path {
		c.runs = n.tokens.appendRuns(c.runs)
	}
	return c.runs
}

// announce reports a change to n, which is the root for a flush.
func (c *cache) announce(kind ChangeKind, n *node) {
	if c.listener == nil {
		return
	}
	change := &c.change
	change.Kind, change.Partition, change.From, change.To = kind, "", n.depth-n.tokens.length, n.depth
	for ; n != c.root; n = n.parent {
		change.path, change.Partition = append(change.path, n), n.edge.partition
	}
	slices.Reverse(change.path)
	c.listener(change)
	clear(change.path)
	change.path = change.path[:0]
}
