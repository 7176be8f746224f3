package sglangrule

import (
	"cmp"
	"slices"
)

// tree is a radix tree of the texts that were sent. No worker tells it of an eviction.
type tree struct {
	root  node
	chars []int // by worker
	clock uint64
}

type node struct {
	label []byte
	// depth is the characters from the root to the end of the label.
	depth    int
	parent   *node
	children []*node
	holders  []holder
	// owner gets the matches that end here: the first worker to be sent this text, while it holds it.
	owner int
}

type holder struct {
	worker int
	// used is zero until a text ends here.
	used uint64
}

func (t *tree) tick() uint64 {
	t.clock++
	return t.clock
}

func (n *node) holder(worker int) *holder {
	if i := slices.IndexFunc(n.holders, func(h holder) bool { return h.worker == worker }); i >= 0 {
		return &n.holders[i]
	}
	return nil
}

// step returns the child that text continues into, if any, and the bytes of its label that text shares.
func (n *node) step(text []byte) (child *node, shared int) {
	for _, child := range n.children {
		if len(text) > 0 && child.label[0] == text[0] {
			for shared < min(len(text), len(child.label)) && text[shared] == child.label[shared] {
				shared++
			}
			return child, shared
		}
	}
	return nil, 0
}

// match returns the length of the longest known start of the text, and the owner of the node in which that ends.
func (t *tree) match(text *abridged) (owner, chars int) {
	at, matched := &t.root, 0
	for whole := true; whole; {
		child, shared := at.step(text.bytes[matched:])
		if child == nil {
			break
		}
		at, matched, whole = child, matched+shared, shared == len(child.label)
	}
	now := t.tick()
	if matched == 0 {
		return 0, 0
	}
	if at.holder(at.owner) == nil {
		at.owner = at.holders[0].worker // the real router takes any
	}
	if now%8 == 0 { // It renews only one match in eight.
		at.holder(at.owner).used = now
	}
	return at.owner, text.charsTo(matched)
}

func (t *tree) insert(text *abridged, worker int) {
	at := &t.root
	for done := 0; done < len(text.bytes); {
		child, shared := at.step(text.bytes[done:])
		switch {
		case child == nil:
			child = &node{label: slices.Clone(text.bytes[done:]), depth: text.charsTo(len(text.bytes)), parent: at, owner: worker}
			at.children = append(at.children, child)
		case shared < len(child.label):
			child = child.split(shared, text.charsTo(done+shared))
		}
		if child.holder(worker) == nil {
			child.holders = append(child.holders, holder{worker: worker})
			t.chars[worker] += child.depth - at.depth
		}
		at, done = child, done+len(child.label)
	}
	if now := t.tick(); at != &t.root {
		at.holder(worker).used = now
	}
}

// split gives the first bytes of the label to a new parent, and returns that.
func (n *node) split(bytes, depth int) *node {
	upper := &node{label: slices.Clone(n.label[:bytes]), depth: depth, parent: n.parent, children: []*node{n}, holders: slices.Clone(n.holders), owner: n.owner}
	n.parent.children[slices.Index(n.parent.children, n)] = upper
	n.label, n.parent = n.label[bytes:], upper
	return upper
}

// evict takes from each worker its least recently used leaves, until it has no more than maxChars.
func (t *tree) evict(maxChars int) {
	if slices.Max(t.chars) <= maxChars {
		return
	}
	type held struct {
		*node
		holder
	}
	// A node becomes a leaf when its last child goes, so its turn comes with the latest use at or below it.
	var queue []held
	var visit func(n *node) []holder
	visit = func(n *node) []holder {
		latest := node{holders: slices.Clone(n.holders)}
		for _, child := range n.children {
			for _, below := range visit(child) {
				if own := latest.holder(below.worker); own != nil {
					own.used = max(own.used, below.used)
				}
			}
		}
		for _, h := range latest.holders {
			if t.chars[h.worker] > maxChars {
				queue = append(queue, held{n, h})
			}
		}
		return latest.holders
	}
	visit(&t.root)
	slices.SortStableFunc(queue, func(a, b held) int { return cmp.Compare(a.used, b.used) })
	for _, next := range queue {
		if t.chars[next.worker] <= maxChars {
			continue
		}
		t.chars[next.worker] -= next.depth - next.parent.depth
		next.holders = slices.DeleteFunc(next.holders, func(h holder) bool { return h.worker == next.worker })
		if len(next.holders) == 0 {
			next.parent.children = slices.DeleteFunc(next.parent.children, func(child *node) bool { return child == next.node })
		}
	}
}
