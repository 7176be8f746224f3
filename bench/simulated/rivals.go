package simulated

import (
	"fmt"

	"github.com/warmpath/warmpath/internal/lab/simulate"
	"github.com/warmpath/warmpath/policies"
)

// A policy is a rule with its settings.
type policy struct {
	name          string
	options       policies.Options
	overlapWeight float64
}

var (
	ours             = policy{name: policies.Default}
	roundRobin       = policy{name: "round_robin"}
	defaultThreshold = policy{name: "cache_threshold"}

	// The likely winners come first, which spares the others a search.
	publishedRivals = []policy{
		{name: "lmetric"}, {name: "llm-d"},
		{name: "dynamo", overlapWeight: 16}, {name: "dynamo", overlapWeight: 4}, {name: "dynamo"},
		{name: "least_requests"}, roundRobin,
	}

	// Their latency is shown beside ours.
	latencyRivals = []policy{defaultThreshold, {name: "dynamo"}, {name: "llm-d"}, {name: "lmetric"}}
)

func threshold(share float64, requests int) policy {
	return policy{name: defaultThreshold.name, options: policies.Options{CacheThreshold: share, BalanceAbsThreshold: requests, BalanceRelThreshold: 1.1}}
}

// thresholdGrid is the settings from which cache_threshold is tuned.
func thresholdGrid() (grid []policy) {
	for _, requests := range []int{8, 16, 4, 32, 1} {
		for _, share := range []float64{0.5, 0.3, 0.1, 0.8} {
			grid = append(grid, threshold(share, requests))
		}
	}
	return append(grid, defaultThreshold)
}

// thresholdsNear is a smaller grid, around the winner on another fleet. The
// more workers, the further apart the busiest and the idlest are by chance.
func thresholdsNear(winner policy) []policy {
	if winner == defaultThreshold {
		winner = threshold(policies.DefaultOptions().CacheThreshold, 32)
	}
	share, requests := winner.options.CacheThreshold, winner.options.BalanceAbsThreshold
	return []policy{winner, threshold(share, 2*requests), threshold(share, requests/2), defaultThreshold}
}

func (p policy) on(fleet simulate.Fleet) simulate.Fleet {
	fleet.Policy, fleet.PolicyOptions, fleet.OverlapWeight = p.name, p.options, p.overlapWeight
	return fleet
}

func (p policy) String() string {
	switch o := p.options; {
	case o != policies.Options{}:
		return fmt.Sprintf("%s(%g, %d, %g)", p.name, o.CacheThreshold, o.BalanceAbsThreshold, o.BalanceRelThreshold)
	case p.overlapWeight != 0:
		return fmt.Sprintf("%s(%g)", p.name, p.overlapWeight)
	}
	return p.name
}
