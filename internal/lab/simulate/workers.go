package simulate

import (
	"fmt"
	"time"

	"github.com/warmpath/warmpath/internal/dispatch"
	"github.com/warmpath/warmpath/internal/dispatch/scheduler"
	"github.com/warmpath/warmpath/internal/engine"
	"github.com/warmpath/warmpath/internal/lab/enginemodel"
)

type worker struct {
	id     int
	name   string
	engine *enginemodel.Engine
	clock  time.Duration // the engine's

	flushing bool
	held     []*call // until the flush

	unpublished   batch
	publishedStep int // the engine's decode steps at its last batch
	evictedTokens int // counted only while changes are listened to
	report        engine.Load
}

func (s *simulation) newWorker(id int) (worker, error) {
	model, err := enginemodel.New(s.fleet.modelOf(id))
	return worker{id: id, name: fmt.Sprintf("worker-%d", id+1), engine: model}, err
}

func (s *simulation) startWorkers() (err error) {
	for i := range s.workers {
		if s.workers[i], err = s.newWorker(i); err != nil {
			return err
		}
	}
	if s.fleet.Events {
		s.listenToCaches()
	}
	if flush := s.fleet.Flush; flush.At > 0 {
		s.after(flush.At, func() {
			s.workers[flush.Worker].flushing = true
			s.advance(flush.Worker)
			s.setAlarm(flush.Worker)
		})
	}
	return nil
}

// submit needs an engine that is in the present, and leaves its alarm to the caller.
func (s *simulation) submit(w *worker, c *call) {
	if w.flushing {
		w.held = append(w.held, c)
		return
	}
	c.result.Err = w.engine.Submit(&c.request)
	if c.result.Err != nil {
		// Any worker would refuse it, so it does not compare this one with its peers.
		s.end(c, dispatch.Outcome{Result: scheduler.Refused})
	}
}

// advance brings a worker's engine to the present.
func (s *simulation) advance(id int) {
	w := &s.workers[id]
	end, _ := w.engine.NextWithin(0)
	prefilled := w.engine.Prefilling() && end <= s.now
	w.clock = s.now
	s.events = w.engine.Advance(s.now, s.events[:0])
	for _, event := range s.events {
		if c := event.Request.Tag.(*call); event.Kind == enginemodel.Finished {
			s.finish(c)
		} else {
			s.firstToken(c)
		}
	}
	flushed := w.flushing && w.engine.Flush()
	if s.fleet.Events {
		s.publishIfDue(w, prefilled)
	}
	// SGLang's report is frozen during a prefill batch.
	if s.fleet.LoadReports && (prefilled || !w.engine.Prefilling()) {
		load := w.engine.Load()
		w.report = engine.Load{Requests: load.Running + load.Waiting, RunningTokens: load.UsedTokens, QueuedTokens: load.QueuedTokens}
	}
	if flushed {
		w.flushing = false
		for _, c := range w.held {
			s.submit(w, c)
		}
		w.held = nil
	}
}

func (s *simulation) setAlarm(id int) {
	w := &s.workers[id]
	at, busy := w.engine.Next()
	switch {
	case !busy:
		at = never
	case s.fleet.Events:
		at, _ = w.engine.NextWithin(w.stepsToNextBatch())
	}
	s.alarms.set(id, at)
}
