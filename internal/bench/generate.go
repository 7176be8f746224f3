package bench

import (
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
	random := rand.New(rand.NewPCG(schedule.Seed, xxhash.Sum64String(workload.Name)))
	libraries := make([]library, len(workload.Prefixes))
	for i, prefix := range workload.Prefixes {
		libraries[i] = newLibrary(prefix, schedule.Workers, random)
	}

	var sessions []Session
	for start := 0.0; ; {
		start += random.ExpFloat64() / schedule.SessionsPerSecond
		if start >= schedule.Duration.Seconds() {
			return sessions
		}
		session := Session{Workload: workload.Name, Start: seconds(start), Standalone: workload.Standalone}
		for i := range libraries {
			session.Prefix = append(session.Prefix, libraries[i].draw(random))
		}
		session.Turns = turnsWithin(drawTurns(&workload, random), schedule.Duration-session.Start)
		if len(session.Turns) > 0 {
			sessions = append(sessions, session)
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
		left -= turn.Pause + expectedFirstToken + time.Duration(turn.OutputTokens)*expectedPerToken
		if left < 0 {
			return turns[:i]
		}
	}
	return turns
}

func newSegment(tokens Distribution, random *rand.Rand) Segment {
	return Segment{ID: random.Uint64(), Tokens: tokens.drawCount(random)}
}

func seconds(s float64) time.Duration { return time.Duration(s * float64(time.Second)) }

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
