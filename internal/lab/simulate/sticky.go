package simulate

import (
	"slices"

	"github.com/warmpath/warmpath/internal/lab/sglangrule"
)

// A sessionRule is a rival that chooses workers itself, and can see each request's session.
type sessionRule interface {
	// arrive leads to simulation.sendTo, now or later.
	arrive(*call)
	// leave follows the end of a request.
	leave(*call)
}

func (s *simulation) newSessionRule() sessionRule {
	switch s.fleet.Policy {
	case StickyName:
		return &sticky{simulation: s, sessions: make([]int, s.fleet.Workers), homes: map[*conversation]int{}}
	case SGLangName:
		return &sglangRouter{s, sglangrule.New(s.fleet.Workers, s.fleet.SGLang), map[*call]int{}}
	case ThunderName:
		return newThunder(s)
	}
	return nil
}

func (s *simulation) sendTo(c *call, worker int) {
	c.asked.Only = c.router.workers[worker]
	s.follow(c, c.router.Submit(s.time(), &c.asked))
}

// sticky keeps each session on the worker that had the fewest when it began.
type sticky struct {
	*simulation
	sessions []int // by worker
	homes    map[*conversation]int
}

func (s *sticky) arrive(c *call) {
	if c.result.Opens {
		worker := slices.Index(s.sessions, slices.Min(s.sessions))
		s.homes[c.conversation] = worker
		s.sessions[worker]++
	}
	s.sendTo(c, s.homes[c.conversation])
}

func (s *sticky) leave(c *call) {
	if c.endsSession() {
		s.sessions[s.homes[c.conversation]]--
		delete(s.homes, c.conversation)
	}
}
