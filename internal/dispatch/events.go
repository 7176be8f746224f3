package dispatch

import (
	"cmp"
	"time"

	"github.com/warmpath/warmpath/internal/dispatch/scheduler"
	"github.com/warmpath/warmpath/internal/observe/record"
)

const (
	reasonNoEvents    = "the worker publishes no cache events"
	reasonUnconfirmed = "its cache events do not show the prompts that it has served: they have stopped, or its token ids are not the router's"

	// A learned capacity is worth a notice when it has moved by this factor.
	notableCapacityChange = 1.25
)

// events is the state of a worker's cache events.
type events struct {
	following bool
	// paused is why they are not followed. It is empty if there are none.
	paused      string
	eventCounts record.EventCounts

	// What the last notices said.
	inUse         bool
	capacityScale float64
}

// AnnounceFlush notes that this router has emptied the worker's cache, of which other routers need to be told.
func (d *Dispatcher) AnnounceFlush(w *Worker) {
	d.NoteFlushed(w)
	d.notify(Flushed{w})
}

// NoteFlushed notes that someone else has emptied the worker's cache.
func (d *Dispatcher) NoteFlushed(w *Worker) {
	w.scheduler.Flush(w.id)
	if w.Server.info.TellsFlushLate {
		d.ResetEvents(w, false)
	}
}

// ResetEvents forgets what events have confirmed. Complete says that the
// worker's cache is empty too, so that events from now on tell all of it.
// If not, estimates stand beside them until the cache has turned over.
func (d *Dispatcher) ResetEvents(w *Worker, complete bool) {
	w.scheduler.ResetEvents(w.id, complete)
	d.noteIndexChanges(w)
}

// SetEventPageTokens sets the length of the pages that the worker's events name. Zero is its own page size.
func (d *Dispatcher) SetEventPageTokens(w *Worker, tokens int) {
	w.scheduler.SetEventPageTokens(w.id, tokens)
}

// Confirm applies changes from the worker's events, in order. It keeps no slice.
func (d *Dispatcher) Confirm(now time.Time, w *Worker, blocks []scheduler.Block) {
	w.scheduler.Confirm(now, w.id, blocks)
	d.noteIndexChanges(w)
}

// FollowEvents takes matches from what events have confirmed, as long as they prove right.
func (d *Dispatcher) FollowEvents(w *Worker) {
	w.following, w.paused = true, ""
	d.updateFollowing(w)
}

// PauseEvents falls back to estimates, and keeps what has been confirmed. The
// reason is shown to the operator; "" means that the worker publishes none.
func (d *Dispatcher) PauseEvents(w *Worker, reason string) {
	if !w.inUse && reason != "" && reason != w.paused {
		d.notify(EventsChanged{Worker: w, Reason: reason})
	}
	w.following, w.paused = false, reason
	d.updateFollowing(w)
}

// SetTokensDiffer says why the server's token ids are not the router's. Empty means that they are.
func (d *Dispatcher) SetTokensDiffer(s *Server, cause string) {
	s.tokensDiffer = cause
	for _, w := range s.workers {
		d.updateFollowing(w)
	}
}

// CountEvents adds to the worker's counts.
func (d *Dispatcher) CountEvents(w *Worker, more record.EventCounts) {
	counts := &w.eventCounts
	counts.Batches, counts.Replayed = counts.Batches+more.Batches, counts.Replayed+more.Replayed
	counts.Gaps, counts.Corrupt = counts.Gaps+more.Gaps, counts.Corrupt+more.Corrupt
}

func (d *Dispatcher) updateFollowing(w *Worker) {
	w.scheduler.FollowEvents(w.id, w.following && w.Server.tokensDiffer == "")
	d.noteIndexChanges(w)
}

func (w *Worker) describeIndex() record.Index {
	state := w.scheduler.Indexing(w.id)
	index := record.Index{FromEvents: state.FromEvents, Expiries: state.Expiries, RendersOtherwise: w.Server.tokensDiffer, Events: w.eventCounts}
	switch {
	case !w.following:
		index.Reason = cmp.Or(w.paused, reasonNoEvents)
	case !state.FromEvents:
		index.Reason = cmp.Or(w.Server.tokensDiffer, reasonUnconfirmed)
	}
	return index
}

// noteIndexChanges gives notice of what the scheduler has concluded since the last call.
func (d *Dispatcher) noteIndexChanges(w *Worker) {
	state := w.scheduler.Indexing(w.id)
	if state.FromEvents != w.inUse {
		d.notify(EventsChanged{Worker: w, Reason: w.describeIndex().Reason, WereInUse: w.inUse})
		w.inUse = state.FromEvents
	}
	told := cmp.Or(w.capacityScale, 1)
	if scale := state.CapacityScale; scale > told*notableCapacityChange || scale > 0 && scale < told/notableCapacityChange {
		w.capacityScale = scale
		d.notify(CapacityLearned{w, w.scheduler.Load(w.id).CapacityTokens})
	}
}
