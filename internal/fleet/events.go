package fleet

import (
	"context"
	"errors"
	"fmt"

	"github.com/warmpath/warmpath/internal/dispatch"
	"github.com/warmpath/warmpath/internal/engine"
	"github.com/warmpath/warmpath/internal/observe/record"
)

// An eventPlan is what to do about one worker's cache events. Any change to it starts them afresh.
type eventPlan struct {
	// source is zero if none are to be followed. Then reason says why, unless there are none.
	source engine.EventSource
	reason string
	// A new process numbers its batches from zero again, and may have passed the
	// old one's count by the time that we hear it. So its stream alone cannot be trusted to show a restart.
	incarnation int
}

// A follower carries out a plan.
type follower struct {
	plan eventPlan
	stop func()
	done chan struct{}
}

// followEvents brings the followers into line with the member's info and workers.
func (m *member) followEvents() {
	plan := m.planEvents()
	for _, worker := range m.workers {
		earlier := m.followers[worker]
		if earlier == nil && plan == (eventPlan{}) || earlier != nil && earlier.plan == plan {
			continue
		}
		m.stopFollowing(worker)
		next := &follower{plan: plan, done: make(chan struct{})}
		next.stop = m.fleet.start(func(ctx context.Context) {
			defer close(next.done)
			if earlier != nil {
				<-earlier.done
			}
			feed := &feed{pool: m.fleet.pool, worker: worker, reading: m.reading.Load, logger: m.fleet.options.Logger.With("worker", worker.URL)}
			feed.run(ctx, plan)
		})
		m.followers[worker] = next
	}
}

func (m *member) stopFollowing(worker *dispatch.Worker) {
	if follower := m.followers[worker]; follower != nil {
		follower.stop()
		delete(m.followers, worker)
	}
}

func (m *member) planEvents() eventPlan {
	source, err := m.server.Engine.EventSource(m.url, m.state.Info)
	switch options := &m.fleet.options; {
	case errors.Is(err, engine.ErrNoEvents):
		return eventPlan{}
	case options.IgnoreEvents:
		return eventPlan{reason: "the router was started with --disable-cache-events"}
	case m.spec.Load().Role == record.Decode:
		return eventPlan{reason: "a decode worker is not chosen by its cache"}
	case err != nil:
		return eventPlan{reason: err.Error() + "; start it with " + m.server.Engine.Names().EventsFlag}
	case source.Ranks != m.state.Info.Ranks:
		return eventPlan{reason: fmt.Sprintf("the worker publishes cache events for %d ranks, but has a --dp-size of %d", source.Ranks, m.state.Info.Ranks)}
	case source.Ranks > len(m.workers):
		return eventPlan{reason: fmt.Sprintf("each of the worker's %d ranks has its own cache, and the router does not choose among them; start it with --dp-aware", source.Ranks)}
	}
	return eventPlan{source: source, incarnation: m.state.Incarnation}
}
