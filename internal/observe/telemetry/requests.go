package telemetry

import (
	"strconv"
	"sync"

	"github.com/prometheus/client_golang/prometheus"

	"github.com/warmpath/warmpath/internal/observe/record"
)

// These are finer than the duration buckets where a cache hit or the router
// itself shows: a p95 is only as good as the bucket that it falls in.
var (
	firstTokenBuckets  = []float64{.005, .01, .02, .04, .06, .08, .1, .15, .2, .3, .4, .6, .8, 1, 1.5, 2, 3, 4, 6, 8, 10, 15, 20, 40, 80, 160}
	outputTokenBuckets = []float64{.001, .0025, .005, .0075, .01, .015, .02, .025, .03, .04, .05, .075, .1, .15, .2, .3, .5, 1, 2.5}
	routerDelayBuckets = []float64{.00001, .000025, .00005, .0001, .00025, .0005, .001, .0025, .005, .01, .025, .05, .1, .25, .5, 1, 2.5}
	// The bucket at 0 makes a quantile of requests that never waited 0.
	queueWaitBuckets = []float64{0, .001, .005, .01, .025, .05, .1, .25, .5, 1, 2.5, 5, 10, 20, 30, 45, 60, 120, 300}
)

// Later retries share the last value of the attempt label.
const maxAttemptLabel = 10

// requestMetrics holds the sgl_router_* families about requests that have no worker label.
type requestMetrics struct {
	routes       *labelTable[*routeSeries]
	responses    [maxStatus + 1]func() prometheus.Counter // by status; 0 is for any out of range
	backoffs     *prometheus.HistogramVec
	decisions    map[record.Decision]prometheus.Counter
	firstToken   prometheus.Observer
	outputToken  prometheus.Observer
	routingDelay prometheus.Observer
	queueWait    prometheus.Observer
	pairs        *labelTable[kindSeries] // by route
}

type routeSeries struct {
	requests, retries, retriesExhausted prometheus.Counter
	duration                            prometheus.Observer
	errors                              *labelTable[prometheus.Counter]
	kind                                kindSeries
}

// kindSeries is what sglang_router counts for a kind of route, apart from the
// route label. A field is nil where it has no such family.
type kindSeries struct {
	served   prometheus.Counter
	duration prometheus.Observer
	errors   *labelTable[prometheus.Counter]
}

func newRequestMetrics(f factory, buckets []float64) *requestMetrics {
	m := &requestMetrics{
		routes: newRouteTable(f, buckets),
		backoffs: f.histograms("retry_backoff_duration_seconds",
			"Pause before a retry, by the retry's number.", buckets, "attempt"),
		decisions: map[record.Decision]prometheus.Counter{
			record.DecisionCacheHit:  f.counter("cache_hits_total", "Placements on a worker expected to hold a useful part of the prompt."),
			record.DecisionCacheMiss: f.counter("cache_misses_total", "Placements for which no worker was expected to hold a useful part of the prompt."),
			record.DecisionImbalance: f.counter("load_balancing_events_total", "Placements in which load overrode the cache."),
		},
		firstToken: f.histogram("time_to_first_token_seconds",
			"Time from a streamed request's arrival to its first token.", firstTokenBuckets),
		outputToken: f.histogram("time_per_output_token_seconds",
			"Mean time between the tokens of a stream that ended well.", outputTokenBuckets),
		routingDelay: f.histogram("routing_delay_seconds",
			"The router's own time on a request, from the body's last byte to the choice of a worker.", routerDelayBuckets),
		queueWait: f.histogram("queue_wait_seconds",
			"Time in the admission queue, of requests that waited or were placed.", queueWaitBuckets),
		pairs: newPairTable(f, buckets),
	}
	responses := f.counters("http_responses_total", "Replies on relayed routes, by HTTP status.", "status_code")
	for status := range m.responses {
		m.responses[status] = sync.OnceValue(func() prometheus.Counter { return responses.WithLabelValues(statusLabel(status)) })
	}
	return m
}

func newRouteTable(f factory, buckets []float64) *labelTable[*routeSeries] {
	generate := kindSeries{duration: f.histogram("generate_duration_seconds", "Duration of text generation requests that ended well.", buckets)}
	pooling := func(name string) kindSeries {
		return kindSeries{
			served:   f.counter(name+"_total", "Requests to /v1/"+name+" that ended well."),
			duration: f.histogram(name+"_duration_seconds", "Duration of requests to /v1/"+name+" that ended well.", buckets),
			errors:   newErrorTable(f.counters(name+"_errors_total", "Requests to /v1/"+name+" that did not end well.", "error_type")),
		}
	}
	kinds := map[string]kindSeries{
		"/generate":            generate,
		"/v1/chat/completions": generate,
		"/v1/completions":      generate,
		"/v1/messages":         generate,
		"/v1/responses":        generate,
		"/v1/embeddings":       pooling("embeddings"),
		"/v1/classify":         pooling("classify"),
	}
	requests := f.counters("requests_total", "Finished requests on relayed routes, whatever their result.", "route")
	failed := f.counters("request_errors_total", "Requests that did not end well.", "route", "error_type")
	retries := f.counters("retries_total", "Attempts after a request's first.", "route")
	exhausted := f.counters("retries_exhausted_total", "Requests whose last allowed attempt failed.", "route")
	durations := f.histograms("request_duration_seconds", "Duration of requests, whatever their result.", buckets, "route")
	return newLabelTable(maxRoutes, func(route string) *routeSeries {
		return &routeSeries{
			requests:         requests.WithLabelValues(route),
			retries:          retries.WithLabelValues(route),
			retriesExhausted: exhausted.WithLabelValues(route),
			duration:         durations.WithLabelValues(route),
			errors:           newErrorTable(failed.MustCurryWith(prometheus.Labels{"route": route})),
			kind:             kinds[route],
		}
	})
}

// newPairTable holds the series of requests that went to a prefill and a decode worker.
func newPairTable(f factory, buckets []float64) *labelTable[kindSeries] {
	served := f.counters("pd_requests_total", "Requests that ended well on a prefill and a decode worker.", "route")
	durations := f.histograms("pd_request_duration_seconds", "Duration of requests that ended well on a prefill and a decode worker.", buckets, "route")
	failed := newErrorTable(f.counters("pd_errors_total", "Requests to a prefill and a decode worker that did not end well.", "error_type"))
	return newLabelTable(maxRoutes, func(route string) kindSeries {
		return kindSeries{served.WithLabelValues(route), durations.WithLabelValues(route), failed}
	})
}

func disaggregated(request *record.Request) bool {
	return len(request.Attempts) > 0 && request.Attempts[len(request.Attempts)-1].Prefill != nil
}

func newErrorTable(byType *prometheus.CounterVec) *labelTable[prometheus.Counter] {
	return newLabelTable(maxFailures, func(failure string) prometheus.Counter { return byType.WithLabelValues(failure) })
}

func (m *requestMetrics) observe(request *record.Request) {
	m.routes.get(request.Route).observe(request)
	if disaggregated(request) {
		m.pairs.get(request.Route).observe(request)
	}
	if len(request.Attempts) > 0 || request.Queued > 0 {
		m.queueWait.Observe(request.Queued.Seconds())
	}

	status := request.Status
	if status < minStatus || status > maxStatus {
		status = 0
	}
	m.responses[status]().Inc()

	for i := range request.Attempts {
		attempt := &request.Attempts[i]
		for leg := attempt; leg != nil; leg = leg.Prefill {
			if decisions, ok := m.decisions[leg.Decision]; ok {
				decisions.Inc()
			}
		}
		if i == 0 {
			m.routingDelay.Observe(request.RouterDelay.Seconds())
		} else {
			m.backoffs.WithLabelValues(strconv.Itoa(min(i, maxAttemptLabel))).Observe(attempt.Backoff.Seconds())
		}
	}

	if request.TimeToFirstToken > 0 {
		m.firstToken.Observe(request.TimeToFirstToken.Seconds())
		if gaps := request.Usage.OutputTokens - 1; gaps > 0 && request.Failure == "" {
			m.outputToken.Observe((request.Duration - request.TimeToFirstToken).Seconds() / float64(gaps))
		}
	}
}

func (r *routeSeries) observe(request *record.Request) {
	r.requests.Inc()
	r.duration.Observe(request.Duration.Seconds())
	if retries := len(request.Attempts) - 1; retries > 0 {
		r.retries.Add(float64(retries))
	}
	if request.RetriesExhausted {
		r.retriesExhausted.Inc()
	}
	if request.Failure != "" {
		r.errors.get(string(request.Failure)).Inc()
	}
	r.kind.observe(request)
}

func (k kindSeries) observe(request *record.Request) {
	if request.Failure != "" {
		if k.errors != nil {
			k.errors.get(string(request.Failure)).Inc()
		}
		return
	}
	if k.served != nil {
		k.served.Inc()
	}
	if k.duration != nil {
		k.duration.Observe(request.Duration.Seconds())
	}
}
