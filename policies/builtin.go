package policies

import (
	"fmt"
	"math"
	"strings"
)

// Default names the policy used when none is chosen.
const Default = "cache_aware"

// Options tunes the cache_threshold policy; the others have nothing to tune.
// The zero Options stands for [DefaultOptions]. In any other, every field is
// taken as it is, zero included, so start from DefaultOptions to change one.
type Options struct {
	// CacheThreshold is the share of a prompt, from 0 to 1, that a worker must
	// exceed for its cache to count.
	CacheThreshold float64

	// BalanceAbsThreshold is by how many requests the busiest worker must
	// exceed the idlest before the cache is ignored.
	BalanceAbsThreshold int

	// BalanceRelThreshold is the factor, at least 1, by which it must also do so.
	BalanceRelThreshold float64
}

// DefaultOptions returns the defaults, which are sglang_router's.
func DefaultOptions() Options {
	return Options{CacheThreshold: hitShare, BalanceAbsThreshold: 64, BalanceRelThreshold: 1.5}
}

func (o Options) check() error {
	switch {
	case o.CacheThreshold < 0 || o.CacheThreshold > 1 || math.IsNaN(o.CacheThreshold):
		return fmt.Errorf("cache threshold %v is not a share of the prompt; use a number from 0 to 1", o.CacheThreshold)
	case o.BalanceAbsThreshold < 0:
		return fmt.Errorf("absolute balance threshold %d is negative; use 0 or more requests", o.BalanceAbsThreshold)
	case o.BalanceRelThreshold < 1 || math.IsNaN(o.BalanceRelThreshold):
		return fmt.Errorf("relative balance threshold %v is not a ratio of most load to least; use 1 or more", o.BalanceRelThreshold)
	}
	return nil
}

var builtins = []struct {
	name  string
	build func(Options) Policy
}{
	{Default, func(Options) Policy { return cacheAware{} }},
	{"cache_threshold", func(o Options) Policy { return cacheThreshold{o} }},
	{"round_robin", func(Options) Policy { return newRoundRobin() }},
	{"random", func(Options) Policy { return random{} }},
	{"least_requests", func(Options) Policy { return leastRequests{} }},
	{"power_of_two", func(Options) Policy { return powerOfTwo{} }},
}

// Names lists the built-in policies, the default first.
func Names() []string {
	names := make([]string, len(builtins))
	for i, builtin := range builtins {
		names[i] = builtin.name
	}
	return names
}

// New returns the built-in policy with the given name, or the default for "".
// A policy may keep state, so each pool needs its own.
func New(name string, options Options) (Policy, error) {
	if name == "" {
		name = Default
	}
	if options == (Options{}) {
		options = DefaultOptions()
	}
	if err := options.check(); err != nil {
		return nil, err
	}
	for _, builtin := range builtins {
		if builtin.name == name {
			return builtin.build(options), nil
		}
	}
	return nil, fmt.Errorf("unknown policy %q; use one of %s", name, strings.Join(Names(), ", "))
}
