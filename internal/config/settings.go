package config

import (
	"time"

	"github.com/warmpath/warmpath/health"
	"github.com/warmpath/warmpath/internal/flags"
	"github.com/warmpath/warmpath/internal/telemetry"
	"github.com/warmpath/warmpath/policies"
	"github.com/warmpath/warmpath/router"
)

const summary = `Route requests to SGLang workers, each to the one where it costs least.

  warmpath --worker-urls http://w1:30000 http://w2:30000

Lists are separated by spaces and may be repeated. A flag may be cut to any unique prefix.`

const (
	maxPort     = 65535
	maxAttempts = 1000
	maxBytes    = 1 << 50 // so that sums of sizes cannot overflow
)

// settings holds the values as the user wrote them, and the flags that fill them.
type settings struct {
	flags *flags.Set

	router         router.Options
	api, metrics   Listener
	shutdownGrace  time.Duration
	disableRetries bool
	logLevel       string
	tls            tlsFiles
}

// newSettings starts from sglang_router's defaults, wherever it has the flag.
func newSettings() *settings {
	s := &settings{
		flags: flags.New("warmpath [serve]", summary),
		router: router.Options{
			Policy:              policies.Default,
			PolicyOptions:       policies.DefaultOptions(),
			TokenizerCacheBytes: 256 << 20,
			MaxBodyBytes:        512 << 20,
			RequestTimeout:      30 * time.Minute,
			SSEKeepAlive:        15 * time.Second,
			ShutdownDelay:       2 * time.Second,
			RequestIDHeaders:    []string{"x-request-id", "x-correlation-id", "x-trace-id", "request-id"},
			Retry: router.RetryOptions{
				MaxAttempts: 5, InitialBackoff: 50 * time.Millisecond, MaxBackoff: 30 * time.Second, Multiplier: 1.5, Jitter: 0.2,
			},
			Probe: health.ProbeOptions{
				Endpoint: "/health", Interval: time.Minute, Timeout: 5 * time.Second, FailureThreshold: 3, SuccessThreshold: 2,
			},
			Breaker:         health.BreakerOptions{FailureThreshold: 10, SuccessThreshold: 3, Pause: time.Minute, Window: 2 * time.Minute},
			DurationBuckets: telemetry.DefaultDurationBuckets(),
		},
		api:           Listener{Host: "0.0.0.0", Port: 30000, HostFlag: "host", PortFlag: "port"},
		metrics:       Listener{Host: "0.0.0.0", Port: 29000, HostFlag: "prometheus-host", PortFlag: "prometheus-port"},
		shutdownGrace: 3 * time.Minute,
		logLevel:      "info",
	}
	s.declareWorkers()
	s.declareListening()
	s.declarePolicy()
	s.declareTokenizer()
	s.declareRetries()
	s.declareHealth()
	s.declareObserving()
	s.declareObsolete()
	return s
}

func (s *settings) declareWorkers() {
	fs := s.flags
	fs.Group("Workers")
	fs.Strings(&s.router.WorkerURLs, "worker-urls", "The workers, as http or https URLs").Placeholder("URL")
	fs.Strings(&s.tls.authorities, "ca-cert-paths", "PEM certificates to trust for https workers, besides the system's").Placeholder("FILE")
	fs.String(&s.tls.certificate, "client-cert-path", "PEM certificate to present to https workers").Placeholder("FILE")
	fs.String(&s.tls.key, "client-key-path", "That certificate's PEM key").Placeholder("FILE")
}

func (s *settings) declareListening() {
	fs, o := s.flags, &s.router
	fs.Group("Serving")
	s.api.declare(fs, "requests")
	fs.Int64(&o.MaxBodyBytes, "max-payload-size", "Largest request body; a larger one gets 413").Range(1, maxBytes).Placeholder("BYTES")
	fs.Int64(&o.MaxBytesInFlight, "max-bytes-in-flight", "Budget for all the request bodies held at once; a request past it gets 503").
		Range(1, maxBytes).Placeholder("BYTES").DefaultText("2 GiB, or the largest body if that is more")
	fs.Seconds(&o.RequestTimeout, "request-timeout-secs", "Longest request, its retries and its stream included").Positive()
	fs.Seconds(&o.SSEKeepAlive, "sse-keepalive-secs", "Silence after which a stream gets a comment; 0 sends none")
	fs.Seconds(&o.ShutdownDelay, "shutdown-delay-secs", "How long new requests are still served after SIGTERM, while readiness fails")
	fs.Seconds(&s.shutdownGrace, "shutdown-grace-period-secs", "How long open requests then get to finish")
}

func (s *settings) declarePolicy() {
	fs, o := s.flags, &s.router.PolicyOptions
	fs.Group("Policy")
	fs.String(&s.router.Policy, "policy", "How a worker is chosen").OneOf(policies.Names()...).Placeholder("NAME")
	fs.Float(&o.CacheThreshold, "cache-threshold", "For cache_threshold: the share of a prompt that a match must exceed").Range(0, 1)
	fs.Int(&o.BalanceAbsThreshold, "balance-abs-threshold",
		"For cache_threshold: ignore the cache when the busiest worker has more than this many requests over the idlest").Min(0)
	fs.Float(&o.BalanceRelThreshold, "balance-rel-threshold", "For cache_threshold: and also more than this many times as many").Min(1)
}

func (s *settings) declareTokenizer() {
	fs, o := s.flags, &s.router
	fs.Group("Tokenizer")
	fs.String(&o.TokenizerPath, "tokenizer-path", "A folder with tokenizer.json, or a Hugging Face model name").
		Placeholder("PATH").DefaultText("the workers'")
	fs.String(&o.ChatTemplate, "chat-template", "A Jinja file; give the one that the workers use").Placeholder("FILE").DefaultText("the workers'")
	fs.Int64(&o.TokenizerCacheBytes, "max-tokenizer-cache-bytes", "Size of the cache of tokenized turns").Range(1, maxBytes).Placeholder("BYTES")
}

func (s *settings) declareRetries() {
	fs, o := s.flags, &s.router.Retry
	fs.Group("Retries")
	fs.Int(&o.MaxAttempts, "retry-max-retries", "Attempts for one request, the first included; 0 and 1 mean no retry").Range(0, maxAttempts)
	fs.Milliseconds(&o.InitialBackoff, "retry-initial-backoff-ms", "First pause before going back to a worker that failed the request")
	fs.Milliseconds(&o.MaxBackoff, "retry-max-backoff-ms", "Longest pause")
	fs.Float(&o.Multiplier, "retry-backoff-multiplier", "Growth of the pause each time").Min(1)
	fs.Float(&o.Jitter, "retry-jitter-factor", "Share by which a pause varies either way").Range(0, 1)
	fs.Bool(&s.disableRetries, "disable-retries", "Try each request once")
}

func (s *settings) declareHealth() {
	fs, probe, breaker := s.flags, &s.router.Probe, &s.router.Breaker
	fs.Group("Health probes")
	fs.String(&probe.Endpoint, "health-check-endpoint", "Path to GET on each worker").Check(checkURLPath).Placeholder("PATH")
	fs.Seconds(&probe.Interval, "health-check-interval-secs", "Time between probes of a healthy worker").Positive()
	fs.Seconds(&probe.Timeout, "health-check-timeout-secs", "Longest wait for one probe").Positive()
	fs.Int(&probe.FailureThreshold, "health-failure-threshold", "Failed probes in a row that take a worker out").Min(1)
	fs.Int(&probe.SuccessThreshold, "health-success-threshold", "Passed probes in a row that bring it back").Min(1)
	fs.Bool(&probe.Disabled, "disable-health-check", "Send no probes")

	fs.Group("Circuit breaker")
	fs.Int(&breaker.FailureThreshold, "cb-failure-threshold", "Failed requests in a row that open a worker's breaker").Min(1)
	fs.Int(&breaker.SuccessThreshold, "cb-success-threshold", "Served requests in a row that close it again").Min(1)
	fs.Seconds(&breaker.Pause, "cb-timeout-duration-secs", "How long it stays open before requests are tried").Positive()
	fs.Seconds(&breaker.Window, "cb-window-duration-secs", "How long a run of failures is remembered after its latest one").Positive()
	fs.Bool(&breaker.Disabled, "disable-circuit-breaker", "Never open a breaker")
}

func (s *settings) declareObserving() {
	fs, o := s.flags, &s.router
	fs.Group("Metrics and logs")
	s.metrics.declare(fs, "metrics")
	fs.Floats(&o.DurationBuckets, "prometheus-duration-buckets", "Bounds of the duration histograms").Min(0).Placeholder("SECS")
	fs.String(&s.logLevel, "log-level", "Least level logged: debug, info, warn, error").Check(checkLogLevel).Placeholder("LEVEL")
	fs.Strings(&o.RequestIDHeaders, "request-id-headers", "Headers that may carry a request's id; the first present wins").
		Check(checkHeaderName).Placeholder("NAME")
	fs.String(&o.RecordTrace, "record-trace", "Record the traffic for 'warmpath bench': times, lengths and keyed hashes, no text").Placeholder("FILE")
	fs.Bool(&o.DebugHeaders, "debug-headers", "Add x-warmpath-worker, x-warmpath-prompt-tokens and x-warmpath-matched-tokens to replies")
}

func (s *settings) declareObsolete() {
	s.flags.Group("Accepted from sglang_router, without effect")
	for _, flag := range obsoleteFlags {
		s.flags.Int64(new(int64), flag.name, "Not needed: "+flag.why).Min(0).DefaultText("")
	}
}
