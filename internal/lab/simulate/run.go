package simulate

import (
	"cmp"
	"container/heap"
	"context"
	"errors"
	"math/rand/v2"
	"slices"
	"time"

	"github.com/warmpath/warmpath/internal/dispatch"
	"github.com/warmpath/warmpath/internal/dispatch/scheduler"
	"github.com/warmpath/warmpath/internal/engine"
	"github.com/warmpath/warmpath/internal/lab/enginemodel"
	"github.com/warmpath/warmpath/internal/lab/replay"
	"github.com/warmpath/warmpath/internal/observe/record"
)

// Run returns a result for each request sent, in order of Due. As in a replay,
// a session ends at its first failure. If ctx ends first, Run returns its error.
func Run(ctx context.Context, sessions []replay.Session, fleet Fleet) ([]replay.Result, error) {
	s, err := newSimulation(fleet)
	if err != nil {
		return nil, err
	}
	results := make([]replay.Result, replay.CountRequests(sessions))
	s.onResult = func(c *call) { results[c.number] = c.result }
	if err := s.play(ctx, sessions); err != nil {
		return nil, err
	}
	return results[:s.sent], nil
}

// epoch is the routers' time at the start of a run.
var epoch = time.Unix(0, 0)

func (s *simulation) time() time.Time { return epoch.Add(s.now) }

type simulation struct {
	fleet    Fleet
	routers  []*router
	dealer   *rand.Rand
	mirrored map[int]*call // the open requests that other routers have heard of, by number
	workers  []worker
	active   *activeBlocks // nil unless the policy needs it
	rule     sessionRule   // nil unless the policy is one

	onSend   func(*call) // may be nil
	onResult func(*call)
	stopped  bool
	err      error // why it stopped, if that was a failure

	now       time.Duration
	alarms    alarms
	pausing   timers // each sends a conversation's next turn
	timers    timers // messages on their way, polls and faults
	timersSet int
	sent      int
	playing   int // sessions
	waiting   int // in the routers' queues

	hasher blockHasher
	events []enginemodel.Event
}

// conversation is a session being played.
type conversation struct {
	session *replay.Session
	index   int
	turn    int
	due     time.Duration
	history []enginemodel.Run
}

// call is one request.
type call struct {
	conversation *conversation
	number       int // in order of sending
	request      enginemodel.Request
	router       *router
	asked        dispatch.Request
	lease        *dispatch.Lease // nil until it is placed
	waits        bool
	mirrors      []mirror
	result       replay.Result
}

func newSimulation(fleet Fleet) (*simulation, error) {
	fleet, err := fleet.checked()
	if err != nil {
		return nil, err
	}
	s := &simulation{fleet: fleet, workers: make([]worker, fleet.Workers), alarms: newAlarms(fleet.Workers)}
	s.rule = s.newSessionRule()
	if err := s.startRouters(); err != nil {
		return nil, err
	}
	return s, s.startWorkers()
}

func (s *simulation) play(ctx context.Context, sessions []replay.Session) error {
	byStart := func(a, b replay.Session) int { return cmp.Compare(a.Start, b.Start) }
	if !slices.IsSortedFunc(sessions, byStart) {
		sessions = slices.SortedStableFunc(slices.Values(sessions), byStart)
	}
	for started, steps := 0, 0; !s.stopped; steps++ {
		if steps%1024 == 0 && ctx.Err() != nil {
			return ctx.Err()
		}
		start, resume, alarm := never, s.pausing.earliest(), s.alarms.earliest()
		switch {
		case started == len(sessions):
		case s.fleet.Clients == 0:
			start = sessions[started].Start
		case s.playing < s.fleet.Clients:
			start = s.now
		}
		// Timers alone do not keep a run going: polls would never end.
		work, timerAt := min(alarm.at, resume, start), s.timers.earliest()
		if work == never && s.waiting == 0 {
			return nil
		}
		// Engines go first, so that none has an event outstanding at a send.
		switch next := min(work, timerAt); next {
		case alarm.at:
			s.now = next
			s.advance(alarm.worker)
			s.setAlarm(alarm.worker)
		case timerAt:
			s.now = next
			heap.Pop(&s.timers).(timer).fire()
		case resume:
			heap.Pop(&s.pausing).(timer).fire()
		default:
			if session := &sessions[started]; len(session.Turns) > 0 {
				s.playing++
				s.send(&conversation{session: session, index: started, due: start, history: opening(session)})
			}
			started++
		}
	}
	return s.err
}

func (s *simulation) send(from *conversation) {
	s.now = max(s.now, from.due)
	c := &call{conversation: from, number: s.sent, router: s.deal()}
	s.sent++
	c.request.Tag = c
	from.compose(&c.request)
	if s.fleet.CacheOff {
		c.request.PromptRuns = []enginemodel.Run{{First: ^from.ownToken(), Tokens: countTokens(c.request.PromptRuns)}}
	}
	if s.onSend != nil {
		s.onSend(c)
	}

	s.active.consider(c.request.PromptRuns)
	c.result = replay.Result{Workload: from.session.Workload, Due: from.due, Opens: from.turn == 0, Closes: from.turn == len(from.session.Turns)-1}
	// All have one FairnessKey, as under one API key.
	c.asked.Owner, c.asked.Models = c, []*dispatch.Model{c.router.model}
	c.asked.Request = scheduler.Request{
		Prompt:       s.hasher.prompt(c.request.PromptRuns),
		Stream:       s.fleet.Stream,
		QuotesAnswer: from.turn > 0 && !from.session.Standalone,
		Visibility:   record.Visible,
		Class:        from.session.Class,
	}
	if s.rule != nil {
		s.rule.arrive(c)
		return
	}
	s.follow(c, c.router.Submit(s.time(), &c.asked))
}

// follow carries out a router's decision.
func (s *simulation) follow(c *call, decision dispatch.Decision) {
	s.act(c.router)
	c.result.Held = max(c.result.Held, decision.Hold.Duration) // a sessionRule may have set it
	switch {
	case decision.Status.Waits():
		c.waits, s.waiting = true, s.waiting+1
	case decision.Status != dispatch.Placed:
		c.result.Err = cmp.Or(decision.Err, errors.New("no worker suits the request"))
		c.result.Latency = s.now - c.result.Due
		s.close(c)
	default:
		c.lease = decision.Lease
		s.sharePlacement(c)
		id := c.worker()
		s.active.add(id, c.request.PromptRuns, 1)
		c.result.Worker = s.workers[id].name
		s.advance(id)
		s.submit(&s.workers[id], c)
		s.setAlarm(id)
	}
}

// worker returns the number of the call's worker, which is also its order of joining.
func (c *call) worker() int { return int(c.lease.Lease.Worker) }

func (c *call) endsSession() bool { return c.result.Closes || c.result.Err != nil }

func (s *simulation) firstToken(c *call) {
	c.result.FirstToken = s.now - c.result.Due
	if s.fleet.Stream {
		c.router.FirstToken(s.time(), c.lease)
		s.act(c.router)
		s.shareFirstToken(c)
	}
}

func (s *simulation) finish(c *call) {
	r := &c.result
	r.Latency = s.now - r.Due
	r.PromptTokens, r.OutputTokens = c.lease.PromptTokens, c.request.Generated()
	r.CachedTokens, r.CacheReported = c.request.CachedTokens(), true
	usage := engine.Usage{PromptTokens: r.PromptTokens, OutputTokens: r.OutputTokens, CachedTokens: r.CachedTokens, HasCached: true}
	s.end(c, dispatch.Outcome{Result: scheduler.Served, Verdict: record.VerdictSuccess, Chosen: true, Reply: &engine.Reply{Dialect: engine.Native, Usage: usage}})

	next := c.conversation
	next.turn++
	if next.turn < len(next.session.Turns) {
		next.due = s.now + max(0, next.session.Turns[next.turn].Pause)
		heap.Push(&s.pausing, timer{at: next.due, fire: func() { s.send(next) }})
	}
}

func (s *simulation) end(c *call, outcome dispatch.Outcome) {
	c.router.Finish(s.time(), c.lease, outcome)
	s.shareEnd(c)
	s.active.add(c.worker(), c.request.PromptRuns, -1)
	s.close(c)
}

func (s *simulation) close(c *call) {
	c.router.Close(s.time(), &c.asked, c.result.OutputTokens)
	s.act(c.router)
	if c.endsSession() {
		s.playing--
	}
	if s.rule != nil {
		s.rule.leave(c)
	}
	s.onResult(c)
}
