package dispatch

import (
	"time"

	"github.com/warmpath/warmpath/internal/dispatch/scheduler"
)

// A mirror is another router's lease. It counts as load and fills the index as one's
// own would, but says nothing of the worker's health and holds up no drain.

// Placement returns what other routers need in order to mirror the lease.
func (l *Lease) Placement() scheduler.Request {
	placed := l.Request.Request
	placed.Stream, placed.ClientKey, placed.SLO = l.Stream, 0, l.SLO
	return placed
}

// Mirror notes that another router has sent the worker a request. It returns nil if the worker has left.
func (d *Dispatcher) Mirror(now time.Time, w *Worker, request scheduler.Request) *Lease {
	return w.addMirror(now, w.scheduler.Mirror(now, w.id, request), request.Stream)
}

// MirrorLoad is Mirror for a request whose prompt is not known.
func (d *Dispatcher) MirrorLoad(now time.Time, w *Worker, promptTokens, matchedTokens int, stream bool) *Lease {
	return w.addMirror(now, w.scheduler.MirrorLoad(now, w.id, promptTokens, matchedTokens, stream), stream)
}

func (w *Worker) addMirror(now time.Time, placed *scheduler.Lease, stream bool) *Lease {
	if placed == nil {
		return nil
	}
	lease := w.addLease(now, placed, stream)
	lease.detached = true
	return lease
}

// FinishMirror is Finish for another router's lease.
func (d *Dispatcher) FinishMirror(now time.Time, l *Lease, outcome scheduler.Outcome) {
	d.release(now, l, outcome)
}

// ExportIndex returns the worker's part of the index, for another router's ImportIndex.
func (d *Dispatcher) ExportIndex(w *Worker) []byte { return w.scheduler.Export(w.id) }

// ImportIndex adds what another router knows of the worker's cache. Call it
// once the worker is up: until then its capacity is not known.
func (d *Dispatcher) ImportIndex(w *Worker, exported []byte) error {
	return w.scheduler.Import(w.id, exported)
}
