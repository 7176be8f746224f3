package fleet

import (
	"context"
	"maps"
	"slices"
	"sync"
	"time"

	"github.com/warmpath/warmpath/internal/base/wait"
	"github.com/warmpath/warmpath/internal/dispatch"
	"github.com/warmpath/warmpath/internal/engine"
	"github.com/warmpath/warmpath/internal/observe/record"
)

const (
	haltInterval, endedTimeout = time.Second, 5 * time.Second
	// A restart that comes to light this soon after a halt was before it. No engine starts so fast.
	restartLag = 10 * time.Second
	// For this long after a halt a pod may still be unready, and another router not have heard of its end.
	afterHalt = 30 * time.Second
)

// sourceHalted lists the pods that stay while they are halted. They fail their readiness probes then, and must still be continued.
const sourceHalted record.Source = "halted"

// A halt is what trainers have done to one worker.
type halt struct {
	engine.Halts
	// stamp orders the changes of Halts between routers, and setAt is when this router made or heard of the latest.
	stamp int64
	setAt time.Time
	// commands counts this router's that are running, and others has when each other router last said that it has some.
	commands int
	others   map[string]time.Time

	incarnation int
	asking      bool
	// applied is the state that the pool has, and activeAt when that last was not zero or was in doubt.
	applied  haltState
	activeAt time.Time
}

type haltState struct {
	engine.Halts
	busy, busyHere bool
}

func (h *halt) state() haltState {
	return haltState{h.Halts, h.commands > 0 || len(h.others) > 0, h.commands > 0}
}

// set makes a change that is later than any heard of, whatever the routers' clocks say.
func (h *halt) set(now time.Time, halts engine.Halts) {
	h.Halts, h.stamp, h.setAt, h.activeAt = halts, max(h.stamp+1, now.UnixNano()), now, now
}

func (s haltState) reason() string {
	switch {
	case s.Halts&engine.Released != 0:
		return "a trainer has released its memory, and has yet to resume it"
	case s.Halts&engine.Paused != 0:
		return "a trainer has paused it; POST /continue_generation ends that"
	case s.Halts != 0:
		return "a trainer has begun to update its weights, and not ended; POST /continue_generation serves them as they are"
	case s.busy:
		return "it is carrying out a trainer's command"
	}
	return ""
}

func (t *Trainer) haltOf(url string) *halt {
	if t.halts[url] == nil {
		t.halts[url] = &halt{others: make(map[string]time.Time)}
	}
	return t.halts[url]
}

// change makes changes to the halts, puts them in force as one, and tells the other routers of this one's.
func (t *Trainer) change(change func(now time.Time)) {
	t.mu.Lock()
	defer t.mu.Unlock()
	now := time.Now()
	change(now)
	t.tell(t.apply(now))
}

// apply returns the URLs whose state has changed.
func (t *Trainer) apply(now time.Time) (changed []string) {
	f := t.fleet
	f.mu.Lock()
	defer f.mu.Unlock()
	reasons, known, kept := make(map[*dispatch.Server]string), make(map[string]bool), make(map[string]bool)
	for _, m := range f.members {
		h := t.halts[m.url]
		if h == nil {
			continue
		}
		if h.Halts != 0 && h.incarnation != m.state.Incarnation && now.Sub(h.setAt) > restartLag {
			h.set(now, 0)
		}
		h.incarnation, known[m.url] = m.state.Incarnation, true
		state := h.state()
		if state != (haltState{}) || state != h.applied {
			h.activeAt = now
		}
		if state != h.applied {
			h.applied, changed = state, append(changed, m.url)
			m.watcher.Recheck() // for new weights, which would otherwise empty its index again later
		}
		reasons[m.server.Server], kept[m.url] = state.reason(), m.state.Up && now.Sub(h.activeAt) < afterHalt
		m.server.Paused.Store(state != haltState{})
	}
	maps.DeleteFunc(t.halts, func(url string, h *halt) bool { return !known[url] && h.commands == 0 })
	if len(reasons) > 0 {
		f.pool.Do(func(d *dispatch.Dispatcher, now time.Time) {
			for server, reason := range reasons {
				d.SetPaused(now, server, reason)
			}
		})
	}
	f.keepPods(kept)
	return changed
}

func (f *Fleet) keepPods(urls map[string]bool) {
	pods, earlier := f.listed[record.SourceKubernetes], f.listed[sourceHalted]
	var kept []Spec
	for _, spec := range slices.Concat(pods, earlier) {
		if urls[spec.URL] {
			kept = append(kept, spec)
			delete(urls, spec.URL)
		}
	}
	f.listed[sourceHalted] = kept
	if slices.ContainsFunc(earlier, func(spec Spec) bool { _, dropped := urls[spec.URL]; return dropped }) {
		f.list(record.SourceKubernetes, pods, 0)
	}
}

// Run finds the halts that have ended without a word to this router, and repeats the others to its peers, until ctx ends.
func (t *Trainer) Run(ctx context.Context) {
	var asking sync.WaitGroup
	defer asking.Wait()
	for wait.Sleep(ctx, haltInterval) == nil {
		t.mu.Lock()
		if now := time.Now(); len(t.halts) > 0 {
			t.forgetSilentRouters(now)
			t.apply(now)
			t.tell(t.active(now))
			for _, member := range t.fleet.Members() {
				if h := t.halts[member.URL]; h != nil && h.Halts != 0 && !h.state().busy && !h.asking {
					h.asking = true
					stamp := h.stamp
					asking.Go(func() { t.askIfEnded(ctx, member, h, stamp) })
				}
			}
		}
		t.mu.Unlock()
	}
}

func (t *Trainer) askIfEnded(ctx context.Context, member Member, h *halt, stamp int64) {
	var ended engine.Halts
	if training, able := member.Engine.(engine.Training); able {
		limited, cancel := context.WithTimeout(ctx, endedTimeout)
		defer cancel()
		ended, _ = training.Ended(limited, member.Endpoint) // without an answer none has
	}
	t.mu.Lock()
	defer t.mu.Unlock()
	h.asking = false
	if now := time.Now(); h.Halts&ended != 0 && h.stamp == stamp && !h.state().busy {
		t.fleet.options.Logger.Info("a worker has been continued without the router", "worker", member.URL)
		h.set(now, h.Halts&^ended)
		t.tell(t.apply(now))
	}
}
