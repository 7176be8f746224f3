package config

import (
	"slices"

	"github.com/warmpath/warmpath/internal/cli/flags"
	"github.com/warmpath/warmpath/policies"
)

// effects collects one warning for each flag that was given but has no effect.
type effects struct {
	flags            *flags.Set
	warned, warnings []string
}

func (e *effects) unused(condition bool, why string, names ...string) {
	for _, name := range names {
		if e.flags.Given(name) && condition && !slices.Contains(e.warned, name) {
			e.warned = append(e.warned, name)
			e.warnings = append(e.warnings, e.flags.Origin(name)+" has no effect "+why)
		}
	}
}

// flagsWithoutEffect warns of each flag that was given but that this
// configuration never reads.
func (s *settings) flagsWithoutEffect(c *Config) []string {
	e := &effects{flags: s.flags}
	s.unusedPolicyFlags(e)
	s.unusedHoldingFlags(e)
	s.unusedTenantFlags(e)
	s.unusedResilienceFlags(e)
	s.unusedFleetFlags(e, c)

	admission := c.Router.Admission
	e.unused(admission.MaxOpen == 0 && admission.RequestsPerSecond == 0, "without a cap; add --max-concurrent-requests",
		"queue-size", "queue-timeout-secs")
	e.unused(s.router.Admission.QueueSize == 0, "with --queue-size 0; raise that", "queue-timeout-secs")
	e.unused(admission.QueueTimeout == 0 && s.router.Admission.QueueSize > 0, "with --queue-timeout-secs 0; raise that", "queue-size")
	given := c.Router.Keys
	e.unused(given.API != "" || len(given.Admin)+len(given.Tenants) > 0, "with a key, which guards the operator's routes; remove one of the two", "allow-open-admin")
	e.unused(len(given.Tenants) == 0 && !s.tenants.trustHeader, "without tenants; add --tenant-api-key", "share-cache-between-tenants")
	e.unused(!s.enableTrace, "without --enable-trace; add that", "otlp-traces-endpoint")
	e.unused(len(s.nats.servers) == 0, "without --nats-url; add that", "nats-group", "nats-user", "nats-password", "nats-token",
		"nats-credentials-path", "nats-ca-cert-paths", "nats-client-cert-path", "nats-client-key-path")
	e.unused(s.router.TokenizerPath != "", "with --tokenizer-path; remove one of the two", "model-path")

	for _, flag := range unusedFlags {
		e.unused(true, "because "+flag.why+"; remove it", flag.name)
	}
	for _, missing := range missingFeatures {
		e.unused(true, "because "+missing.why+"; remove it", missing.names()...)
	}
	return e.warnings
}

func (s *settings) unusedPolicyFlags(e *effects) {
	o := s.router
	inUse := []string{o.Policy, o.Disaggregation.PrefillPolicy, o.Disaggregation.DecodePolicy}
	if o.StickySessions {
		inUse = append(inUse, stickySessions)
	}
	for flag, policy := range UnusedPolicySettings(policies.Names(), inUse) {
		e.unused(true, "under the policy "+o.Policy+"; add --policy "+policy+" to use it", flag)
	}
	routingKeys := policySetting{usedBy: []string{stickySessions, "manual", "consistent_hashing", "prefix_hash"}}
	e.unused(!routingKeys.isUsedBy(inUse),
		"under the policy "+o.Policy+"; add --sticky-sessions to use it", "routing-key-headers")
}

func (s *settings) unusedResilienceFlags(e *effects) {
	o := s.router
	pauseShape := []string{"retry-backoff-multiplier", "retry-jitter-factor"}
	pause := append([]string{"retry-initial-backoff-ms", "retry-max-backoff-ms"}, pauseShape...)
	e.unused(s.disableRetries, "with --disable-retries; remove one of the two", append([]string{"retry-max-retries"}, pause...)...)
	e.unused(o.Retry.MaxAttempts <= 1, "without retries; set --retry-max-retries to 2 or more", pause...)
	e.unused(o.Retry.InitialBackoff == 0, "with --retry-initial-backoff-ms 0; raise that", append([]string{"retry-max-backoff-ms"}, pauseShape...)...)
	e.unused(o.Retry.MaxBackoff == 0, "with --retry-max-backoff-ms 0; raise that", append([]string{"retry-initial-backoff-ms"}, pauseShape...)...)
	e.unused(o.Probe.Disabled, "with --disable-health-check; remove one of the two",
		"health-check-endpoint", "health-check-interval-secs", "health-check-timeout-secs", "health-failure-threshold", "health-success-threshold")
	e.unused(o.Breaker.Disabled, "with --disable-circuit-breaker; remove one of the two",
		"cb-failure-threshold", "cb-success-threshold", "cb-timeout-duration-secs", "cb-window-duration-secs")
}

func (s *settings) unusedFleetFlags(e *effects, c *Config) {
	discovery := c.Router.Discovery
	e.unused(discovery.Kubernetes == nil, "without --service-discovery; add that",
		"selector", "prefill-selector", "decode-selector", "service-discovery-namespace", "service-discovery-port")
	e.unused(s.selectsOnlyRoles(), "with --pd-disaggregation, as in sglang_router; remove one of the two, or add --enable-igw", "selector")

	prefill, decode := rolesOf(&c.Router)
	noRoles := !prefill && !decode && discovery.File == ""
	const untilRoles = "until prefill and decode workers are added; give --prefill and --decode, or their selectors, or use POST /workers"
	e.unused(noRoles && s.disaggregation, untilRoles, "pd-disaggregation")
	e.unused(noRoles && !s.disaggregation, untilRoles, "prefill-policy", "decode-policy")

	hasHTTPS := slices.ContainsFunc(s.workers, func(worker listedWorker) bool { return worker.address.Scheme == "https" })
	e.unused(!hasHTTPS && discovery.File == "", "without an https worker; write https:// in --worker-urls, or in POST /workers",
		"ca-cert-paths", "client-cert-path", "client-key-path")
}
