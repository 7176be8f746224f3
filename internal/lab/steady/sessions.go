package steady

import (
	"cmp"
	"math/rand/v2"
	"slices"
	"time"

	"github.com/warmpath/warmpath/internal/lab/replay"
)

// A recording cuts the sessions that are under way at its start and at its end. Played as they are,
// they would be too short, with too little context. So the former lend only their later turns, and
// each of the latter goes on as another session did from a context of the same length.

const (
	// edgePercentile of the turns end within the edge of the turn before.
	edgePercentile = 99
	// A cut session goes on from one of this many points on either side of its own context.
	neighbours = 20
	// mostJoins bounds a session if no recorded one ever ends.
	mostJoins = 16
)

// A point is the end of a recorded turn, with what is known to have followed it.
type point struct {
	contextTokens int
	rest          []replay.Turn
	cut           bool
}

func (r *Recording) findOpenings(sessions []replay.Session) {
	var steps replay.Samples
	var end time.Duration
	for i := range sessions {
		at := sessions[i].Start
		for _, turn := range sessions[i].Turns {
			steps, at = append(steps, turn.Pause+turn.Took), at+turn.Pause+turn.Took
		}
		end = max(end, at)
	}
	if r.span == 0 { // The sessions are whole, and their order stands for time.
		for i, session := range sessions {
			session.Start = time.Duration(i)
			r.openings = append(r.openings, opening{Session: session})
		}
		r.period = time.Duration(len(sessions))
		return
	}

	slices.Sort(steps)
	r.edge = steps.Percentile(edgePercentile)
	from, until := r.edge, end-r.edge
	if !slices.ContainsFunc(sessions, func(s replay.Session) bool { return len(s.Turns) > 1 }) {
		from = 0
	}
	r.period = max(0, min(until, r.span+r.span/time.Duration(len(sessions)))-from)
	for _, session := range sessions {
		// The first turn to end after until may have had a successor that the recording missed.
		known := 0
		for at := session.Start; known < len(session.Turns); known++ {
			if at += session.Turns[known].Pause + session.Turns[known].Took; at > until {
				break
			}
		}
		cut := known < len(session.Turns) && from > 0
		session.Turns = session.Turns[:min(known+1, len(session.Turns))]
		for i := 1; i <= known && from > 0; i++ {
			r.points = append(r.points, point{contextOf(session.Prefix, session.Turns[:i]), session.Turns[i:], cut})
		}
		if session.Start >= from && session.Start <= until && r.period > 0 {
			session.Start -= from
			r.openings = append(r.openings, opening{Session: session, cut: cut})
		}
	}
	slices.SortStableFunc(r.points, func(a, b point) int { return cmp.Compare(a.contextTokens, b.contextTokens) })
}

func contextOf(prefix []replay.Segment, turns []replay.Turn) (tokens int) {
	for _, segment := range prefix {
		tokens += segment.Tokens
	}
	for _, turn := range turns {
		tokens += turn.Input.Tokens + turn.OutputTokens
	}
	return tokens
}

// copyOf returns whole sessions, whose turns have new text. Their prefixes are the recording's.
func (r *Recording) copyOf(openings []opening, random *rand.Rand) []replay.Session {
	sessions := make([]replay.Session, len(openings))
	for i := range openings {
		session := openings[i].Session
		session.Turns = slices.Clone(session.Turns)
		for cut, joins := openings[i].cut, 0; cut && len(r.points) > 0 && joins < mostJoins; joins++ {
			near, _ := slices.BinarySearchFunc(r.points, contextOf(session.Prefix, session.Turns), func(p point, tokens int) int { return cmp.Compare(p.contextTokens, tokens) })
			low, high := max(0, near-neighbours), min(len(r.points), near+neighbours)
			next := r.points[low+random.IntN(high-low)]
			session.Turns, cut = append(session.Turns, next.rest...), next.cut
		}
		for turn := range session.Turns {
			session.Turns[turn].Input.ID = random.Uint64()
		}
		sessions[i] = session
	}
	return sessions
}
