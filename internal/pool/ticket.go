package pool

import (
	"context"
	"time"

	"github.com/warmpath/warmpath/internal/base/wait"
	"github.com/warmpath/warmpath/internal/dispatch"
	"github.com/warmpath/warmpath/internal/observe/record"
)

// A Ticket is a request together with the means to wake and to interrupt it. One goroutine uses it.
type Ticket struct {
	dispatch.Request
	// Interrupt ends the attempt with a dispatch.Interruption. It must not block, and
	// is not called after the lease has been finished or detached.
	Interrupt func(cause error)

	decided wait.Signal
}

func ticketOf(r *dispatch.Request) *Ticket { return r.Owner.(*Ticket) }

// Submit asks for the request's next attempt. If the decision is to wait, call Await.
func (p *Pool) Submit(t *Ticket) dispatch.Decision {
	t.Owner = t
	return p.Get(func(d *dispatch.Dispatcher, now time.Time) dispatch.Decision {
		decision := d.Submit(now, &t.Request)
		if decision.Status.Waits() && t.decided == nil {
			t.decided = wait.NewSignal()
		}
		return decision
	})
}

// Await returns the next decision, which may be to wait on. If ctx ends first, it ends the wait and returns the cause too.
func (p *Pool) Await(ctx context.Context, t *Ticket) (dispatch.Decision, error) {
	select {
	case <-t.decided:
	case <-ctx.Done():
	}
	cause := context.Cause(ctx)
	return p.Get(func(d *dispatch.Dispatcher, now time.Time) dispatch.Decision {
		if cause != nil {
			return d.Cancel(now, &t.Request)
		}
		return d.Decision(&t.Request)
	}), cause
}

// QueueIsFull is the dispatcher's. Without limits it takes no lock.
func (p *Pool) QueueIsFull(client uint64, class record.Class) (full bool, retryAfter time.Duration) {
	if p.options.Limits.Enabled() {
		p.Do(func(d *dispatch.Dispatcher, now time.Time) { full, retryAfter = d.QueueIsFull(now, client, class) })
	}
	return full, retryAfter
}
