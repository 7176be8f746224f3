package index

import "slices"

// A Request is a prompt, and how it relates to earlier ones.
type Request struct {
	Prompt Prompt

	// QuotesAnswer says that the prompt is a later turn: an earlier prompt,
	// the model's answer to it, and more. The index never sees an answer's
	// tokens, so it has to be told.
	QuotesAnswer bool

	// AnswerRewritten says that the quoted answer is not the tokens that were
	// generated, as when a template drops the reasoning. The cached answer is
	// then no part of this prompt, and goes on taking room until it is evicted.
	AnswerRewritten bool
}

// A Match is how much of a prompt one worker holds. The two counts together
// never exceed the prompt's length.
type Match struct {
	// PromptTokens is the prefix shared with earlier prompts. It is counted in
	// whole blocks, unless the request repeats or quotes all of one.
	PromptTokens int

	// AnswerTokens is the cached answer that follows that prefix. It is zero
	// unless the request quotes an answer.
	AnswerTokens int
}

// Matches is how much of a prompt each worker holds.
type Matches struct {
	// ByWorker is indexed by worker number.
	ByWorker []Match

	// Holders is the number of workers with the longest prefix that any holds,
	// or zero if none holds any.
	Holders int

	// Uses counts the claims that included that prefix. It fades by a factor
	// of e with every 24 claims per worker.
	Uses float64

	// Open counts those claims that are still open.
	Open int
}

// fadeRequests is the span of [Matches.Uses], in requests per worker.
const fadeRequests = 24

// A step is a node on a prompt's path.
type step struct {
	node   *node
	blocks int  // of the prompt, matched so far
	whole  bool // the prompt has all of the node
}

// Match finds every worker's match in one walk, and changes no cache.
// ByWorker is overwritten by the next call.
func (x *Index) Match(r Request) Matches {
	m := &x.matches
	*m = Matches{ByWorker: slices.Grow(m.ByWorker[:0], len(x.caches))[:len(x.caches)]}
	clear(m.ByWorker)
	if r.Prompt.tokens == 0 {
		return *m
	}
	x.walk(r.Prompt.keys)

	// Going up, each node's holders include those of the node below. The
	// additional ones are the workers whose match stops here.
	var below []*entry
	for i := len(x.path) - 1; i >= 0; i-- {
		s := x.path[i]
		if s.node != x.tree.root && len(s.node.holders) == len(below) {
			continue
		}
		if i == len(x.path)-1 && s.node != x.tree.root {
			x.noteDeepest(s.node)
		}
		x.matchAt(&r, s, below, i == len(x.path)-1)
		below = s.node.holders
	}
	clear(x.path)
	return *m
}

// walk sets x.path to the root and the nodes that share blocks with keys.
func (x *Index) walk(keys []uint64) {
	s := step{node: x.tree.root, whole: true}
	x.path = append(x.path[:0], s)
	for s.whole && s.blocks < len(keys) {
		child := x.tree.child(s.node, keys[s.blocks])
		if child == nil {
			return
		}
		shared := child.sharedBlocks(keys[s.blocks:])
		s = step{node: child, blocks: s.blocks + shared, whole: shared == len(child.keys)}
		x.path = append(x.path, s)
	}
}

func (x *Index) noteDeepest(n *node) {
	x.matches.Holders, x.matches.Uses = len(n.holders), n.usesAt(x.age)
	x.matches.Open = 0
	for _, e := range n.holders {
		x.matches.Open += e.pins
	}
}

// matchAt records the matches of the workers that hold s but not the step
// below it, whose holders are given.
func (x *Index) matchAt(r *Request, s step, below []*entry, deepest bool) {
	byWorker := x.matches.ByWorker
	blockTokens := r.Prompt.tokensIn(s.blocks)
	credit := func(end *entry) {
		promptTokens := min(r.Prompt.tokens, blockTokens+end.tokens)
		byWorker[end.worker] = Match{PromptTokens: promptTokens}
		if r.QuotesAnswer {
			byWorker[end.worker].AnswerTokens = min(end.answerTokens, r.Prompt.tokens-promptTokens)
		}
		if deepest {
			x.noteDeepest(end.node)
		}
	}

	longer := below
	for _, e := range s.node.holders {
		if len(longer) > 0 && longer[0].worker == e.worker {
			longer = longer[1:]
			continue
		}
		byWorker[e.worker].PromptTokens = blockTokens
		if end := presumedEnd(r, s.blocks, e); s.whole && end != nil {
			credit(end)
		}
	}
	if !s.whole {
		return
	}
	for end := range x.tree.matchingEnds(r, s.node, s.blocks) {
		longer = below
		for _, e := range end.holders {
			for len(longer) > 0 && longer[0].worker < e.worker {
				longer = longer[1:]
			}
			if len(longer) == 0 || longer[0].worker != e.worker {
				credit(e)
			}
		}
	}
}
