package config

import (
	"time"

	"github.com/warmpath/warmpath/health"
	"github.com/warmpath/warmpath/internal/base/defaults"
	"github.com/warmpath/warmpath/internal/base/memory"
	"github.com/warmpath/warmpath/internal/cli/flags"
	"github.com/warmpath/warmpath/internal/observe/telemetry"
	"github.com/warmpath/warmpath/internal/replica"
	"github.com/warmpath/warmpath/policies"
	"github.com/warmpath/warmpath/router"
)

const summary = `Route requests to SGLang workers, each to the one where it costs least.

  warmpath --worker-urls http://w1:30000 http://w2:30000

Lists are separated by spaces and may be repeated. A flag may be cut to any unique prefix. Each can also be set by a variable, as WARMPATH_LOG_LEVEL sets --log-level, or by a key in the --config file. A flag wins over a variable, and a variable over the file. SIGHUP reloads workers, policy, holding, keys, tenants and certificates.`

const (
	maxPort     = 65535
	maxAttempts = 1000
	maxRequests = 1 << 30
	maxBytes    = 1 << 50 // so that sums of sizes cannot overflow
)

// settings holds the values as the user wrote them, and the flags that fill them.
type settings struct {
	flags *flags.Set

	file           string
	router         router.Options
	api, metrics   Listener
	shutdownGrace  time.Duration
	disableRetries bool
	modelPath      string

	workers        []listedWorker
	disaggregation bool
	discovery      discoverySettings
	nats           natsSettings
	tenants        tenantSettings

	hasUserRoleKeys        bool
	serverPair, clientPair keyPairFiles
	authorities            []string

	log           Log
	logLevel      string
	enableTrace   bool
	traceEndpoint string
}

// newSettings starts from sglang_router's defaults, wherever it has the flag.
func newSettings() *settings {
	s := &settings{
		flags: flags.New("warmpath [serve]", summary),
		router: router.Options{
			Policy:              policies.Default,
			PolicyOptions:       policies.DefaultOptions(),
			TokenizerCacheBytes: defaults.TokenizerCacheBytes,
			MaxBodyBytes:        defaults.MaxBodyBytes,
			RequestTimeout:      defaults.RequestTimeout,
			TrainingTimeout:     defaults.TrainingTimeout,
			SSEKeepAlive:        defaults.SSEKeepAlive,
			ShutdownDelay:       defaults.ShutdownDelay,
			RequestIDHeaders:    defaults.RequestIDHeaders,
			RoutingKeyHeaders:   defaults.RoutingKeyHeaders,
			Admission:           router.AdmissionOptions{MaxOpen: -1, QueueSize: defaults.QueueSize, QueueTimeout: defaults.QueueTimeout},
			Retry: router.RetryOptions{
				MaxAttempts: defaults.RetryMaxAttempts, InitialBackoff: defaults.RetryInitialBackoff, MaxBackoff: defaults.RetryMaxBackoff,
				Multiplier: defaults.RetryMultiplier, Jitter: defaults.RetryJitter,
			},
			Probe: health.ProbeOptions{
				Endpoint: defaults.ProbeEndpoint, Interval: defaults.ProbeInterval, Timeout: defaults.ProbeTimeout,
				FailureThreshold: defaults.ProbeFailureThreshold, SuccessThreshold: defaults.ProbeSuccessThreshold,
			},
			Breaker: health.BreakerOptions{
				FailureThreshold: defaults.BreakerFailureThreshold, SuccessThreshold: defaults.BreakerSuccessThreshold,
				Pause: defaults.BreakerPause, Window: defaults.BreakerWindow,
			},
			DurationBuckets: telemetry.DefaultDurationBuckets(),
			Replicas:        router.ReplicaOptions{Group: replica.DefaultGroup},
		},
		api:           Listener{Host: "0.0.0.0", Port: defaults.Port, HostFlag: "host", PortFlag: "port"},
		metrics:       Listener{Host: "0.0.0.0", Port: 29000, HostFlag: "prometheus-host", PortFlag: "prometheus-port"},
		shutdownGrace: 3 * time.Minute,
		discovery:     discoverySettings{pods: router.KubernetesOptions{Port: defaults.PodPort}},
		serverPair:    keyPairFiles{certificateFlag: "tls-cert-path", keyFlag: "tls-key-path"},
		clientPair:    keyPairFiles{certificateFlag: "client-cert-path", keyFlag: "client-key-path"},
		nats:          natsSettings{clientPair: keyPairFiles{certificateFlag: "nats-client-cert-path", keyFlag: "nats-client-key-path"}},
		logLevel:      "info",
		traceEndpoint: "localhost:4317",
	}
	s.flags.Group("File")
	s.flags.String(&s.file, fileFlag, "A YAML file whose keys are these flags, without their dashes").Placeholder("FILE")
	s.declareWorkers()
	s.declareDiscovery()
	s.declareListening()
	s.declareAdmission()
	s.declareKeys()
	s.declareTenants()
	s.declareTLS()
	s.declarePolicy()
	s.declareHolding()
	s.declareSplit()
	s.declareIndex()
	s.declareReplicas()
	s.declareTokenizer()
	s.declareRetries()
	s.declareHealth()
	s.declareObserving()
	s.declareUnsupported()
	return s
}

func (s *settings) declareListening() {
	fs, o := s.flags, &s.router
	fs.Group("Serving")
	s.api.declare(fs, "requests")
	fs.Int64(&o.MaxBodyBytes, "max-payload-size", "Largest request body; a larger one gets 413").Range(1, maxBytes).Placeholder("BYTES")
	fs.Int64(&o.MaxBytesInFlight, "max-bytes-in-flight", "Budget for the memory that all requests hold; a request past it gets 503").
		Range(memory.MinBudget, maxBytes).Placeholder("BYTES").DefaultText("a quarter of the container's limit, or 2 GiB")
	fs.Seconds(&o.RequestTimeout, "request-timeout-secs", "Longest request, its retries and its stream included").Positive()
	fs.Seconds(&o.SSEKeepAlive, "sse-keepalive-secs", "Silence after which a stream gets empty lines; 0 sends none")
	fs.Seconds(&o.ShutdownDelay, "shutdown-delay-secs", "How long new requests are still served after SIGTERM, while readiness fails").Secondary()
	fs.Seconds(&s.shutdownGrace, "shutdown-grace-period-secs", "How long open requests then get to finish")
	fs.Strings(&o.CORSOrigins, "cors-allowed-origins", "Origins whose pages may call the client routes").
		Words().Check(checkOrigin).Placeholder("ORIGIN").DefaultText("any")
}

func (s *settings) declareAdmission() {
	fs, o := s.flags, &s.router.Admission
	fs.Group("Admission")
	fs.Int(&o.MaxOpen, "max-concurrent-requests", "Cap on open requests; -1 and 0 mean none").Range(-1, maxRequests)
	fs.Float(&o.RequestsPerSecond, "rate-limit-tokens-per-second", "Requests, not a model's tokens, that may start each second; 0 means any number").
		Range(0, maxRequests)
	fs.Int(&o.QueueSize, "queue-size", "Requests that may wait for their turn; others get 429").Range(0, maxRequests)
	fs.Seconds(&o.QueueTimeout, "queue-timeout-secs", "Longest wait in the queue")
}

func (s *settings) declarePolicyName(v *string, name, help string) *flags.Flag {
	return s.flags.String(v, name, help).Check(checkPolicy).OneOf(policies.Names()...).Placeholder("NAME")
}

func (s *settings) declarePolicy() {
	fs, o := s.flags, &s.router.PolicyOptions
	fs.Group("Policy")
	s.declarePolicyName(&s.router.Policy, "policy", "How a worker is chosen")
	fs.Bool(&s.router.StickySessions, "sticky-sessions", "Keep requests with one routing key on one worker, under any policy")
	fs.Alias("routing-key-override", "sticky-sessions")
	fs.Strings(&s.router.RoutingKeyHeaders, "routing-key-headers", "Headers that may carry a routing key; the first present wins").
		Words().Check(checkHeaderName).Placeholder("NAME")
	DeclarePolicySettings(fs, o, policies.Names())
}

func (s *settings) declareIndex() {
	fs, o := s.flags, &s.router
	fs.Group("Index, diagnosis and experiments")
	fs.Bool(&o.IgnoreCacheEvents, "disable-cache-events", "Estimate every worker's cache, even if it publishes cache events").Secondary()
	fs.Bool(&o.DisableDiagnosis, "disable-diagnosis", "Do not look for the causes of cache misses").Secondary()
	fs.String(&o.StateDir, "state-dir", "A folder in which experiments and the split outlast a restart").Placeholder("DIR").Secondary()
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
	fs.Group("Metrics, logs and traces")
	s.metrics.declare(fs, "metrics")
	fs.Floats(&o.DurationBuckets, "prometheus-duration-buckets", "Bounds of the duration histograms").Min(0).Placeholder("SECS")
	fs.String(&s.logLevel, "log-level", "Least level logged: debug, info, warn, error").Check(checkLogLevel).Placeholder("LEVEL")
	fs.Bool(&s.log.JSON, "log-json", "Write the log as lines of JSON")
	fs.Alias("json-log", "log-json")
	fs.String(&s.log.Dir, "log-dir", "Also append the log to warmpath.log in this folder").Placeholder("DIR")
	fs.String(&s.log.Access, "access-log", "Append a line of JSON for each request; - is standard output").Placeholder("FILE")
	fs.Bool(&s.enableTrace, "enable-trace", "Send an OpenTelemetry span for each request")
	fs.String(&s.traceEndpoint, "otlp-traces-endpoint", "The OTLP receiver: HOST:PORT or a URL for gRPC, or a URL that ends in /v1/traces for HTTP").
		Check(checkTraceEndpoint).Placeholder("ADDRESS")
	fs.Strings(&o.RequestIDHeaders, "request-id-headers", "Headers that may carry a request's id; the first present wins").
		Words().Check(checkHeaderName).Placeholder("NAME")
	fs.String(&o.RecordTrace, "record-trace", "Record the traffic for 'warmpath bench': times, lengths and keyed hashes, no text").Placeholder("FILE")
	fs.Bool(&o.DebugHeaders, "debug-headers", "Add x-warmpath-worker, x-warmpath-prompt-tokens and x-warmpath-matched-tokens to replies")
}
