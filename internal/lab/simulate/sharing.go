package simulate

import (
	"fmt"
	"maps"
	"slices"
	"time"

	"github.com/warmpath/warmpath/internal/dispatch/scheduler"
)

const (
	// From one router, through NATS, to the others.
	shareDelay = 2 * time.Millisecond

	// From a router's start until it has its peers' state.
	handoverDelay = time.Second
)

// A mirror is another router's copy of a call's lease.
type mirror struct {
	router *router
	lease  *scheduler.Lease
}

func (s *simulation) sharing() bool { return s.fleet.ShareLeases && len(s.routers) > 1 }

func (s *simulation) sharePlacement(c *call, request scheduler.Request) {
	if !s.sharing() {
		return
	}
	s.after(shareDelay, func() {
		if c.router.gone {
			return
		}
		s.mirrored[c.number] = c
		for _, r := range s.routers {
			if r != c.router {
				c.mirrors = append(c.mirrors, mirror{r, r.Mirror(epoch.Add(s.now), c.lease.Worker, request)})
			}
		}
	})
}

func (s *simulation) shareFirstToken(c *call) {
	if !s.sharing() {
		return
	}
	s.after(shareDelay, func() {
		for _, m := range c.mirrors {
			m.router.FirstToken(epoch.Add(s.now), m.lease)
		}
	})
}

func (s *simulation) shareEnd(c *call, outcome scheduler.Outcome) {
	if s.sharing() {
		s.after(shareDelay, func() { s.endMirrors(c, outcome) })
	}
}

func (s *simulation) endMirrors(c *call, outcome scheduler.Outcome) {
	for _, m := range c.mirrors {
		m.router.Finish(epoch.Add(s.now), m.lease, outcome)
	}
	c.mirrors = nil
	delete(s.mirrored, c.number)
}

func (s *simulation) abandonLeases(owner *router) {
	for _, number := range slices.Sorted(maps.Keys(s.mirrored)) {
		if c := s.mirrored[number]; c.router == owner {
			s.endMirrors(c, scheduler.Outcome{Result: scheduler.Abandoned})
		}
	}
}

// handOver gives a new router a peer's index, and the load of the leases that
// were placed before it listened.
func (s *simulation) handOver(peer, fresh *router) {
	for i := range s.workers {
		w := &s.workers[i]
		if err := fresh.Import(w.id, peer.Export(w.id)); err != nil {
			s.fail(fmt.Errorf("handing over the index of %s: %w", w.name, err))
			return
		}
	}
	now := epoch.Add(s.now)
	for _, number := range slices.Sorted(maps.Keys(s.mirrored)) {
		c := s.mirrored[number]
		if c.router == fresh || slices.ContainsFunc(c.mirrors, func(m mirror) bool { return m.router == fresh }) {
			continue
		}
		lease := fresh.MirrorLoad(now, c.lease.Worker, c.lease.PromptTokens, c.lease.MatchedTokens, s.fleet.Stream)
		c.mirrors = append(c.mirrors, mirror{fresh, lease})
		if s.fleet.Stream && c.result.FirstToken > 0 {
			fresh.FirstToken(now, lease)
		}
	}
}
