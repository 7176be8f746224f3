package telemetry

import (
	"strconv"

	"github.com/prometheus/client_golang/prometheus"

	"github.com/warmpath/warmpath/internal/observe/record"
)

// These are finer than the duration buckets where a cache hit or the router
// itself shows: a p95 is only as good as the bucket that it falls in.
var (
	firstTokenBuckets  = []float64{.005, .01, .02, .04, .06, .08, .1, .15, .2, .3, .4, .6, .8, 1, 1.5, 2, 3, 4, 6, 8, 10, 15, 20, 40, 80, 160, 320, 640}
	outputTokenBuckets = []float64{.001, .0025, .005, .0075, .01, .015, .02, .025, .03, .04, .05, .075, .1, .15, .2, .3, .5, 1, 2.5}
	routerDelayBuckets = []float64{.00001, .000025, .00005, .0001, .00025, .0005, .001, .0025, .005, .01, .025, .05, .1, .25, .5, 1, 2.5}
	// The bucket at 0 makes a quantile of requests that never waited 0.
	queueWaitBuckets = []float64{0, .001, .005, .01, .025, .05, .1, .25, .5, 1, 2.5, 5, 10, 20, 30, 45, 60, 120, 300}
	holdBuckets      = []float64{.01, .05, .1, .25, .5, 1, 2.5, 5, 10, 20, 40, 80, 160, 240, 320, 640}
)

const backoffHelp = "Pause before a retry, by its number; 10 stands for later ones too."

func attemptLabel(retry int) string { return strconv.Itoa(min(retry, 10)) }

// hasLimit is false for bulk, which may wait for minutes and would set off every alert on latency.
func hasLimit(request *record.Request) bool { return request.Class != record.ClassBulk }

func firstTokenMetrics(f factory) observer {
	firstToken := f.histogram("time_to_first_token_seconds", "From a stream's arrival to its first token, holding and retries included. Not of bulk.", firstTokenBuckets)
	return func(request *record.Request) {
		if hasLimit(request) {
			firstToken.Observe(request.TimeToFirstToken.Seconds())
		}
	}
}

func latencyMetrics(f factory) observer {
	outputToken := f.histogram("time_per_output_token_seconds", "Mean gap between the tokens of a stream that ended well. Not of bulk.", outputTokenBuckets)
	routingDelay := f.histogram("routing_delay_seconds", "From the body's last byte to placement, less the wait for admission and any hold.", routerDelayBuckets)
	queueWait := f.histogram("queue_wait_seconds", "Wait for admission, of requests that waited or were placed. Not of bulk.", queueWaitBuckets)
	return func(request *record.Request) {
		placed := len(request.Attempts) > 0
		if placed {
			routingDelay.Observe(request.RouterDelay.Seconds())
		}
		if !hasLimit(request) {
			return
		}
		if placed || request.Queued > 0 {
			queueWait.Observe(request.Queued.Seconds())
		}
		if gaps := request.Usage.OutputTokens - 1; gaps > 0 && request.TimeToFirstToken > 0 && request.Failure == "" {
			outputToken.Observe((request.Duration - request.TimeToFirstToken).Seconds() / float64(gaps))
		}
	}
}

func holdMetrics(f factory) observer {
	durations := f.histograms("hold_seconds", "Time held, of requests that were, by the reason that took most of it. All of bulk's is under higher_class.", holdBuckets, "reason")
	forced := f.counter("holds_forced_total", "Held requests that were sent because their time was up. Not of bulk.")
	refused := f.counter("late_requests_refused_total", "Requests refused under --refuse-late-requests.")
	var byReason [record.HoldReasons]prometheus.Observer
	for reason := record.NotHeld + 1; reason < record.HoldReasons; reason++ {
		byReason[reason] = durations.WithLabelValues(reason.String())
	}
	return func(request *record.Request) {
		if hold := request.Hold; hold.Reason != record.NotHeld {
			if !hasLimit(request) {
				hold.Reason = record.HeldForClass
			}
			byReason[hold.Reason].Observe(hold.Duration.Seconds())
		}
		if request.Hold.Forced && hasLimit(request) {
			forced.Inc()
		}
		if request.Failure == record.FailureLate {
			refused.Inc()
		}
	}
}

func placementMetrics(f factory) observer {
	backoffs := f.histograms("retry_backoff_duration_seconds", backoffHelp, f.durationBuckets, "attempt")
	decisions := map[record.Decision]prometheus.Counter{
		record.DecisionCacheHit:  f.counter("cache_hits_total", "Placements on a worker expected to hold a useful prefix."),
		record.DecisionCacheMiss: f.counter("cache_misses_total", "Placements where no worker was expected to hold one."),
		record.DecisionImbalance: f.counter("load_balancing_events_total", "Placements in which load overrode the cache."),
	}
	return func(request *record.Request) {
		for i := range request.Attempts {
			for leg := &request.Attempts[i]; leg != nil; leg = leg.Prefill {
				if counter, ok := decisions[leg.Decision]; ok {
					counter.Inc()
				}
			}
			if i > 0 {
				backoffs.WithLabelValues(attemptLabel(i)).Observe(request.Attempts[i].Backoff.Seconds())
			}
		}
	}
}

func routeMetrics(f factory) observer {
	kinds := kindMetrics(f)
	routes := newLabelTable(maxRoutes, func(route string) observer { return oneRouteMetrics(f.labelled("route", route), kinds[route]) })
	responses := f.countersBy("status_code", len(statusLabels)+1, "http_responses_total", "Replies. 499 means that the client left first.")
	pairErrors := f.countersBy("error_type", maxFailures, "pd_errors_total", "Failed prefill/decode requests.")
	pairs := newLabelTable(maxRoutes, func(route string) observer {
		f := f.labelled("route", route)
		return byResult(f.counter("pd_requests_total", "Good prefill/decode requests."),
			f.histogram("pd_request_duration_seconds", "Duration of good prefill/decode requests.", f.durationBuckets), pairErrors)
	})
	return func(request *record.Request) {
		routes.get(request.Route)(request)
		responses.get(statusLabel(request.Status)).Inc()
		if disaggregated(request) {
			pairs.get(request.Route)(request)
		}
	}
}

// oneRouteMetrics also calls the observer of the route's kind, unless that is nil.
func oneRouteMetrics(f factory, kind observer) observer {
	requests := f.counter("requests_total", "Requests, whatever their result.")
	failed := f.countersBy("error_type", maxFailures, "request_errors_total", "Requests that did not end well.")
	retries := f.counter("retries_total", "Attempts after a request's first.")
	exhausted := f.counter("retries_exhausted_total", "Requests whose last allowed attempt failed.")
	duration := f.histogram("request_duration_seconds", "Duration of requests, whatever their result.", f.durationBuckets)
	return func(request *record.Request) {
		requests.Inc()
		duration.Observe(request.Duration.Seconds())
		if len(request.Attempts) > 1 {
			retries.Add(float64(len(request.Attempts) - 1))
		}
		if request.RetriesExhausted {
			exhausted.Inc()
		}
		if request.Failure != "" {
			failed.get(string(request.Failure)).Inc()
		}
		if kind != nil {
			kind(request)
		}
	}
}

// kindMetrics has, by route, what sglang_router counts for a kind of route and without the route label.
func kindMetrics(f factory) map[string]observer {
	generated := f.histogram("generate_duration_seconds", "Text generation requests that ended well.", f.durationBuckets)
	generate := func(request *record.Request) {
		if request.Failure == "" {
			generated.Observe(request.Duration.Seconds())
		}
	}
	pooling := func(name string) observer {
		return byResult(f.counter(name+"_total", "Good /v1/"+name+" requests."),
			f.histogram(name+"_duration_seconds", "Duration of good /v1/"+name+" requests.", f.durationBuckets),
			f.countersBy("error_type", maxFailures, name+"_errors_total", "Failed /v1/"+name+" requests."))
	}
	return map[string]observer{
		"/generate":            generate,
		"/v1/chat/completions": generate,
		"/v1/completions":      generate,
		"/v1/messages":         generate,
		"/v1/responses":        generate,
		"/v1/embeddings":       pooling("embeddings"),
		"/v1/classify":         pooling("classify"),
	}
}

// byResult counts and times the requests that ended well, and counts the others by their failure.
func byResult(served prometheus.Counter, duration prometheus.Observer, failed *labelTable[prometheus.Counter]) observer {
	return func(request *record.Request) {
		if request.Failure != "" {
			failed.get(string(request.Failure)).Inc()
			return
		}
		served.Inc()
		duration.Observe(request.Duration.Seconds())
	}
}

func disaggregated(request *record.Request) bool {
	return len(request.Attempts) > 0 && request.Attempts[len(request.Attempts)-1].Prefill != nil
}
