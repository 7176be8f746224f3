package config

import (
	"errors"
	"io"
	"os"
	"reflect"
	"slices"
	"strings"
	"testing"

	"github.com/warmpath/warmpath/internal/cli/flags"
	"github.com/warmpath/warmpath/router"
)

// sglangRouterDefaults has every flag of sglang_router's, by name.
func sglangRouterDefaults(t *testing.T) map[string]string {
	table, err := os.ReadFile("testdata/sglang_router_flags.txt")
	if err != nil {
		t.Fatal(err)
	}
	defaults := map[string]string{}
	for line := range strings.Lines(string(table)) {
		if fields := strings.Fields(line); fields[0] != "#" {
			defaults[fields[0]] = fields[1]
		}
	}
	return defaults
}

func TestSGLangRouterDefaultsChangeNothing(t *testing.T) {
	want := mustParse(t, "")
	for name, value := range sglangRouterDefaults(t) {
		switch value {
		case "-":
			continue
		case "off":
			value = "false"
		}
		if name == "backend" {
			continue // without it each worker's engine is found, which for SGLang comes to the same
		}
		c, err := parse("--" + name + "=" + value)
		if err != nil {
			t.Errorf("--%s %s: %v", name, value, err)
		} else if !reflect.DeepEqual(c.Router, want.Router) || c.Log != want.Log || c.Metrics != want.Metrics || c.ShutdownTimeout != want.ShutdownTimeout {
			t.Errorf("--%s %s is not warmpath's default", name, value)
		}
	}
}

func TestSGLangRouterAbbreviationsKeepTheirMeaning(t *testing.T) {
	defaults := sglangRouterDefaults(t)
	isUnique := func(prefix, name string) bool {
		for other := range defaults {
			if other != name && strings.HasPrefix(other, prefix) {
				return false
			}
		}
		return true
	}
	for name := range defaults {
		for end := len(name); end == len(name) || isUnique(name[:end], name); end-- {
			// The value may be refused: the flag has been found by then.
			fs := newSettings().flags
			if err := fs.Parse([]string{"--" + name[:end] + "=1"}, io.Discard); !fs.Given(name) {
				t.Errorf("--%s does not mean --%s, as it does in sglang_router; rename the new flag that starts alike: %v", name[:end], name, err)
			}
		}
	}
}

func TestTheGatewaysLaterFlagsWorkOrSayThatTheyDoNot(t *testing.T) {
	for _, args := range []string{
		"--connect-timeout-secs 10", "--pool-idle-timeout-secs 50", "--pool-max-idle-per-host 500", "--tcp-keepalive-secs 30", "--decode-dispatch-limit 8",
		"--enable-rl", "--rl-fanout-concurrency 32", "--disable-audit-logging", "--bootstrap-port-annotation sglang.ai/bootstrap-port",
	} {
		if warnings := mustParse(t, args).Warnings; !saysOnce(warnings, strings.Fields(args)[0]+" has no effect because") {
			t.Errorf("%s: the warnings are %q", args, warnings)
		}
	}
	if c := mustParse(t, "--json-log --runtime vllm"); !c.Log.JSON || c.Router.Backend != "vllm" {
		t.Errorf("the other names of flags gave %+v and %q", c.Log, c.Router.Backend)
	}
}

func TestAWorkersAdminKeyThatEveryClientCouldUseGetsAWarning(t *testing.T) {
	for args, want := range map[string]bool{"": false, "--api-key a": true, "--allow-open-admin": true, "--api-key a --admin-api-key b": false} {
		if warnings := mustParse(t, "--worker-admin-api-key c "+args).Warnings; saysOnce(warnings, "lets every client") != want {
			t.Errorf("%s: the warnings are %q", args, warnings)
		}
	}
}

func TestWhatIsMissingIsRefusedWithTheReason(t *testing.T) {
	for args, why := range map[string]string{
		"--jwt-issuer secret":                     "does not check JWTs",
		"--jwt-audience=":                         "does not check JWTs",
		"--jwt-role-mapping a=admin":              "does not check JWTs",
		"--jwt-role-claim roles":                  "does not check JWTs",
		"--control-plane-audit-enabled":           "keeps no audit log",
		"--priority-scheduler-config p.yaml":      "need no tuning",
		"--history-backend redis":                 "stores no history",
		"--oracle-password secret":                "stores no history",
		"--postgres-db-url=postgres://a:secret@b": "stores no history",
		"--redis-pool-max 17":                     "stores no history",
		"--reasoning-parser qwen3":                "give it to the workers",
		"--tokenizer-cache-enable-l1":             "for gRPC workers",
		"--mcp-config-path mcp.yaml":              "no MCP tools",
		"--enable-wasm":                           "no WASM modules",
		"--mesh-port 1":                           "no mesh",
	} {
		_, err := parse(args)
		if !errors.Is(err, flags.ErrUsage) || !saysOnce([]string{err.Error()}, "not supported because", why) || strings.Contains(err.Error(), "secret") {
			t.Errorf("%s:\n got %v\nwant %s", args, err, why)
		}
	}
}

func mustParseArgs(t *testing.T, args ...string) *Config {
	t.Helper()
	c, err := Parse(append([]string{"--host", "127.0.0.1"}, args...), nil, io.Discard)
	if err != nil {
		t.Fatal(err)
	}
	return c
}

func TestEveryValueOfAListApplies(t *testing.T) {
	lists := map[string][]string{
		"--worker-urls":          {"http://a", "http://b", "http://c"},
		"--decode":               {"http://d", "http://e", "http://f"},
		"--selector":             {"a=1", "app.kubernetes.io/name=b", "c="},
		"--model-alias":          {"a=m", "b=m", "c=n"},
		"--routing-key-headers":  {"a", "b", "c"},
		"--cors-allowed-origins": {"http://a", "http://b", "http://c"},
	}
	for form, spell := range map[string]func(flag string, v []string) []string{
		"repeated":     func(flag string, v []string) []string { return []string{flag, v[0], flag, v[1], flag + "=" + v[2]} },
		"separated":    func(flag string, v []string) []string { return []string{flag, v[0], v[1], v[2]} },
		"both":         func(flag string, v []string) []string { return []string{flag, v[0], v[1], flag, v[2]} },
		"in one value": func(flag string, v []string) []string { return []string{flag, strings.Join(v, " ")} },
	} {
		args := []string{"--service-discovery"}
		for flag, values := range lists {
			args = append(args, spell(flag, values)...)
		}
		o := mustParseArgs(t, args...).Router
		got := []any{o.WorkerURLs, o.Disaggregation.DecodeURLs, o.RoutingKeyHeaders, o.CORSOrigins, o.Discovery.Kubernetes.Selector, o.ModelAliases}
		want := []any{
			lists["--worker-urls"], lists["--decode"], lists["--routing-key-headers"], lists["--cors-allowed-origins"],
			map[string]string{"a": "1", "app.kubernetes.io/name": "b", "c": ""}, map[string]string{"a": "m", "b": "m", "c": "n"},
		}
		if !reflect.DeepEqual(got, want) {
			t.Errorf("%s:\n got %v\nwant %v", form, got, want)
		}
	}
}

func TestPrefillTakesAnOptionalPort(t *testing.T) {
	c := mustParseArgs(t, "--pd-disaggregation", "--prefill", "http://a", "9000", "--prefill", "http://b", "None", "--decode", "http://d",
		"--prefill", "http://c", "--prefill", "http://e 9001 http://f")
	want := []router.PrefillWorker{
		{URL: "http://a", BootstrapPort: 9000}, {URL: "http://b"}, {URL: "http://c"}, {URL: "http://e", BootstrapPort: 9001}, {URL: "http://f"},
	}
	if got := c.Router.Disaggregation.Prefill; !slices.Equal(got, want) || len(c.Warnings)+len(c.Notes) > 0 {
		t.Errorf("got %v, warnings %q, notes %q", got, c.Warnings, c.Notes)
	}
}

func TestAFleetThatCannotServeYetSaysSo(t *testing.T) {
	if c := mustParseArgs(t); !saysOnce(c.Notes, "no workers", "POST /workers") {
		t.Errorf("with no workers the notes are %q", c.Notes)
	}
	if c := mustParseArgs(t, "--discovery-provider", "file", "--discovery-file", "w.json"); len(c.Notes)+len(c.Warnings) > 0 {
		t.Errorf("with discovery the notes are %q and the warnings %q", c.Notes, c.Warnings)
	}
	if c := mustParseArgs(t, "--prefill", "http://p"); !saysOnce(c.Warnings, "only one kind") {
		t.Errorf("with no decode worker the warnings are %q", c.Warnings)
	}
	if c := mustParseArgs(t, "--pd-disaggregation"); !saysOnce(c.Warnings, "--pd-disaggregation has no effect until") {
		t.Errorf("with neither kind the warnings are %q", c.Warnings)
	}
}

func TestSelectorIsLeftOutUnderDisaggregation(t *testing.T) {
	c := mustParse(t, "--discovery-provider kubernetes --pd-disaggregation --selector app=x --prefill-selector app=x,role=p --decode-selector role=d")
	pods := c.Router.Discovery.Kubernetes
	if pods.Selector != nil || len(pods.PrefillSelector) != 2 || !saysOnce(c.Warnings, "--selector has no effect with --pd-disaggregation") {
		t.Errorf("got %+v, warnings %q", pods, c.Warnings)
	}
}

func TestTheRateFlagSaysWhatItMeans(t *testing.T) {
	if notes := mustParse(t, "--rate-limit-tokens-per-second 5").Notes; !saysOnce(notes, "bounds the requests that start each second") {
		t.Errorf("the notes are %q", notes)
	}
}
