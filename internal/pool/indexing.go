package pool

import (
	"cmp"
	"time"

	"github.com/warmpath/warmpath/internal/dispatch/scheduler"
	"github.com/warmpath/warmpath/internal/observe/record"
)

const (
	reasonNoEvents    = "the worker publishes no cache events"
	reasonUnconfirmed = "its cache events do not show the prompts that it has served: they have stopped, or its token ids are not the router's"

	// A learned capacity is logged when it has moved by this factor.
	notableCapacityChange = 1.25
)

// indexing is how a worker's part of the index is kept.
type indexing struct {
	// paused is why the feed of events cannot be used. It is empty before the first news of one.
	paused           string
	following        bool
	rendersOtherwise string
	eventCounts      record.EventCounts
	onPrompt         func(salt string, ids []uint32)

	// What was last logged.
	fromEvents    bool
	capacityScale float64
}

// ResetEvents forgets what events have confirmed. Complete says that the
// worker's cache is empty too, so that events from now on tell all of it.
// If not, estimates stand beside them until the cache has turned over.
func (w *Worker) ResetEvents(complete bool) {
	w.changeIndexing(func() { w.scheduler.ResetEvents(w.id, complete) })
}

// Confirm applies changes from the worker's events, in order. It keeps no slice.
func (w *Worker) Confirm(blocks []scheduler.Block) {
	w.changeIndexing(func() { w.scheduler.Confirm(time.Now(), w.id, blocks) })
}

// FollowEvents takes matches from what events have confirmed, as long as they prove right.
func (w *Worker) FollowEvents() {
	w.changeIndexing(func() { w.following, w.paused = true, "" })
}

// PauseEvents falls back to estimates, and keeps what has been confirmed. The
// reason is shown to the operator; "" means that the worker publishes none.
func (w *Worker) PauseEvents(reason string) {
	w.changeIndexing(func() {
		if !w.fromEvents && reason != "" && reason != w.paused {
			w.pool.options.Logger.Info("a worker's cache events are not in use, so its cache is estimated", "worker", w.URL, "reason", reason)
		}
		w.following, w.paused = false, reason
	})
}

// SetRendersOtherwise says why the worker's token ids differ from the router's,
// which makes its events useless. Empty means that they do not.
func (w *Worker) SetRendersOtherwise(cause string) {
	w.changeIndexing(func() { w.rendersOtherwise = cause })
}

// CountEvents adds to the worker's counts.
func (w *Worker) CountEvents(more record.EventCounts) {
	w.pool.mu.Lock()
	defer w.pool.mu.Unlock()
	counts := &w.eventCounts
	counts.Batches, counts.Replayed = counts.Batches+more.Batches, counts.Replayed+more.Replayed
	counts.Gaps, counts.Corrupt = counts.Gaps+more.Gaps, counts.Corrupt+more.Corrupt
}

// SetPromptListener has the ids of this router's prompts for the worker passed
// on, where they were kept. The listener may keep them but not change them. It
// is called under the pool's lock, so it must not block or call the pool.
func (w *Worker) SetPromptListener(listener func(salt string, ids []uint32)) {
	w.pool.mu.Lock()
	defer w.pool.mu.Unlock()
	w.onPrompt = listener
}

func (w *Worker) changeIndexing(change func()) {
	w.pool.mu.Lock()
	defer w.pool.mu.Unlock()
	change()
	w.scheduler.FollowEvents(w.id, w.following && w.rendersOtherwise == "")
	w.noteIndexChanges()
}

func (w *Worker) describeIndex() record.Index {
	state := w.scheduler.Indexing(w.id)
	index := record.Index{FromEvents: state.FromEvents, Expiries: state.Expiries, RendersOtherwise: w.rendersOtherwise, Events: w.eventCounts}
	switch {
	case !w.following:
		index.Reason = cmp.Or(w.paused, reasonNoEvents)
	case !state.FromEvents:
		index.Reason = cmp.Or(w.rendersOtherwise, reasonUnconfirmed)
	}
	return index
}

// noteIndexChanges logs what the scheduler has concluded since the last call.
func (w *Worker) noteIndexChanges() {
	state, logger := w.scheduler.Indexing(w.id), w.pool.options.Logger
	switch {
	case state.FromEvents == w.fromEvents:
	case state.FromEvents:
		logger.Info("following a worker's cache events", "worker", w.URL)
	default:
		logger.Warn("a worker's cache events are no longer in use, so its cache is estimated", "worker", w.URL, "reason", w.describeIndex().Reason)
	}
	w.fromEvents = state.FromEvents

	logged := cmp.Or(w.capacityScale, 1)
	if scale := state.CapacityScale; scale > logged*notableCapacityChange || scale > 0 && scale < logged/notableCapacityChange {
		w.capacityScale = scale
		logger.Info("a worker's replies show another cache size than was assumed", "worker", w.URL, "capacity_tokens", w.scheduler.Load(w.id).CapacityTokens)
	}
}
