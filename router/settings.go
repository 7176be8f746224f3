package router

import (
	"cmp"
	"crypto/tls"
	"errors"
	"fmt"
	"maps"
	"slices"
	"sync/atomic"

	"github.com/warmpath/warmpath/internal/base/keys"
	"github.com/warmpath/warmpath/internal/dispatch"
	"github.com/warmpath/warmpath/internal/fleet"
	"github.com/warmpath/warmpath/internal/fleet/discovery"
	"github.com/warmpath/warmpath/internal/gateway"
	"github.com/warmpath/warmpath/internal/observe/record"
	"github.com/warmpath/warmpath/internal/split"
	"github.com/warmpath/warmpath/policies"
)

// settings is the part of the options that Reload changes.
type settings struct {
	fleet   fleet.Settings
	gateway gateway.Settings
	// policies are in force. They are the configured ones, unless an experiment
	// or a promotion has set an override.
	policies, configured policyChoice
	override             string
	newCustom            func() policies.Policy
}

// A policyChoice names the policy of each role. While it stays equal, the policies keep their state.
type policyChoice struct {
	names          [record.Decode + 1]string
	custom         [record.Decode + 1]bool
	options        policies.Options
	stickySessions bool
	hold           HoldOptions
}

// overridePolicy runs a policy in place of the configured one, or for "" goes
// back to that. The index and the load stay.
func (r *Router) overridePolicy(name string) error {
	_, err := r.configure(func(s settings) (settings, error) {
		s.override = name
		return s.withPolicies()
	})
	return err
}

func (r *Router) configure(change func(settings) (settings, error)) (settings, error) {
	r.mu.Lock()
	defer r.mu.Unlock()
	next, err := change(r.settings)
	if err != nil {
		return next, err
	}
	r.settings = next
	r.fleet.Configure(next.fleet)
	r.gateway.Configure(next.gateway)
	return next, nil
}

func (o Options) settings(earlier settings) (s settings, err error) {
	s = earlier
	s.fleet = fleet.Settings{Key: o.Keys.API, AdminKey: o.Keys.WorkerAdmin, TLS: o.WorkerTLS, Placement: earlier.fleet.Placement, Aliases: maps.Clone(o.ModelAliases)}
	s.fleet.Workers, err = o.workers()
	if err != nil {
		return s, err
	}
	if err := split.Split(o.Split).Check(); err != nil {
		return s, err
	}
	s.configured = o.policyChoice()
	if s.configured != earlier.configured {
		s.newCustom = o.NewPolicy
		// Under an override, a mistake would otherwise show only when that ends.
		if s.override != "" {
			if _, err := s.configured.placement(s.newCustom); err != nil {
				return s, err
			}
		}
	}
	s, err = s.withPolicies()
	if err != nil {
		return s, err
	}
	s.gateway.TLS, err = servingTLS(o.TLS)
	if err != nil {
		return s, err
	}
	s.gateway.OpenAdmin, s.gateway.ShareCache = o.AllowOpenAdmin, o.ShareCacheBetweenTenants
	s.gateway.TenantHeader = o.Tenants.Header
	s.gateway.Tenants, err = o.Tenants.policies()
	if err != nil {
		return s, err
	}
	s.gateway.Keys, err = keys.NewRing(o.Keys.API, o.Keys.Admin, o.Keys.Tenants)
	return s, err
}

// withPolicies puts in force the configured policies, or the override if there is one.
func (s settings) withPolicies() (_ settings, err error) {
	choice, err := s.configured.under(s.override)
	if err != nil {
		return s, err
	}
	if choice != s.policies {
		s.fleet.Placement, err = choice.placement(s.newCustom)
		if err != nil {
			return s, err
		}
	}
	s.policies, s.gateway.Holding = choice, choice.holding()
	s.gateway.Policies, s.gateway.ByHash = choice.names, slices.Contains(choice.names[:], "consistent_hashing")
	return s, nil
}

func (o *Options) workers() (specs []fleet.Spec, err error) {
	add := func(worker discovery.Worker) { specs = append(specs, fleet.Spec{Worker: worker}) }
	for _, url := range o.WorkerURLs {
		add(discovery.Worker{URL: url})
	}
	for _, worker := range o.Disaggregation.Prefill {
		add(discovery.Worker{URL: worker.URL, Role: record.Prefill, BootstrapPort: worker.BootstrapPort})
	}
	for _, url := range o.Disaggregation.DecodeURLs {
		add(discovery.Worker{URL: url, Role: record.Decode})
	}
	roles := make(map[string]record.Role)
	for i := range specs {
		spec := &specs[i]
		if err := spec.Check(); err != nil {
			return nil, err
		}
		if role, listed := roles[spec.URL]; listed && role != spec.Role {
			return nil, fmt.Errorf("%s is listed as a %v and as a %v worker; give it one role", spec.URL, role, spec.Role)
		}
		roles[spec.URL] = spec.Role
	}
	return specs, nil
}

// byPrompt lists the policies that choose by the prompt. They would only unbalance decode workers, which cache no prompts.
var byPrompt = []string{policies.Default, "cache_threshold", "prefix_hash", "bucket"}

func (o *Options) policyChoice() policyChoice {
	c := policyChoice{options: o.PolicyOptions, stickySessions: o.StickySessions, hold: o.Hold}
	for role, own := range []string{record.Regular: "", record.Prefill: o.Disaggregation.PrefillPolicy, record.Decode: o.Disaggregation.DecodePolicy} {
		c.names[role], c.custom[role] = cmp.Or(own, o.Policy), own == "" && o.NewPolicy != nil
	}
	if o.Disaggregation.DecodePolicy == "" && o.NewPolicy == nil && slices.Contains(byPrompt, o.Policy) {
		c.names[record.Decode] = "least_requests"
	}
	return c
}

// known lists the policies that can override c: the built-in ones, and its custom one.
func (c policyChoice) known() []string {
	names := policies.Names()
	if name := c.names[record.Regular]; !slices.Contains(names, name) {
		names = append(names, name)
	}
	return names
}

// overriddenBy ignores a name that is not known. Decode workers cache no prompts, and keep their policy.
func (c policyChoice) overriddenBy(name string) policyChoice {
	if slices.Contains(c.known(), name) {
		custom := c.custom[record.Regular] && name == c.names[record.Regular]
		for _, role := range []record.Role{record.Regular, record.Prefill} {
			c.names[role], c.custom[role] = name, custom
		}
	}
	return c
}

// holding goes by the prefill policy, which is the regular one unless it was given.
func (c policyChoice) holding() dispatch.Holding {
	o := c.hold
	if o.Max == 0 && c.names[record.Prefill] == policies.Default && !c.custom[record.Prefill] {
		o.Max = dispatch.DefaultMaxHold
	}
	if o.Max <= 0 {
		return dispatch.Holding{}
	}
	return dispatch.Holding{MaxHold: o.Max, SLO: dispatch.SLO{FirstToken: o.FirstTokenSLO, PerToken: o.PerTokenSLO}, RefuseLate: o.RefuseLate}
}

func (c policyChoice) placement(newCustom func() policies.Policy) (*dispatch.Placement, error) {
	for role, name := range c.names {
		if _, err := policies.New(name, c.options); err != nil && !c.custom[role] {
			return nil, err
		}
	}
	// The factory is called once here to check it. The first model then uses that policy.
	var first atomic.Pointer[policies.Policy]
	if slices.Contains(c.custom[:], true) {
		policy := newCustom()
		if policy == nil {
			return nil, errors.New("router: NewPolicy returned nil")
		}
		first.Store(&policy)
	}
	placement := &dispatch.Placement{Holding: c.holding(), NewPolicy: func(role record.Role) policies.Policy {
		if !c.custom[role] {
			policy, _ := policies.New(c.names[role], c.options) // checked above
			return policy
		}
		if policy := first.Swap(nil); policy != nil {
			return *policy
		}
		return newCustom()
	}}
	if c.stickySessions {
		placement.StickyFor = cmp.Or(c.options.MaxIdle, policies.DefaultOptions().MaxIdle)
	}
	return placement, nil
}

func servingTLS(given *tls.Config) (*tls.Config, error) {
	config := given.Clone()
	if config != nil {
		if len(config.Certificates) == 0 && config.GetCertificate == nil && config.GetConfigForClient == nil {
			return nil, errors.New("router: TLS has no certificate")
		}
		config.NextProtos = []string{"http/1.1"}
	}
	return config, nil
}
