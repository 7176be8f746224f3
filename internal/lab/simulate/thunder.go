package simulate

import (
	"cmp"
	"slices"
	"time"
)

// ThunderOptions are the settings of ThunderAgent's rule. Its longest hold is the
// fleet's Holding.MaxHold. Zeros mean Dynamo's defaults: 0.95, 5 s and 30 minutes.
type ThunderOptions struct {
	// PauseAt is the share of a pool that a worker's sessions may add up to.
	PauseAt float64
	// Interval is the time between its rounds of pausing and resuming.
	Interval time.Duration
}

const (
	// A worker is relieved to this far below PauseAt, and takes paused sessions back to this far below it.
	thunderRelief, thunderHysteresis = 0.15, 0.1
	// What it expects an answer to add.
	thunderAnswerTokens = 100
)

// thunder is ThunderAgent's rule, as Dynamo describes it. Each session counts
// whole against one worker, between turns too. An overfull worker has its
// smallest sessions paused, and their turns wait until some worker has room.
type thunder struct {
	*simulation
	pauseAt, relievedAt, resumeTo int // in tokens
	interval, longestHold         time.Duration

	agents  []*agent
	agentOf map[*conversation]*agent
	loads   []int // by worker
	holding int
	ticking bool
}

const paused = -1

type agent struct {
	worker, tokens int
	turn           *call // that waits
	// A running agent is paused only at the end of its answer.
	running, pauseNext bool
}

func newThunder(s *simulation) *thunder {
	share, pool := cmp.Or(s.fleet.Thunder.PauseAt, 0.95), float64(s.fleet.Model.PoolTokens)
	return &thunder{
		simulation: s, agentOf: map[*conversation]*agent{}, loads: make([]int, s.fleet.Workers),
		pauseAt: int(share * pool), relievedAt: int((share - thunderRelief) * pool), resumeTo: int((share - thunderHysteresis) * pool),
		interval: cmp.Or(s.fleet.Thunder.Interval, 5*time.Second), longestHold: cmp.Or(s.fleet.Holding.MaxHold, 30*time.Minute),
	}
}

func (t *thunder) emptiest() int { return slices.Index(t.loads, slices.Min(t.loads)) }

// assign also sends the agent's waiting turn, unless it pauses it.
func (t *thunder) assign(a *agent, worker, tokens int) {
	if a.worker != paused {
		t.loads[a.worker] -= a.tokens
	}
	a.worker, a.tokens = worker, tokens
	if worker == paused {
		return
	}
	t.loads[worker] += tokens
	if c := a.turn; c != nil {
		a.turn, a.running, c.result.Held = nil, true, t.now-c.result.Due
		t.holding, t.waiting = t.holding-1, t.waiting-1
		t.sendTo(c, worker)
	}
}

func (t *thunder) arrive(c *call) {
	if !t.ticking {
		t.ticking = true
		t.after(t.interval, t.tick)
	}
	if c.result.Opens {
		t.agentOf[c.conversation] = &agent{worker: paused}
		t.agents = append(t.agents, t.agentOf[c.conversation])
	}
	a, tokens := t.agentOf[c.conversation], c.asked.Prompt.Tokens()+thunderAnswerTokens
	worker := a.worker
	if c.result.Opens && t.holding == 0 && t.loads[t.emptiest()]+tokens <= t.pauseAt {
		worker = t.emptiest()
	}
	a.turn, t.holding, t.waiting = c, t.holding+1, t.waiting+1
	t.assign(a, worker, tokens)
}

func (t *thunder) leave(c *call) {
	a := t.agentOf[c.conversation]
	worker := a.worker
	if a.pauseNext || c.endsSession() {
		worker = paused
	}
	a.running, a.pauseNext = false, false
	t.assign(a, worker, a.tokens+c.result.OutputTokens)
	if c.endsSession() {
		delete(t.agentOf, c.conversation)
		t.agents = slices.DeleteFunc(t.agents, func(other *agent) bool { return other == a })
	}
}

func (t *thunder) tick() {
	slices.SortStableFunc(t.agents, func(a, b *agent) int { return a.tokens - b.tokens })
	// Sessions under way are resumed before new ones. A refused turn changes t.agents.
	for _, opening := range []bool{false, true} {
		for _, a := range slices.Clone(t.agents) {
			if a.turn == nil || a.turn.result.Opens != opening {
				continue
			}
			if worker := t.emptiest(); t.loads[worker]+a.tokens <= t.resumeTo || t.now-a.turn.result.Due >= t.longestHold {
				t.assign(a, worker, a.tokens)
			}
		}
	}
	for worker, load := range t.loads {
		if load > t.pauseAt {
			t.relieve(worker, load)
		}
	}
	t.ticking = len(t.agents) > 0
	if t.ticking {
		t.after(t.interval, t.tick)
	}
}

// relieve takes agents that are between turns first.
func (t *thunder) relieve(worker, load int) {
	for _, running := range []bool{false, true} {
		for _, a := range t.agents {
			if a.worker != worker || a.running != running || load <= t.relievedAt {
				continue
			}
			load -= a.tokens
			a.pauseNext = running
			if !running {
				t.assign(a, paused, a.tokens)
			}
		}
	}
}
