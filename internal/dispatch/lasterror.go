package dispatch

import (
	"time"

	"github.com/warmpath/warmpath/internal/observe/record"
)

// lastError is the latest thing that went wrong with a worker. Operators see it, and no decision depends on it.
type lastError struct {
	text string
	at   time.Time
}

func (w *Worker) noteError(now time.Time, text string) {
	w.lastError = lastError{record.ErrorText(text), now}
}

func (s *Server) noteError(now time.Time, text string) {
	for _, w := range s.workers {
		w.noteError(now, text)
	}
}

// retryAt is as in a record.Worker.
func (w *Worker) retryAt(now time.Time) time.Time {
	switch s := w.Server; {
	case w.draining:
	case !s.state.Up && s.state.NextCheck.After(now):
		return s.state.NextCheck
	case !s.state.Up, s.silence != heard:
		return now
	case !w.circuit.Allow(now):
		return w.circuit.PauseEnd()
	}
	return time.Time{}
}
