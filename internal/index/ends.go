package index

import (
	"iter"

	"github.com/warmpath/warmpath/internal/prompt/blockkey"
)

// matchingEnds yields, shortest first, the ends under n of earlier prompts that
// r repeats or quotes, going by its marks. n closes r's first blocks.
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

// presumedEnd returns the end that r quotes where r has no marks to tell by,
// or nil. e closes r's first blocks. If only one prompt has ever gone past e
// on that worker, and it ended there, it is taken to be the previous turn.
func presumedEnd(r *Request, blocks int, e *entry) *entry {
	if r.QuotesAnswer && blocks < r.Prompt.firstMarked && e != nil && e.sequel != nil && e.sequel.node.isEnd() {
		return e.sequel
	}
	return nil
}
