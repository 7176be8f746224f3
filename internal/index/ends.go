package index

import (
	"iter"

	"github.com/warmpath/warmpath/internal/prompt/blockkey"
)

// matchingEnds yields, shortest first, the ends under n of earlier prompts that
// r repeats or quotes, judging by its marks. The path to n is r's first blocks.
func (t *tree) matchingEnds(r *Request, n *node, blocks int) iter.Seq[*node] {
	return func(yield func(*node) bool) {
		p := &r.Prompt
		marks, marked := p.marksOf(blocks)
		if !marked || n.ends == 0 || !r.QuotesAnswer && blocks < len(p.keys) {
			return
		}
		key := p.root
		for i := 0; ; i++ {
			if r.QuotesAnswer || i == len(marks) {
				if end := t.ends[edge{n, key}]; end != nil && !yield(end) {
					return
				}
			}
			if i == len(marks) {
				return
			}
			key = blockkey.Chain(key, uint64(marks[i]))
		}
	}
}

// presumedEnd returns the end that r quotes at a block too early to have marks,
// or nil. The path to e is r's first blocks. If e's only child on that worker is
// an end, it is taken to be the previous turn. Scenario: TestChatIsCountedOnce.
func presumedEnd(r *Request, blocks int, e *entry) *entry {
	if r.QuotesAnswer && blocks < r.Prompt.firstMarked && e != nil && e.fused != nil && e.fused.node.isEnd() {
		return e.fused
	}
	return nil
}
