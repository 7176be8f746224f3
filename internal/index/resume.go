package index

// A worker may hold a prefix and yet be unable to resume from it. Layers that keep a state or a window
// resume only where they saved one. A miss anywhere else shows nothing lost, and is often what makes the
// worker save one there. So a miss is evidence only where the worker has resumed before, or at a kind
// of place where it usually does. Scenarios: TestCorrection*, in e2e/cachetest.

// A place is where a prompt leaves the ones before it.
type place uint8

const (
	// atBranch: another has left them here before. Whether that saved a state shows only in a hit.
	atBranch place = iota
	// atEnd: it repeats or quotes all of one.
	atEnd
	// nearEnd: it is the first to leave here, in the last block of one.
	nearEnd
	// midway: it is the first to leave here, further back. A worker that resumes there resumes anywhere.
	midway
	places
)

// trust is the hits less the misses at each kind of place, within maxTrust of zero. It is the model's, so
// all workers earn it together. Scenario: TestAFlushIsNoticedOnAWorkerThatHasHadNoHit.
type trust [places]int8

const maxTrust = 8

// Nearly every cache resumes at an end, and a flush may come before one has been seen to.
var initialTrust = trust{atEnd: maxTrust / 2, midway: 1}

func (t *trust) add(p place, change int8) { t[p] = min(max(t[p]+change, -maxTrust), maxTrust) }

// leaveAfter notes that the claim's match stops after e. The claim must have its end.
func (claim *Claim) leaveAfter(e *entry) {
	otherEnds := e.node.ends
	if claim.end.parent == e {
		otherEnds--
	}
	switch {
	case e.branched, e.hasPast:
		claim.place = atBranch
	case otherEnds > 0:
		claim.place = nearEnd
	default:
		claim.place = midway
	}
	e.branched = true
}

// noteResumed takes a hit on all of the claim's match.
func (c *cache) noteResumed(claim *Claim) {
	c.tree.trust.add(claim.place, +1)
	if claim.place != atEnd { // there the state is the end's own
		e := claim.entryAt(claim.matchedTokens - 1)
		e.resumed = max(e.resumed, claim.clock)
	}
}

// noteUnseenPast takes a hit beyond the claim's match. Prompts that the index does not know may have left states there.
func (claim *Claim) noteUnseenPast(cachedTokens int) {
	for e, end := claim.end, claim.promptTokens; e != nil && end > claim.matchedTokens; e, end = e.parent, end-e.tokens {
		e.hasPast = e.hasPast || end-e.tokens < cachedTokens
	}
}

// noteNotResumed takes a miss from this position on, in an entry that was last used at that time. It
// returns when the worker last had what it has lost, or zero if it may have lost nothing.
func (c *cache) noteNotResumed(claim *Claim, position int, used uint64) (had uint64) {
	c.tree.trust.add(claim.place, -1)
	if claim.place != atBranch && c.tree.trust[claim.place] > 0 {
		had = max(claim.endUse, claim.matchedUse)
	}
	// A state is renewed by a prompt that resumes from it, not by one that passes it.
	for e, end := claim.end, claim.promptTokens; e != nil && end > position; e, end = e.parent, end-e.tokens {
		if e.resumed < claim.clock {
			had, e.resumed = max(had, e.resumed), 0
		}
	}
	if c.tree.trust[midway] > 0 {
		return used
	}
	return had
}
