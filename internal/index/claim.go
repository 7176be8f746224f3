package index

import "math"

// A Claim is a request on its way to a worker, or running there. Its prompt
// matches on that worker and cannot be evicted until the claim is given to
// [Index.Release] or [Index.Withdraw]. Either makes it void, and both ignore a
// void claim, so do not use two copies of one. The zero Claim is void.
type Claim struct {
	cache *cache
	end   *entry // nil if the prompt is not indexed
	age   float64

	quoted      quotedEnd
	addedTokens int

	// The rest is the state of the cache before the claim, for Correct.
	clock         uint64
	promptTokens  int
	heldTokens    int
	evictedTokens int64
	// matchedTokens is the prefix that the worker held, in whole blocks.
	matchedTokens int
	// matchedUse is when the last of those blocks was used, or zero if it was pinned.
	matchedUse uint64
	// endTokens is the length of the end that this prompt repeats or quotes, and endUse its last use.
	endTokens int
	endUse    uint64
	// neededTokens is the capacity that would have kept the next block, if it was evicted.
	neededTokens int
	// unprovenTokens is the part of that which the worker may not have computed.
	unprovenTokens int
	place          place
}

// quotedEnd is what it takes to put back an end that a claim has replaced.
type quotedEnd struct {
	edge                 edge // zero if there is none
	parent               *entry
	tokens, answerTokens int
}

// Claim adds a request's prompt to a worker's cache and evicts to make room.
// A prompt larger than the worker's whole pool is left out: the worker will
// refuse it, and lose nothing.
func (x *Index) Claim(worker int, r Request) Claim {
	c, p := x.caches[worker], &r.Prompt
	x.age += 1 / float64(fadeRequests*x.workers)
	claim := Claim{
		cache: c, age: x.age, clock: c.tick(), promptTokens: p.tokens,
		heldTokens: c.tokens + c.runningTokens, evictedTokens: c.tombstones.evictedTokens,
	}
	if p.tokens == 0 || p.tokens > max(c.capacityTokens, c.size.reportedTokens) {
		return claim
	}

	var last, matched *entry
	adding, fade := false, newFader(x.age)
	for n, blocks := x.tree.root, 0; !n.isEnd(); blocks += len(n.keys) {
		parent, upTo := n, p.tokens
		if blocks < len(p.keys) {
			n = x.tree.branch(parent, p.keys[blocks:])
			upTo = p.tokensIn(blocks + len(n.keys))
		} else {
			n = x.tree.end(parent, p.endKey())
		}
		fade.addUses(n, 1)

		e := n.heldBy(worker)
		switch {
		case e == nil && !adding:
			claim.neededTokens, claim.unprovenTokens = c.neededFor(n.key), c.unprovenTokens()
			c.replaceQuoted(&claim, &r, parent, last, blocks)
			fallthrough
		case e == nil:
			e, adding = c.extend(n, last, upTo-p.tokensIn(blocks), adding), true
			claim.addedTokens += e.tokens
			c.tombstones.remove(n.key)
		case !n.isEnd():
			matched, claim.matchedTokens, claim.matchedUse = e, upTo, 0
			if e.pins == 0 {
				claim.matchedUse = e.used
			}
		case e.pins == 0:
			claim.endTokens, claim.endUse = e.tokens, e.used
		}
		c.pin(e)
		last = e
	}
	claim.end = last
	c.openTokens += claim.addedTokens
	if claim.endUse > 0 {
		claim.place = atEnd
	} else if matched != nil {
		claim.leaveAfter(matched)
	}
	c.evict()
	return claim
}

// replaceQuoted drops the end and the answer that r quotes, so that they are
// not counted twice once r's own blocks are added. The worker's match stops
// after r's first blocks, at n, which it holds as parent.
func (c *cache) replaceQuoted(claim *Claim, r *Request, n *node, parent *entry, blocks int) {
	if !r.QuotesAnswer {
		return
	}
	end, presumed := presumedEnd(r, blocks, parent), true
	for candidate := range c.tree.matchingEnds(r, n, blocks) {
		if e := candidate.heldBy(c.worker); e != nil {
			end, presumed = e, false
		}
	}
	if end == nil || end.pins > 0 {
		return
	}
	if !presumed {
		claim.endTokens, claim.endUse = end.tokens, end.used
	}

	quoted := quotedEnd{edge: end.node.edge, parent: parent, tokens: end.tokens}
	if !r.AnswerRewritten {
		room := r.Prompt.tokens - r.Prompt.tokensIn(blocks) - end.tokens
		quoted.answerTokens = max(0, min(end.answerTokens, room))
	}
	if unquoted := end.answerTokens - quoted.answerTokens; unquoted > 0 {
		c.detach(end)
		c.resize(end, unquoted, 0)
	} else {
		c.remove(end)
	}
	claim.quoted = quoted
}

// Release ends the claim of a request that the worker has prefilled. The prompt
// stays cached, followed by answerTokens of output, and both can now be evicted.
func (x *Index) Release(claim *Claim, answerTokens int) {
	c, end, addedTokens := claim.cache, claim.end, claim.addedTokens
	*claim = Claim{}
	if c == nil || c.tree == nil {
		return
	}
	c.openTokens -= addedTokens
	answerTokens = min(answerTokens, c.capacityTokens)
	if answerTokens > 0 {
		c.addAnswer(end, answerTokens)
	}
	c.serve(end)
	c.evict()
}

// Guess says that the worker is only thought to have prefilled the claim's request, so
// its tokens are no evidence of the worker's capacity. Call it before [Index.Release].
func (x *Index) Guess(claim *Claim) {
	if c := claim.cache; c != nil {
		c.tombstones.guessedTokens[0] += claim.addedTokens
	}
}

// addAnswer puts an answer after end, which may be nil. Only the latest answer
// to a prompt can be quoted, but earlier ones still take room.
func (c *cache) addAnswer(end *entry, tokens int) {
	if end == nil {
		c.add(nil, nil, tokens).used = c.clock
		return
	}
	if end.answerTokens > 0 {
		c.add(nil, nil, end.answerTokens).used = c.clock
	}
	c.resize(end, end.tokens, tokens)
}

// Withdraw ends the claim of a request that the worker did not run. What that
// claim alone put in the cache is taken out. What it evicted does not return.
func (x *Index) Withdraw(claim *Claim) {
	was := *claim
	*claim = Claim{}
	c := was.cache
	if c == nil || c.tree == nil {
		return
	}
	c.openTokens -= was.addedTokens
	c.restore(was.quoted)
	use, fade := math.Exp(was.age-x.age), newFader(x.age)
	for e := was.end; e != nil; {
		parent := e.parent
		fade.addUses(e.node, -use)
		c.unpin(e)
		if e.pins == 0 {
			// It now counts as the most recent, but the worker has not used it.
			e.used = 0
			if !e.served {
				c.remove(e)
			}
		}
		e = parent
	}
	c.evict()
}

func (c *cache) restore(q quotedEnd) {
	if q.edge.parent == nil {
		return
	}
	if n := c.tree.end(q.edge.parent, q.edge.key); n.heldBy(c.worker) == nil {
		end := c.add(n, q.parent, 0)
		c.resize(end, q.tokens, q.answerTokens)
		end.served = true
	}
}
