package diagnosis

import "time"

const keptEnds = 128

// ends is a ring of a worker's latest requests. Those that ended during another
// stand for those that were prefilled during it.
type ends struct {
	count int
	sums  endSums
	// light holds the latest requests that seemed lightly loaded, oldest first. So
	// do the first of a burst, until one that came after them ends.
	light [lightCompany + 1]lightEnd
	ring  [keptEnds]struct {
		at     time.Duration
		before endSums
	}
}

type endSums struct{ tokens, seconds float64 }

// A lightEnd is when a request ended, and the seconds of its decode steps. It is zero if there is none.
type lightEnd struct {
	at   time.Duration
	step float64
}

// addLight returns the step of the request that makes room, or zero.
func (e *ends) addLight(latest lightEnd) float64 {
	oldest := e.light[0]
	copy(e.light[:], e.light[1:])
	e.light[lightCompany] = latest
	return oldest.step
}

// crowdedAt withdraws the light requests that were still running at a time when the worker was busy.
func (e *ends) crowdedAt(at time.Duration) {
	for i := range e.light {
		if e.light[i].at > at {
			e.light[i] = lightEnd{}
		}
	}
}

// overlap describes the requests that ended while one ran.
type overlap struct {
	// tokens are their uncached ones.
	count, tokens float64
	// company is how many ran at once. A burst's requests each see only those
	// ahead of them, so where the ends come together it is up to twice the count.
	company float64
}

// add takes a request that found open others on the worker when it was placed.
func (e *ends) add(at, length time.Duration, uncached float64, open int) (o overlap) {
	// The ring is out of the processor's cache by now, so a walk beats a binary search.
	first, oldest := e.count, max(0, e.count-keptEnds)
	for first > oldest && e.ring[(first-1)%keptEnds].at > at-length {
		first--
	}
	if first < e.count {
		end, count, scale := &e.ring[first%keptEnds], float64(e.count-first), 1.0
		// Both are in lengths of this request.
		spread := float64(max(1, at-end.at)) / float64(length)
		theirLength := max(1e-9, e.sums.seconds-end.before.seconds) / count / length.Seconds()
		if first == oldest && oldest > 0 {
			// The ring does not reach back that far. Ends came no faster than the open requests allow.
			scale = max(1, min(1/spread, float64(open)/theirLength/count))
		}
		o.count, o.tokens = scale*count, scale*(e.sums.tokens-end.before.tokens)
		o.company = o.count * min(1, theirLength) * (2 - min(1, scale*spread))
	}
	slot := &e.ring[e.count%keptEnds]
	slot.at, slot.before = at, e.sums
	e.count, e.sums = e.count+1, endSums{e.sums.tokens + uncached, e.sums.seconds + length.Seconds()}
	return o
}
