package simulate

import (
	"math"
	"time"

	"github.com/warmpath/warmpath/internal/lab/enginemodel"
	"github.com/warmpath/warmpath/policies"
)

// Other routers' published rules. Each gets warmpath's index for its matches,
// and breaks ties at random.
const (
	dynamoName  = "dynamo"
	llmdName    = "llm-d"
	lmetricName = "lmetric"
)

// The rules that are told each request's session, and when that ends.
const (
	StickyName  = "sticky_sessions"
	ThunderName = "thunder_agent"
)

func (s *simulation) newPolicy() (policies.Policy, error) {
	var rival policies.Policy
	switch s.fleet.Policy {
	case dynamoName:
		if s.active == nil {
			s.active = newActiveBlocks(s.fleet.Workers)
		}
		rival = dynamo{s.fleet.OverlapWeight, s.active}
	case llmdName:
		rival = &llmd{gauges: s.gauges}
	case lmetricName:
		rival = lmetric{}
	case StickyName, ThunderName, SGLangName: // Every request comes with its worker.
		return policies.New("least_requests", policies.Options{})
	default:
		return policies.New(s.fleet.Policy, s.fleet.PolicyOptions)
	}
	// These routers hear from their engines, so they know when a prefill ends
	// whether or not the client streams.
	s.fleet.Stream = true
	return rival, nil
}

// setPolicy switches every router to one of the router's own policies.
func (s *simulation) setPolicy(name string) error {
	s.fleet.Policy = name
	for _, r := range s.routers {
		policy, err := policies.New(name, s.fleet.PolicyOptions)
		if err != nil {
			return err
		}
		r.SetPlacement(r.model, s.placementOf(policy))
	}
	return nil
}

// dynamo is the rule of NVIDIA Dynamo's KV router at temperature 0: the least
// weight × prefill blocks + decode blocks, both as they would be with the
// request added.
type dynamo struct {
	overlapWeight float64
	active        *activeBlocks
}

func (d dynamo) Pick(r *policies.Request, candidates []policies.Candidate) policies.Choice {
	return cheapest(r, candidates, func(c *policies.Candidate) float64 {
		prefill := c.QueuedTokens + r.PromptTokens - c.MatchedTokens
		decode := d.active.tokens[c.ID] + r.PromptTokens - d.active.shared[c.ID]
		return d.overlapWeight*float64(prefill) + float64(decode)
	})
}

// llmd is llm-d's blend of three scores from 0 to 1: 3 × the share of the prompt
// matched, 2 × how short the engine's queue is between the longest and the
// shortest, and 2 × the share of its pool that running requests leave free.
type llmd struct {
	gauges func(worker int) enginemodel.Load
	loads  []enginemodel.Load
}

func (l *llmd) Pick(r *policies.Request, candidates []policies.Candidate) policies.Choice {
	l.loads = l.loads[:0]
	shortest, longest := math.MaxInt, 0
	for id := range candidates { // every worker is always one
		load := l.gauges(id)
		l.loads = append(l.loads, load)
		shortest, longest = min(shortest, load.Waiting), max(longest, load.Waiting)
	}
	return cheapest(r, candidates, func(c *policies.Candidate) float64 {
		load := &l.loads[c.ID]
		prefix := float64(c.MatchedTokens) / float64(r.PromptTokens)
		queue := float64(longest-load.Waiting) / float64(max(1, longest-shortest))
		free := 1 - float64(load.UsedTokens)/float64(c.CapacityTokens)
		return -(3*prefix + 2*queue + 2*free)
	})
}

// gauges reads an engine more freshly than a poller could: it shows every
// request that has come or gone, and lags only in the last few decode steps.
func (s *simulation) gauges(id int) enginemodel.Load {
	const maxLag = 50 * time.Millisecond
	if s.now-s.workers[id].clock > maxLag {
		s.advance(id)
	}
	return s.workers[id].engine.Load()
}

// lmetric is the rule of the LMetric paper: the least product of the tokens
// that the worker would have to prefill and the size of its batch.
type lmetric struct{}

func (lmetric) Pick(r *policies.Request, candidates []policies.Candidate) policies.Choice {
	return cheapest(r, candidates, func(c *policies.Candidate) float64 {
		return float64(c.QueuedTokens+r.PromptTokens-c.MatchedTokens) * float64(c.Open+1)
	})
}

func cheapest(r *policies.Request, candidates []policies.Candidate, costOf func(*policies.Candidate) float64) policies.Choice {
	best, least, ties := 0, math.Inf(1), 0
	for i := range candidates {
		switch cost := costOf(&candidates[i]); {
		case cost < least:
			best, least, ties = i, cost, 1
		case cost == least:
			ties++
			if r.Rand.IntN(ties) == 0 {
				best = i
			}
		}
	}
	return policies.Choice{Index: best}
}
