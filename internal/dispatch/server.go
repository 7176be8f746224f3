package dispatch

import (
	"cmp"
	"errors"
	"time"

	"github.com/warmpath/warmpath/health"
	"github.com/warmpath/warmpath/internal/dispatch/scheduler"
	"github.com/warmpath/warmpath/internal/engine"
)

// recheckInterval keeps one client's requests from having a fleet's metadata read all the time.
const recheckInterval = 5 * time.Second

// noInfo stands in for the metadata of a server that has not answered.
var noInfo = new(engine.Info)

// A Server is the process behind a URL. Its data-parallel ranks are its workers.
type Server struct {
	URL string
	// Owner is for the caller, to find its own state from a Lease or a Notice.
	Owner any

	state engine.State
	// info is the state's, or noInfo.
	info *engine.Info
	// modelName is empty while it is not known.
	modelName string
	labels    map[string]string
	cordoned  bool
	// paused is why it cannot generate for now.
	paused string
	// workers has those that are assigned, then those that drain. It is replaced, never changed.
	workers []*Worker
	// tokensDiffer is why its token ids are not the router's, which makes its cache events useless.
	tokensDiffer string
	rechecked    time.Time

	liveness
	reporting
	windows []*openWindow
}

// NewServer returns a server that is down and has no workers. The probe's options must have their defaults filled in.
func NewServer(url string, owner any, probing health.ProbeOptions) *Server {
	return &Server{URL: url, Owner: owner, info: noInfo, liveness: liveness{limits: silenceLimitsOf(probing), unprobed: probing.Disabled}}
}

// SetState takes what package watch has found.
func (d *Dispatcher) SetState(now time.Time, s *Server, state engine.State) {
	earlier := s.state
	if earlier.Unreachable && !state.Unreachable && state.Joins == earlier.Joins {
		// The watcher has yet to hear of a connection that was refused here.
		state.Up, state.Unreachable, state.Cause = false, true, earlier.Cause
	}
	s.state, s.info = state, cmp.Or(state.Info, noInfo)
	if state.Cause != nil && (!errors.Is(state.Cause, earlier.Cause) || !state.NextCheck.Equal(earlier.NextCheck)) {
		s.noteError(now, state.Cause.Error())
	}
	if state.Up && !earlier.Up {
		d.unpark(now)
	}
	restarted := state.Incarnation != earlier.Incarnation
	if restarted {
		s.reportsHits, s.countedForms = false, nil
	}
	for _, w := range s.workers {
		if restarted {
			w.scheduler.Restart(now, w.id)
			w.refusing = nil
		} else if state.Weights != earlier.Weights {
			d.NoteFlushed(w)
		}
		if !state.Up {
			w.scheduler.Unreserve(w.id)
		}
		if restarted || earlier.Unreachable && !state.Unreachable {
			d.resetBreaker(w)
		}
		if state.Info != earlier.Info {
			d.applyInfo(w)
		}
	}
}

func (d *Dispatcher) applyInfo(w *Worker) {
	info, ranks := w.Server.info, max(1, w.Ranks)
	w.loadUnreadable = info.LoadUnreadable
	w.scheduler.SetCapacity(w.id, info.CapacityTokens/ranks)
	w.scheduler.SetHostCapacity(w.id, info.HostTokens/ranks)
	w.scheduler.SetPageTokens(w.id, info.PageTokens)
	w.scheduler.SetPromptLimit(w.id, info.PromptLimit)
	w.scheduler.SetCacheDisabled(w.id, info.CacheDisabled)
	if info.OmitsHits() && !info.GivesCacheDetails {
		d.noteUnreportedHits(w)
	}
}

// SetModelName names the model that the server serves. Empty is not known.
func (d *Dispatcher) SetModelName(s *Server, name string) { s.modelName = name }

// SetLabels gives the server the labels that Constraints select by. The map must not change afterwards.
func (d *Dispatcher) SetLabels(s *Server, labels map[string]string) { s.labels = labels }

// SetCordoned keeps from the server all requests but those whose state it has, or lets them back. Its index and load stay.
func (d *Dispatcher) SetCordoned(s *Server, cordoned bool) { s.cordoned = cordoned }

// Workers returns the server's assigned workers, then those that drain. The slice may be kept, but not changed.
func (d *Dispatcher) Workers(s *Server) []*Worker { return s.workers }

// Recheck asks for a server's metadata to be read again, because of a refusal. It
// reports false, and does nothing, if another refusal has lately had that effect.
func (d *Dispatcher) Recheck(now time.Time, s *Server) bool {
	if now.Sub(s.rechecked) < recheckInterval {
		return false
	}
	s.rechecked = now
	d.notify(Outdated{s})
	return true
}

// ReportLoad takes the server's own account of its load, which is empty if it could not be
// read. It reports whether the model has lately had requests that this router does not know of.
func (d *Dispatcher) ReportLoad(now time.Time, s *Server, report engine.LoadReport) (others bool) {
	for _, w := range s.workers {
		load, known := report.ByRank[w.Rank]
		if w.Ranks <= 1 {
			load, known = report.Sum(), len(report.ByRank) > 0
		}
		w.loadUnreadable = !known
		if known && !w.draining {
			reported := scheduler.Report{Requests: load.Requests, RunningTokens: load.RunningTokens, QueuedTokens: load.QueuedTokens}
			others = w.scheduler.ReportLoad(now, w.id, reported) || others
		}
	}
	return others
}
