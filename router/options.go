package router

import (
	"crypto/tls"
	"io"
	"log/slog"
	"time"

	"github.com/warmpath/warmpath/health"
	"github.com/warmpath/warmpath/policies"
)

// Options configures a Router. With the zero value it has no workers until
// some are added through POST /workers.
type Options struct {
	// WorkerURLs lists the workers, as http or https URLs.
	WorkerURLs []string
	// Backend is the engine that every worker runs: "sglang", "vllm", or "openai"
	// for any other server with OpenAI's routes. Empty means found for each worker.
	Backend string
	// WorkerTLS configures connections to https workers. Nil trusts the
	// system's certificate authorities.
	WorkerTLS *tls.Config
	// Discovery finds more workers.
	Discovery DiscoveryOptions
	// RouteToRanks treats each data-parallel rank of a worker as a worker.
	RouteToRanks bool
	// WorkerCacheTokens is the size of the KV pool of a worker that does not tell its own. Zero has it learned.
	WorkerCacheTokens int
	// RelayRoutes lists more of the workers' POST routes to relay as inference, at most 64.
	RelayRoutes []string
	// TrainingTimeout bounds a worker's time over one of a trainer's commands. Zero means 10 minutes.
	TrainingTimeout time.Duration
	// Disaggregation lists the workers that do only prefill or only decoding.
	Disaggregation DisaggregationOptions

	// IgnoreCacheEvents keeps the index on estimates even for workers that publish cache events.
	IgnoreCacheEvents bool
	// Replicas joins the router to others in front of the same workers.
	Replicas ReplicaOptions

	// StrictModels refuses a model that no worker serves, even while all
	// workers serve the same one.
	StrictModels bool
	// ModelAliases maps other names to the name of a served model.
	ModelAliases map[string]string
	// Split divides sessions between groups of workers. One that is set through
	// PUT /warmpath/split takes its place, until this one changes.
	Split Split

	// Policy is one of policies.Names. Empty means policies.Default. With
	// NewPolicy it is only the name shown in metrics.
	Policy        string
	PolicyOptions policies.Options
	// NewPolicy, if set, makes the policy to use in place of a built-in one.
	// It is called once for each model, and each role under disaggregation.
	NewPolicy func() policies.Policy
	// StickySessions keeps requests with one routing key on one worker,
	// whatever the policy.
	StickySessions bool
	// RoutingKeyHeaders lists the headers that may carry a routing key; the
	// first one present wins. Nil means x-smg-routing-key.
	RoutingKeyHeaders []string
	// Hold says when a request waits in the router for a better moment.
	Hold HoldOptions

	// TLS, if set, makes Serve speak https on its api listener.
	TLS  *tls.Config
	Keys Keys
	// AllowOpenAdmin lets any host change the fleet while no key guards the
	// operator's routes. Otherwise only callers on loopback may.
	AllowOpenAdmin bool
	// ShareCacheBetweenTenants lets one tenant's prompt hit what another's has
	// cached. Its timing then tells a tenant what others have sent.
	ShareCacheBetweenTenants bool
	Tenants                  TenantOptions
	// CORSOrigins lists the origins whose pages may call the client routes.
	// Nil means any.
	CORSOrigins []string
	Admission   AdmissionOptions

	// TokenizerPath is a folder or a Hugging Face model name. Empty means the
	// tokenizer that the workers name.
	TokenizerPath string
	// ChatTemplate is the path of a Jinja file. Empty means the template that
	// the workers use.
	ChatTemplate string
	// TokenizerCacheBytes bounds the cache of tokenized turns. Zero means 256 MiB.
	TokenizerCacheBytes int64
	// DropBillingLine removes a line that starts with x-anthropic-billing-header from
	// the start of any system text, as vLLM does. Claude Code opens each
	// prompt with it, and its value changes, so nothing after it is ever cached.
	DropBillingLine bool

	// MaxBodyBytes bounds one request; a larger one gets 413. Zero means 512 MiB.
	MaxBodyBytes int64
	// MaxBytesInFlight bounds the memory that all requests hold, for bodies, for
	// reading them and for replies; a request that would pass it gets 503. One
	// client, and so one body, may have seven eighths of it. Zero means a quarter
	// of the container's limit, or without one 2 GiB or twice MaxBodyBytes.
	MaxBytesInFlight int64
	// RequestTimeout bounds one request, its retries and its stream included.
	// Zero means 30 minutes.
	RequestTimeout time.Duration
	// SSEKeepAlive is how long a stream may be silent before it gets empty
	// lines. Zero means 15 s; a negative value sends none.
	SSEKeepAlive time.Duration
	// ShutdownDelay is how long Shutdown goes on accepting requests after
	// readiness has begun to fail, so that a load balancer can notice. Zero
	// means 2 s; a negative value means none.
	ShutdownDelay time.Duration

	// RequestIDHeaders lists the headers that may carry a request's id; the
	// first one present wins. Nil means x-request-id, x-correlation-id,
	// x-trace-id and request-id.
	RequestIDHeaders []string
	// DebugHeaders adds x-warmpath-worker, x-warmpath-prompt-tokens and
	// x-warmpath-matched-tokens to replies.
	DebugHeaders bool

	Retry   RetryOptions
	Probe   health.ProbeOptions
	Breaker health.BreakerOptions

	// DurationBuckets gives the bounds, in seconds and ascending, of the
	// request duration histograms. Nil means sglang_router's.
	DurationBuckets []float64
	// RecordTrace, if set, is a file that New creates for "warmpath bench" to
	// replay. It gets times, lengths and keyed hashes, and no text. If the file
	// exists, a numbered name beside it is used.
	RecordTrace string
	// TraceEndpoint, if set, is the OTLP receiver that gets a span for each
	// request: host:port or a URL for gRPC, or a URL that ends in /v1/traces for HTTP.
	TraceEndpoint string
	// DisableDiagnosis turns off the search for the causes of cache misses.
	DisableDiagnosis bool
	// StateDir, if set, is a folder in which experiments and the split outlast the process.
	StateDir string
	// AccessLog, if set, gets a line of JSON for each relayed request.
	AccessLog io.Writer
	// Logger gets the router's log. Nil means slog.Default. Nothing waits for its
	// Handle: lines queue, and what does not fit is dropped and counted.
	Logger *slog.Logger
}

// Backends lists the values of Options.Backend.
func Backends() []string { return []string{"sglang", "vllm", "openai"} }

// RetryOptions says how a request that fails before its first event is tried
// again. It moves to a worker that it has not tried at once; the backoff comes
// only before it returns to one that has failed it.
type RetryOptions struct {
	// MaxAttempts counts the first attempt too, so 1 turns retries off. Zero means 5.
	MaxAttempts int
	// InitialBackoff is the first pause. Zero means 50 ms; a negative value means none.
	InitialBackoff time.Duration
	// MaxBackoff caps the pause. Zero means 30 s.
	MaxBackoff time.Duration
	// Multiplier grows the pause each time. Zero means 1.5.
	Multiplier float64
	// Jitter, at most 1, varies each pause by up to this share either way.
	// Zero means 0.2; a negative value means none.
	Jitter float64
}

// Keys are the bearer tokens that clients must show. A class of routes is open
// while no key for it is set, but see Options.AllowOpenAdmin.
type Keys struct {
	// API opens the inference routes, and the operator's routes if there are no
	// Admin keys. It is also sent to each worker that has no key of its own.
	API string
	// Admin keys open only the operator's routes.
	Admin []string
	// WorkerAdmin is the --admin-api-key of each worker that has none of its own. It is sent only to abort, flush and train.
	WorkerAdmin string
	// Tenants maps each tenant's key to its id. Those keys open only the inference routes.
	Tenants map[string]string
}

// AdmissionOptions bounds the requests that are open at once. Others wait in
// a queue that is fair between clients by tokens, or get 429.
type AdmissionOptions struct {
	// MaxOpen is the cap. Zero means none.
	MaxOpen int
	// RequestsPerSecond bounds the rate at which requests start. Zero means no bound.
	RequestsPerSecond float64
	// QueueSize bounds the requests that wait. Zero means 100; a negative value means none wait.
	QueueSize int
	// QueueTimeout bounds one request's wait. Zero means 60 s.
	QueueTimeout time.Duration
}

// HoldOptions lets a request wait in the router while it would evict contexts
// that are in use, or push running answers past their limit. While holding is
// off, the other fields have no effect.
type HoldOptions struct {
	// Max bounds one request's wait; a negative value turns holding off. Zero
	// means 300 s while the policy in force is cache_aware, and otherwise off.
	// Disaggregation.PrefillPolicy, if set, is the policy that counts.
	Max time.Duration
	// FirstTokenSLO and PerTokenSLO limit the time to the first token and the mean
	// time between tokens, for requests that bring no limit. Zero means none.
	FirstTokenSLO, PerTokenSLO time.Duration
	// RefuseLate answers 429 to a request that would have to wait, and can no
	// longer have its first token within its limit.
	RefuseLate bool
}

// DisaggregationOptions lists prefill and decode workers. A model that has
// both kinds serves each request on a pair of them.
type DisaggregationOptions struct {
	Prefill    []PrefillWorker
	DecodeURLs []string
	// PrefillPolicy and DecodePolicy are among policies.Names. Empty means the
	// router's policy, but least_requests for decoding if that goes by the prompt.
	PrefillPolicy, DecodePolicy string
}

// PrefillWorker is a worker that does only prefill.
type PrefillWorker struct {
	URL string
	// BootstrapPort is where decode workers reach it. Zero means the port that it reports.
	BootstrapPort int
}

// DiscoveryOptions says where to find workers that come and go.
type DiscoveryOptions struct {
	// File, if set, lists workers, and is read again when it changes.
	File string
	// Kubernetes, if set, makes a worker of each ready pod that it selects.
	Kubernetes *KubernetesOptions
}

// KubernetesOptions selects pods. The cluster is that of $KUBECONFIG or
// ~/.kube/config, or else the one in which the router runs.
type KubernetesOptions struct {
	// A pod must have all the labels of a selector. An empty one selects no pod.
	Selector, PrefillSelector, DecodeSelector map[string]string
	// Namespace is where to look. Empty means everywhere.
	Namespace string
	// Port is the one on which the pods serve. Zero means 80.
	Port int
}

// ReplicaOptions says how to reach the other routers, with which this one then
// shares its placements and its load. All must name their workers by the same
// URLs. While NATS cannot be reached, the router serves alone and keeps trying.
type ReplicaOptions struct {
	// NATSURLs lists the servers of one NATS cluster, as nats:// or tls:// URLs.
	// A URL may hold a user and password, or a token. Nil means no sharing.
	NATSURLs []string
	// Group keeps apart sets of routers that use one cluster. Empty means "default".
	Group string

	// At most one kind of credentials may be given, here or in the URLs.
	User, Password, Token string
	// CredentialsFile is a .creds file or an NKey seed. It is read again for each connection.
	CredentialsFile string
	// TLS, if set, is used with every server. If not, TLS is used where a URL or
	// the server asks for it, and trusts the system's certificate authorities.
	TLS *tls.Config
}
