package contest

import (
	"cmp"
	"context"
	"errors"
	"slices"
	"sync"
	"time"

	"github.com/warmpath/warmpath/internal/lab/replay"
	"github.com/warmpath/warmpath/internal/lab/report"
)

var errUnanswered = errors.New("no answer by the end of the run")

// playUntil sends sessions, which are in order of their starts, until every request due before end is
// answered, and returns those. Later turns keep the load up meanwhile. A request that is
// still open after grace has failed: to leave it out would reward a slow router.
func playUntil(ctx context.Context, c client, sessions []replay.Session, end, grace time.Duration) ([]replay.Result, error) {
	playing, stop := context.WithTimeout(ctx, time.Duration(float64(end+grace)/c.Speed))
	defer stop()

	type turn struct {
		number int
		due    time.Duration
	}
	var mu sync.Mutex
	awaited := map[int]turn{} // by session
	for i, session := range sessions {
		if session.Start < end {
			awaited[i] = turn{0, session.Start}
		}
	}
	var results []replay.Result
	c.OnResult = func(result replay.Result) {
		i := result.Session
		mu.Lock()
		defer mu.Unlock()
		answered, isAwaited := awaited[i]
		if !isAwaited {
			return
		}
		delete(awaited, i)
		results = append(results, result)
		if next := answered.number + 1; result.Err == nil && next < len(sessions[i].Turns) {
			if due := result.Due + result.Latency + sessions[i].Turns[next].Pause; due < end {
				awaited[i] = turn{next, due}
			}
		}
		if len(awaited) == 0 {
			stop()
		}
	}
	_, _ = c.run(playing, sessions) // its only error is the context's
	for i, open := range awaited {
		results = append(results, replay.Result{Workload: sessions[i].Workload, Due: open.due, Latency: end + grace - open.due, Err: errUnanswered})
	}
	return results, ctx.Err()
}

// A loop is what a closed loop did until it was cut short.
type loop struct {
	ended []replay.Result
	// open has the requests that were cut. One with no token yet has its wait so far as its FirstToken.
	open []replay.Result
}

// playLoop keeps the clients busy until ctx ends, and fails if they run out of sessions.
func playLoop(ctx context.Context, c client, clients int, sessions []replay.Session) (l loop, err error) {
	var mu sync.Mutex
	c.Clients, c.OnCut = clients, func(result replay.Result) {
		result.FirstToken, result.Err = cmp.Or(result.FirstToken, result.Latency), nil
		mu.Lock()
		defer mu.Unlock()
		l.open = append(l.open, result)
	}
	l.ended, _ = c.run(ctx, sessions) // its only error is the context's
	if slices.ContainsFunc(slices.Concat(l.ended, l.open), func(r replay.Result) bool { return r.Session == len(sessions)-1 }) {
		err = errors.New("the clients ran out of sessions, as they do if requests fail at once")
	}
	return l, cmp.Or(checkReplies(l.ended), err)
}

// measure counts the answers that ended between two times. The waits include those of
// the requests that were cut, so that a router cannot hide any by never sending them.
func (l loop) measure(from, until time.Duration, keep func(replay.Result) bool, setup report.Setup) report.Run {
	var results []replay.Result
	var answers, outputTokens float64
	for _, r := range l.ended {
		if end := r.Due + r.Latency; keep(r) && end > from {
			results = append(results, r)
			if r.Err == nil && end <= until {
				answers, outputTokens = answers+1, outputTokens+float64(r.OutputTokens)
			}
		}
	}
	for _, r := range l.open {
		if keep(r) {
			results = append(results, r)
		}
	}
	setup.Sweep = true // there is no use for its curves
	run, seconds := report.Measure(results, setup), (until - from).Seconds()
	run.Sweep, run.SessionsPerHour = false, report.Measure(nil, setup).SessionsPerHour
	run.RequestsPerSecond = report.Figure(replay.Significant(answers/seconds, 5))
	run.OutputTokensPerSecond = report.Figure(replay.Significant(outputTokens/seconds, 5))
	return run
}

func everyTurn(replay.Result) bool   { return true }
func firstTurn(r replay.Result) bool { return r.Opens }
