package contest

import (
	"context"
	"errors"
	"strconv"
	"sync"
	"time"

	"github.com/warmpath/warmpath/internal/lab/replay"
)

var errUnanswered = errors.New("no answer by the end of the run")

// playUntil sends sessions until every request due before end is answered, and
// returns those. Later turns keep the load up meanwhile. A request that is
// still open after grace has failed: to leave it out would reward a slow router.
func playUntil(ctx context.Context, driver replay.Driver, sessions []replay.Session, end, grace time.Duration) ([]replay.Result, error) {
	playing, stop := context.WithTimeout(ctx, time.Duration(float64(end+grace)/driver.Speed))
	defer stop()

	type turn struct {
		number int
		due    time.Duration
	}
	var mu sync.Mutex
	awaited := map[int]turn{} // by session
	// A result carries its session's Workload, so that can say which session it is.
	numbered := make([]replay.Session, len(sessions))
	for i, session := range sessions {
		session.Workload = strconv.Itoa(i)
		numbered[i] = session
		if session.Start < end {
			awaited[i] = turn{0, session.Start}
		}
	}
	var results []replay.Result
	driver.OnResult = func(result replay.Result) {
		i, _ := strconv.Atoi(result.Workload) // set above
		mu.Lock()
		defer mu.Unlock()
		answered, isAwaited := awaited[i]
		if !isAwaited {
			return
		}
		delete(awaited, i)
		result.Workload = sessions[i].Workload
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
	_, _ = driver.Run(playing, numbered) // its only error is the context's
	for i, open := range awaited {
		results = append(results, replay.Result{Workload: sessions[i].Workload, Due: open.due, Latency: end + grace - open.due, Err: errUnanswered})
	}
	return results, ctx.Err()
}
