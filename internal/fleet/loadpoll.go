package fleet

import (
	"context"
	"crypto/tls"
	"errors"
	"net/http"
	"sync/atomic"
	"time"

	"github.com/warmpath/warmpath/internal/dispatch/scheduler"
	"github.com/warmpath/warmpath/internal/engine"
	"github.com/warmpath/warmpath/internal/pool"
	"github.com/warmpath/warmpath/internal/relay"
)

const (
	// A router that is alone needs reports only to find out that it is not.
	slowPollInterval = 2 * time.Second
	// A worker whose report is missing or malformed is asked less often.
	unreadablePollInterval = 10 * time.Second
	pollTimeout            = 2 * time.Second
	// Polls go on for this long after the last placement.
	trafficMemory = time.Minute

	// These make 256 and 1,024 polls a second. A larger fleet takes turns.
	maxSlowPollsPerTick, maxFastPollsPerTick = 64, 256

	// SGLang drops a connection idle for 5 s.
	pollIdleTimeout = 4 * time.Second
)

// loadPolls is the state of polling that all workers share.
type loadPolls struct {
	trafficUntil time.Time
	// sawOthers is set by a poll, for the next tick.
	sawOthers atomic.Bool
	fastUntil time.Time
	turn      int
}

// A loadPoll follows one worker's load. While busy is set, the rest is the call's.
type loadPoll struct {
	busy    atomic.Bool
	started time.Time
	// unreadable says that the last reply was of no use, and unanswered that none came.
	unreadable, unanswered bool
	transport              *http.Transport
	tls                    *tls.Config
	opened                 time.Time
}

func (m *monitor) pollLoads(ctx context.Context, now time.Time, subjects []*subject) {
	polls := &m.loads
	if m.fleet.hadTraffic.Swap(false) {
		polls.trafficUntil = now.Add(trafficMemory)
	}
	if polls.sawOthers.Swap(false) {
		// A pool says so at every report for a minute, so this has only to outlast a round.
		polls.fastUntil = now.Add(slowPollInterval)
	}
	if now.After(polls.trafficUntil) {
		return
	}
	interval, budget := slowPollInterval, maxSlowPollsPerTick
	if now.Before(polls.fastUntil) {
		interval, budget = monitorTick, maxFastPollsPerTick
	}
	for left := len(subjects); left > 0 && budget > 0; left-- {
		polls.turn = (polls.turn + 1) % len(subjects)
		if s := subjects[polls.turn]; s.up && s.load.isDue(now, interval) {
			budget--
			s.load.started = now
			info, workers := s.info, s.workers
			m.launch(ctx, &s.load.busy, pollTimeout, func(ctx context.Context) { m.pollLoad(ctx, s, info, workers) })
		}
	}
}

func (p *loadPoll) isDue(now time.Time, interval time.Duration) bool {
	if p.busy.Load() {
		return false
	}
	if p.unreadable {
		interval = unreadablePollInterval
	}
	return now.Sub(p.started) > interval-monitorTick/2
}

func (m *monitor) pollLoad(ctx context.Context, s *subject, info *engine.Info, workers []*pool.Worker) {
	p := &s.load
	report, err := s.member.server.Engine.Loads(ctx, p.keepingAlive(s.member.client()))
	if _, refused := errors.AsType[*engine.StatusError](err); err != nil && !refused && !errors.Is(err, engine.ErrNoLoads) {
		// Whether the worker is well is for probes and requests to tell.
		p.unanswered = true
		return
	}
	// A release that gives no start time may have restarted while it did not answer.
	if report.RestartedSince(info) || p.unanswered {
		s.member.server.Doubt()
	}
	p.unreadable, p.unanswered = err != nil, false
	for _, worker := range workers {
		load, known := report.ByRank[worker.Rank]
		if worker.Ranks == 0 {
			load, known = report.Sum(), err == nil
		}
		worker.SetLoadUnreadable(!known)
		if known && worker.ReportLoad(scheduler.Report{Requests: load.Requests, RunningTokens: load.RunningTokens, QueuedTokens: load.QueuedTokens}) {
			m.loads.sawOthers.Store(true)
		}
	}
}

func (p *loadPoll) keepingAlive(client engine.Endpoint) engine.Endpoint {
	if p.transport == nil || p.tls != client.TLS || time.Since(p.opened) >= relay.MaxConnAge {
		p.close()
		p.opened = time.Now()
		p.tls, p.transport = client.TLS, &http.Transport{TLSClientConfig: client.TLS.Clone(), IdleConnTimeout: pollIdleTimeout}
	}
	client.Transport = p.transport
	return client
}

func (p *loadPoll) close() {
	if p.transport != nil {
		p.transport.CloseIdleConnections()
	}
}
