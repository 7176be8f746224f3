package pool

import (
	"slices"
	"sync/atomic"
	"time"

	"github.com/warmpath/warmpath/internal/observe/record"
)

// Silence is how long a worker has owed a sign of life.
type Silence uint8

const (
	// Heard means for no longer than its work explains.
	Heard Silence = iota
	// Silent keeps new requests from the worker, while another is heard.
	Silent
	// Frozen means that it stayed silent while a peer showed life.
	Frozen
)

// maxWitnesses bounds the peers that are probed for the sake of a silent worker.
const maxWitnesses = 8

// SetSilence takes what the fleet has found.
func (w *Worker) SetSilence(silence Silence) {
	w.pool.mu.Lock()
	defer w.pool.mu.Unlock()
	if silence == w.silence {
		return
	}
	if w.silence == Heard {
		w.silentSince = time.Now()
		w.Server.stall.CompareAndSwap(nil, new(Stall))
	} else if silence == Heard {
		w.Server.stall.Store(nil)
	}
	w.silence = silence
	if logger := w.pool.options.Logger; silence == Heard {
		logger.Info("worker answers again", "worker", w.URL)
	} else {
		logger.Warn("worker is silent", "worker", w.URL, "reason", silenceReasons[silence])
	}
}

var silenceReasons = map[Silence]string{
	Silent: "it sends no output and answers no probe, so new requests avoid it",
	Frozen: "it is frozen: it sends no output and answers no probe while its peers do, so its requests were moved or ended",
}

// A Stall is one silence of a server.
type Stall struct{ passed atomic.Bool }

// HasPassed reports whether the engine went on by itself, as after compiling a kernel. One that died did not.
func (s *Stall) HasPassed() bool { return s.passed.Load() }

// Stall returns nil unless the server is silent.
func (s *Server) Stall() *Stall { return s.stall.Load() }

// IsSilentAlone reports whether the worker is silent, and a peer has shown life since it was found so.
func (w *Worker) IsSilentAlone() bool {
	w.pool.mu.Lock()
	defer w.pool.mu.Unlock()
	return w.silence != Heard &&
		slices.ContainsFunc(w.pool.groups[w.Role].workers, func(peer *Worker) bool { return peer.Server.LastLife().After(w.silentSince) })
}

const (
	// SlowestPrefillFactor is how many times its expected time a prefill may take.
	SlowestPrefillFactor = 4
	// It may also take this long for each token, since a pace that was measured
	// on short prompts understates a long one, and at first none has been.
	slowestPerToken, slowestPerTokenOnCPU = time.Millisecond, 50 * time.Millisecond
)

type pendingPrefill struct {
	placed time.Time
	stream bool
}

// LongestPrefill returns the most time that any request may need which has had no token from the worker yet.
func (w *Worker) LongestPrefill() (longest time.Duration) {
	w.pool.mu.Lock()
	defer w.pool.mu.Unlock()
	perToken := slowestPerToken
	if w.info.OnCPU {
		perToken = slowestPerTokenOnCPU
	}
	for lease, pending := range w.prefilling {
		fresh := lease.PromptTokens - lease.MatchedTokens
		needed := max(SlowestPrefillFactor*w.scheduler.PrefillTime(w.id, fresh), time.Duration(fresh)*perToken)
		// Without a stream no token shows that a prefill is over, but life after that time does.
		if pending.stream || w.Server.LastLife().Sub(pending.placed) < needed {
			longest = max(longest, needed)
		}
	}
	return longest
}

// AskForLife has a few of the role's available workers probed if they are quiet,
// and returns when any available one last showed life.
func (p *Pool) AskForLife(role record.Role) (latest time.Time) {
	p.mu.Lock()
	defer p.mu.Unlock()
	now, asked := time.Now(), 0
	var previous *Server
	for _, w := range p.groups[role].workers {
		if !w.isAvailable(now) || w.Server == previous {
			continue
		}
		previous = w.Server
		if asked < maxWitnesses {
			asked++
			w.Server.demands.Add(1)
		}
		if life := w.Server.LastLife(); life.After(latest) {
			latest = life
		}
	}
	return latest
}

// Interrupt ends the worker's attempts. Those that are tried again go to a
// worker that has shown life since aliveSince.
func (w *Worker) Interrupt(aliveSince time.Time) {
	w.pool.mu.Lock()
	defer w.pool.mu.Unlock()
	for lease := range w.leases {
		lease.interrupt(Interruption{w.Role, aliveSince})
	}
}

// An Interruption ends an attempt whose worker in that role is frozen.
type Interruption struct {
	Role       record.Role
	AliveSince time.Time
}

func (Interruption) Error() string { return "the worker has stopped answering" }
