package dispatch

import (
	"time"

	"github.com/warmpath/warmpath/health"
	"github.com/warmpath/warmpath/internal/observe/record"
)

// breaker is a worker's circuit breaker, and what decides which faults it hears of.
type breaker struct {
	circuit  *health.Breaker
	reported record.BreakerState
	// resets counts the times that the worker's connections failed.
	resets int
	// recoveries counts the events that end a run of faults: an answer, a restart, the end of an outage.
	recoveries int
}

// judge tells the worker's breaker how an attempt ended, and has its server looked at if the connection failed.
func (d *Dispatcher) judge(now time.Time, l *Lease, outcome *Outcome) {
	w := l.Worker
	switch {
	case outcome.Verdict == record.VerdictSuccess:
		w.recoveries++
		d.tellBreaker(now, w, w.circuit.Succeed)
	case outcome.Verdict != record.VerdictFault, w.Server.paused != "":
	case outcome.ConnectionErr == nil:
		d.tellBreaker(now, w, w.circuit.Fail)
	case l.resets == w.resets:
		// One reset cuts every open connection, and is still one fault.
		w.resets++
		d.tellBreaker(now, w, w.circuit.Fail)
	}
	l.recoveries = w.recoveries

	switch s := w.Server; {
	case outcome.ConnectionErr == nil:
	case outcome.Undelivered:
		s.state.Up, s.state.Unreachable, s.state.Cause = false, true, outcome.ConnectionErr
		d.notify(Unreachable{s, outcome.ConnectionErr})
	default:
		d.notify(Outdated{s})
	}
}

// Blame counts a fault that was not yet known to be the worker's at Finish, unless the worker has recovered since.
func (d *Dispatcher) Blame(now time.Time, l *Lease) {
	if w := l.Worker; l.recoveries == w.recoveries && !w.draining && w.Server.paused == "" {
		d.tellBreaker(now, w, w.circuit.Fail)
	}
}

func (d *Dispatcher) resetBreaker(w *Worker) {
	w.circuit = health.NewBreaker(d.options.Breaker)
	w.recoveries++
}

func (d *Dispatcher) tellBreaker(now time.Time, w *Worker, result func(time.Time)) {
	d.breakerState(now, w)
	result(now)
	d.breakerState(now, w)
}

// breakerState also gives notice if the state has changed.
func (d *Dispatcher) breakerState(now time.Time, w *Worker) record.BreakerState {
	state := record.BreakerClosed
	if !w.circuit.Allow(now) {
		state = record.BreakerOpen
	} else if w.circuit.Tripped() {
		state = record.BreakerHalfOpen
	}
	if state != w.reported {
		d.notify(BreakerChanged{Worker: w.URL, From: w.reported, To: state})
		w.reported = state
	}
	return state
}
