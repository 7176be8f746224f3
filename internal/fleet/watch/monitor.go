package watch

import (
	"context"
	"errors"
	"sync"
	"sync/atomic"
	"syscall"
	"time"

	"github.com/warmpath/warmpath/internal/base/wait"
	"github.com/warmpath/warmpath/internal/dispatch"
	"github.com/warmpath/warmpath/internal/engine"
	"github.com/warmpath/warmpath/internal/pool"
	"github.com/warmpath/warmpath/internal/relay"
)

const (
	// promptAnswerTime is well under the 20 s for which a worker's health route waits for its engine.
	promptAnswerTime = 5 * time.Second

	countersInterval = 15 * time.Second
	countersTimeout  = 5 * time.Second
)

// Monitor decides on the calls that traffic gives cause for, until ctx ends: probes of quiet
// workers, load polls, and readings of token counters. An idle router makes none.
func Monitor(ctx context.Context, p *pool.Pool, watchers func() []*Watcher) {
	ticker := time.NewTicker(dispatch.SampleInterval)
	defer ticker.Stop()
	loads := loadPoller{pool: p}
	for {
		select {
		case <-ctx.Done():
			return
		case <-ticker.C:
			tick(p, watchers(), &loads)
		}
	}
}

func tick(p *pool.Pool, watchers []*Watcher, loads *loadPoller) {
	samples, replies := make([]dispatch.Sample, len(watchers)), make([]dispatch.ReplyCounts, len(watchers))
	for i, w := range watchers {
		samples[i] = w.sample()
	}
	placements := p.Get(func(d *dispatch.Dispatcher, now time.Time) uint64 {
		d.CheckLiveness(now, samples)
		for i, sample := range samples {
			replies[i] = d.Replies(sample.Server)
		}
		return d.Placements()
	})
	now := time.Now()
	for i, w := range watchers {
		if samples[i].Probe {
			// However late it comes, an answer shows that the worker is not frozen.
			probing := &w.options.Probing
			w.polls.start(&w.polls.probing, time.Duration(probing.FailureThreshold+1)*probing.Timeout, w.probeForLife)
		}
		w.readCounters(now, replies[i].Unreported)
	}
	loads.poll(now, placements, watchers)
}

// polls is the monitor's state for one server. The watcher makes the calls, so that they end with it.
type polls struct {
	// calls has room for one of each kind.
	calls             chan func(context.Context)
	probing, counting atomic.Bool
	load              loadPoll

	activity uint64
	// passed and answered are set by a probe, for the next sample.
	passed, answered atomic.Bool

	nextCounters time.Time
	unreported   uint64
}

func newPolls() polls { return polls{calls: make(chan func(context.Context), 3)} }

func (p *polls) run(ctx context.Context) {
	var calls sync.WaitGroup
	for {
		select {
		case call := <-p.calls:
			calls.Go(func() { call(ctx) })
		case <-ctx.Done():
			calls.Wait()
			p.load.close()
			return
		}
	}
}

// start makes a call in the background and holds busy meanwhile. It does nothing if busy is held already.
func (p *polls) start(busy *atomic.Bool, timeout time.Duration, call func(context.Context)) {
	if busy.Swap(true) {
		return
	}
	p.calls <- func(ctx context.Context) {
		defer busy.Store(false)
		limited, cancel := context.WithTimeout(ctx, timeout)
		defer cancel()
		call(limited)
	}
}

func (w *Watcher) sample() dispatch.Sample {
	p, earlier := &w.polls, w.polls.activity
	p.activity = w.server.Target.Activity()
	return dispatch.Sample{Server: w.server.Server, Alive: p.passed.Swap(false) || p.activity != earlier, Answered: p.answered.Swap(false)}
}

func (w *Watcher) probeForLife(ctx context.Context) {
	probing, began := &w.options.Probing, time.Now()
	err := w.server.Endpoint().Probe(ctx, probing.Endpoint)
	// A worker that drains refuses at once, and its requests may finish. A late error says that its engine has not answered.
	refusedAtOnce := engine.StatusOf(err) != 0 && time.Since(began) < min(probing.Timeout, promptAnswerTime)
	switch {
	case err == nil:
		w.polls.passed.Store(true)
	case refusedAtOnce, errors.Is(err, syscall.ECONNREFUSED), relay.IsShortage(err):
		w.polls.answered.Store(true)
	default:
		_ = wait.Sleep(ctx, min(joinInterval, probing.Timeout))
	}
}

// readCounters takes the server's hit rate from its own counters, while some of its replies do not tell it.
func (w *Watcher) readCounters(now time.Time, unreported uint64) {
	p := &w.polls
	if unreported == p.unreported || now.Before(p.nextCounters) {
		return
	}
	if state := w.current(); !state.Up || !state.Info.HasMetrics {
		return
	}
	p.nextCounters, p.unreported = now.Add(countersInterval), unreported
	p.start(&p.counting, countersTimeout, func(ctx context.Context) {
		if counters, err := w.server.Engine.TokenCounters(ctx, w.server.Endpoint()); err == nil {
			w.options.OnCounters(counters)
		}
	})
}
