package config

import (
	"fmt"
	"slices"
	"strings"
)

// obsoleteFlags are sglang_router's knobs for things that warmpath works out itself.
var obsoleteFlags = []struct{ name, why string }{
	{"worker-startup-timeout-secs", "a worker joins whenever it first answers, and start-up waits for none"},
	{"worker-startup-check-interval", "a worker that has not answered yet is asked again within seconds"},
	{"max-tree-size", "the index is sized from the pool that each worker reports"},
	{"eviction-interval-secs", "the index evicts as each request is placed"},
}

// flagsWithoutEffect warns of each flag that was given but that this
// configuration never reads.
func (s *settings) flagsWithoutEffect(c *Config) []string {
	var warnings []string
	var warned []string
	unused := func(condition bool, why string, names ...string) {
		for _, name := range names {
			if s.flags.Given(name) && condition && !slices.Contains(warned, name) {
				warned = append(warned, name)
				warnings = append(warnings, fmt.Sprintf("--%s has no effect %s", name, why))
			}
		}
	}
	o := s.router
	pauseShape := []string{"retry-backoff-multiplier", "retry-jitter-factor"}
	pause := append([]string{"retry-initial-backoff-ms", "retry-max-backoff-ms"}, pauseShape...)
	isHTTPS := func(url string) bool { return strings.HasPrefix(url, "https:") }

	unused(o.Policy != "cache_threshold", "under the policy "+o.Policy+"; add --policy cache_threshold to use it",
		"cache-threshold", "balance-abs-threshold", "balance-rel-threshold")
	unused(s.disableRetries, "with --disable-retries; remove one of the two", append([]string{"retry-max-retries"}, pause...)...)
	unused(o.Retry.MaxAttempts <= 1, "without retries; set --retry-max-retries to 2 or more", pause...)
	unused(o.Retry.InitialBackoff == 0, "with --retry-initial-backoff-ms 0; raise that", append([]string{"retry-max-backoff-ms"}, pauseShape...)...)
	unused(o.Retry.MaxBackoff == 0, "with --retry-max-backoff-ms 0; raise that", append([]string{"retry-initial-backoff-ms"}, pauseShape...)...)
	unused(o.Probe.Disabled, "with --disable-health-check; remove one of the two",
		"health-check-endpoint", "health-check-interval-secs", "health-check-timeout-secs", "health-failure-threshold", "health-success-threshold")
	unused(o.Breaker.Disabled, "with --disable-circuit-breaker; remove one of the two",
		"cb-failure-threshold", "cb-success-threshold", "cb-timeout-duration-secs", "cb-window-duration-secs")
	unused(!slices.ContainsFunc(c.Router.WorkerURLs, isHTTPS), "without an https worker; write https:// in --worker-urls",
		"ca-cert-paths", "client-cert-path", "client-key-path")
	for _, flag := range obsoleteFlags {
		unused(true, "because "+flag.why+"; remove it", flag.name)
	}
	return warnings
}
