package pool

import (
	"errors"
	"time"

	"github.com/warmpath/warmpath/health"
	"github.com/warmpath/warmpath/internal/observe/record"
	"github.com/warmpath/warmpath/internal/relay"
)

// judge tells the worker's breaker, and its watcher, how the attempt ended.
func (l *Lease) judge(now time.Time, outcome Outcome) {
	w := l.Worker
	switch {
	case outcome.Verdict == record.VerdictSuccess:
		w.acquittals++
		w.tellBreaker(now, w.breaker.Succeed)
	case outcome.Verdict != record.VerdictFault:
	case outcome.ConnectionErr == nil:
		w.tellBreaker(now, w.breaker.Fail)
	case l.breaks == w.breaks:
		// One reset cuts every open connection, and is still one fault.
		w.breaks++
		w.tellBreaker(now, w.breaker.Fail)
	}
	l.acquittals = w.acquittals

	if outcome.ConnectionErr == nil {
		return
	}
	if _, refused := errors.AsType[*relay.DialError](outcome.ConnectionErr); refused {
		w.outage = outcome.ConnectionErr
		w.markDown(outcome.ConnectionErr)
	}
	w.Server.Doubt()
}

// Blame counts a fault that was still in doubt at Finish, unless the worker has
// since served a request or come back from an outage.
func (l *Lease) Blame() {
	w := l.Worker
	w.pool.mu.Lock()
	defer w.pool.mu.Unlock()
	if l.acquittals == w.acquittals && !w.draining {
		w.tellBreaker(time.Now(), w.breaker.Fail)
	}
}

func (w *Worker) resetBreaker() {
	w.breaker = health.NewBreaker(w.pool.options.Breaker)
	w.acquittals++
}

func (w *Worker) tellBreaker(now time.Time, result func(time.Time)) {
	w.observeBreaker(now)
	result(now)
	w.observeBreaker(now)
}

// observeBreaker returns the breaker's state, and reports it if it has changed.
func (w *Worker) observeBreaker(now time.Time) record.BreakerState {
	state := record.BreakerClosed
	if !w.breaker.Allow(now) {
		state = record.BreakerOpen
	} else if w.breaker.Tripped() {
		state = record.BreakerHalfOpen
	}
	if state != w.breakerState {
		options := w.pool.options
		options.Logger.Warn("circuit breaker changed state", "worker", w.URL, "from", w.breakerState.String(), "to", state.String())
		options.OnBreaker(record.BreakerChange{Worker: w.URL, From: w.breakerState, To: state})
		w.breakerState = state
	}
	return state
}
