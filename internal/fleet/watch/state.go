package watch

import (
	"cmp"
	"time"

	"github.com/warmpath/warmpath/internal/engine"
)

// A transition changes a copy of the state.
type transition func(*engine.State)

func joined(s *engine.State) { s.Up, s.Joins, s.Unreachable, s.Cause = true, s.Joins+1, false, nil }

// recovered follows probes that pass again.
func recovered(s *engine.State) {
	if !s.Unreachable {
		s.Up, s.Cause = true, nil
	}
}

// down takes the pause before the worker is asked again.
func down(cause error, pause time.Duration) transition {
	return func(s *engine.State) { s.Up, s.Cause, s.NextCheck = false, cause, time.Now().Add(pause) }
}

func unreachable(cause error) transition {
	return func(s *engine.State) { s.Up, s.Unreachable, s.Cause = false, true, cause }
}

// described takes over info.
func described(info *engine.Info) transition {
	return func(s *engine.State) {
		earlier := s.Info
		if earlier == nil {
			earlier = new(engine.Info)
		}
		// A slow or failed reading leaves out names.
		if len(info.Models) == 0 || info.Unlisted && len(earlier.Models) > 0 && info.Models[0] == earlier.Models[0] {
			info.Models, info.Adapters = earlier.Models, earlier.Adapters
		}
		if hasRestarted(s, earlier, info) {
			s.Incarnation, s.Info = s.Incarnation+1, info
			return
		}
		if differ(info.ModelPath, earlier.ModelPath) || differ(info.WeightVersion, earlier.WeightVersion) {
			s.Weights++
		}
		info.StartTime = cmp.Or(info.StartTime, earlier.StartTime)
		s.Info = info
	}
}

// hasRestarted reports whether info comes from another process than earlier did.
func hasRestarted(s *engine.State, earlier, info *engine.Info) bool {
	switch {
	case provesRestart(earlier, info):
		return true
	case info.StartTime != "" && earlier.StartTime != "":
		return false
	}
	// Older releases give no start time, and a seed can be fixed, so go by what happened in
	// between. Behind a proxy no connection is refused, but a new model still shows.
	renamed := len(earlier.Models) > 0 && info.Models[0] != earlier.Models[0]
	return s.Unreachable || !s.Up && renamed
}

func provesRestart(earlier, info *engine.Info) bool {
	return differ(info.Engine, earlier.Engine) || differ(info.Seed, earlier.Seed) || differ(info.StartTime, earlier.StartTime)
}

func differ(now, then string) bool { return now != "" && then != "" && now != then }

func (w *Watcher) current() engine.State {
	w.mu.Lock()
	defer w.mu.Unlock()
	return w.state
}

func (w *Watcher) publish(next transition) { w.options.Publish(w.change(next)) }

func (w *Watcher) change(next transition) engine.State {
	w.mu.Lock()
	defer w.mu.Unlock()
	earlier := w.state
	next(&w.state)
	w.log(earlier, w.state)
	return w.state
}

func (w *Watcher) log(earlier, s engine.State) {
	logger, url := w.options.Logger, w.server.URL
	switch {
	case earlier.Info != nil && provesRestart(earlier.Info, s.Info):
		logger.Info("worker restarted; its cache is empty", "worker", url)
	case s.Weights != earlier.Weights:
		logger.Info("worker has new weights, which empty its cache", "worker", url)
	case s.Up == earlier.Up:
	case !s.Up:
		logger.Warn("worker is unhealthy", "worker", url, "error", s.Cause)
	case s.Info.Withheld != nil:
		logger.Warn("worker is healthy but gives no metadata; its cache size is assumed, and its ranks are not known", "worker", url, "error", s.Info.Withheld)
	default:
		logger.Info("worker is healthy", "worker", url, "engine", s.Info.Engine, "version", s.Info.Version, "capacity_tokens", s.Info.CapacityTokens)
	}
}
