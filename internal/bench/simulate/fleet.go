// Package simulate plays sessions through the router's scheduler and simulated
// engines in virtual time. Tokenizing and the network take no time in it. One
// seed always gives the same results, and runs share no state.
package simulate

import (
	"cmp"
	"fmt"
	"slices"
	"strings"

	"github.com/warmpath/warmpath/internal/bench"
	"github.com/warmpath/warmpath/internal/sim"
	"github.com/warmpath/warmpath/policies"
)

// MaxWorkers bounds a fleet.
const MaxWorkers = 16_384

// Fleet is a router and its workers.
type Fleet struct {
	// Workers is from 1 to MaxWorkers. Zero means bench.ReferenceWorkers.
	Workers int
	// Model describes each worker. Zero means sim.DefaultModel.
	Model sim.Model
	// MixedSpeeds runs every second worker at half speed.
	MixedSpeeds bool
	// CacheOff keeps the workers from reusing any token.
	CacheOff bool

	// Policy is one of PolicyNames. Empty means the default.
	Policy        string
	PolicyOptions policies.Options
	// OverlapWeight is the dynamo policy's weight on prefill. Zero means 1.
	OverlapWeight float64

	// Stream lets the router see each first token. Results have the time of
	// the first token either way.
	Stream bool
	// Seed fixes the router's random choices, and the traffic of a search.
	Seed uint64
}

// For returns the fleet with the pool and the speeds that a workload asks for.
func (f Fleet) For(workload bench.Workload) Fleet {
	f.Model = cmp.Or(f.Model, sim.DefaultModel())
	f.Model.PoolTokens = cmp.Or(workload.PoolTokens, f.Model.PoolTokens)
	f.MixedSpeeds = f.MixedSpeeds || workload.MixedSpeeds
	return f
}

// PolicyNames lists the router's policies, the default first, and then other
// routers' published rules, which exist only in the simulator. It leaves out
// those that need a routing key: no request here has one, so they would be random.
func PolicyNames() []string {
	needsKey := func(name string) bool { return name == "manual" || name == "consistent_hashing" }
	return append(slices.DeleteFunc(policies.Names(), needsKey), dynamoName, llmdName, lmetricName)
}

// checked fills in the defaults.
func (f Fleet) checked() (Fleet, error) {
	f.Workers = cmp.Or(f.Workers, bench.ReferenceWorkers)
	f.Model = cmp.Or(f.Model, sim.DefaultModel())
	f.Policy = cmp.Or(f.Policy, policies.Default)
	f.OverlapWeight = cmp.Or(f.OverlapWeight, 1)
	switch {
	case f.Workers < 1 || f.Workers > MaxWorkers:
		return f, fmt.Errorf("cannot simulate %d workers; use 1 to %d", f.Workers, MaxWorkers)
	case !slices.Contains(PolicyNames(), f.Policy):
		return f, fmt.Errorf("unknown policy %q; use one of %s", f.Policy, strings.Join(PolicyNames(), ", "))
	case !(f.OverlapWeight > 0):
		return f, fmt.Errorf("overlap weight %v is not positive; Dynamo's default is 1", f.OverlapWeight)
	}
	return f, nil
}

func (f *Fleet) modelOf(worker int) sim.Model {
	m := f.Model
	if f.MixedSpeeds && worker%2 == 1 {
		for _, nanos := range []*float64{
			&m.PrefillTokenNanos, &m.PrefillContextNanos, &m.DecodeStepNanos, &m.DecodeRequestNanos, &m.DecodeContextNanos,
		} {
			*nanos *= 2
		}
	}
	return m
}
