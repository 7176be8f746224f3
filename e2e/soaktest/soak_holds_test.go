package soaktest_test

import (
	"net/http"
	"slices"
	"sync/atomic"

	rt "github.com/warmpath/warmpath/internal/lab/routertest"
)

const (
	// A rank has room for one agent, and there are many more agents than ranks.
	soakPoolTokens, agentTokens, agents = 2 << 10, 1200, 64
	// A reservation fades once its context has been idle for longer than agents usually are.
	fadeTime = 4 * rt.Patience
)

// tightLimits are about what the workers do with no other request.
var tightLimits = []string{"X-Slo-Ttft-Ms", "50", "X-Slo-Tpot-Ms", "2"}

// holds counts the replies that say they were held.
type holds struct{ forMemory, forLimits atomic.Int64 }

func (h *holds) note(reply http.Header) {
	switch reply.Get("X-Warmpath-Hold-Reason") {
	case "memory":
		h.forMemory.Add(1)
	case "running_answers", "prefill_queue":
		h.forLimits.Add(1)
	}
}

// expectHolds returns a function that waits until each gate has held another of the model's requests.
func (s *soak) expectHolds(m *soakModel, during *fault) (await func()) {
	forMemory, forLimits := m.held.forMemory.Load(), m.held.forLimits.Load()
	return func() {
		what := "a request for " + m.name + " has been held, since " + during.name + " began, for "
		s.until(what+"memory", func() bool { return m.held.forMemory.Load() > forMemory || s.seemsRoomy(m) })
		s.until(what+"limits", func() bool { return m.held.forLimits.Load() > forLimits })
	}
}

// seemsRoomy reports whether the router has come to think that two agents fit on a rank.
// In a pool this small, a few requests that overtake each other look like a larger cache.
func (s *soak) seemsRoomy(m *soakModel) bool {
	return slices.ContainsFunc(s.Fleet().Workers, func(view rt.WorkerView) bool {
		return view.Model == m.name && view.Role != "decode" && view.CapacityTokens >= 2*agentTokens
	})
}

// awaitNoReservations sends requests too small to reserve anything, since only a request ages the idle contexts.
func (s *soak) awaitNoReservations() {
	reserved := func() float64 { return s.Metric("worker_reserved_tokens") }
	s.T.Logf("%.0f tokens are reserved", reserved())
	rt.Within(s.T, fadeTime, "no worker keeps room for the agents that have gone", func() bool {
		for _, m := range s.models {
			r := s.newRequest(m)
			r.route, r.tiny = rt.PairRoutes[2], true
			s.send(r)
		}
		return s.T.Failed() || reserved() == 0
	})
}
