package router

import (
	"cmp"
	"errors"
	"fmt"
	"log/slog"
	"math"
	"slices"
	"strings"

	"github.com/warmpath/warmpath/internal/base/defaults"
	"github.com/warmpath/warmpath/internal/base/memory"
	"github.com/warmpath/warmpath/policies"
)

// check names the first option that is invalid.
func (o *Options) check() error {
	for _, option := range []struct {
		name  string
		value int64
	}{
		{"TokenizerCacheBytes", o.TokenizerCacheBytes}, {"MaxBodyBytes", o.MaxBodyBytes}, {"MaxBytesInFlight", o.MaxBytesInFlight},
		{"RequestTimeout", int64(o.RequestTimeout)}, {"TrainingTimeout", int64(o.TrainingTimeout)}, {"WorkerCacheTokens", int64(o.WorkerCacheTokens)},
		{"Admission.MaxOpen", int64(o.Admission.MaxOpen)}, {"Admission.QueueTimeout", int64(o.Admission.QueueTimeout)},
		{"Hold.FirstTokenSLO", int64(o.Hold.FirstTokenSLO)}, {"Hold.PerTokenSLO", int64(o.Hold.PerTokenSLO)},
		{"Retry.MaxAttempts", int64(o.Retry.MaxAttempts)}, {"Retry.MaxBackoff", int64(o.Retry.MaxBackoff)},
		{"Probe.Interval", int64(o.Probe.Interval)}, {"Probe.Timeout", int64(o.Probe.Timeout)},
		{"Probe.FailureThreshold", int64(o.Probe.FailureThreshold)}, {"Probe.SuccessThreshold", int64(o.Probe.SuccessThreshold)},
		{"Breaker.FailureThreshold", int64(o.Breaker.FailureThreshold)}, {"Breaker.SuccessThreshold", int64(o.Breaker.SuccessThreshold)},
		{"Breaker.Pause", int64(o.Breaker.Pause)}, {"Breaker.Window", int64(o.Breaker.Window)},
	} {
		if option.value < 0 {
			return fmt.Errorf("router: %s is negative; leave it zero for the default", option.name)
		}
	}
	for i, bound := range o.DurationBuckets {
		if math.IsNaN(bound) || (i > 0 && bound <= o.DurationBuckets[i-1]) {
			return errors.New("router: DurationBuckets must be numbers in ascending order")
		}
	}
	switch multiplier := o.Retry.Multiplier; {
	case multiplier != 0 && multiplier < 1, math.IsNaN(multiplier):
		return errors.New("router: Retry.Multiplier must be 1 or more")
	case o.Admission.RequestsPerSecond < 0, math.IsNaN(o.Admission.RequestsPerSecond):
		return errors.New("router: Admission.RequestsPerSecond must be positive, or zero for no bound")
	case o.Retry.Jitter > 1, math.IsNaN(o.Retry.Jitter):
		return errors.New("router: Retry.Jitter must be at most 1")
	case o.Backend != "" && !slices.Contains(Backends(), o.Backend):
		return fmt.Errorf("router: Backend %q is not one of %s; leave it empty to have it found", o.Backend, strings.Join(Backends(), ", "))
	case len(o.RelayRoutes) > defaults.MaxRelayRoutes, slices.ContainsFunc(o.RelayRoutes, func(path string) bool { return !strings.HasPrefix(path, "/") }):
		return fmt.Errorf("router: RelayRoutes takes up to %d paths, such as /predict", defaults.MaxRelayRoutes)
	case o.Probe.Endpoint != "" && !strings.HasPrefix(o.Probe.Endpoint, "/"):
		return fmt.Errorf("router: Probe.Endpoint %q is not a path; write /%s", o.Probe.Endpoint, o.Probe.Endpoint)
	case o.MaxBytesInFlight != 0 && o.MaxBytesInFlight < memory.MinBudget:
		return fmt.Errorf("router: MaxBytesInFlight leaves no room for a request; give at least %d", memory.MinBudget)
	case o.MaxBytesInFlight != 0 && o.MaxBytesInFlight < o.MaxBodyBytes:
		return errors.New("router: MaxBytesInFlight is less than MaxBodyBytes, so the largest bodies could never be served; raise it")
	}
	return nil
}

// withDefaults fills in the zero values, and turns "none" into zero.
func (o Options) withDefaults() Options {
	if o.NewPolicy != nil {
		o.Policy = cmp.Or(o.Policy, "custom")
	}
	o.Policy = cmp.Or(o.Policy, policies.Default)
	o.TokenizerCacheBytes = cmp.Or(o.TokenizerCacheBytes, defaults.TokenizerCacheBytes)
	o.MaxBodyBytes = cmp.Or(o.MaxBodyBytes, defaults.MaxBodyBytes)
	if o.MaxBytesInFlight == 0 {
		o.MaxBytesInFlight = memory.DefaultBudget(memory.ContainerLimit(), o.MaxBodyBytes)
	}
	o.RequestTimeout = cmp.Or(o.RequestTimeout, defaults.RequestTimeout)
	o.TrainingTimeout = cmp.Or(o.TrainingTimeout, defaults.TrainingTimeout)
	o.SSEKeepAlive = max(0, cmp.Or(o.SSEKeepAlive, defaults.SSEKeepAlive))
	o.ShutdownDelay = max(0, cmp.Or(o.ShutdownDelay, defaults.ShutdownDelay))
	o.RequestIDHeaders = cloneOr(o.RequestIDHeaders, defaults.RequestIDHeaders)
	o.RoutingKeyHeaders = cloneOr(o.RoutingKeyHeaders, defaults.RoutingKeyHeaders)
	o.CORSOrigins, o.RelayRoutes = slices.Clone(o.CORSOrigins), slices.Clone(o.RelayRoutes)
	o.Admission.QueueSize = max(0, cmp.Or(o.Admission.QueueSize, defaults.QueueSize))
	o.Admission.QueueTimeout = cmp.Or(o.Admission.QueueTimeout, defaults.QueueTimeout)
	o.Retry = RetryOptions{
		MaxAttempts:    cmp.Or(o.Retry.MaxAttempts, defaults.RetryMaxAttempts),
		InitialBackoff: max(0, cmp.Or(o.Retry.InitialBackoff, defaults.RetryInitialBackoff)),
		MaxBackoff:     cmp.Or(o.Retry.MaxBackoff, defaults.RetryMaxBackoff),
		Multiplier:     cmp.Or(o.Retry.Multiplier, defaults.RetryMultiplier),
		Jitter:         max(0, cmp.Or(o.Retry.Jitter, defaults.RetryJitter)),
	}
	o.Logger = cmp.Or(o.Logger, slog.Default())
	return o
}

// cloneOr copies given or, if that is nil, fallback. An empty list stays empty.
func cloneOr(given, fallback []string) []string {
	if given == nil {
		given = fallback
	}
	return slices.Clone(given)
}
