package replay

import (
	"iter"
	"math"
	"math/rand/v2"
	"slices"
	"time"

	"github.com/cespare/xxhash/v2"
)

// Schedule says how much of a workload to generate.
type Schedule struct {
	// SessionsPerSecond is the rate of a Poisson process. It must be positive.
	SessionsPerSecond float64
	// Duration bounds the run. A session is cut before the first turn that a
	// lightly loaded server would not finish by then. The cut is made here, not
	// while sending, so that a slow server gets the same requests as a fast one.
	Duration time.Duration
	// Workers sizes the prefixes that grow with the fleet. Zero means
	// ReferenceWorkers.
	Workers int
	Seed    uint64
}

// What Generate expects of a lightly loaded server.
const (
	expectedFirstToken = 500 * time.Millisecond
	expectedPerToken   = 20 * time.Millisecond
)

// Generate returns the workload's sessions in order of their start. Workloads
// with different names share no text.
func Generate(workload Workload, schedule Schedule) []Session {
	if !(schedule.SessionsPerSecond > 0) {
		return nil
	}
	var sessions []Session
	for session := range workload.arrivals(schedule.SessionsPerSecond, schedule.Workers, schedule.Seed) {
		if session.Start >= schedule.Duration {
			break
		}
		session.Turns = turnsWithin(session.Turns, schedule.Duration-session.Start)
		if len(session.Turns) > 0 {
			sessions = append(sessions, session)
		}
	}
	return sessions
}

// arrivals draws sessions without end. The rate changes only their starts.
func (w *Workload) arrivals(sessionsPerSecond float64, workers int, seed uint64) iter.Seq[Session] {
	return func(yield func(Session) bool) {
		random := rand.New(rand.NewPCG(seed, xxhash.Sum64String(w.Name)))
		var libraries []library
		for _, prefix := range w.Prefixes {
			libraries = append(libraries, newLibrary(prefix, workers, random))
		}
		for start := 0.0; ; {
			start += random.ExpFloat64() / sessionsPerSecond
			prefix := slices.Grow([]Segment(nil), len(libraries))
			for i := range libraries {
				prefix = append(prefix, libraries[i].draw(random))
			}
			if !yield(Session{Workload: w.Name, Start: seconds(start), Prefix: prefix, Turns: drawTurns(w, random), Standalone: w.Standalone}) {
				return
			}
		}
	}
}

func drawTurns(workload *Workload, random *rand.Rand) []Turn {
	turns := make([]Turn, workload.Turns.drawCount(random))
	for i := range turns {
		input := workload.Opening
		if i > 0 {
			input = workload.FollowUp
			turns[i].Pause = seconds(workload.PauseSeconds.draw(random))
		}
		turns[i].Input = newSegment(input, random)
		turns[i].OutputTokens = workload.Output.drawCount(random)
	}
	return turns
}

func turnsWithin(turns []Turn, left time.Duration) []Turn {
	for i, turn := range turns {
		left -= turn.expected()
		if left < 0 {
			return turns[:i]
		}
	}
	return turns
}

func newSegment(tokens Distribution, random *rand.Rand) Segment {
	return Segment{ID: random.Uint64(), Tokens: tokens.drawCount(random)}
}

// seconds stops at a century, where a Duration still has room to be added to.
func seconds(s float64) time.Duration {
	const century = 100 * 365 * 24 * 3600
	return time.Duration(min(s, century) * float64(time.Second))
}

// library is a Prefix with its texts drawn.
type library struct {
	tokens     Distribution
	texts      []Segment
	weightUpTo []float64
}

func newLibrary(prefix Prefix, workers int, random *rand.Rand) library {
	count := prefix.Count
	if prefix.GrowsWithFleet && workers > 0 {
		count = (count*workers + ReferenceWorkers - 1) / ReferenceWorkers
	}
	l := library{tokens: prefix.Tokens}
	total := 0.0
	for rank := 1; rank <= count; rank++ {
		total += math.Pow(float64(rank), -prefix.Zipf)
		l.texts = append(l.texts, newSegment(prefix.Tokens, random))
		l.weightUpTo = append(l.weightUpTo, total)
	}
	return l
}

func (l *library) draw(random *rand.Rand) Segment {
	if len(l.texts) == 0 {
		return newSegment(l.tokens, random)
	}
	i, _ := slices.BinarySearch(l.weightUpTo, random.Float64()*l.weightUpTo[len(l.texts)-1])
	return l.texts[i]
}
