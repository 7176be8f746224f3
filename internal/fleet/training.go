package fleet

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"net"
	"slices"
	"sync"
	"time"

	"golang.org/x/sync/semaphore"

	"github.com/warmpath/warmpath/internal/base/bus"
	"github.com/warmpath/warmpath/internal/engine"
)

const (
	// stragglerWait is how long workers that have continued wait for the others. The first would otherwise get every held request.
	stragglerWait = 2 * time.Second
	// Commands outlive their callers, so they have a budget of their own. Each counts for its body and this much more.
	commandBudgetBytes, commandOverheadBytes = 256 << 20, 16 << 10
)

// ErrNoSuchCommand is wrapped by the error for a command that a worker's engine lacks.
var ErrNoSuchCommand = errors.New("the command was not sent")

// A Trainer passes a trainer's commands on to workers, and keeps requests from those that it has halted.
// It never continues a worker of its own accord, since that may have only half of its new weights.
type Trainer struct {
	fleet   *Fleet
	timeout time.Duration
	budget  *semaphore.Weighted
	// bus is nil without other routers.
	bus bus.Bus

	// mu is taken before the fleet's.
	mu    sync.Mutex
	halts map[string]*halt // by URL
}

// NewTrainer takes the time that a worker may take over one command. It starts nothing.
func NewTrainer(f *Fleet, timeout time.Duration) *Trainer {
	return &Trainer{fleet: f, timeout: timeout, budget: semaphore.NewWeighted(commandBudgetBytes), halts: make(map[string]*halt)}
}

// A Result is what has come of a command on one worker.
type Result struct {
	Member Member
	engine.Answer
	// Err is set if there is no Answer.
	Err  error
	Took time.Duration

	command engine.Command
	effect  engine.Effect
}

// Succeeded reports whether the worker has answered with 2xx.
func (r *Result) Succeeded() bool { return r.Err == nil && r.Refusal == nil }

// Members lists those that a command may be for. One that was removed while it was halted must still be continued.
func (t *Trainer) Members() (members []Member) {
	for _, m := range t.fleet.Members() {
		if !m.Removed || m.Endpoint.Paused {
			members = append(members, m)
		}
	}
	return members
}

// Member is the fleet's.
func (t *Trainer) Member(name string) (Member, error) { return t.fleet.Member(name) }

// Command sends a command to all these members at once, as a collective needs. It returns a result for each, and then for those
// that they pass it on to. If ctx ends first the command runs on: the router must learn what has become of the workers.
func (t *Trainer) Command(ctx context.Context, members []Member, command engine.Command) ([]Result, error) {
	size := int64(len(command.Body) + commandOverheadBytes)
	if !t.budget.TryAcquire(size) {
		return nil, errors.New("too many commands are running; send this one again when some have ended")
	}
	done, members := make(chan []Result, 1), t.withCircles(members)
	t.fleet.mu.Lock()
	t.fleet.start(func(ctx context.Context) {
		defer t.budget.Release(size)
		done <- t.carryOut(ctx, members, command)
	})
	t.fleet.mu.Unlock()
	select {
	case results := <-done:
		return results, nil
	case <-ctx.Done():
		return nil, errors.New("the router is shutting down, and the workers may have got the command")
	}
}

func (t *Trainer) withCircles(members []Member) []Member {
	named, circles := make(map[string]bool), make(map[string]bool)
	for _, m := range members {
		named[m.URL] = true
		if circle := m.circle(); circle != m.URL {
			circles[circle] = true
		}
	}
	if len(circles) == 0 {
		return members
	}
	return slices.Concat(members, slices.DeleteFunc(t.Members(), func(m Member) bool { return named[m.URL] || !circles[m.circle()] }))
}

func (t *Trainer) carryOut(ctx context.Context, members []Member, command engine.Command) []Result {
	results := make([]Result, len(members))
	var sent []*Result
	circles := make(map[string][]*Result)
	for i, member := range members {
		results[i] = interpret(member, command)
		if r, circle := &results[i], member.circle(); r.Err == nil {
			sent, circles[circle] = append(sent, r), append(circles[circle], r)
		}
	}
	t.begin(sent)
	answered := make(chan *Result, len(sent))
	for _, circle := range circles {
		go t.send(ctx, circle, answered)
	}
	// The workers go on together, so that no two sets of weights serve side by side.
	var ended []*Result
	var stragglers <-chan time.Time
	for left := len(sent); left > 0; {
		select {
		case r := <-answered:
			left, ended = left-1, append(ended, r)
			if stragglers == nil && r.effect.Ends != 0 && r.Succeeded() {
				stragglers = time.After(stragglerWait)
			}
		case <-stragglers:
			t.end(ended)
			ended, stragglers = nil, nil
		}
	}
	t.end(ended)
	t.log(ctx, command, results)
	return results
}

func interpret(member Member, command engine.Command) Result {
	r := Result{Member: member}
	training, able := member.Engine.(engine.Training)
	switch {
	case member.Info == nil:
		r.Err = errors.New("the worker has yet to answer, so it was not sent the command")
	case !able:
		r.Err = fmt.Errorf("%w: its engine has no routes for trainers", ErrNoSuchCommand)
	default:
		r.command, r.effect, r.Err = training.Interpret(command)
		if r.Err != nil {
			r.Err = fmt.Errorf("%w: %w", ErrNoSuchCommand, r.Err)
		}
	}
	return r
}

// send asks only the first of a circle, or each would carry the command out several times.
func (t *Trainer) send(ctx context.Context, circle []*Result, answered chan<- *Result) {
	ctx, cancel := context.WithTimeout(ctx, t.timeout)
	defer cancel()
	began, first := time.Now(), circle[0]
	answer, err := first.Member.Engine.(engine.Training).Send(ctx, first.Member.Endpoint, first.command)
	for _, r := range circle {
		r.Answer, r.Err, r.Took = answer, err, time.Since(began)
		if r.effect.Empties && r.mayHaveActed() {
			r.Member.Flushed()
		}
		if r.effect == (engine.Effect{}) {
			r.Member.watcher.Recheck() // for its adapters; the end of a halt does so for the other commands
		}
		answered <- r
	}
}

// mayHaveActed includes an error: an update that fails may have changed some of the weights.
func (r *Result) mayHaveActed() bool {
	if failure, ok := errors.AsType[*net.OpError](r.Err); ok && failure.Op == "dial" {
		return false
	}
	return !engine.IsUnheard(r.Refusal)
}

// begin halts the workers for as long as the command runs, unless it has no effect on them.
func (t *Trainer) begin(results []*Result) {
	t.change(func(time.Time) {
		for _, r := range results {
			if r.effect != (engine.Effect{}) {
				t.haltOf(r.Member.URL).commands++
			}
		}
	})
}

// end takes a worker that gave no answer for halted. If it is not, it will show that.
func (t *Trainer) end(results []*Result) {
	t.change(func(now time.Time) {
		for _, r := range results {
			if r.effect == (engine.Effect{}) {
				continue
			}
			h := t.haltOf(r.Member.URL)
			h.commands--
			switch {
			case r.effect.Begins|r.effect.Ends == 0:
			case r.Succeeded():
				h.set(now, h.Halts&^r.effect.Ends|r.effect.Begins)
			case r.Err != nil && r.mayHaveActed():
				h.set(now, h.Halts|r.effect.Begins)
			}
		}
	})
}

// log quotes nothing of the trainer's but a route that some engine has.
func (t *Trainer) log(ctx context.Context, command engine.Command, results []Result) {
	level, failed, known := slog.LevelDebug, 0, false // one update may be hundreds of commands
	for i := range results {
		r := &results[i]
		known = known || r.command.Route != "" && !errors.Is(r.Err, ErrNoSuchCommand)
		if !r.Succeeded() {
			level, failed = slog.LevelWarn, failed+1
		} else if r.effect.Begins|r.effect.Ends != 0 {
			level = max(level, slog.LevelInfo)
		}
	}
	if known {
		t.fleet.options.Logger.Log(ctx, level, "a trainer's command has ended", "command", command.Route, "workers", len(results), "failed", failed)
	}
}
