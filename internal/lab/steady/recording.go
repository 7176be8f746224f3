// Package steady extends a short recording of traffic to a run that lasts long enough for queues
// and caches to settle, or says why it cannot, and how much to record.
package steady

import (
	"cmp"
	"math/rand/v2"
	"time"

	"github.com/warmpath/warmpath/internal/lab/replay"
)

const (
	// A recording is played as it is if it has this many requests for each worker, and lasts this
	// long and this many mean sessions, both as recorded and as played.
	longRequestsPerWorker, longTime, longSessions = 500, 15 * time.Minute, 8

	// An extended run lasts this long and this many mean sessions, within these requests for each worker.
	runTime, runSessions           = 10 * time.Minute, 5
	fewestPerWorker, mostPerWorker = 1000, 10_000
	mostRequests                   = 5_000_000
)

// A Recording is sessions as a file has them. Its methods may be called at once.
type Recording struct {
	asIs     replay.Traffic
	limits   replay.Limits
	requests int
	// span is from the first start to the last. It is zero for a file without times.
	span        time.Duration
	meanSession time.Duration
	// peak is the requests of the busiest hour over those of a mean one. It is zero for under two hours.
	peak float64

	// edge is how far from either end a session may have been cut.
	edge time.Duration
	// openings are the sessions that begin between the edges, as far as their course is known.
	openings []opening
	// period is the time that they begin in, and the length of one copy.
	period   time.Duration
	points   []point
	prefixes *prefixTree
}

type opening struct {
	replay.Session
	// cut says that the recording does not tell whether more turns follow.
	cut bool
	// path is the Prefix.
	path *prefix
}

// New prepares sessions that are in order of Start, from zero. asIs plays them unextended.
func New(sessions []replay.Session, asIs replay.Traffic, limits replay.Limits) *Recording {
	r := &Recording{asIs: asIs, limits: limits, requests: replay.CountRequests(sessions), span: sessions[len(sessions)-1].Start}
	r.findOpenings(sessions)
	r.findPeak(sessions)
	r.prefixes = newPrefixTree(r.openings, r.period)
	var lasting float64
	whole := r.copyOf(r.openings, rand.New(rand.NewPCG(0, 0)))
	for i := range whole {
		lasting += whole[i].Lasts().Seconds() / float64(len(whole))
	}
	r.meanSession = time.Duration(lasting * float64(time.Second))
	return r
}

// Extends reports whether Traffic has to extend the recording, at that rate and for that many workers.
func (r *Recording) Extends(rate float64, workers int) bool {
	played := float64(r.requests) / rate
	lasts := min(played, cmp.Or(r.span.Seconds(), played))
	return r.requests < longRequestsPerWorker*workers || lasts < max(longTime, longSessions*r.meanSession, 2*shortestRun(r.limits)).Seconds()
}

// Traffic is a [replay.Traffic] that is long enough for the rate and the workers. Only Check
// tells whether a result on it holds.
func (r *Recording) Traffic(rate float64, workers int, seed uint64) []replay.Session {
	if !r.Extends(rate, workers) || len(r.openings) == 0 {
		return r.asIs(rate, workers, seed)
	}
	wanted := rate * max(runTime, runSessions*r.meanSession).Seconds()
	wanted = min(max(wanted, float64(fewestPerWorker*workers)), float64(mostPerWorker*workers))
	left := int(min(max(wanted, 1.1*rate*shortestRun(r.limits).Seconds()), mostRequests))

	var sessions []replay.Session
	random := rand.New(rand.NewPCG(seed, 2))
	for copies := 0; left > 0; copies++ {
		fresh := random.Uint64()
		for i, session := range r.copyOf(r.openings, random) {
			if left <= 0 && copies > 0 {
				break
			}
			session.Prefix = r.openings[i].path.segments(fresh)
			if into := session.Start.Seconds() / r.period.Seconds(); r.span > 0 { // A copy takes a minute, until it is scaled.
				session.Start = time.Duration((float64(copies) + into) * float64(time.Minute))
			} else {
				session.Start = 0
			}
			sessions, left = append(sessions, session), left-len(session.Turns)
		}
	}
	return replay.Scaled(sessions)(rate, workers, seed)
}
