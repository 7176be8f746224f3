package config

import "slices"

// reloadable lists the flags that a running router takes up: those behind the
// options that router.Options.Reloaded lists, and the log's level. The policies' settings reload too.
var reloadable = []string{
	"worker-urls", "pd-disaggregation", "prefill", "decode", "model-alias", "split-label", "split-alias", "split-weights",
	"policy", "prefill-policy", "decode-policy", "sticky-sessions",
	"max-hold-secs", "ttft-slo-secs", "tpot-slo-ms", "refuse-late-requests",
	"api-key", "admin-api-key", "worker-admin-api-key", "tenant-api-key", "control-plane-api-keys", "allow-open-admin", "share-cache-between-tenants",
	"tls-cert-path", "tls-key-path", "ca-cert-paths", "client-cert-path", "client-key-path",
	"log-level",
}

// NeedsRestart names the flags that next changes but that a router started
// with c cannot take up.
func (c *Config) NeedsRestart(next *Config) []string {
	return slices.DeleteFunc(c.flags.Differences(next.flags), func(name string) bool {
		isUnused := slices.ContainsFunc(unusedFlags, func(flag unusedFlag) bool { return flag.name == name })
		return isUnused || reloads(name)
	})
}

func reloads(name string) bool {
	return slices.Contains(reloadable, name) || slices.Contains(tenantFlags, name) || slices.ContainsFunc(policySettings, func(p policySetting) bool { return p.name == name })
}
