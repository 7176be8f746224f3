package pool

import (
	"time"

	"github.com/warmpath/warmpath/internal/dispatch/scheduler"
)

// A Journal hears of this router's own leases and flushes, to tell other
// routers. It is called under a pool's lock, so it must not block or call the pool.
type Journal interface {
	Placed(*Lease, scheduler.Request)
	FirstToken(*Lease)
	Finished(*Lease, scheduler.Outcome)
	Flushed(*Worker)
}

// A Mirrored is another router's lease. It counts as load and fills the index
// as one's own would, but says nothing of the worker's health and holds up no drain.
type Mirrored struct {
	worker *Worker
	placed *scheduler.Lease
}

// Mirror notes that another router has sent the worker a request. It returns
// nil if the worker has left. FirstToken and Finish of a nil Mirrored do nothing.
func (w *Worker) Mirror(request scheduler.Request) *Mirrored {
	return w.mirror(request.Stream, func(now time.Time) *scheduler.Lease { return w.scheduler.Mirror(now, w.id, request) })
}

// MirrorLoad is Mirror for a request whose prompt is not known.
func (w *Worker) MirrorLoad(promptTokens, matchedTokens int, stream bool) *Mirrored {
	return w.mirror(stream, func(now time.Time) *scheduler.Lease {
		return w.scheduler.MirrorLoad(now, w.id, promptTokens, matchedTokens, stream)
	})
}

func (w *Worker) mirror(stream bool, place func(time.Time) *scheduler.Lease) *Mirrored {
	w.pool.mu.Lock()
	defer w.pool.mu.Unlock()
	now := time.Now()
	if placed := place(now); placed != nil {
		w.prefilling[placed] = pendingPrefill{now, stream}
		return &Mirrored{w, placed}
	}
	return nil
}

// Worker returns the worker whose load it adds to.
func (m *Mirrored) Worker() *Worker { return m.worker }

// FirstToken says that the worker has finished the prefill.
func (m *Mirrored) FirstToken() {
	if m == nil {
		return
	}
	m.worker.pool.mu.Lock()
	defer m.worker.pool.mu.Unlock()
	delete(m.worker.prefilling, m.placed)
	m.worker.scheduler.FirstToken(time.Now(), m.placed)
}

// Finish ends the lease. Only the first call has any effect.
func (m *Mirrored) Finish(outcome scheduler.Outcome) {
	if m == nil {
		return
	}
	m.worker.pool.mu.Lock()
	defer m.worker.pool.mu.Unlock()
	delete(m.worker.prefilling, m.placed)
	m.worker.scheduler.Finish(time.Now(), m.placed, outcome)
	m.worker.noteIndexChanges()
}

// MirrorFlush notes that another router has found the worker's cache emptied.
func (w *Worker) MirrorFlush() {
	w.pool.mu.Lock()
	defer w.pool.mu.Unlock()
	w.scheduler.Flush(w.id)
}

// ExportIndex returns the worker's part of the index, for another router's ImportIndex.
func (w *Worker) ExportIndex() []byte {
	w.pool.mu.Lock()
	defer w.pool.mu.Unlock()
	return w.scheduler.Export(w.id)
}

// ImportIndex adds what another router knows of the worker's cache. Call it
// once the worker is healthy: until then its capacity is not known.
func (w *Worker) ImportIndex(exported []byte) error {
	w.pool.mu.Lock()
	defer w.pool.mu.Unlock()
	return w.scheduler.Import(w.id, exported)
}

// ReportLoad passes on the worker's own account of its load, and reports
// whether that shows requests which this router does not know of.
func (w *Worker) ReportLoad(report scheduler.Report) (others bool) {
	w.pool.mu.Lock()
	defer w.pool.mu.Unlock()
	return w.scheduler.ReportLoad(time.Now(), w.id, report)
}
