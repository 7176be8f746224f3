package dispatch

import (
	"fmt"
	"time"

	"github.com/warmpath/warmpath/internal/dispatch/scheduler"
	"github.com/warmpath/warmpath/internal/engine"
)

func describeRefusal(r *engine.Refusal) string {
	text := fmt.Sprintf("it answers %d to requests that other workers serve", r.Status)
	if r.Cause != "" {
		text += ": " + r.Cause
	}
	return text
}

// noteReply counts an attempt that its worker served, or turned away with nothing computed.
func (d *Dispatcher) noteReply(w *Worker, refused bool) {
	w.scheduler.NoteReply(w.id, refused)
	if w.refusing != nil && !w.scheduler.OftenRefuses(w.id) {
		w.refusing = nil
		d.notify(RefusingChanged{Worker: w})
	}
}

// IsOutlier reports whether the worker refuses so much more than an available peer that its refusals are not to be believed.
func (d *Dispatcher) IsOutlier(now time.Time, w *Worker) bool {
	return w.scheduler.IsOutlier(w.id, func(id scheduler.WorkerID) bool { return w.Model.byID[id].isAvailable(now) })
}

// NoteServedElsewhere says that a peer has served what this worker refused. It
// reports whether the worker is an outlier, and so is at fault.
func (d *Dispatcher) NoteServedElsewhere(now time.Time, w *Worker, refusal engine.Refusal) (outlier bool) {
	outlier = d.IsOutlier(now, w)
	if outlier || refusal.Cause != "" && w.scheduler.OftenRefuses(w.id) {
		if w.refusing == nil {
			d.notify(RefusingChanged{w, describeRefusal(&refusal)})
		}
		w.refusing = &refusal
	}
	return outlier
}

// NoteRefusedElsewhere says that a peer has refused the same request, which is then probably at fault.
func (d *Dispatcher) NoteRefusedElsewhere(w *Worker) { w.scheduler.Excuse(w.id) }

// IsIdle reports whether the worker has no request of this router's or another's.
func (d *Dispatcher) IsIdle(w *Worker) bool {
	load := w.scheduler.Load(w.id)
	return load.Open+load.OthersOpen == 0
}
