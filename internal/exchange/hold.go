package exchange

import (
	"cmp"
	"time"

	"github.com/warmpath/warmpath/internal/dispatch"
	"github.com/warmpath/warmpath/internal/observe/record"
)

// Hints is what a request's headers say about holding it.
type Hints struct {
	// These are as in a scheduler.Request.
	SLO         dispatch.SLO
	Session     uint64
	SessionEnds bool
	// MaxHold counts from the request's arrival. MaxSilentHold applies instead to one that gets no keep-alives.
	MaxHold, MaxSilentHold time.Duration
}

// holding is a call's time at the gates.
type holding struct {
	// since is zero until it is held.
	since time.Time
	// earlier is its hold before it last returned to the gates. The pool's lock guards it.
	earlier record.Hold
}

func (c *Call) applyHints() {
	hints, t := &c.arrival.Hints, &c.ticket
	t.SLO, t.Session, t.SessionEnds = hints.SLO, hints.Session, hints.SessionEnds
	t.Class = c.policy.ClassOf(c.arrival.Class, c.request.Directions.ServiceTier)
	c.Record.Class, t.UnreadTokens, t.Background = t.Class, c.unreadTokens(), c.request.Directions.Background
	c.running.bulk.Store(t.Class == record.ClassBulk)
	c.ChargeTenant()
	t.SendBy = c.Record.Arrived.Add(hints.MaxSilentHold)
	if c.keptAliveWhileHeld() {
		t.SendBy = c.Record.Arrived.Add(hints.MaxHold)
	}
}

// keptAliveWhileHeld is false for a stream that the gates may refuse, since a keep-alive would commit a 200.
func (c *Call) keptAliveWhileHeld() bool {
	gates := &c.arrival.Settings.Holding
	return c.request.Stream && (!gates.RefuseLate || c.ticket.Class == record.ClassBulk || cmp.Or(c.ticket.SLO.FirstToken, gates.SLO.FirstToken) == 0)
}

func (c *Call) noteHold(decision dispatch.Decision) {
	c.Record.Hold = c.holding.with(decision.Hold)
	if c.holding.since.IsZero() && (decision.Status == dispatch.Held || decision.Hold.Duration > 0) {
		c.holding.since = time.Now().Add(-decision.Hold.Duration)
		c.arrival.OnHeld()
	}
}

// with adds the latest hold to the earlier one.
func (h *holding) with(latest record.Hold) record.Hold {
	if h.earlier.Duration > latest.Duration {
		latest.Reason = h.earlier.Reason
	}
	latest.Duration += h.earlier.Duration
	return latest
}

// HoldSoFar may be called from any goroutine, after Arrival.OnHeld.
func (c *Call) HoldSoFar() (hold record.Hold, ongoing bool) {
	c.do(func(d *dispatch.Dispatcher, now time.Time) {
		decision := d.Decision(&c.ticket.Request)
		hold, ongoing = c.holding.with(decision.Hold), decision.Status == dispatch.Held
		if ongoing {
			hold.Duration = now.Sub(c.holding.since) // the decision's is as old as its last review
		}
	})
	return hold, ongoing
}

// returnToGates makes the next Submit a first one again, for a request that was held for workers that no longer serve
// its model. Otherwise all such requests would reach their new workers at once. Its time held still counts towards its bound.
func (c *Call) returnToGates() {
	c.do(func(d *dispatch.Dispatcher, now time.Time) {
		r := &c.ticket.Request
		d.Close(now, r, 0)
		c.holding.earlier = c.Record.Hold
		*r = dispatch.Request{
			Request: r.Request, Constraints: r.Constraints, FairnessKey: r.FairnessKey, Fingerprint: r.Fingerprint,
			SendBy: r.SendBy, HeldSince: c.holding.since, Owner: r.Owner,
		}
	})
}
