package pool

import (
	"cmp"
	"slices"
	"time"
)

// A request that was on a worker when it died may have killed it. Such suspects
// are kept apart, so that a second death shows which of them is the cause.

// Suspicion is how likely a request is to kill its worker.
type Suspicion uint8

const (
	// Clear is for a request that has seen no worker die.
	Clear Suspicion = iota
	// Weak prefers a worker that has no other suspect.
	Weak
	// Strong takes only a worker that has no other such request. It turns Weak
	// once the worker has survived the request's start.
	Strong
)

// A worker has survived a request's start at its first token, or when it shows
// life this long after the prefill should have ended.
const survivalTime = 2 * time.Second

// A suspect is a lease whose request is under suspicion. Its fields are under the server's lock.
type suspect struct {
	// strongUntil is zero once there has been a token, or if the suspicion was weak.
	strongUntil time.Time
	// brokeAt is set if the connection failed. The suspect then stays until the
	// worker shows life, for the other requests that the death has cut to see.
	brokeAt time.Time
	ended   bool
}

func (s *suspect) level(lastLife time.Time) Suspicion {
	switch {
	case s.ended, !s.brokeAt.IsZero() && lastLife.After(s.brokeAt.Add(survivalTime)):
		return Clear
	case lastLife.Before(s.strongUntil):
		return Strong
	}
	return Weak
}

// suspicion returns the strongest among the server's suspects, but for one.
func (s *Server) suspicion(except *suspect) (strongest Suspicion) {
	s.mu.Lock()
	defer s.mu.Unlock()
	life := s.LastLife()
	for _, other := range s.suspects {
		if other != except {
			strongest = max(strongest, other.level(life))
		}
	}
	return strongest
}

func (l *Lease) holdAsSuspect(suspicion Suspicion) {
	l.suspect = new(suspect)
	if suspicion == Strong {
		l.suspect.strongUntil = l.survivedAfter
	}
	l.changeSuspect(func(s *suspect) { l.Worker.Server.suspects = append(l.Worker.Server.suspects, s) })
}

// changeSuspect does nothing for a lease that is under no suspicion.
func (l *Lease) changeSuspect(change func(*suspect)) {
	if l.suspect == nil {
		return
	}
	server := l.Worker.Server
	server.mu.Lock()
	defer server.mu.Unlock()
	change(l.suspect)
	life := server.LastLife()
	server.suspects = slices.DeleteFunc(server.suspects, func(s *suspect) bool { return s.level(life) == Clear })
}

// Suspicion returns how the lease stands now.
func (l *Lease) Suspicion() Suspicion {
	if l.suspect == nil {
		return Clear
	}
	server := l.Worker.Server
	server.mu.Lock()
	defer server.mu.Unlock()
	return l.suspect.level(server.LastLife())
}

// CompareSuspicion is positive if the lease is under more suspicion than any
// other on its worker, and negative if another is under more.
func (l *Lease) CompareSuspicion() int {
	return cmp.Compare(l.Suspicion(), l.Worker.Server.suspicion(l.suspect))
}

// Survived reports whether the worker is known to have outlived the request's start.
func (l *Lease) Survived() bool {
	p := l.Worker.pool
	p.mu.Lock()
	defer p.mu.Unlock()
	return l.sawToken || l.Worker.Server.LastLife().After(l.survivedAfter)
}
