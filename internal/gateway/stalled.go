package gateway

import (
	"cmp"
	"slices"
	"time"
)

const (
	// A request has stalled if it takes this long over its headers, or over progressBytes of its body.
	stallTime     = 2 * time.Second
	progressBytes = 16 << 10
	// Stalled requests are looked for this often at most, since that takes time linear in the connections.
	shedInterval = 100 * time.Millisecond
	// One round cuts this share of them.
	shedShare = 8
	// They take a moment to give their memory back.
	shedPause, shedPauses = 20 * time.Millisecond, 10
)

// noteProgress says that the connection's request has begun to arrive, or gone on arriving.
func (c *trackedConn) noteProgress() { c.progressAt.Store(int64(time.Since(c.server.started)) + 1) }

// noteArrival says that the router no longer waits for the client.
func (c *trackedConn) noteArrival() { c.progressAt.Store(0) }

// takeOrShed calls take until it succeeds, as long as cutting stalled requests, or the end of a reading, may make room for it.
// No client's name is needed, so one that changes its name, or shares it, locks nobody out.
func (s *server) takeOrShed(take func() bool) bool {
	for pauses := 0; !take(); pauses++ {
		if pauses == shedPauses || !s.shed() && !s.budget.HasReservations() {
			return false
		}
		time.Sleep(shedPause)
	}
	return true
}

// shed cuts the requests that have been stalled longest, and reports whether it has lately found any.
func (s *server) shed() bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	now := time.Since(s.started)
	if now < s.nextShed {
		return s.shedAny
	}
	type stalled struct {
		conn  *trackedConn
		since int64
	}
	var found []stalled
	for conn := range s.conns {
		if since := conn.progressAt.Load(); since > 0 && now-time.Duration(since) >= stallTime {
			found = append(found, stalled{conn, since})
		}
	}
	slices.SortFunc(found, func(a, b stalled) int { return cmp.Compare(a.since, b.since) })
	for _, oldest := range found[:(len(found)+shedShare-1)/shedShare] {
		oldest.conn.Cut()
	}
	s.nextShed, s.shedAny = now+shedInterval, len(found) > 0
	return s.shedAny
}
