package overhead

import (
	"context"
	"runtime"
	"slices"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/warmpath/warmpath/internal/base/wait"
)

// addedDelay takes each quantile through the router, less the same quantile of the same traffic sent straight to a worker.
// Meanwhile come two large requests a second, if there is a way to write them.
func addedDelay(large func(writer) conversation) sampler {
	const smallCount, largeCount = 1000, 2
	return func(ctx context.Context, t *trial) (err error) {
		t.workers.api.Store(&chatAPI)
		if t.requests == nil {
			t.requests = t.smallChats(smallCount, 1)
			if large != nil {
				t.requests = append(t.requests, slices.Concat(traffic{chatAPI, largeCount, large, false}.requests(t)...))
			}
			if t.direct, err = t.spreadOverASecond(ctx, t.workerURL); err != nil {
				return err
			}
		}
		routed, err := t.spreadOverASecond(ctx, t.router.URL)
		for _, q := range []struct {
			name string
			rank int
		}{{"p50", smallCount / 2}, {"p99", smallCount * 99 / 100}} {
			t.note(q.name, "µs", float64((routed[q.rank] - t.direct[q.rank]).Microseconds()))
		}
		return err
	}
}

// spreadOverASecond sends each list of the round's requests on a schedule, and returns the first list's times, sorted.
// No request waits for another's reply, or a stall would count only once.
func (t *trial) spreadOverASecond(ctx context.Context, url string) ([]time.Duration, error) {
	runtime.GC() // so that the clients are unlikely to need one
	group, ctx := errgroup.WithContext(ctx)
	took, start := make([][]time.Duration, len(t.requests)), time.Now()
	for kind, requests := range t.requests {
		took[kind] = make([]time.Duration, len(requests))
		group.Go(func() error {
			for i, r := range requests {
				if err := wait.Sleep(ctx, time.Until(start.Add(time.Second*time.Duration(i)/time.Duration(len(requests))))); err != nil {
					return err
				}
				group.Go(func() error {
					sent := time.Now()
					err := t.post(ctx, url+chatAPI.path, r, nil)
					took[kind][i] = time.Since(sent)
					return err
				})
			}
			return nil
		})
	}
	err := group.Wait()
	slices.Sort(took[0])
	return took[0], err
}

// saturation has clients and workers send as fast as they can. A router that keeps
// fewer cores busy than it was given was waiting for them, or for a core that they had.
func saturation(ctx context.Context, t *trial) error {
	const requests, senders, streams, events = 6400, 64, 200, 400
	rate := func(what string, count int, work func() error) error {
		cpu, wall, err := t.timed(work)
		t.note(what, "a second", float64(count)/wall.Seconds())
		t.note(what+", cores busy", "cores", cpu.Seconds()/wall.Seconds())
		return err
	}
	if t.requests == nil {
		t.requests = t.smallChats(requests, senders)
	}
	if err := rate("1 KB chats", requests, func() error { return t.play(ctx, chatAPI, t.requests) }); err != nil {
		return err
	}
	return t.withStreams(ctx, streams, events, 0, func(flow func() error) error { return rate("events", streams*events, flow) })
}
