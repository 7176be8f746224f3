package policies

import (
	"cmp"
	"fmt"
	"strings"
)

// Default names the policy used when none is chosen.
const Default = "cache_aware"

// builtins is the one list of policies. The flags and the simulator read it.
var builtins = []struct {
	name  string
	build func(Options) Policy
}{
	{Default, func(Options) Policy { return new(cacheAware) }},
	{"cache_threshold", func(o Options) Policy { return cacheThreshold{o} }},
	{"round_robin", func(Options) Policy { return newRoundRobin() }},
	{"random", func(Options) Policy { return random{} }},
	{"least_requests", func(Options) Policy { return leastRequests{} }},
	{"power_of_two", func(Options) Policy { return powerOfTwo{} }},
	{"least_load", func(Options) Policy { return new(leastLoad) }},
	{"manual", func(o Options) Policy { return manual{o.AssignmentMode, o.MaxIdle} }},
	{"consistent_hashing", func(Options) Policy { return consistentHashing{} }},
	{"prefix_hash", func(o Options) Policy { return prefixHash{o.PrefixTokenCount, o.PrefixHashLoadFactor} }},
	{"bucket", func(o Options) Policy { return newBucket(o) }},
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
//
// The router, not the policy, remembers the worker of a routing key. A policy
// that wraps "manual" therefore needs the router's sticky sessions turned on.
func New(name string, options Options) (Policy, error) {
	name = cmp.Or(name, Default)
	options = options.withDefaults()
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
