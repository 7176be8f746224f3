package replay

import (
	"cmp"
	"math"
	"math/rand/v2"
	"slices"
	"time"
)

// Traffic returns sessions in order of their start, for a fleet of that many
// workers. The rate sets how fast sessions start, and nothing else: one seed
// gives the same requests at any rate, and pauses within a session stay as they
// are. Callers must not change the sessions' prefixes or turns.
type Traffic func(requestsPerSecond float64, workers int, seed uint64) []Session

// Traffic generates that many requests. Zero means w.Requests for every
// ReferenceWorkers workers. A rate that is not positive gives none.
func (w Workload) Traffic(requests int) Traffic {
	return func(requestsPerSecond float64, workers int, seed uint64) []Session {
		if !(requestsPerSecond > 0) {
			return nil
		}
		left := cmp.Or(requests, w.Requests*cmp.Or(workers, ReferenceWorkers)/ReferenceWorkers)
		turns := w.MeanTurns()
		sessions := make([]Session, 0, max(0, int(float64(left)/turns)))
		for session := range w.arrivals(requestsPerSecond/turns, workers, seed) {
			if left <= 0 {
				break
			}
			session.Turns = session.Turns[:min(left, len(session.Turns))]
			left -= len(session.Turns)
			sessions = append(sessions, session)
		}
		return sessions
	}
}

// MeanTurns is the mean length of a session.
func (w *Workload) MeanTurns() float64 { return max(1, w.Turns.average()) }

// Scaled plays recorded sessions faster or slower. A rate of zero keeps their
// own. If they were timed by a coarse clock, so that most start together with
// another, the seed spreads each over its tick.
func Scaled(recorded []Session) Traffic {
	recorded = slices.SortedStableFunc(slices.Values(recorded), byStart)
	tick, ownRate := clockTick(recorded), Rate(recorded)
	return func(requestsPerSecond float64, _ int, seed uint64) []Session {
		sessions, random := slices.Clone(recorded), rand.New(rand.NewPCG(seed, 0))
		for i := range sessions {
			start := (recorded[i].Start - recorded[0].Start).Seconds() + tick.Seconds()*random.Float64()
			switch {
			case !(requestsPerSecond > 0):
			case ownRate > 0:
				start *= ownRate / requestsPerSecond
			case i > 0: // the recording has no times to scale
				start = sessions[i-1].Start.Seconds() + random.ExpFloat64()*float64(len(sessions[i-1].Turns))/requestsPerSecond
			}
			sessions[i].Start = seconds(start)
		}
		slices.SortStableFunc(sessions, byStart)
		return sessions
	}
}

// Repeated deals recorded sessions in a random order, again and again, until
// there are that many requests. Copies of a session share only its Prefix.
func Repeated(recorded []Session, requests int) Traffic {
	return func(requestsPerSecond float64, workers int, seed uint64) []Session {
		var sessions []Session
		random := rand.New(rand.NewPCG(seed, 1))
		for left := requests; left > 0 && CountRequests(recorded) > 0; {
			for _, i := range random.Perm(len(recorded)) {
				if left == 0 {
					break
				}
				session := recorded[i]
				session.Start, session.Turns = 0, slices.Clone(session.Turns[:min(left, len(session.Turns))])
				for turn := range session.Turns {
					session.Turns[turn].Input.ID = random.Uint64()
				}
				sessions, left = append(sessions, session), left-len(session.Turns)
			}
		}
		return Scaled(sessions)(requestsPerSecond, workers, seed)
	}
}

// InBursts starts sessions three times as fast in the first 30 s of every 300
// as in the rest. The mean rate stays the same.
func InBursts(steady Traffic) Traffic {
	const period, burst, factor = 300.0, 30.0, 3
	// The calm rate, as a share of the mean; and how many steady seconds a burst uses up.
	const calm = period / (period + (factor-1)*burst)
	const packed = burst * factor * calm
	return func(requestsPerSecond float64, workers int, seed uint64) []Session {
		sessions := slices.Clone(steady(requestsPerSecond, workers, seed))
		for i := range sessions {
			start := sessions[i].Start.Seconds()
			into := math.Mod(start, period)
			sessions[i].Start = seconds(start - into + min(into, packed)/(factor*calm) + max(0, into-packed)/calm)
		}
		return sessions
	}
}

// Rate is the requests a second that sessions offer, from the first start to
// the last. It is zero if they all start at once.
func Rate(sessions []Session) float64 {
	if len(sessions) == 0 {
		return 0
	}
	span := slices.MaxFunc(sessions, byStart).Start - slices.MinFunc(sessions, byStart).Start
	if span == 0 {
		return 0
	}
	return float64(CountRequests(sessions)) / span.Seconds()
}

// TooShort reports whether, even on a lightly loaded server, over a quarter of
// the requests end after the last session has started. Such a run is mostly its
// rise and its fall, and never loads a fleet as its rate would.
func TooShort(sessions []Session) bool {
	if len(sessions) == 0 {
		return false
	}
	lastStart, early := slices.MaxFunc(sessions, byStart).Start, 0
	for i := range sessions {
		early += len(turnsWithin(sessions[i].Turns, lastStart-sessions[i].Start))
	}
	return 4*early < 3*CountRequests(sessions)
}

// clockTick is the usual gap between distinct starts, or zero if most starts
// are distinct.
func clockTick(sorted []Session) time.Duration {
	var gaps []time.Duration
	for i := 1; i < len(sorted); i++ {
		if gap := sorted[i].Start - sorted[i-1].Start; gap > 0 {
			gaps = append(gaps, gap)
		}
	}
	if len(gaps) == 0 || 2*len(gaps) >= len(sorted)-1 {
		return 0
	}
	slices.Sort(gaps)
	return gaps[len(gaps)/2]
}

func byStart(a, b Session) int { return cmp.Compare(a.Start, b.Start) }
