package diagnosis

import "time"

const keptEnds = 128

// ends is a ring of a worker's latest requests. Those that ended during another
// stand for those that were prefilled during it.
type ends struct {
	count int
	sums  endSums
	ring  [keptEnds]struct {
		at     time.Duration
		before endSums
	}
}

type endSums struct{ tokens, seconds float64 }

// overlap describes the requests that ended while one ran.
type overlap struct {
	// tokens are their uncached ones.
	count, tokens float64
	// concurrent is how many ran at once.
	concurrent float64
}

func (e *ends) add(at, length time.Duration, uncached float64) (o overlap) {
	// The ring is out of the processor's cache by now, so a walk beats a binary search.
	first, oldest := e.count, max(0, e.count-keptEnds)
	for first > oldest && e.ring[(first-1)%keptEnds].at > at-length {
		first--
	}
	if first < e.count {
		end := &e.ring[first%keptEnds]
		o.count, o.tokens = float64(e.count-first), e.sums.tokens-end.before.tokens
		// Shorter requests may have run one after another (TestALongAnswerAmongShortOnesIsNoContention).
		o.concurrent = min(o.count, (e.sums.seconds-end.before.seconds)/length.Seconds())
		// A burst's requests each see only those ahead of them, so where the ends
		// come together, up to twice as many ran (TestTheBottleneckOfALoadTestIsNamed).
		o.concurrent *= 2 - float64(at-end.at)/float64(length)
	}
	slot := &e.ring[e.count%keptEnds]
	slot.at, slot.before = at, e.sums
	e.count, e.sums = e.count+1, endSums{e.sums.tokens + uncached, e.sums.seconds + length.Seconds()}
	return o
}
