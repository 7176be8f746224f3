package simulate

import (
	"cmp"
	"container/heap"
	"context"
	"fmt"
	"slices"
	"time"

	"github.com/warmpath/warmpath/internal/bench"
	"github.com/warmpath/warmpath/internal/scheduler"
	"github.com/warmpath/warmpath/internal/sim"
)

// Run returns a result for each request sent, in order of Due. As in a replay,
// a session ends at its first failure. If ctx ends first, Run returns its error.
func Run(ctx context.Context, sessions []bench.Session, fleet Fleet) ([]bench.Result, error) {
	s, err := newSimulation(fleet)
	if err != nil {
		return nil, err
	}
	results := make([]bench.Result, bench.CountRequests(sessions))
	s.onResult = func(c *call) { results[c.number] = c.result }
	if err := s.play(ctx, sessions); err != nil {
		return nil, err
	}
	return results[:s.sent], nil
}

// epoch is the scheduler's time at the start of a run.
var epoch = time.Unix(0, 0)

type simulation struct {
	fleet     Fleet
	scheduler *scheduler.Scheduler
	workers   []worker
	active    *activeBlocks // nil unless the policy needs it

	onSend   func(*call) // may be nil
	onResult func(*call)
	stopped  bool

	now     time.Duration
	alarms  alarms
	pausing pausing
	sent    int

	hasher blockHasher
	events []sim.Event
}

type worker struct {
	name   string
	engine *sim.Engine
	clock  time.Duration // the engine's
}

// conversation is a session being played.
type conversation struct {
	session *bench.Session
	index   int
	turn    int
	due     time.Duration
	history []sim.Run
}

// call is one request.
type call struct {
	conversation *conversation
	number       int // in order of sending
	request      sim.Request
	lease        *scheduler.Lease
	result       bench.Result
}

func newSimulation(fleet Fleet) (*simulation, error) {
	fleet, err := fleet.checked()
	if err != nil {
		return nil, err
	}
	s := &simulation{fleet: fleet, workers: make([]worker, fleet.Workers), alarms: newAlarms(fleet.Workers)}
	policy, err := s.newPolicy()
	if err != nil {
		return nil, err
	}
	s.scheduler = scheduler.New(scheduler.Options{Policy: policy, Seed: fleet.Seed})
	for i := range s.workers {
		engine, err := sim.New(fleet.modelOf(i))
		if err != nil {
			return nil, err
		}
		s.workers[i] = worker{name: fmt.Sprintf("worker-%d", i+1), engine: engine}
		s.scheduler.Join(epoch, scheduler.WorkerID(i), fleet.Model.PoolTokens)
	}
	return s, nil
}

func (s *simulation) play(ctx context.Context, sessions []bench.Session) error {
	byStart := func(a, b bench.Session) int { return cmp.Compare(a.Start, b.Start) }
	if !slices.IsSortedFunc(sessions, byStart) {
		sessions = slices.SortedStableFunc(slices.Values(sessions), byStart)
	}
	for started, steps := 0, 0; !s.stopped; steps++ {
		if steps%1024 == 0 && ctx.Err() != nil {
			return ctx.Err()
		}
		start, resume, alarm := never, never, s.alarms.earliest()
		if started < len(sessions) {
			start = sessions[started].Start
		}
		if len(s.pausing) > 0 {
			resume = s.pausing[0].due
		}
		// Engines go first, so that none has an event outstanding at a send.
		switch next := min(alarm.at, resume, start); next {
		case never:
			return nil
		case alarm.at:
			s.now = next
			s.advance(alarm.worker)
			s.setAlarm(alarm.worker)
		case resume:
			s.send(heap.Pop(&s.pausing).(*conversation))
		default:
			if session := &sessions[started]; len(session.Turns) > 0 {
				s.send(&conversation{session: session, index: started, due: start, history: opening(session)})
			}
			started++
		}
	}
	return nil
}

func (s *simulation) send(from *conversation) {
	s.now = max(s.now, from.due)
	c := &call{conversation: from, number: s.sent}
	s.sent++
	c.request.Tag = c
	from.compose(&c.request)
	if s.fleet.CacheOff {
		c.request.PromptRuns = []sim.Run{{First: ^from.ownToken(), Tokens: countTokens(c.request.PromptRuns)}}
	}
	if s.onSend != nil {
		s.onSend(c)
	}

	s.active.consider(c.request.PromptRuns)
	c.lease = s.scheduler.Place(epoch.Add(s.now), scheduler.Request{
		Prompt:       s.hasher.prompt(c.request.PromptRuns),
		Stream:       s.fleet.Stream,
		QuotesAnswer: from.turn > 0 && !from.session.Standalone,
	})
	id := int(c.lease.Worker)
	s.active.add(id, c.request.PromptRuns, 1)
	c.result = bench.Result{Workload: from.session.Workload, Due: from.due, Worker: s.workers[id].name}

	s.advance(id)
	if c.result.Err = s.workers[id].engine.Submit(&c.request); c.result.Err != nil {
		s.end(c, scheduler.Outcome{Result: scheduler.Refused})
	}
	s.setAlarm(id)
}

// advance brings a worker's engine to the present.
func (s *simulation) advance(id int) {
	w := &s.workers[id]
	w.clock = s.now
	s.events = w.engine.Advance(s.now, s.events[:0])
	for _, event := range s.events {
		c := event.Request.Tag.(*call)
		if event.Kind == sim.Finished {
			s.finish(c)
			continue
		}
		c.result.FirstToken = s.now - c.result.Due
		if s.fleet.Stream {
			s.scheduler.FirstToken(epoch.Add(s.now), c.lease)
		}
	}
}

func (s *simulation) setAlarm(id int) {
	at, busy := s.workers[id].engine.Next()
	if !busy {
		at = never
	}
	s.alarms.set(id, at)
}

func (s *simulation) finish(c *call) {
	r := &c.result
	r.Latency = s.now - r.Due
	r.PromptTokens, r.OutputTokens = c.lease.PromptTokens, c.request.Generated()
	r.CachedTokens, r.CacheReported = c.request.CachedTokens(), true
	s.end(c, scheduler.Outcome{OutputTokens: r.OutputTokens, PromptTokens: r.PromptTokens, CachedTokens: r.CachedTokens, Reported: true})

	next := c.conversation
	if next.turn++; next.turn < len(next.session.Turns) {
		next.due = s.now + max(0, next.session.Turns[next.turn].Pause)
		heap.Push(&s.pausing, next)
	}
}

func (s *simulation) end(c *call, outcome scheduler.Outcome) {
	s.scheduler.Finish(epoch.Add(s.now), c.lease, outcome)
	s.active.add(int(c.lease.Worker), c.request.PromptRuns, -1)
	s.onResult(c)
}
