package dispatch

import (
	"errors"
	"fmt"
	"io"
	"slices"
	"syscall"
	"testing"
	"time"

	"github.com/warmpath/warmpath/health"
	"github.com/warmpath/warmpath/internal/dispatch/scheduler"
	"github.com/warmpath/warmpath/internal/engine"
	"github.com/warmpath/warmpath/internal/index"
	"github.com/warmpath/warmpath/internal/observe/record"
	"github.com/warmpath/warmpath/policies"
)

var defaultProbing = health.NewMonitor(health.ProbeOptions{}).Options()

// A testFleet is a dispatcher with one model, whose workers are up and each a server of its own.
type testFleet struct {
	*Dispatcher
	model    *Model
	workers  []*Worker
	now      time.Time
	requests uint64
	sessions map[*Request]uint64
}

func newFleet(options Options, roles ...record.Role) *testFleet {
	defaultPolicy := &Placement{NewPolicy: func(record.Role) policies.Policy { return nil }}
	f := &testFleet{Dispatcher: New(options), model: NewModel(defaultPolicy), now: epoch, sessions: map[*Request]uint64{}}
	for _, role := range roles {
		f.addServer(role, 1)
	}
	return f
}

// addServer adds a worker for each rank.
func (f *testFleet) addServer(role record.Role, ranks int) {
	server := NewServer(fmt.Sprint("s", len(f.workers)), nil, defaultProbing)
	f.SetState(f.now, server, engine.State{Up: true, Joins: 1, Info: new(engine.Info)})
	identities := make([]Identity, ranks)
	for rank := range identities {
		identities[rank] = Identity{Model: f.model, URL: fmt.Sprint("w", len(f.workers)+rank), Role: role, Rank: rank, Ranks: ranks}
	}
	f.workers = append(f.workers, f.Assign(f.now, server, identities)...)
}

func regular(count int) []record.Role { return slices.Repeat([]record.Role{record.Regular}, count) }

// A pickHook is a policy that calls itself, and then takes the first candidate.
type pickHook func()

func (hook pickHook) Pick(*policies.Request, []policies.Candidate) policies.Choice {
	hook()
	return policies.Choice{}
}

func (f *testFleet) onPick(hook func(record.Role)) *testFleet {
	f.SetPlacement(f.model, &Placement{NewPolicy: func(role record.Role) policies.Policy { return pickHook(func() { hook(role) }) }})
	return f
}

// inOrder makes it take the first worker that is eligible.
func (f *testFleet) inOrder() *testFleet { return f.onPick(func(record.Role) {}) }

func (f *testFleet) changeState(worker int, change func(*engine.State)) {
	server := f.workers[worker].Server
	state := server.state
	change(&state)
	f.SetState(f.now, server, state)
}

func (f *testFleet) setDown(workers ...int) {
	for _, worker := range workers {
		f.changeState(worker, func(state *engine.State) { state.Up, state.Cause = false, errors.New("it is down") })
	}
}

func (f *testFleet) setInfo(worker int, info engine.Info) {
	f.changeState(worker, func(state *engine.State) { state.Info = &info })
}

func (f *testFleet) drain(worker int) { f.Assign(f.now, f.workers[worker].Server, nil) }

// pass lets time pass, with each tick on time.
func (f *testFleet) pass(span time.Duration) {
	end := f.now.Add(span)
	for f.tickBy(end) {
	}
}

// tickBy makes the next tick if that is due by end. If not, it moves the time there and reports false.
func (f *testFleet) tickBy(end time.Time) bool {
	at, due := f.NextTick()
	if !due || at.After(end) {
		f.now = end
		return false
	}
	if at.After(f.now) {
		f.now = at
	}
	f.Tick(f.now)
	return true
}

// sendTo places a new request on one worker.
func (f *testFleet) sendTo(worker int) *Lease {
	r := f.request(0)
	r.Only, r.Roles = f.workers[worker], AnyOne
	return f.Submit(f.now, r).Lease
}

func (f *testFleet) load() (open int) {
	for _, w := range f.workers {
		open += f.Describe(f.now, w).Open
	}
	return open
}

// Ways for an attempt to end.
var (
	served      = Outcome{Result: scheduler.Served, Verdict: record.VerdictSuccess, Chosen: true}
	turnedAway  = Outcome{Result: scheduler.Refused, Chosen: true}
	failed      = Outcome{Result: scheduler.Refused, Verdict: record.VerdictFault, Chosen: true}
	abandoned   = Outcome{Result: scheduler.Abandoned, Chosen: true}
	reset       = Outcome{Result: scheduler.Refused, Verdict: record.VerdictFault, ConnectionErr: io.ErrUnexpectedEOF, MayHaveDied: true}
	undelivered = Outcome{Result: scheduler.Refused, Verdict: record.VerdictFault, ConnectionErr: syscall.ECONNREFUSED, Undelivered: true}
)

// describe names a decision's workers, the prefill first, or says why it has none.
func describe(decision Decision) string {
	lease := decision.Lease
	switch {
	case decision.Status == Refused:
		return decision.Err.Error()
	case lease == nil:
		return map[Status]string{Unplaced: "unplaced", Queued: "queued", Held: "held", Quarantined: "quarantined"}[decision.Status]
	}
	text := lease.Worker.URL
	if lease.Prefill != nil {
		text = lease.Prefill.Worker.URL + "+" + text
	}
	if lease.LastResort {
		text += " as a last resort"
	}
	return text
}

func equal[T comparable](t *testing.T, what string, got, want T) {
	t.Helper()
	if got != want {
		t.Errorf("%s: got %v, want %v", what, got, want)
	}
}

// request returns one for a stream, whose prompt shares nothing with any other.
func (f *testFleet) request(tokens int) *Request {
	f.requests++
	r := &Request{
		Request:     scheduler.Request{Prompt: promptOf(f.requests, tokens), Stream: true},
		Constraints: Constraints{Models: []*Model{f.model}, Roles: RegularOrPair}, Fingerprint: f.requests,
	}
	f.sessions[r] = f.requests
	return r
}

// noticesOf takes all the notices so far, and returns those of one type.
func noticesOf[T Notice](f *testFleet) (found []T) {
	for _, notice := range f.TakeNotices(nil) {
		if wanted, ok := notice.(T); ok {
			found = append(found, wanted)
		}
	}
	return found
}

// promptOf returns a prompt that starts like every other of its session, and like none of another's.
func promptOf(session uint64, tokens int) index.Prompt {
	blocks := make([]uint64, tokens/index.BlockTokens)
	for i := range blocks {
		blocks[i] = session<<32 + uint64(i)
	}
	return index.FromBlocks(nil, blocks, tokens)
}

// nextTurn returns a request that continues an earlier one.
func (f *testFleet) nextTurn(earlier *Request, addedTokens int) *Request {
	r := f.request(0)
	f.sessions[r] = f.sessions[earlier]
	r.Prompt, r.QuotesAnswer = promptOf(f.sessions[r], earlier.Prompt.Tokens()+addedTokens), true
	return r
}

func (f *testFleet) setPools(tokens int) {
	for worker := range f.workers {
		f.setInfo(worker, engine.Info{CapacityTokens: tokens})
	}
}

func (f *testFleet) hold(holding Holding) {
	f.SetPlacement(f.model, &Placement{Holding: holding, NewPolicy: func(record.Role) policies.Policy { return nil }})
}
