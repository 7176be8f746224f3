package steady

import (
	"slices"
	"time"

	"github.com/warmpath/warmpath/internal/lab/replay"
)

// A text that is used throughout a recording, such as a system prompt or a popular document, is the
// same in every copy. Any other is new in each, or a copy would find all of the last one cached.
// It lasts if its first use and its last are this share of the recording apart.
const lastingShare = 1.0 / 3

// A prefix is a node of a radix tree of the sessions' prefixes.
type prefix struct {
	parent   *prefix
	children map[replay.Segment]*prefix
	// label is the segments after the parent's, which one segment stands for in a copy.
	label        []replay.Segment
	tokens, uses int
	first, last  time.Duration
	lasting      bool
}

type prefixTree struct {
	root  prefix
	nodes []*prefix
	// These count distinct tokens: those that last, those of them that have two uses, and the rest.
	lasting, lastingTwice, passing float64
	// passingAgain counts the later uses of the passing tokens.
	passingAgain float64
}

// newPrefixTree sets the openings' paths.
func newPrefixTree(openings []opening, period time.Duration) *prefixTree {
	t := new(prefixTree)
	for i := range openings {
		openings[i].path = t.insert(openings[i].Prefix, openings[i].Start)
	}
	for _, node := range t.nodes {
		node.tokens, node.lasting = contextOf(node.label, nil), float64(node.last-node.first) >= lastingShare*float64(period)
		if !node.lasting {
			t.passing += float64(node.tokens)
			t.passingAgain += float64(node.tokens) * float64(node.uses-1)
			continue
		}
		t.lasting += float64(node.tokens)
		if node.uses == 2 {
			t.lastingTwice += float64(node.tokens)
		}
	}
	return t
}

func (t *prefixTree) insert(segments []replay.Segment, at time.Duration) *prefix {
	node := &t.root
	for len(segments) > 0 {
		child := node.children[segments[0]]
		if child == nil {
			child = t.add(node, segments, at)
		}
		shared := 0
		for shared < min(len(segments), len(child.label)) && segments[shared] == child.label[shared] {
			shared++
		}
		if lower := child; shared < len(lower.label) {
			child = t.add(node, lower.label[:shared], lower.first)
			lower.parent, lower.label = child, lower.label[shared:]
			child.uses, child.children = lower.uses, map[replay.Segment]*prefix{lower.label[0]: lower}
		}
		child.last, child.uses = at, child.uses+1
		node, segments = child, segments[shared:]
	}
	return node
}

func (t *prefixTree) add(parent *prefix, label []replay.Segment, first time.Duration) *prefix {
	child := &prefix{parent: parent, label: label, first: first}
	if parent.children == nil {
		parent.children = map[replay.Segment]*prefix{}
	}
	parent.children[label[0]], t.nodes = child, append(t.nodes, child)
	return child
}

// segments is the prefix in the copy that fresh names.
func (p *prefix) segments(fresh uint64) (segments []replay.Segment) {
	for ; p.parent != nil; p = p.parent {
		segment := replay.Segment{ID: p.label[0].ID, Tokens: p.tokens}
		if !p.lasting {
			segment.ID += fresh
		}
		segments = append(segments, segment)
	}
	slices.Reverse(segments)
	return segments
}
