package index

import (
	"math"
	"slices"
	"sort"
)

// tree is the radix tree that all workers share. A worker that holds a node
// also holds its parent, and a node is removed with its last holder.
type tree struct {
	trust  trust
	root   *node
	blocks map[edge]*node
	ends   map[edge]*node
}

type edge struct {
	parent *node
	key    uint64
}

// A node is a run of whole blocks, or an end: the part of a prompt after its
// last whole block, possibly empty. Ends are leaves.
type node struct {
	edge
	keys    []uint64 // nil for an end and for the root
	lastKey uint64   // saves a visit to keys, which is a cache miss
	holders []*entry // in ascending order of worker
	ends    int      // children that are ends

	// lastChild is the child last followed. A long chat is a chain of only
	// children, and this saves a lookup for each of its turns.
	lastChild *node

	// uses is a fading count of claims, as of usesAge on the index's clock.
	uses, usesAge float64

	firstHolder [1]*entry // most nodes never need more
}

func newTree() tree {
	return tree{root: &node{}, blocks: make(map[edge]*node), ends: make(map[edge]*node)}
}

// child returns the run of blocks under n that starts with key, or nil.
func (t *tree) child(n *node, key uint64) *node {
	if n.lastChild != nil && n.lastChild.key == key {
		return n.lastChild
	}
	child := t.blocks[edge{n, key}]
	if child != nil {
		n.lastChild = child
	}
	return child
}

// branch returns the child of n that holds as many of keys as one node can and
// nothing else, adding or splitting a node if it must.
func (t *tree) branch(n *node, keys []uint64) *node {
	child := t.child(n, keys[0])
	if child == nil {
		child = newNode(edge{n, keys[0]}, keys)
		t.blocks[child.edge] = child
		n.lastChild = child
	} else if shared := child.sharedBlocks(keys); shared < len(child.keys) {
		child = t.split(child, shared)
	}
	return child
}

// end returns the end under n with the given key, adding it if it must.
func (t *tree) end(n *node, key uint64) *node {
	end := t.ends[edge{n, key}]
	if end == nil {
		end = newNode(edge{n, key}, nil)
		t.ends[end.edge] = end
		n.ends++
	}
	return end
}

// split moves the first blocks of n into a new parent, which it returns. The
// rest stays in n, so children and open claims still point to the right place.
func (t *tree) split(n *node, blocks int) *node {
	upper := newNode(n.edge, n.keys[:blocks])
	upper.uses, upper.usesAge, upper.lastChild = n.uses, n.usesAge, n
	for _, e := range n.holders {
		upper.addHolder(e.cache.split(e, upper))
	}
	n.parent.lastChild = upper

	// A copy, or a short node could keep a long prompt's keys alive.
	n.keys = slices.Clone(n.keys[blocks:])
	n.edge = edge{upper, n.keys[0]}
	t.blocks[upper.edge], t.blocks[n.edge] = upper, n
	return upper
}

// dropHolder takes e out of its node, and the node out of the tree if e was
// its last holder.
func (t *tree) dropHolder(e *entry) {
	n := e.node
	i, _ := n.find(e.worker)
	n.holders = slices.Delete(n.holders, i, i+1)
	switch {
	case len(n.holders) > 0:
	case n.isEnd():
		delete(t.ends, n.edge)
		n.parent.ends--
	default:
		delete(t.blocks, n.edge)
		if n.parent.lastChild == n {
			n.parent.lastChild = nil
		}
	}
}

func newNode(at edge, keys []uint64) *node {
	n := &node{edge: at, keys: slices.Clone(keys)}
	n.holders = n.firstHolder[:0]
	if len(keys) > 0 {
		n.lastKey = keys[len(keys)-1]
	}
	return n
}

func (n *node) isEnd() bool { return n.keys == nil && n.parent != nil }

// sharedBlocks counts the leading keys that n and keys have in common, given
// that the first is one. Each key covers all before it, so after one
// differs all the rest do.
func (n *node) sharedBlocks(keys []uint64) int {
	if len(n.keys) <= len(keys) && n.lastKey == keys[len(n.keys)-1] {
		return len(n.keys)
	}
	return 1 + sort.Search(min(len(n.keys), len(keys))-1, func(i int) bool { return n.keys[i+1] != keys[i+1] })
}

// find returns the position that worker has, or would have, among the holders.
func (n *node) find(worker int) (int, bool) {
	if len(n.holders) == 1 && n.holders[0].worker == worker {
		return 0, true
	}
	return slices.BinarySearchFunc(n.holders, worker, func(e *entry, worker int) int { return e.worker - worker })
}

// heldBy returns worker's entry for n, or nil.
func (n *node) heldBy(worker int) *entry {
	if i, ok := n.find(worker); ok {
		return n.holders[i]
	}
	return nil
}

func (n *node) addHolder(e *entry) {
	i, _ := n.find(e.worker)
	n.holders = slices.Insert(n.holders, i, e)
	if len(n.holders) > 1 {
		n.firstHolder[0] = nil // the holders have moved out
	}
}

func (n *node) usesAt(age float64) float64 { return n.uses * math.Exp(n.usesAge-age) }

// A fader updates the uses along a path. Its nodes were mostly last used
// together, so they share one factor.
type fader struct{ age, from, factor float64 }

func newFader(age float64) fader { return fader{age: age, from: age, factor: 1} }

func (f *fader) addUses(n *node, uses float64) {
	if n.usesAge != f.from {
		f.from, f.factor = n.usesAge, math.Exp(n.usesAge-f.age)
	}
	n.uses, n.usesAge = max(0, n.uses*f.factor+uses), f.age
}
