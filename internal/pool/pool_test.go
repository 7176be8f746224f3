package pool_test

import (
	"cmp"
	"context"
	"errors"
	"math/rand/v2"
	"slices"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/warmpath/warmpath/internal/dispatch"
	"github.com/warmpath/warmpath/internal/pool"
)

// limited is a pool with no workers, so each request is only admitted or refused.
type limited struct{ *pool.Pool }

func newGate(limits dispatch.Limits) *limited {
	return &limited{pool.New(pool.Options{Options: dispatch.Options{Limits: limits}})}
}

// A pass is an admitted request.
type pass struct {
	*limited
	pool.Ticket
}

func (l *limited) Enter(ctx context.Context, client uint64) (_ *pass, err error) {
	p := &pass{limited: l}
	p.FairnessKey = client
	decision := l.Submit(&p.Ticket)
	for decision.Status.Waits() {
		decision, err = l.Await(ctx, &p.Ticket)
	}
	if err := cmp.Or(err, decision.Err); err != nil {
		p.Leave(0)
		return nil, err
	}
	return p, nil
}

func (p *pass) Leave(outputTokens int) {
	if p != nil {
		p.Do(func(d *dispatch.Dispatcher, now time.Time) { d.Close(now, &p.Request, outputTokens) })
	}
}

func (l *limited) Queued() int {
	return l.Get(func(d *dispatch.Dispatcher, _ time.Time) int { return d.QueueLength() })
}

// A call is one Enter. Its fields may be read after synctest.Wait.
type call struct {
	pass *pass
	err  error
	at   time.Time // zero while it waits
}

func enter(ctx context.Context, gate *limited, client uint64) *call {
	c := &call{}
	go func() {
		c.pass, c.err = gate.Enter(ctx, client)
		c.at = time.Now()
	}()
	synctest.Wait()
	return c
}

func TestCapQueueAndRefusalsThenCancellingFreesAll(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		gate := newGate(dispatch.Limits{MaxOpen: 8, QueueSize: 4, QueueTimeout: time.Minute})
		left := errors.New("the client left")
		for round := range 2 {
			ctx, cancel := context.WithCancelCause(t.Context())
			var calls []*call
			for range 20 {
				calls = append(calls, enter(ctx, gate, 1))
			}
			synctest.Sleep(30 * time.Second) // a cap does not refill
			for i, c := range calls {
				running, waiting, refused := c.pass != nil, c.at.IsZero(), errors.Is(c.err, dispatch.ErrQueueFull)
				if running != (i < 8) || waiting != (i >= 8 && i < 12) || refused != (i >= 12) {
					t.Fatalf("round %d, call %d: %+v", round, i, c)
				}
			}
			if full, wait := gate.QueueIsFull(1, 0); !full || gate.Queued() != 4 || wait < time.Second {
				t.Errorf("%d queued, retry after %v", gate.Queued(), wait)
			}

			cancel(left)
			synctest.Wait()
			for _, c := range calls {
				c.pass.Leave(0)
			}
			if gate.Queued() != 0 || slices.ContainsFunc(calls[8:12], func(c *call) bool { return !errors.Is(c.err, left) }) {
				t.Fatalf("after cancelling: %d queued, the first with %v", gate.Queued(), calls[8].err)
			}
		}
	})
}

func TestLeavingTwiceFreesOnePlace(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		gate := newGate(dispatch.Limits{MaxOpen: 1, QueueSize: 2})
		first, second, third := enter(t.Context(), gate, 1), enter(t.Context(), gate, 1), enter(t.Context(), gate, 1)
		first.pass.Leave(10)
		first.pass.Leave(10)
		synctest.Sleep(time.Hour) // there is no timeout
		if second.pass == nil || !third.at.IsZero() {
			t.Errorf("second %+v, third %+v; want one running and one waiting", second, third)
		}
	})
}

func TestAWaitTimesOut(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		gate, start := newGate(dispatch.Limits{MaxOpen: 1, QueueSize: 1, QueueTimeout: 5 * time.Second}), time.Now()
		enter(t.Context(), gate, 1)
		c := enter(t.Context(), gate, 1)
		synctest.Sleep(time.Minute)
		if !errors.Is(c.err, dispatch.ErrQueueTimeout) || c.at.Sub(start) != 5*time.Second || gate.Queued() != 0 {
			t.Errorf("%v after %v, with %d queued", c.err, c.at.Sub(start), gate.Queued())
		}
	})
}

func TestADisplacedRequestIsToldAtOnce(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		gate := newGate(dispatch.Limits{MaxOpen: 1, QueueSize: 2})
		enter(t.Context(), gate, 1)
		older, newer, other := enter(t.Context(), gate, 1), enter(t.Context(), gate, 1), enter(t.Context(), gate, 2)
		if !older.at.IsZero() || !errors.Is(newer.err, dispatch.ErrQueueFull) || !other.at.IsZero() {
			t.Errorf("older %+v, newer %+v, other %+v", older, newer, other)
		}
	})
}

func TestStartsKeepToTheRate(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		gate := newGate(dispatch.Limits{RequestsPerSecond: 2, QueueSize: 3})
		for range 2 {
			start := time.Now()
			var calls []*call
			for range 5 {
				calls = append(calls, enter(t.Context(), gate, 1))
			}
			synctest.Sleep(time.Hour)
			for i, want := range []float64{0, 0, 0.5, 1, 1.5} {
				if got := calls[i].at.Sub(start).Seconds(); got != want || calls[i].err != nil {
					t.Errorf("call %d: %v after %v s, want a start after %v s", i, calls[i].err, got, want)
				}
			}
		}
	})
}

func TestWithoutLimitsAllAreAdmitted(t *testing.T) {
	gate := newGate(dispatch.Limits{})
	for range 1000 {
		if _, err := gate.Enter(t.Context(), 1); err != nil {
			t.Fatal(err)
		}
	}
}

// All times are whole milliseconds, so that cancels, timeouts and starts collide.
func TestRacesLoseNoPlace(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		const places = 3
		gate := newGate(dispatch.Limits{MaxOpen: places, RequestsPerSecond: 1000, QueueSize: 8, QueueTimeout: 3 * time.Millisecond})
		var open atomic.Int64
		var wg sync.WaitGroup
		for seed := range uint64(16) {
			wg.Go(func() {
				random := rand.New(rand.NewPCG(seed, 0))
				moment := func() time.Duration { return time.Duration(random.IntN(5)) * time.Millisecond }
				for range 200 {
					ctx, cancel := context.WithTimeout(t.Context(), moment())
					if pass, err := gate.Enter(ctx, seed%4); err == nil {
						if n := open.Add(1); n > places {
							t.Errorf("%d open", n)
						}
						time.Sleep(moment())
						open.Add(-1)
						pass.Leave(10)
					}
					cancel()
					time.Sleep(moment())
				}
			})
		}
		wg.Wait()
		time.Sleep(time.Second)
		for i := range places {
			if c := enter(t.Context(), gate, 1); c.pass == nil {
				t.Fatalf("place %d was lost: %+v", i, c)
			}
		}
	})
}
