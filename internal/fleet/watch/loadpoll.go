package watch

import (
	"context"
	"crypto/tls"
	"errors"
	"net/http"
	"sync/atomic"
	"time"

	"github.com/warmpath/warmpath/internal/dispatch"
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

	// A worker drops a connection idle for 5 s.
	pollIdleTimeout = 4 * time.Second
)

// A loadPoller shares the polls of load among all servers.
type loadPoller struct {
	pool *pool.Pool

	placements   uint64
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

func (l *loadPoller) poll(now time.Time, placements uint64, watchers []*Watcher) {
	if placements != l.placements {
		l.placements, l.trafficUntil = placements, now.Add(trafficMemory)
	}
	if l.sawOthers.Swap(false) {
		// The dispatcher says so at every report for a minute, so this has only to outlast a round.
		l.fastUntil = now.Add(slowPollInterval)
	}
	if now.After(l.trafficUntil) {
		return
	}
	interval, budget := slowPollInterval, maxSlowPollsPerTick
	if now.Before(l.fastUntil) {
		interval, budget = dispatch.SampleInterval, maxFastPollsPerTick
	}
	for left := len(watchers); left > 0 && budget > 0; left-- {
		l.turn = (l.turn + 1) % len(watchers)
		if w := watchers[l.turn]; w.polls.load.isDue(now, interval) && w.current().Up {
			budget--
			w.polls.load.started = now
			w.polls.start(&w.polls.load.busy, pollTimeout, func(ctx context.Context) { l.pollOne(ctx, w) })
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
	return now.Sub(p.started) > interval-dispatch.SampleInterval/2
}

func (l *loadPoller) pollOne(ctx context.Context, w *Watcher) {
	p := &w.polls.load
	report, err := w.server.Engine.Loads(ctx, p.keepingAlive(w.server.Endpoint()))
	if err != nil && engine.StatusOf(err) == 0 && !errors.Is(err, engine.ErrNoLoads) {
		// Whether the worker is well is for probes and requests to tell.
		p.unanswered = true
		return
	}
	// A worker that gives no start time may have restarted while it did not answer.
	if differ(report.StartTime, w.current().Info.StartTime) || p.unanswered {
		w.Recheck()
	}
	p.unreadable, p.unanswered = err != nil, false
	if l.pool.Get(func(d *dispatch.Dispatcher, now time.Time) bool { return d.ReportLoad(now, w.server.Server, report) }) {
		l.sawOthers.Store(true)
	}
}

func (p *loadPoll) keepingAlive(endpoint engine.Endpoint) engine.Endpoint {
	if endpoint.Transport != nil {
		return endpoint
	}
	if p.transport == nil || p.tls != endpoint.TLS || time.Since(p.opened) >= relay.MaxConnAge {
		p.close()
		p.opened = time.Now()
		p.tls, p.transport = endpoint.TLS, &http.Transport{TLSClientConfig: endpoint.TLS.Clone(), IdleConnTimeout: pollIdleTimeout}
	}
	endpoint.Transport = p.transport
	return endpoint
}

func (p *loadPoll) close() {
	if p.transport != nil {
		p.transport.CloseIdleConnections()
	}
}
