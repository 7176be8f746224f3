// Package defaults holds the defaults that the Go API and the command line share.
// Each is sglang_router's, if that has the setting. The options of package
// router and the flags say what each means.
package defaults

import "time"

// Serving.
const (
	Port                = 30000
	PodPort             = 80
	MaxBodyBytes        = 512 << 20
	TokenizerCacheBytes = 256 << 20
	RequestTimeout      = 30 * time.Minute
	TrainingTimeout     = 10 * time.Minute
	MaxRelayRoutes      = 64
	SSEKeepAlive        = 15 * time.Second
	ShutdownDelay       = 2 * time.Second
	QueueSize           = 100
	QueueTimeout        = time.Minute
)

// Retries, health probes and the circuit breaker.
const (
	RetryMaxAttempts    = 5
	RetryInitialBackoff = 50 * time.Millisecond
	RetryMaxBackoff     = 30 * time.Second
	RetryMultiplier     = 1.5
	RetryJitter         = 0.2

	ProbeEndpoint         = "/health"
	ProbeInterval         = time.Minute
	ProbeTimeout          = 5 * time.Second
	ProbeFailureThreshold = 3
	ProbeSuccessThreshold = 2

	BreakerFailureThreshold = 10
	BreakerSuccessThreshold = 3
	BreakerPause            = time.Minute
	BreakerWindow           = 2 * time.Minute
)

// Headers, in the order in which they are tried. Callers must not change these.
var (
	RequestIDHeaders  = []string{"x-request-id", "x-correlation-id", "x-trace-id", "request-id"}
	RoutingKeyHeaders = []string{"x-smg-routing-key"}
)
