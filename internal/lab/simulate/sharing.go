package simulate

import (
	"fmt"
	"maps"
	"slices"
	"time"

	"github.com/warmpath/warmpath/internal/dispatch"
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
	lease  *dispatch.Lease
}

func (s *simulation) sharing() bool { return s.fleet.ShareLeases && len(s.routers) > 1 }

func (s *simulation) sharePlacement(c *call) {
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
				c.mirrors = append(c.mirrors, mirror{r, r.Mirror(s.time(), r.workers[c.worker()], c.lease.Placement())})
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
			m.router.FirstToken(s.time(), m.lease)
		}
	})
}

func (s *simulation) shareEnd(c *call) {
	if s.sharing() {
		s.after(shareDelay, func() { s.endMirrors(c, c.lease.Settled) })
	}
}

func (s *simulation) endMirrors(c *call, outcome scheduler.Outcome) {
	for _, m := range c.mirrors {
		m.router.FinishMirror(s.time(), m.lease, outcome)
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
		if err := fresh.ImportIndex(fresh.workers[i], peer.ExportIndex(peer.workers[i])); err != nil {
			s.fail(fmt.Errorf("handing over the index of %s: %w", w.name, err))
			return
		}
	}
	now := s.time()
	for _, number := range slices.Sorted(maps.Keys(s.mirrored)) {
		c := s.mirrored[number]
		if c.router == fresh || slices.ContainsFunc(c.mirrors, func(m mirror) bool { return m.router == fresh }) {
			continue
		}
		lease := fresh.MirrorLoad(now, fresh.workers[c.worker()], c.lease.PromptTokens, c.lease.MatchedTokens, s.fleet.Stream)
		c.mirrors = append(c.mirrors, mirror{fresh, lease})
		if s.fleet.Stream && c.result.FirstToken > 0 {
			fresh.FirstToken(now, lease)
		}
	}
}
