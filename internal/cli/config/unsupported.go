package config

import (
	"errors"
	"fmt"
	"maps"
	"slices"

	"github.com/warmpath/warmpath/internal/cli/flags"
)

// The flags of sglang_router and SMG that warmpath knows but does not act on.

// An unusedFlag is accepted, with a warning.
type unusedFlag struct {
	name, why string
	isSwitch  bool
}

// unusedFlags are knobs for things that warmpath works out itself.
var unusedFlags = []unusedFlag{
	{name: "worker-startup-timeout-secs", why: "a worker joins whenever it first answers, and start-up waits for none"},
	{name: "worker-startup-check-interval", why: "a worker that has not answered yet is asked again within seconds"},
	{name: "max-tree-size", why: "the index is sized from the pool that each worker reports"},
	{name: "eviction-interval-secs", why: "the index evicts as each request is placed"},
	{name: "mini-lb", why: "one router serves prefill and decode, in tests as in production", isSwitch: true},
	{name: "load-monitor-interval", why: "the router counts its own load request by request, and polls the workers' reports by itself to see other routers'"},
	{name: "discovery-check-interval-secs", why: "a change to the discovery file is noticed within seconds"},
	{name: "priority-scheduler-tenant-metric-top-n", why: "the tenants that metrics name have a fixed bound"},
	{name: "health-check-port", why: "probes are answered on --port only, and must be pointed there"},
	{name: "header-read-timeout-secs", why: "a client always gets 60 s to send its headers"},
	{name: "idle-connection-timeout-secs", why: "an idle connection is always kept for 15 minutes"},
	{name: "connect-timeout-secs", why: "a worker always gets 5 s to accept a connection, and another is then tried"},
	{name: "pool-idle-timeout-secs", why: "an idle connection to a worker is closed after 3 s, before the worker would close it"},
	{name: "pool-max-idle-per-host", why: "up to 1,024 idle connections to a worker are kept, for 3 s"},
	{name: "tcp-keepalive-secs", why: "TCP probes always start after 15 s of silence"},
	{name: "decode-dispatch-limit", why: "both workers of a pair are chosen at once, and requests wait in the router before that"},
	{name: "enable-rl", why: "the routes for trainers are always there, among the operator's", isSwitch: true},
	{name: "rl-fanout-concurrency", why: "a trainer's command goes to all its workers at once, as a collective needs"},
	{name: "disable-audit-logging", why: "warmpath keeps no audit log", isSwitch: true},
}

// A feature is something of sglang_router's that warmpath lacks. Its flags stop
// start-up, unless their value leaves the feature off.
type feature struct {
	why, fix string
	// harmless has, for each flag with one value, the values that leave the feature off.
	harmless        map[string][]string
	switches, lists []string
	// prefixes covers the flags of other releases.
	prefixes []string
}

var missingFeatures = []feature{
	{
		why: "warmpath does not check JWTs", fix: "remove it, and guard the operator's routes with --admin-api-key",
		harmless: map[string][]string{"jwt-issuer": nil, "jwt-audience": nil, "jwt-jwks-uri": nil},
		lists:    []string{"jwt-role-mapping"}, prefixes: []string{"jwt-"},
	},
	{
		why: "warmpath keeps no audit log of the operator's routes", fix: "remove it, and log those calls in a proxy in front",
		switches: []string{"control-plane-audit-enabled"},
	},
	{
		why: "warmpath's classes need no tuning", fix: "remove it, and give tenants their ceilings with --tenant-max-class",
		harmless: map[string][]string{"priority-scheduler-config": nil},
	},
	{
		why: "it is for gRPC workers, and warmpath speaks HTTP", fix: "give it to the workers, which parse their own output",
		harmless: map[string][]string{"reasoning-parser": nil, "tool-call-parser": nil},
	},
	{
		why: "it tunes a cache for gRPC workers, and warmpath speaks HTTP", fix: "remove it; --max-tokenizer-cache-bytes sizes warmpath's own cache",
		harmless: map[string][]string{"tokenizer-cache-l0-max-entries": {"10000"}, "tokenizer-cache-l1-max-memory": {"52428800"}},
		switches: []string{"tokenizer-cache-enable-l0", "tokenizer-cache-enable-l1"}, prefixes: []string{"tokenizer-cache-"},
	},
	{
		why: "warmpath stores no history; a response stays on the worker that made it", fix: "remove it",
		harmless: map[string][]string{
			"history-backend":    {"memory", "none"},
			"oracle-wallet-path": nil, "oracle-tns-alias": nil, "oracle-connect-descriptor": nil, "oracle-username": nil, "oracle-password": nil,
			"oracle-pool-min": {"1"}, "oracle-pool-max": {"16"}, "oracle-pool-timeout-secs": {"30"},
			"postgres-db-url": nil, "postgres-pool-max": {"16"},
			"redis-url": nil, "redis-pool-max": {"16"}, "redis-retention-days": {"30"},
		},
		prefixes: []string{"history-", "oracle-", "postgres-", "redis-"},
	},
	{
		why: "the annotation is always sglang.ai/bootstrap-port", fix: "remove it; without the annotation the worker's own report counts",
		harmless: map[string][]string{"bootstrap-port-annotation": {"sglang.ai/bootstrap-port"}},
	},
	{why: "it is for tests of --mini-lb", fix: "give --dp-aware", switches: []string{"test-external-dp-routing"}},
	{why: "warmpath runs no MCP tools", fix: "remove it", harmless: map[string][]string{"mcp-config-path": nil}},
	{why: "warmpath runs no WASM modules", fix: "remove it", prefixes: []string{"enable-wasm", "storage-hook-wasm-path"}},
	{why: "warmpath joins no mesh of routers", fix: "remove it, and give every router the same --nats-url", prefixes: []string{"enable-mesh", "mesh-"}},
}

func (s *settings) declareUnsupported() {
	fs := s.flags
	fs.Group("Accepted from sglang_router and SMG, without effect")
	for _, flag := range unusedFlags {
		if help := "Not needed: " + flag.why; flag.isSwitch {
			fs.Bool(new(bool), flag.name, help)
		} else {
			fs.Int64(new(int64), flag.name, help).Min(0).DefaultText("")
		}
	}
	for _, missing := range missingFeatures {
		missing.declare(fs)
	}
}

// declare quotes no value in its errors: some are passwords.
func (f feature) declare(fs *flags.Set) {
	refusal := fmt.Errorf("not supported because %s; %s", f.why, f.fix)
	for _, name := range slices.Sorted(maps.Keys(f.harmless)) {
		fs.String(new(string), name, "").Hidden().Check(func(value string) error {
			if slices.Contains(f.harmless[name], value) {
				return nil
			}
			return refusal
		})
	}
	for _, name := range f.switches {
		fs.Bool(new(bool), name, "").Hidden().Check(func(value string) error {
			if on, _ := flags.ParseBool(value); on {
				return refusal
			}
			return nil
		})
	}
	for _, name := range f.lists {
		fs.Each(func(string) error { return refusal }, name, "").Hidden()
	}
	for _, prefix := range f.prefixes {
		fs.Refuse(prefix, refusal.Error())
	}
}

func (f feature) names() []string {
	return slices.Concat(slices.Sorted(maps.Keys(f.harmless)), f.switches, f.lists)
}

func checkPolicy(name string) error {
	if name == "passthrough" {
		return errors.New("passthrough is not supported; give round_robin, which does the same with one worker")
	}
	return nil
}
