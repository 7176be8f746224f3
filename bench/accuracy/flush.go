package accuracy

import (
	"context"
	"fmt"
	"slices"
	"time"

	"github.com/warmpath/warmpath/internal/lab/replay"
	"github.com/warmpath/warmpath/internal/lab/simulate"
)

const (
	flushDocuments = 96
	// Longer than any of the questions takes.
	questionInterval = 10 * time.Second

	afterFlush = 5 * time.Minute
)

// measureIdleFlush asks about documents, flushes the worker that has the newest,
// and asks about each again, one at a time. Every column shows its worst seed.
func (s *suite) measureIdleFlush(ctx context.Context) ([]figure, error) {
	var all samples
	for _, shape := range []struct{ system, document int }{{0, 500}, {0, 4000}, {0, 16_000}, {2000, 500}, {2000, 4000}} {
		row := fmt.Sprintf("%d + %d", shape.system, shape.document)
		for _, c := range []struct {
			column              string
			newestFirst, events bool
			target              target
		}{
			{"Newest first", true, false, target{atMost, 3}},
			{"Oldest first", false, false, target{}},
			{"Newest first, events", true, true, target{atMost, 3}},
		} {
			sessions := questions(shape.system, shape.document, c.newestFirst)
			var wrong, held int
			for i := range s.Seeds {
				fleet := simulate.Fleet{Stream: true, Events: c.events, Seed: uint64(s.FirstSeed + i)}
				mispredicted, lost, err := flushWhileIdle(ctx, sessions, fleet)
				if err != nil {
					return nil, err
				}
				wrong, held = max(wrong, mispredicted), max(held, lost)
			}
			if c.newestFirst && !c.events {
				all.add(cell{idleFlushTable, row, "Documents lost", 0, target{}}, float64(held))
			}
			all.add(cell{idleFlushTable, row, c.column, 0, c.target}, float64(wrong))
		}
	}
	return all.figures(), nil
}

// flushWhileIdle plays questions with a flush between their halves, and counts the mispredictions and the documents lost.
func flushWhileIdle(ctx context.Context, sessions []replay.Session, fleet simulate.Fleet) (wrong, lost int, err error) {
	before, err := simulate.Observe(ctx, sessions[:flushDocuments], fleet)
	if err != nil {
		return 0, 0, err
	}
	fleet.Flush = simulate.Flush{At: sessions[flushDocuments].Start - time.Second, Worker: before.Requests[flushDocuments-1].WorkerNumber}
	seen, err := simulate.Observe(ctx, sessions, fleet)
	if err != nil {
		return 0, 0, err
	}
	return countWrong(seen.Requests[flushDocuments:]), len(servedBy(before.Requests, fleet.Flush.Worker, 0, fleet.Flush.At)), nil
}

func questions(systemTokens, documentTokens int, newestFirst bool) []replay.Session {
	sessions := make([]replay.Session, 2*flushDocuments)
	for i := range sessions {
		document := i % flushDocuments
		if newestFirst && i >= flushDocuments {
			document = flushDocuments - 1 - document
		}
		sessions[i] = replay.Session{
			Start:  time.Duration(i) * questionInterval,
			Prefix: []replay.Segment{{ID: 1, Tokens: systemTokens}, {ID: uint64(2 + document), Tokens: documentTokens}},
			Turns:  []replay.Turn{{Input: replay.Segment{ID: uint64(2 + flushDocuments + i), Tokens: 30}, OutputTokens: 100}},
		}
	}
	return sessions
}

func (s *study) measureFlushUnderLoad(ctx context.Context) {
	if s.laterSeed {
		return
	}
	sessions := s.atLoad(busyPercent)
	for _, c := range []struct {
		column        string
		flush, events bool
	}{{"No flush", false, false}, {"Estimates", true, false}, {"Events", true, true}} {
		fleet, at := s.fleet, midway(sessions)
		fleet.Events = c.events
		if c.flush {
			fleet.Flush.At = at
		}
		seen := s.observe(ctx, sessions, fleet)
		requests := servedBy(seen.Requests, fleet.Flush.Worker, at, at+afterFlush)
		if !c.flush {
			s.add(cell{busyFlushTable, s.Name, "Requests", 0, target{}}, float64(len(requests)))
		}
		s.add(cell{busyFlushTable, s.Name, c.column, 1, target{}}, float64(countWrong(requests)))
		if c.flush && !c.events {
			s.add(cell{busyFlushTable, s.Name, "Of those, sent after the first reply", 1, target{}}, float64(countWrong(afterFirstReply(requests))))
		}
	}
}

func midway(sessions []replay.Session) time.Duration { return sessions[len(sessions)/2].Start }

func servedBy(requests []simulate.Prediction, worker int, from, to time.Duration) []simulate.Prediction {
	return slices.DeleteFunc(slices.Clone(requests), func(r simulate.Prediction) bool {
		return r.WorkerNumber != worker || r.Due < from || r.Due >= to
	})
}

// afterFirstReply returns the requests that were sent once one of them had ended.
func afterFirstReply(requests []simulate.Prediction) []simulate.Prediction {
	var firstReply time.Duration
	for i, r := range requests {
		if i > 0 && r.Due >= firstReply {
			return requests[i:]
		}
		if end := r.Due + r.Latency; i == 0 || end < firstReply {
			firstReply = end
		}
	}
	return nil
}
