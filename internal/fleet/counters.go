package fleet

import (
	"context"
	"sync/atomic"
	"time"
)

const (
	countersInterval = 15 * time.Second
	countersTimeout  = 5 * time.Second
)

// A counterReading takes a worker's hit rate from its /metrics, while some of its replies do not tell it.
type counterReading struct {
	busy       atomic.Bool
	next       time.Time
	unreported uint64
}

func (m *monitor) readCounters(ctx context.Context, now time.Time, s *subject) {
	reading, unreported := &s.counters, s.member.server.Replies.Unreported.Load()
	if !s.up || !s.info.HasMetrics || unreported == reading.unreported || now.Before(reading.next) || reading.busy.Load() {
		return
	}
	reading.next, reading.unreported = now.Add(countersInterval), unreported
	// The counters are the whole server's, so its first rank stands for it.
	url := s.workers[0].URL
	m.launch(ctx, &reading.busy, countersTimeout, func(ctx context.Context) {
		if counters, err := s.member.server.Engine.TokenCounters(ctx, s.member.client()); err == nil {
			m.fleet.options.Observer.ObserveEngineTokens(url, counters.Prompt, counters.Cached)
		}
	})
}
