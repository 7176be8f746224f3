package pool

import (
	"sync"
	"sync/atomic"
	"time"

	"github.com/warmpath/warmpath/internal/engine"
	"github.com/warmpath/warmpath/internal/relay"
)

// A Server is the process behind a URL. Its ranks share it.
type Server struct {
	Target *relay.Target
	Engine engine.Engine
	// Client returns the URL, with the key and certificates now in force.
	Client func() engine.Endpoint
	// Doubts has room for one signal, which wakes whoever watches the server.
	Doubts  chan struct{}
	Replies ReplyCounts

	// open counts its leases, and demands the times that it was given cause to show life.
	open     atomic.Int64
	demands  atomic.Uint64
	lastLife atomic.Pointer[time.Time]
	stall    atomic.Pointer[Stall]

	mu        sync.Mutex
	suspects  []*suspect
	rechecked time.Time
}

// Doubt asks for the server to be looked at again.
func (s *Server) Doubt() {
	select {
	case s.Doubts <- struct{}{}:
	default:
	}
}

// recheckInterval keeps one client's requests from having a fleet's metadata read all the time.
const recheckInterval = 5 * time.Second

// Recheck is Doubt for a refusal. It reports false, and does nothing, if one has lately had that effect.
func (s *Server) Recheck() bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	if time.Since(s.rechecked) < recheckInterval {
		return false
	}
	s.rechecked = time.Now()
	s.Doubt()
	return true
}

// Demand says whether the server has requests, and gives a number that grows
// with each new one and whenever a silent peer is to be compared with it.
func (s *Server) Demand() (busy bool, demands uint64) { return s.open.Load() > 0, s.demands.Load() }

// NoteLife says that the engine has produced output or passed a probe.
func (s *Server) NoteLife(now time.Time) {
	s.lastLife.Store(&now)
	if stall := s.Stall(); stall != nil {
		stall.passed.Store(true)
	}
}

// LastLife returns the time of the latest NoteLife, or zero.
func (s *Server) LastLife() time.Time {
	if at := s.lastLife.Load(); at != nil {
		return *at
	}
	return time.Time{}
}
