package simulate

import (
	"time"

	"github.com/warmpath/warmpath/internal/dispatch/scheduler"
	"github.com/warmpath/warmpath/internal/lab/enginemodel"
	"github.com/warmpath/warmpath/prefixindex"
)

const (
	// SGLang sends its cache events after a prefill batch, when it is idle, and
	// otherwise once in this many decode steps.
	stepsPerBatch = 40

	// From a worker's scheduler to a router's. The reply is there sooner.
	eventDelay = 2 * time.Millisecond
)

// batch is cache events, as the router's reader of them would translate them.
type batch struct {
	cleared bool // before the blocks
	blocks  []scheduler.Block
}

func (s *simulation) listenToCaches() {
	for i := range s.workers {
		w := &s.workers[i]
		w.engine.OnCacheChange(func(change *enginemodel.CacheChange) {
			if change.Kind == enginemodel.Removed {
				w.evictedTokens += change.To - change.From
			}
			if s.fleet.Events {
				w.unpublished.add(change, &s.hasher)
			}
		})
	}
}

// add takes the blocks whose last token the change holds.
func (b *batch) add(change *enginemodel.CacheChange, hasher *blockHasher) {
	const block = prefixindex.BlockTokens
	var tiers scheduler.Tiers
	switch change.Kind {
	case enginemodel.Cleared:
		*b = batch{cleared: true}
	case enginemodel.Stored:
		tiers = scheduler.OnDevice
	case enginemodel.Removed:
	}
	firstEnd := (change.From/block + 1) * block
	if firstEnd > change.To {
		return
	}
	path := hasher.prompt(change.Runs())
	for end := firstEnd; end <= change.To; end += block {
		b.blocks = append(b.blocks, scheduler.Block{Key: path.PrefixKey(end), Tiers: tiers})
	}
}

func (w *worker) stepsToNextBatch() int {
	return stepsPerBatch - w.engine.Totals().DecodeSteps%stepsPerBatch
}

func (s *simulation) publishIfDue(w *worker, prefilled bool) {
	_, busy := w.engine.Next()
	step := w.engine.Totals().DecodeSteps
	if busy && !prefilled && step/stepsPerBatch == w.publishedStep/stepsPerBatch {
		return
	}
	b := w.unpublished
	w.unpublished, w.publishedStep = batch{}, step
	if !b.cleared && len(b.blocks) == 0 {
		return
	}
	s.after(eventDelay, func() {
		for _, r := range s.routers {
			if b.cleared {
				r.NoteFlushed(r.workers[w.id])
				r.ResetEvents(r.workers[w.id], true)
			}
			r.Confirm(s.time(), r.workers[w.id], b.blocks)
		}
	})
}
