// Package simulate plays sessions through the router's dispatcher and simulated
// engines in virtual time. Tokenizing and sending a request take no time in it.
// One seed always gives the same results, and runs share no state.
package simulate

import (
	"cmp"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/warmpath/warmpath/internal/dispatch"
	"github.com/warmpath/warmpath/internal/lab/enginemodel"
	"github.com/warmpath/warmpath/internal/lab/replay"
	"github.com/warmpath/warmpath/internal/lab/sglangrule"
	"github.com/warmpath/warmpath/policies"
)

// Bounds on a fleet.
const (
	MaxWorkers = 16_384
	MaxRouters = 64
)

// Fleet is workers and the routers in front of them.
type Fleet struct {
	// Workers is from 1 to MaxWorkers. Zero means replay.ReferenceWorkers.
	Workers int
	// Model describes each worker. Zero means enginemodel.DefaultModel.
	Model enginemodel.Model
	// MixedSpeeds runs every second worker at half speed.
	MixedSpeeds bool
	// CacheOff keeps the workers from reusing any token.
	CacheOff bool

	// Policy is one of PolicyNames. Empty means the default.
	Policy        string
	PolicyOptions policies.Options
	// OverlapWeight is the dynamo policy's weight on prefill. Zero means 1.
	OverlapWeight float64
	Thunder       ThunderOptions
	// SGLang is the settings of the sglang_router policy. Zero means its defaults.
	SGLang sglangrule.Options

	// Limits is each router's cap on requests, and its queue.
	Limits dispatch.Limits
	// Holding is each router's. Its zero value holds nothing.
	Holding dispatch.Holding
	// DefaultHold takes a Holding.MaxHold of zero as the router takes a missing flag.
	DefaultHold bool

	// Clients, unless zero, closes the loop: that many sessions are played at once,
	// and the next starts when one ends.
	Clients int
	// Stream lets the router see each first token. Results have the time of
	// the first token either way.
	Stream bool
	// Seed fixes the router's random choices, and the traffic of a search.
	Seed uint64

	// ToldCapacity is the pool that routers are told each worker has, as a
	// multiple of the real one. Zero means 1.
	ToldCapacity float64
	// Events gives every router the workers' cache events.
	Events bool
	// LoadReports has every router poll the workers' load.
	LoadReports bool

	// Routers is from 1 to MaxRouters. Zero means 1.
	Routers int
	// InTurn deals requests to the routers in turn, and not at random.
	InTurn bool
	// ShareLeases has the routers tell one another of their requests, as over NATS.
	ShareLeases bool

	Restart Restart
	Flush   Flush
}

// Restart replaces the first router with a new one, which takes requests at
// once. The old one's requests run on, so the traffic stays the same, but no
// router hears of their end.
type Restart struct {
	// At is the time of the restart. Zero means never.
	At time.Duration
	// Cold withholds the index and the open leases that, with ShareLeases, the
	// new router would get from its peers.
	Cold bool
}

// Flush empties a worker's cache, and only its cache events say so. As for new
// weights, the worker first finishes the requests it has, and new ones wait.
type Flush struct {
	// At is when the worker is asked to. Zero means never.
	At time.Duration
	// Worker counts from 0.
	Worker int
}

// For returns the fleet with the pool and the speeds that a workload asks for.
func (f Fleet) For(workload replay.Workload) Fleet {
	f.Model = cmp.Or(f.Model, enginemodel.DefaultModel())
	if workload.PoolTokens > 0 { // It is written for the default model.
		f.Model.PoolTokens = workload.PoolTokens * f.Model.PoolTokens / enginemodel.DefaultModel().PoolTokens
	}
	f.MixedSpeeds = f.MixedSpeeds || workload.MixedSpeeds
	return f
}

// MaxHold is the longest hold under the fleet's policy.
func (f *Fleet) MaxHold() time.Duration {
	if f.DefaultHold && cmp.Or(f.Policy, policies.Default) == policies.Default {
		return cmp.Or(f.Holding.MaxHold, dispatch.DefaultMaxHold)
	}
	return f.Holding.MaxHold
}

// PolicyNames lists the router's policies, the default first, and then other
// routers' published rules, which exist only in the simulator. It leaves out
// those that need a routing key: no request here has one, so they would be random.
func PolicyNames() []string {
	needsKey := func(name string) bool { return name == "manual" || name == "consistent_hashing" }
	return append(slices.DeleteFunc(policies.Names(), needsKey), SGLangName, dynamoName, llmdName, lmetricName, StickyName, ThunderName)
}

// checked fills in the defaults.
func (f Fleet) checked() (Fleet, error) {
	f.Workers = cmp.Or(f.Workers, replay.ReferenceWorkers)
	f.Model = cmp.Or(f.Model, enginemodel.DefaultModel())
	f.Policy = cmp.Or(f.Policy, policies.Default)
	f.OverlapWeight, f.SGLang = cmp.Or(f.OverlapWeight, 1), cmp.Or(f.SGLang, sglangrule.DefaultOptions())
	f.ToldCapacity, f.Routers = cmp.Or(f.ToldCapacity, 1), cmp.Or(f.Routers, 1)
	switch {
	case f.Workers < 1 || f.Workers > MaxWorkers:
		return f, fmt.Errorf("cannot simulate %d workers; use 1 to %d", f.Workers, MaxWorkers)
	case !slices.Contains(PolicyNames(), f.Policy):
		return f, fmt.Errorf("unknown policy %q; use one of %s", f.Policy, strings.Join(PolicyNames(), ", "))
	case !(f.OverlapWeight > 0):
		return f, fmt.Errorf("overlap weight %v is not positive; Dynamo's default is 1", f.OverlapWeight)
	case !(f.ToldCapacity >= 0.001 && f.ToldCapacity <= 1000):
		return f, fmt.Errorf("cannot tell routers %v times the real capacity; use 0.001 to 1000", f.ToldCapacity)
	case f.Routers < 1 || f.Routers > MaxRouters:
		return f, fmt.Errorf("cannot simulate %d routers; use 1 to %d", f.Routers, MaxRouters)
	case f.Clients < 0:
		return f, fmt.Errorf("cannot simulate %d clients; use 0 for an open loop", f.Clients)
	case f.Policy == dynamoName && (f.Limits.Enabled() || f.Holding.MaxHold > 0):
		return f, errors.New("the dynamo policy places each request as it comes; leave out the limits and holding")
	case (f.Policy == StickyName || f.Policy == SGLangName) && f.Holding.MaxHold > 0:
		return f, fmt.Errorf("the %s policy never holds a request; leave out the holding", f.Policy)
	case f.Thunder.Interval < 0 || !(f.Thunder.PauseAt >= 0):
		return f, fmt.Errorf("the settings of %s cannot be negative", ThunderName)
	case f.Flush.Worker < 0 || f.Flush.Worker >= f.Workers:
		return f, fmt.Errorf("there is no worker %d to flush; use 0 to %d", f.Flush.Worker, f.Workers-1)
	case f.Flush.At < 0 || f.Restart.At < 0:
		return f, errors.New("a flush or a restart comes before the run starts; use a positive time")
	}
	return f, nil
}

func (f *Fleet) modelOf(worker int) enginemodel.Model {
	m := f.Model
	if f.MixedSpeeds && worker%2 == 1 {
		for _, nanos := range []*float64{
			&m.PrefillFloorNanos, &m.PrefillTokenNanos, &m.PrefillContextNanos, &m.DecodeStepNanos, &m.DecodeRequestNanos, &m.DecodeContextNanos,
		} {
			*nanos *= 2
		}
	}
	return m
}
