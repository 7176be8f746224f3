package config

import (
	"crypto/ed25519"
	"crypto/rand"
	"crypto/tls"
	"crypto/x509"
	"encoding/pem"
	"errors"
	"io"
	"log"
	"log/slog"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"reflect"
	"slices"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/warmpath/warmpath/health"
	"github.com/warmpath/warmpath/internal/cli/flags"
	"github.com/warmpath/warmpath/policies"
	"github.com/warmpath/warmpath/router"
)

func parse(args string) (*Config, error) {
	return Parse(strings.Fields("--host 127.0.0.1 --worker-urls http://w "+args), nil, io.Discard)
}

func mustParse(t *testing.T, args string) *Config {
	t.Helper()
	c, err := parse(args)
	if err != nil {
		t.Fatal(err)
	}
	return c
}

// inFolderWith moves the test to a new folder with these files.
func inFolderWith(t *testing.T, files map[string]string) {
	t.Chdir(t.TempDir())
	for name, text := range files {
		if err := errors.Join(os.MkdirAll(filepath.Dir(name), 0o755), os.WriteFile(name, []byte(text), 0o600)); err != nil {
			t.Fatal(err)
		}
	}
}

func TestEveryFlagReachesItsOption(t *testing.T) {
	inFolderWith(t, map[string]string{"t.jinja": ""})
	got := mustParse(t, `
		--host [::1] --port 1 --max-payload-size 2 --max-bytes-in-flight 300000 --request-timeout-secs 4
		--sse-keepalive-secs 5 --shutdown-delay-secs 6 --shutdown-grace-period-secs 7
		--policy cache_threshold --cache-threshold 0.8 --balance-abs-threshold 9 --balance-rel-threshold 10
		--tokenizer-path org/model --chat-template t.jinja --max-tokenizer-cache-bytes 11
		--retry-max-retries 12 --retry-initial-backoff-ms 13 --retry-max-backoff-ms 14
		--retry-backoff-multiplier 15 --retry-jitter-factor 0.16
		--health-check-endpoint /ready?x=1 --health-check-interval-secs 17 --health-check-timeout-secs 18
		--health-failure-threshold 19 --health-success-threshold 20
		--cb-failure-threshold 21 --cb-success-threshold 22 --cb-timeout-duration-secs 23 --cb-window-duration-secs 24
		--prometheus-host localhost --prometheus-port 25 --prometheus-duration-buckets 27 26 27
		--log-level WARNING --request-id-headers a b --request-id-headers c --debug-headers --record-trace day.jsonl
		--backend vllm --worker-cache-tokens 46 --relay-routes /a /b --rl-control-timeout-secs 47 --worker-admin-api-key k6
		--drop-billing-line --dp-aware --enable-igw --model-alias a=m b=m --pd-disaggregation --prefill http://p 28 --decode http://d
		--prefill-policy bucket --decode-policy prefix_hash --bucket-adjust-interval-secs 29
		--prefix-token-count 30 --prefix-hash-load-factor 31 --max-idle-secs 32 --assignment-mode min_group
		--sticky-sessions --routing-key-headers x-chat --cors-allowed-origins HTTPS://App.example:443/ http://[::1]:8080
		--discovery-file w.json --service-discovery --selector a=b --prefill-selector c=d --decode-selector e=f
		--service-discovery-namespace n --service-discovery-port 33
		--max-concurrent-requests 34 --rate-limit-tokens-per-second 35 --queue-size 36 --queue-timeout-secs 37
		--api-key k1 --admin-api-key k2 --control-plane-api-keys id:name:Admin:k:3 --tenant-api-key acme:k:4
		--max-hold-secs 40 --ttft-slo-secs 41 --tpot-slo-ms 42 --refuse-late-requests
		--tenant-class acme:bulk --tenant-max-class acme:default *:system --tenant-tokens-per-minute *:43 acme:none
		--tenant-requests-per-minute acme:44 --tenant-max-open-requests acme:45 --trust-tenant-header --tenant-header-name x-team
		--split-label version --split-weights old=9 new=1
		--allow-open-admin --share-cache-between-tenants
		--disable-cache-events --disable-diagnosis --state-dir state
		--nats-url nats://n1,tls://n2:39 --nats-group blue --nats-user me --nats-password k5
		--log-json --log-dir logs --access-log - --enable-trace --otlp-traces-endpoint otel:38`)
	got.flags, got.Warnings, got.Notes = nil, nil, nil
	const s, ms = time.Second, time.Millisecond
	want := &Config{
		API:             Listener{"[::1]", 1, "host", "port"},
		Metrics:         Listener{"localhost", 25, "prometheus-host", "prometheus-port"},
		ShutdownTimeout: (6 + 7) * s,
		Log:             Log{Level: slog.LevelWarn, JSON: true, Dir: "logs", Access: "-"},
		Router: router.Options{
			WorkerURLs: []string{"http://w"}, MaxBodyBytes: 2, MaxBytesInFlight: 300000,
			RequestTimeout: 4 * s, SSEKeepAlive: 5 * s, ShutdownDelay: 6 * s,
			Policy: "cache_threshold",
			PolicyOptions: policies.Options{
				CacheThreshold: 0.8, BalanceAbsThreshold: 9, BalanceRelThreshold: 10, BucketAdjustInterval: 29 * s,
				PrefixTokenCount: 30, PrefixHashLoadFactor: 31, MaxIdle: 32 * s, AssignmentMode: "min_group",
			},
			TokenizerPath: "org/model", ChatTemplate: "t.jinja", TokenizerCacheBytes: 11,
			Retry:           router.RetryOptions{MaxAttempts: 12, InitialBackoff: 13 * ms, MaxBackoff: 14 * ms, Multiplier: 15, Jitter: 0.16},
			Probe:           health.ProbeOptions{Endpoint: "/ready?x=1", Interval: 17 * s, Timeout: 18 * s, FailureThreshold: 19, SuccessThreshold: 20},
			Breaker:         health.BreakerOptions{FailureThreshold: 21, SuccessThreshold: 22, Pause: 23 * s, Window: 24 * s},
			DurationBuckets: []float64{26, 27}, RequestIDHeaders: []string{"a", "b", "c"}, DebugHeaders: true, RecordTrace: "day.jsonl",
			WorkerCacheTokens: 46, RelayRoutes: []string{"/a", "/b"}, TrainingTimeout: 47 * s,
			Backend: "vllm", DropBillingLine: true, RouteToRanks: true, StrictModels: true, ModelAliases: map[string]string{"a": "m", "b": "m"},
			Disaggregation: router.DisaggregationOptions{
				Prefill: []router.PrefillWorker{{URL: "http://p", BootstrapPort: 28}}, DecodeURLs: []string{"http://d"},
				PrefillPolicy: "bucket", DecodePolicy: "prefix_hash",
			},
			StickySessions: true, RoutingKeyHeaders: []string{"x-chat"}, CORSOrigins: []string{"https://app.example", "http://[::1]:8080"},
			Discovery: router.DiscoveryOptions{File: "w.json", Kubernetes: &router.KubernetesOptions{
				Selector: map[string]string{"a": "b"}, PrefillSelector: map[string]string{"c": "d"}, DecodeSelector: map[string]string{"e": "f"},
				Namespace: "n", Port: 33,
			}},
			Admission:     router.AdmissionOptions{MaxOpen: 34, RequestsPerSecond: 35, QueueSize: 36, QueueTimeout: 37 * s},
			Keys:          router.Keys{API: "k1", WorkerAdmin: "k6", Admin: []string{"k2", "k:3"}, Tenants: map[string]string{"k:4": "acme"}},
			Hold:          router.HoldOptions{Max: 40 * s, FirstTokenSLO: 41 * s, PerTokenSLO: 42 * ms, RefuseLate: true},
			Split:         router.Split{Label: "version", Weights: map[string]float64{"old": 9, "new": 1}},
			TraceEndpoint: "otel:38",
			Tenants: router.TenantOptions{
				Header: "x-team", Default: router.TenantPolicy{MaxClass: "system", TokensPerMinute: 43},
				ByID: map[string]router.TenantPolicy{"acme": {Class: "bulk", MaxClass: "default", TokensPerMinute: -1, RequestsPerMinute: 44, MaxOpen: 45}},
			},

			IgnoreCacheEvents: true, DisableDiagnosis: true, StateDir: "state", AllowOpenAdmin: true, ShareCacheBetweenTenants: true,

			Replicas: router.ReplicaOptions{NATSURLs: []string{"nats://n1", "tls://n2:39"}, Group: "blue", User: "me", Password: "k5"},
		},
	}
	if !reflect.DeepEqual(got, want) {
		t.Errorf("\n got %+v\nwant %+v", got, want)
	}
	if address := got.API.Address(); address != "[::1]:1" {
		t.Errorf("the address is %s", address)
	}
	// A new option needs a flag, or a place in this list.
	setElsewhere := []string{"Logger", "AccessLog", "NewPolicy", "TLS", "WorkerTLS"}
	for field, value := range reflect.ValueOf(got.Router).Fields() {
		if field.IsExported() && value.IsZero() && !slices.Contains(setElsewhere, field.Name) {
			t.Errorf("no flag sets router.Options.%s", field.Name)
		}
	}
}

func TestOffMeansOff(t *testing.T) {
	for args, isOff := range map[string]func(router.Options) bool{
		"--max-hold-secs 0":            func(o router.Options) bool { return o.Hold.Max < 0 },
		"--sse-keepalive-secs 0":       func(o router.Options) bool { return o.SSEKeepAlive < 0 },
		"--shutdown-delay-secs 0":      func(o router.Options) bool { return o.ShutdownDelay < 0 },
		"--retry-initial-backoff-ms 0": func(o router.Options) bool { return o.Retry.InitialBackoff < 0 },
		"--retry-max-backoff-ms 0":     func(o router.Options) bool { return o.Retry.InitialBackoff < 0 },
		"--retry-jitter-factor 0":      func(o router.Options) bool { return o.Retry.Jitter < 0 },
		"--retry-max-retries 0":        func(o router.Options) bool { return o.Retry.MaxAttempts == 1 },
		"--disable-retries":            func(o router.Options) bool { return o.Retry.MaxAttempts == 1 },
		"--disable-health-check":       func(o router.Options) bool { return o.Probe == health.ProbeOptions{Disabled: true} },
		"--disable-circuit-breaker":    func(o router.Options) bool { return o.Breaker.Disabled },
		"--cache-threshold 0 --balance-abs-threshold 0": func(o router.Options) bool {
			return o.PolicyOptions.CacheThreshold == 0 && o.PolicyOptions.BalanceAbsThreshold == 0 && o.PolicyOptions.BalanceRelThreshold == 1.5
		},

		"--max-concurrent-requests -1":      func(o router.Options) bool { return o.Admission.MaxOpen == 0 },
		"--queue-size 0":                    func(o router.Options) bool { return o.Admission.QueueSize < 0 },
		"--queue-timeout-secs 0":            func(o router.Options) bool { return o.Admission.QueueSize < 0 },
		"--max-concurrent-requests 8":       func(o router.Options) bool { return o.Admission.RequestsPerSecond == 0 },
		"--otlp-traces-endpoint otel:1":     func(o router.Options) bool { return o.TraceEndpoint == "" },
		"--selector a=b":                    func(o router.Options) bool { return o.Discovery.Kubernetes == nil },
		"--cors-allowed-origins http://a *": func(o router.Options) bool { return o.CORSOrigins == nil },
	} {
		if o := mustParse(t, args).Router; !isOff(o) {
			t.Errorf("%s gave %+v", args, o)
		}
	}
}

func TestNumericFlagsRefuseWhatTheyCannotMean(t *testing.T) {
	zeroHasAMeaning := []string{
		"port", "prometheus-port", "sse-keepalive-secs", "shutdown-delay-secs", "shutdown-grace-period-secs", "cache-threshold",
		"balance-abs-threshold", "retry-max-retries", "retry-initial-backoff-ms", "retry-max-backoff-ms", "retry-jitter-factor",
		"max-concurrent-requests", "rate-limit-tokens-per-second", "queue-size", "queue-timeout-secs",
	}
	for _, flag := range newSettings().flags.All() {
		if _, err := strconv.ParseFloat(flag.Default, 64); err != nil && flag.Name != "max-bytes-in-flight" {
			continue
		}
		for _, value := range []string{"-2", "nan", "inf", "1e999", "ten", "0"} {
			_, err := parse("--" + flag.Name + " " + value)
			if value == "0" && slices.Contains(zeroHasAMeaning, flag.Name) {
				if err != nil {
					t.Error(err)
				}
			} else if !errors.Is(err, flags.ErrUsage) || !strings.HasPrefix(err.Error(), "--"+flag.Name+": ") {
				t.Errorf("--%s %s gave %v; give the flag a bound or, if 0 means something, list it in zeroHasAMeaning", flag.Name, value, err)
			}
		}
	}
}

func TestWorkerURLsAreCleaned(t *testing.T) {
	c, err := Parse([]string{
		"--host", "localhost", "--worker-urls", "HTTP://A:1/", "http://[::1]:2 https://c/Pre/fix//\r\n", "--worker-urls", "http://a:1", "http://v1",
	}, nil, io.Discard)
	if err != nil {
		t.Fatal(err)
	}
	if want := []string{"http://a:1", "http://[::1]:2", "https://c/Pre/fix", "http://v1"}; !slices.Equal(c.Router.WorkerURLs, want) {
		t.Errorf("got %q, want %q", c.Router.WorkerURLs, want)
	}
	if len(c.Warnings) != 1 || !strings.Contains(c.Warnings[0], "repeats http://a:1") {
		t.Errorf("warnings: %q", c.Warnings)
	}
}

var mistakes = map[string]string{
	"w1:30000":                                               `--worker-urls: "w1:30000" has no scheme; write http://w1:30000`,
	"http://me:secret@w1":                                    "--worker-urls: ",
	"http://localhost:30000":                                 "is the router's own address; give the router another --port",
	"http://r:1 --host r --port 1":                           "is the router's own address",
	"--port 29000":                                           "--port and --prometheus-port are both 29000; change one",
	"--host 0.0.0.0:80":                                      "give the port in --port",
	"--prometheus-host=":                                     "give the port in --prometheus-port",
	"--policy round-robin":                                   "did you mean round_robin?",
	"--tenant-class a:urgent":                                "give one of bulk, default, interactive, system",
	"--tenant-class bulk":                                    "write ID:VALUE",
	"--tenant-class a:bulk a:default":                        "has two values; keep one",
	"--tenant-class a:system --tenant-max-class a:bulk":      "is above its ceiling bulk; raise the ceiling",
	"--tenant-tokens-per-minute a:0":                         "give a whole number from 1",
	"--tenant-tokens-per-minute a:10,000":                    "in digits alone",
	"--tenant-rate-limit-enabled":                            "add --tenant-rate-limit-config",
	"--log-level loud":                                       "give debug, info, warn or error",
	"--request-id-headers a,b":                               "separated by spaces",
	"--health-check-endpoint ready":                          "write one such as /health",
	"--max-bytes-in-flight 500000 --max-payload-size 500001": "raise the first or lower the second",
	"--chat-template chatml":                                 `--chat-template: "chatml": no such file or directory; give the path of a Jinja file`,
	"--chat-template model":                                  "not a plain file",
	"--tokenizer-path ./absent":                              `--tokenizer-path: "./absent": no such file or directory; give a folder`,
	"--tokenizer-path a/b/c":                                 "no such file or directory",
	"--tokenizer-path model":                                 `"model/tokenizer.json": no such file or directory`,
	"--ca-cert-paths absent":                                 `--ca-cert-paths: "absent": no such file or directory; give a PEM file`,
	"--ca-cert-paths model/x":                                "no certificate in it",
	"--client-cert-path model/x":                             "give both or neither",

	"--client-cert-path model/x --client-key-path model/x":     "give a PEM certificate and its unencrypted key",
	"--tls-cert-path model/x --tls-key-path model/x":           "--tls-cert-path and --tls-key-path: ",
	"--tls-cert-path model/x --tls-key-path absent":            `--tls-key-path: "absent": no such file or directory`,
	"--tls-cert-path model/x --tls-key-path=-----BEGIN+secret": "--tls-key-path holds PEM text",
	"--tls-cert-path= --tls-key-path=":                         `--tls-cert-path: "": no such file`,
	"--tls-key-path model/x":                                   "give both or neither",

	"--prefill 9000":                           `--prefill: "9000" has no scheme`,
	"--prefill http://p 0":                     `"0" is not a bootstrap port`,
	"--prefill http://p 1 2":                   `"2" has no scheme`,
	"--prefill http://p 1 http://p 2":          "http://p has two bootstrap ports",
	"--decode http://w":                        "--decode: http://w is also in --worker-urls; a worker has one role",
	"--decode http://localhost:30000":          "--decode: http://localhost:30000 is the router's own address",
	"--decode-policy passthrough":              "give round_robin",
	"--model-alias a":                          "write ALIAS=MODEL",
	"--model-alias a=a":                        "two different names",
	"--model-alias a=m,b=m":                    "spaces between aliases",
	"--model-alias a=m a=n":                    `"a" is both "m" and "n"`,
	"--service-discovery":                      "would select no pod; add --selector",
	"--selector app":                           "write ones such as app=sglang",
	"--selector app!=x":                        "is not a label and its value",
	"--selector a=b a=c":                       `"a" is both "b" and "c"`,
	"--service-discovery-namespace a,b":        "give one name",
	"--discovery-provider file":                "add --discovery-file",
	"--cors-allowed-origins app.example":       "is not an origin",
	"--cors-allowed-origins https://*.example": "no wildcard",
	"--otlp-traces-endpoint otel":              "write HOST:PORT",
	"--otlp-traces-endpoint ftp://a:secret@b":  "write HOST:PORT",
	"--config absent.yaml":                     `--config: "absent.yaml": no such file or directory; give a YAML file`,
	"--config model":                           "is a directory",

	"--nats-url me:secret@n:4222":                                   "--nats-url: a URL does not start with nats:// or tls://",
	"--nats-url nats://me:secret/@n":                                "percent-encode any password",
	"--nats-url nats://me:1/secret@n":                               "percent-encode any password",
	"--nats-url ,":                                                  "does not start with nats://",
	"--nats-url nats://a,b":                                         "more than a host and a port",
	"--nats-url nats://secret@n:70000":                              "port is not from 1 to 65535",
	"--nats-url nats://:secret@n":                                   "an empty user or password",
	"--nats-url=":                                                   "--nats-url is empty",
	"--nats-group a.>":                                              "is not a group's name",
	"--nats-token ${TOKEN}":                                         "a variable that nothing expanded",
	"--nats-url nats://n --nats-password secret":                    "--nats-user and --nats-password go together",
	"--nats-url nats://secret@n --nats-token secret":                "--nats-url and --nats-token both give credentials",
	"--nats-url nats://n --nats-credentials-path absent":            `--nats-credentials-path: "absent": no such file or directory; give a .creds file`,
	"--nats-url nats://n --nats-credentials-path model/x":           "no user's NKey seed in it",
	"--nats-url nats://n --nats-credentials-path=-----BEGIN+secret": "holds the credentials themselves",
	"--nats-url nats://n --nats-ca-cert-paths model/x":              `--nats-ca-cert-paths: "model/x": no certificate in it`,
	"--nats-url nats://n --nats-client-key-path model/x":            "give both or neither",
}

func TestMistakesNameTheFix(t *testing.T) {
	inFolderWith(t, map[string]string{"model/x": "secret"})
	for args, want := range mistakes {
		_, err := parse(args)
		if !errors.Is(err, flags.ErrUsage) || !strings.Contains(err.Error(), want) || strings.Contains(err.Error(), "secret") {
			t.Errorf("%s:\n got %v\nwant %s", args, err, want)
		}
	}
}

func TestSamePortOnAnotherHostIsNoClash(t *testing.T) {
	mustParse(t, "http://w1:30000")
	mustParse(t, "http://127.0.0.2:30000 --host 127.0.0.1 --prometheus-host 127.0.0.3 --prometheus-port 30000")
	mustParse(t, "--port 0 --prometheus-port 0")
}

func TestTokenizerPathMayNameTheFile(t *testing.T) {
	inFolderWith(t, map[string]string{"model/tokenizer.json": "{}"})
	for _, path := range []string{"model", "model/tokenizer.json"} {
		if got := mustParse(t, "--tokenizer-path "+path).Router.TokenizerPath; filepath.Base(got) != "model" {
			t.Errorf("%s gave %s", path, got)
		}
	}
}

func TestTokenizerPathMayHoldAnotherKindOfTokenizer(t *testing.T) {
	inFolderWith(t, map[string]string{"kimi/tiktoken.model": "", "mistral/tekken.json": "{}"})
	for _, path := range []string{"kimi", "mistral"} {
		if got := mustParse(t, "--tokenizer-path "+path).Router.TokenizerPath; got != path {
			t.Errorf("%s gave %s", path, got)
		}
	}
}

func TestModelPathStandsInForTheTokenizer(t *testing.T) {
	if got := mustParse(t, "--model-path org/model").Router.TokenizerPath; got != "org/model" {
		t.Errorf("the tokenizer is %q", got)
	}
	c := mustParse(t, "--model-path "+filepath.Join(t.TempDir(), "on-the-workers"))
	if c.Router.TokenizerPath != "" || !saysOnce(c.Warnings, "--model-path: ", "no effect") {
		t.Errorf("a missing folder gave the tokenizer %q and the warnings %q", c.Router.TokenizerPath, c.Warnings)
	}
}

// saysOnce reports whether there is one line, and it has all the parts.
func saysOnce(lines []string, parts ...string) bool {
	return len(lines) == 1 && !slices.ContainsFunc(parts, func(part string) bool { return !strings.Contains(lines[0], part) })
}

func TestFlagsWithoutEffectSaySo(t *testing.T) {
	for args, want := range map[string]string{
		"": "",
		"--policy cache_threshold --cache-threshold 0.5":                   "",
		"--tenant-header-name x-team":                                      "--tenant-header-name has no effect without --trust-tenant-header; add that",
		"--tenant-class acme:bulk":                                         `the class and limits of the tenant "acme" have no effect because no key is its; check --tenant-api-key`,
		"--cache-threshold 0.3":                                            "--cache-threshold has no effect under the policy cache_aware; add --policy cache_threshold to use it",
		"--policy random --balance-abs-threshold 1":                        "--balance-abs-threshold has no effect under the policy random; add --policy cache_threshold to use it",
		"--disable-retries --retry-max-retries 3":                          "--retry-max-retries has no effect with --disable-retries; remove one of the two",
		"--retry-max-retries 1 --retry-jitter-factor 1":                    "--retry-jitter-factor has no effect without retries; set --retry-max-retries to 2 or more",
		"--retry-initial 0 --retry-backoff-mult 2":                         "--retry-backoff-multiplier has no effect with --retry-initial-backoff-ms 0; raise that",
		"--disable-health-check --health-failure 1":                        "--health-failure-threshold has no effect with --disable-health-check; remove one of the two",
		"--disable-circuit-breaker --cb-window 1":                          "--cb-window-duration-secs has no effect with --disable-circuit-breaker; remove one of the two",
		"--prefix-token-count 1":                                           "--prefix-token-count has no effect under the policy cache_aware; add --policy prefix_hash to use it",
		"--routing-key-headers a":                                          "--routing-key-headers has no effect under the policy cache_aware; add --sticky-sessions to use it",
		"--queue-size 1":                                                   "--queue-size has no effect without a cap; add --max-concurrent-requests",
		"--otlp-traces-endpoint a:1":                                       "--otlp-traces-endpoint has no effect without --enable-trace; add that",
		"--selector a=b":                                                   "--selector has no effect without --service-discovery; add that",
		"--model-path a/b --tokenizer-path a/c":                            "--model-path has no effect with --tokenizer-path; remove one of the two",
		"--history-backend memory":                                         "--history-backend has no effect because warmpath stores no history; a response stays on the worker that made it; remove it",
		"--routing-key-override --routing-key-headers a --max-idle-secs 1": "",
		"--rate-limit-tokens-per-second 1 --queue-size 1":                  "",
		"--prefill http://p --decode http://d --prefill-policy bucket --balance-abs-threshold 1": "",
		"--nats-token a": "--nats-token has no effect without --nats-url; add that",
		"--nats-url nats://localhost --nats-group a": "",
		"--eviction-interval 60":                     "--eviction-interval-secs has no effect because the index evicts as each request is placed; remove it",

		"--ttft-slo-secs 1 --tpot-slo-ms 1 --refuse-late-requests": "",
		"--policy random --max-hold-secs 1 --tpot-slo-ms 1":        "",
		"--policy random --tpot-slo-ms 1":                          "--tpot-slo-ms has no effect under the policy random, which holds no request by default; add --max-hold-secs",
		"--max-hold-secs 0 --ttft-slo-secs 1":                      "--ttft-slo-secs has no effect with --max-hold-secs 0; raise that",
		"--max-hold-secs 0 --refuse-late-requests":                 "--refuse-late-requests has no effect with --max-hold-secs 0; raise that",
		"--refuse-late-requests":                                   "--refuse-late-requests has no effect on requests that bring no limit in a header; add --ttft-slo-secs",
		"--max-hold-secs 901":                                      "--max-hold-secs has no effect past 900 s, which is half of --request-timeout-secs; raise that",
	} {
		if got := strings.Join(mustParse(t, args).Warnings, "\n"); got != want {
			t.Errorf("%s:\n got %s\nwant %s", args, got, want)
		}
	}
}

func TestCertificatesReachAWorkerThatDemandsThem(t *testing.T) {
	worker := httptest.NewUnstartedServer(http.HandlerFunc(func(http.ResponseWriter, *http.Request) {}))
	worker.TLS = &tls.Config{ClientAuth: tls.RequireAnyClientCert}
	worker.Config.ErrorLog = log.New(io.Discard, "", 0)
	worker.StartTLS()
	defer worker.Close()
	key, err := x509.MarshalPKCS8PrivateKey(worker.TLS.Certificates[0].PrivateKey)
	if err != nil {
		t.Fatal(err)
	}
	savedOnWindows := func(kind string, der []byte) string {
		return "\ufeff" + strings.ReplaceAll(string(pem.EncodeToMemory(&pem.Block{Type: kind, Bytes: der})), "\n", "\r\n")
	}
	inFolderWith(t, map[string]string{
		"cert.pem": savedOnWindows("CERTIFICATE", worker.Certificate().Raw),
		"key.pem":  savedOnWindows("PRIVATE KEY", key),
	})
	const trust, identity = " --ca-cert-paths cert.pem", " --client-cert-path cert.pem --client-key-path key.pem"
	for args, works := range map[string]bool{trust + identity: true, trust: false, identity: false} {
		c := mustParse(t, worker.URL+args)
		client := http.Client{Transport: &http.Transport{TLSClientConfig: c.Router.WorkerTLS, DisableKeepAlives: true}}
		reply, err := client.Get(worker.URL)
		if err == nil {
			reply.Body.Close()
		}
		if (err == nil) != works || len(c.Warnings) > 0 {
			t.Errorf("%s: error %v, warnings %q", args, err, c.Warnings)
		}
	}
	if warnings := mustParse(t, trust).Warnings; len(warnings) != 1 || !strings.Contains(warnings[0], "without an https worker") {
		t.Errorf("with only http workers the warnings are %q", warnings)
	}
}

func TestAnUnguardedNATSIsPointedOut(t *testing.T) {
	if c := mustParse(t, "--nats-url tls://n"); !saysOnce(c.Warnings, "without credentials") {
		t.Errorf("without credentials the warnings are %q", c.Warnings)
	}
	if c := mustParse(t, "--nats-url nats://me:a,b@n"); len(c.Warnings) > 0 || !saysOnce(c.Notes, "in the clear") || len(c.Router.Replicas.NATSURLs) != 1 {
		t.Errorf("without TLS the warnings are %q and the notes %q", c.Warnings, c.Notes)
	}
	if c := mustParse(t, "--nats-url TLS://n --nats-token a"); len(c.Warnings)+len(c.Notes) > 0 {
		t.Errorf("with both the warnings are %q and the notes %q", c.Warnings, c.Notes)
	}
}

func TestAnExpiredCertificateWarns(t *testing.T) {
	public, private, keyErr := ed25519.GenerateKey(nil)
	template := &x509.Certificate{NotAfter: time.Date(2020, 1, 2, 0, 0, 0, 0, time.UTC)}
	certificate, certificateErr := x509.CreateCertificate(rand.Reader, template, template, public, private)
	key, marshalErr := x509.MarshalPKCS8PrivateKey(private)
	if err := errors.Join(keyErr, certificateErr, marshalErr); err != nil {
		t.Fatal(err)
	}
	inFolderWith(t, map[string]string{"both.pem": string(slices.Concat(
		pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: certificate}), pem.EncodeToMemory(&pem.Block{Type: "PRIVATE KEY", Bytes: key}),
	))})
	c := mustParse(t, "--tls-cert-path both.pem --tls-key-path both.pem")
	if c.Router.TLS == nil || !saysOnce(c.Warnings, "--tls-cert-path: the certificate expired on 2020-01-02") {
		t.Errorf("the warnings are %q", c.Warnings)
	}
	c = mustParse(t, "--nats-url nats://n --nats-ca-cert-paths both.pem --nats-client-cert-path both.pem --nats-client-key-path both.pem")
	if secured := c.Router.Replicas.TLS; secured.RootCAs == nil || len(secured.Certificates) != 1 || !saysOnce(c.Warnings, "renew it and restart") {
		t.Errorf("for NATS the warnings are %q", c.Warnings)
	}
}

// FuzzParse takes only flags that name no file, so that it reads none.
func FuzzParse(f *testing.F) {
	f.Add("http://[::1]:1/a", "::", "0", "0.5")
	f.Add("w1:30000", "localhost", "29000", "1e-12")
	f.Fuzz(func(t *testing.T, worker, host, whole, fraction string) {
		c, err := Parse([]string{
			"--worker-urls=" + worker, "--host=" + host, "--port=" + whole, "--retry-max-retries=" + whole,
			"--retry-jitter-factor=" + fraction, "--retry-max-backoff-ms=" + fraction, "--prometheus-duration-buckets=" + fraction, "1",
		}, nil, io.Discard)
		if err != nil {
			if !errors.Is(err, flags.ErrUsage) || strings.ContainsAny(err.Error(), "\r\n") {
				t.Fatalf("not a one-line usage error: %q", err)
			}
			return
		}
		if _, err := router.New(c.Router); err != nil {
			t.Fatalf("the router refuses what Parse accepted: %v", err)
		}
	})
}
