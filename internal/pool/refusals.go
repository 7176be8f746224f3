package pool

import (
	"fmt"
	"time"

	"github.com/warmpath/warmpath/internal/dispatch/scheduler"
)

// A Refusal is a worker's error reply.
type Refusal struct {
	Status int
	// Cause is in the router's words. It is empty if it is not known.
	Cause string
}

func (r Refusal) describe() string {
	text := fmt.Sprintf("it answers %d to requests that other workers serve", r.Status)
	if r.Cause != "" {
		text += ": " + r.Cause
	}
	return text
}

// noteReply counts an attempt that its worker served, or turned away with nothing computed.
func (w *Worker) noteReply(refused bool) {
	w.scheduler.NoteReply(w.id, refused)
	if w.refusing != nil && !w.scheduler.OftenRefuses(w.id) {
		w.refusing = nil
		w.pool.options.Logger.Info("worker has stopped refusing", "worker", w.URL)
	}
}

// RefusesMoreThanPeers reports whether the worker refuses so much that a refusal is no longer to be believed.
func (w *Worker) RefusesMoreThanPeers() bool {
	w.pool.mu.Lock()
	defer w.pool.mu.Unlock()
	return w.isOutlier()
}

func (w *Worker) isOutlier() bool {
	now, peers := time.Now(), w.pool.byID
	return w.scheduler.IsOutlier(w.id, func(id scheduler.WorkerID) bool { return peers[id].isAvailable(now) })
}

// NoteServedElsewhere says that a peer has served what this worker refused. It
// reports whether the worker also refuses more than its peers, and so is at fault.
func (w *Worker) NoteServedElsewhere(refusal Refusal) (outlier bool) {
	w.pool.mu.Lock()
	defer w.pool.mu.Unlock()
	outlier = w.isOutlier()
	if outlier || refusal.Cause != "" && w.scheduler.OftenRefuses(w.id) {
		if w.refusing == nil {
			w.pool.options.Logger.Warn("worker refuses requests, so it gets fewer", "worker", w.URL, "reason", refusal.describe())
		}
		w.refusing = &refusal
	}
	return outlier
}

// NoteRefusedElsewhere says that a peer has refused it too.
func (w *Worker) NoteRefusedElsewhere() {
	w.pool.mu.Lock()
	defer w.pool.mu.Unlock()
	w.scheduler.Excuse(w.id)
}

// IsIdle reports whether the worker has no request of this router's or another's.
func (w *Worker) IsIdle() bool {
	w.pool.mu.Lock()
	defer w.pool.mu.Unlock()
	load := w.scheduler.Load(w.id)
	return load.Open+load.OthersOpen == 0
}
