package router

import (
	"crypto/tls"
	"log/slog"
	"time"

	"github.com/warmpath/warmpath/health"
	"github.com/warmpath/warmpath/policies"
)

// Options configures a Router. Only WorkerURLs is needed.
type Options struct {
	// WorkerURLs lists the workers, as http or https URLs.
	WorkerURLs []string
	// WorkerTLS configures connections to https workers. Nil trusts the
	// system's certificate authorities.
	WorkerTLS *tls.Config

	// Policy is one of policies.Names. Empty means policies.Default. With
	// NewPolicy it is only the name shown in metrics.
	Policy        string
	PolicyOptions policies.Options
	// NewPolicy, if set, makes the policy to use in place of a built-in one.
	NewPolicy func() policies.Policy

	// TokenizerPath is a folder or a Hugging Face model name. Empty means the
	// tokenizer that the workers name.
	TokenizerPath string
	// ChatTemplate is the path of a Jinja file. Empty means the template that
	// the workers use.
	ChatTemplate string
	// TokenizerCacheBytes bounds the cache of tokenized turns. Zero means 256 MiB.
	TokenizerCacheBytes int64

	// MaxBodyBytes bounds one request; a larger one gets 413. Zero means 512 MiB.
	MaxBodyBytes int64
	// MaxBytesInFlight bounds all the request bodies held at once; a request
	// that would pass it gets 503. Zero means 2 GiB, or MaxBodyBytes if that
	// is more.
	MaxBytesInFlight int64
	// RequestTimeout bounds one request, its retries and its stream included.
	// Zero means 30 minutes.
	RequestTimeout time.Duration
	// SSEKeepAlive is how long a stream may be silent before it gets a
	// comment. Zero means 15 s; a negative value sends none.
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
	// Logger gets the router's log. Nil means slog.Default.
	Logger *slog.Logger
}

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
