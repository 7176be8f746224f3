package pool

import (
	"slices"
	"time"
)

// A request that was on a worker when it died may have killed it, and would then
// kill the next at about the same point of its run. Suspects are placed so that
// those points do not coincide, and a second death then shows which is the cause.

// A Window is when a request would kill its worker, counted from its placement.
type Window struct {
	From, Until time.Duration
	// UntilToken closes it at the request's first token.
	UntilToken bool
}

// Suspicion is what placement needs to know of a request that may have killed a worker.
type Suspicion struct {
	// Request is the same for its copies.
	Request uint64
	// Window is zero for any other request. Workers on which it overlaps no other are preferred.
	Window Window
	// Insist makes that a rule, while there is more than one worker to wait for.
	Insist bool
	// Beside, if set, is a copy of the request, which this one joins so that they can kill only one worker.
	Beside *Lease
}

// A broken lease's window stays for the other requests that the same death has cut.
const brokenWindowTime = 2 * time.Second

// A suspect is an open window on a server. Its fields are under the server's lock.
type suspect struct {
	request     uint64
	from, until time.Time
	untilToken  bool
}

// windows reports whether the request's, and whether another's, is open at some time from from to until.
func (s *Server) windows(request uint64, from, until time.Time) (own, others bool) {
	s.mu.Lock()
	defer s.mu.Unlock()
	for _, open := range s.suspects {
		if !open.from.After(until) && open.until.After(from) {
			own, others = own || open.request == request, others || open.request != request
		}
	}
	return own, others
}

func (s *Suspicion) prefers(w *Worker, now time.Time) bool {
	if s.Beside != nil {
		return s.Beside.Leg(w) != nil
	}
	if s.Window == (Window{}) {
		return true
	}
	_, others := w.Server.windows(s.Request, now.Add(s.Window.From), now.Add(s.Window.Until))
	return !others
}

func (l *Lease) openWindow(now time.Time, s Suspicion) {
	l.suspect = &suspect{s.Request, now.Add(s.Window.From), now.Add(s.Window.Until), s.Window.UntilToken}
	server := l.Worker.Server
	server.mu.Lock()
	defer server.mu.Unlock()
	server.suspects = append(slices.DeleteFunc(server.suspects, func(s *suspect) bool { return s.until.Before(now) }), l.suspect)
}

// closeWindow ends the lease's window by then, if it has one.
func (l *Lease) closeWindow(by time.Time) {
	if l.suspect == nil {
		return
	}
	l.Worker.Server.mu.Lock()
	defer l.Worker.Server.mu.Unlock()
	if by.Before(l.suspect.until) {
		l.suspect.until = by
	}
}

// IsWatched reports whether the lease's window has yet to close.
func (l *Lease) IsWatched(now time.Time) bool {
	l.Worker.Server.mu.Lock()
	defer l.Worker.Server.mu.Unlock()
	return l.suspect != nil && l.suspect.until.After(now)
}

// IsOnlySuspect reports whether the request's windows, and no others, were open at that time.
func (s *Server) IsOnlySuspect(request uint64, at time.Time) bool {
	own, others := s.windows(request, at, at)
	return own && !others
}
