package telemetry

import (
	"cmp"
	"net/http"
	"sync/atomic"

	"github.com/prometheus/client_golang/prometheus"

	"github.com/warmpath/warmpath/internal/observe/record"
)

const breakerStates = int(record.BreakerHalfOpen) + 1

var (
	processedRequests     = sgl.counter("processed_requests_total", "Attempts sent to the worker.", "worker")
	policyDecisions       = sgl.counter("policy_decisions_total", "Times that the policy chose the worker.", "policy", "worker")
	refusals              = sgl.counter("worker_refusals_total", "Attempts that the worker answered with this error status.", "worker", "status")
	promptTokens          = sgl.counter("prompt_tokens_total", "Prompt tokens, as the worker reported them in replies that gave cached tokens too.", "worker")
	cachedTokens          = sgl.counter("cached_tokens_total", "Prompt tokens that the worker reported serving from its cache.", "worker")
	predictedPromptTokens = sgl.counter("predicted_prompt_tokens_total", "The router's own count for the requests in sgl_router_prompt_tokens_total.", "worker")
	predictedCachedTokens = sgl.counter("predicted_cached_tokens_total", "Cached tokens that the router expected for the requests in sgl_router_cached_tokens_total.", "worker")

	prefillRequests = sgl.counter("pd_prefill_requests_total", "Attempts sent to the prefill worker.", "worker")
	prefillErrors   = sgl.counter("pd_prefill_errors_total", "Attempts on the prefill worker that ended in a server error or a fault.", "worker")
	decodeRequests  = sgl.counter("pd_decode_requests_total", "Attempts sent to the decode worker.", "worker")
	decodeErrors    = sgl.counter("pd_decode_errors_total", "Attempts on the decode worker that ended in a server error or a fault.", "worker")
	decodeStreamCut = sgl.counter("pd_stream_errors_total", "Replies of the decode worker that broke off.", "worker")

	breakerOutcomes = []family{
		sgl.counter("cb_outcomes_total", outcomesHelp, "worker", "outcome"),
		smg.counter("worker_cb_outcomes_total", outcomesHelp, "worker", "outcome"),
	}
	breakerTransitions = []family{
		sgl.counter("cb_state_transitions_total", transitionsHelp, "worker", "from", "to"),
		smg.counter("worker_cb_transitions_total", transitionsHelp, "worker", "from", "to"),
	}
)

const (
	outcomesHelp    = "Attempts that counted for or against the worker."
	transitionsHelp = "Changes of state of the worker's circuit breaker."
)

// workerMetrics collects the counters that have a worker label. It
// keeps plain counts, so that a departed worker's series go in one step.
type workerMetrics struct {
	counts *labelTable[*workerCounts]
}

type workerCounts struct {
	attemptsByPolicy                 *labelTable[*atomic.Uint64]
	refusalsByStatus                 *table[int, *atomic.Uint64]
	successes, faults                atomic.Uint64
	transitions                      [breakerStates][breakerStates]atomic.Uint64
	prompt, cached                   atomic.Uint64
	predictedPrompt, predictedCached atomic.Uint64
	predictions                      predictionCounts
	engine                           atomic.Pointer[engineTokens]
	reportsCache                     atomic.Bool
	asRole                           [record.Decode + 1]struct{ attempts, errors, cut atomic.Uint64 }
}

func newWorkerMetrics() *workerMetrics {
	return &workerMetrics{
		counts: newLabelTable(maxWorkers, func(string) *workerCounts {
			return &workerCounts{
				attemptsByPolicy: newLabelTable(maxPolicies, func(string) *atomic.Uint64 { return new(atomic.Uint64) }),
				refusalsByStatus: newTable(func(int) *atomic.Uint64 { return new(atomic.Uint64) }),
			}
		}),
	}
}

func (m *workerMetrics) observe(request *record.Request) {
	for i := range request.Attempts {
		last := i == len(request.Attempts)-1
		for leg := &request.Attempts[i]; leg != nil; leg = leg.Prefill {
			counts := m.counts.get(leg.Worker)
			counts.addAttempt(leg, cmp.Or(leg.Policy, request.Policy))
			if last && leg.Role == record.Decode && request.Failure == record.FailureStreamCut {
				counts.asRole[leg.Role].cut.Add(1)
			}
			// Of a pair, it is the prefill worker whose cache serves the prompt.
			if last && leg.Prefill == nil {
				counts.addUsage(request)
			}
		}
	}
}

func (c *workerCounts) addAttempt(leg *record.Attempt, policy string) {
	c.attemptsByPolicy.get(policy).Add(1)
	c.asRole[leg.Role].attempts.Add(1)
	if leg.Status >= http.StatusBadRequest && leg.Status <= maxStatus {
		c.refusalsByStatus.get(leg.Status).Add(1)
	}
	if legFailed(leg) {
		c.asRole[leg.Role].errors.Add(1)
	}
	switch leg.Verdict {
	case record.VerdictSuccess:
		c.successes.Add(1)
	case record.VerdictFault:
		c.faults.Add(1)
	}
}

// addUsage adds to all four token counters or to none, so that any two of them
// make a true ratio.
func (c *workerCounts) addUsage(request *record.Request) {
	usage := request.Usage
	if !usage.CacheReported || usage.PromptTokens <= 0 {
		return
	}
	c.prompt.Add(uint64(usage.PromptTokens))
	c.cached.Add(uint64(max(0, usage.CachedTokens)))
	predictedPrompt, predictedCached := request.PromptTokens, request.MatchedTokens
	if request.Batch {
		// There is no prediction for all of it, and a part would read as an error.
		predictedPrompt, predictedCached = usage.PromptTokens, usage.CachedTokens
	}
	c.predictedPrompt.Add(uint64(max(0, predictedPrompt)))
	c.predictedCached.Add(uint64(max(0, predictedCached)))
	c.predictions.add(request)
	c.reportsCache.Store(true)
}

func (m *workerMetrics) observeBreaker(change record.BreakerChange) {
	m.counts.get(change.Worker).transitions[change.From][change.To].Add(1)
}

// collect sends every worker's counters. One that has left the fleet and has
// not been forgotten is sent one last time.
func (m *workerMetrics) collect(out chan<- prometheus.Metric, workers []record.Worker) {
	keep := map[string]bool{otherLabel: true}
	for _, worker := range workers {
		keep[worker.URL] = true
		m.counts.get(worker.URL) // A counter that starts at 0 lets rate() see its first step.
	}
	for worker, counts := range m.counts.all() {
		counts.collect(out, worker)
		if !keep[worker] {
			m.counts.remove(worker)
		}
	}
}

func (c *workerCounts) collect(out chan<- prometheus.Metric, worker string) {
	var attempts float64
	for policy, count := range c.attemptsByPolicy.all() {
		chosen := float64(count.Load())
		attempts += chosen
		out <- policyDecisions.sample(chosen, policy, worker)
	}
	out <- processedRequests.sample(attempts, worker)
	for status, count := range c.refusalsByStatus.all() {
		out <- refusals.sample(float64(count.Load()), worker, statusLabel(status))
	}
	for _, outcomes := range breakerOutcomes {
		out <- outcomes.sample(float64(c.successes.Load()), worker, "success")
		out <- outcomes.sample(float64(c.faults.Load()), worker, "failure")
	}
	for from := range record.BreakerState(breakerStates) {
		for to := range record.BreakerState(breakerStates) {
			if count := c.transitions[from][to].Load(); count > 0 {
				for _, transitions := range breakerTransitions {
					out <- transitions.sample(float64(count), worker, from.String(), to.String())
				}
			}
		}
	}
	if prefill := &c.asRole[record.Prefill]; prefill.attempts.Load() > 0 {
		out <- prefillRequests.sample(float64(prefill.attempts.Load()), worker)
		out <- prefillErrors.sample(float64(prefill.errors.Load()), worker)
	}
	if decode := &c.asRole[record.Decode]; decode.attempts.Load() > 0 {
		out <- decodeRequests.sample(float64(decode.attempts.Load()), worker)
		out <- decodeErrors.sample(float64(decode.errors.Load()), worker)
		out <- decodeStreamCut.sample(float64(decode.cut.Load()), worker)
	}
	c.engine.Load().collect(out, worker)
	if c.reportsCache.Load() {
		c.predictions.collect(out, worker)
		out <- promptTokens.sample(float64(c.prompt.Load()), worker)
		out <- cachedTokens.sample(float64(c.cached.Load()), worker)
		out <- predictedPromptTokens.sample(float64(c.predictedPrompt.Load()), worker)
		out <- predictedCachedTokens.sample(float64(c.predictedCached.Load()), worker)
	}
}
