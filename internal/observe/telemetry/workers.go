package telemetry

import (
	"cmp"
	"maps"
	"net/http"
	"slices"
	"sync"

	"github.com/warmpath/warmpath/internal/observe/record"
)

// The counters of a worker. Each has the label "worker" first, and up to two more. A series appears with its first add.
var (
	processedRequests = sgl.counter("processed_requests_total", "Attempts sent to the worker.", "worker")
	policyDecisions   = sgl.counter("policy_decisions_total", "Times that the policy chose the worker.", "worker", "policy")
	refusals          = sgl.counter("worker_refusals_total", "Attempts answered with this error status.", "worker", "status")

	promptTokens          = sgl.counter("prompt_tokens_total", "Prompt tokens, in replies that gave cached tokens.", "worker")
	cachedTokens          = sgl.counter("cached_tokens_total", "Prompt tokens that the worker served from cache.", "worker")
	predictedPromptTokens = sgl.counter("predicted_prompt_tokens_total", "The router's own count of the reported prompts.", "worker")
	predictedCachedTokens = sgl.counter("predicted_cached_tokens_total", "Cached tokens that the router expected for the reported prompts.", "worker")

	predictions         = sgl.counter("predictions_total", "Predictions that were compared with the worker's report.", "worker")
	accuratePredictions = sgl.counter("accurate_predictions_total", "Predictions within 128 tokens of the report.", "worker")
	overpredicted       = sgl.counter("overpredicted_tokens_total", "Tokens expected in the cache that were missing.", "worker")
	underpredicted      = sgl.counter("underpredicted_tokens_total", "Cached tokens that were not expected.", "worker")

	enginePromptTokens = sgl.counter("engine_prompt_tokens_total", "The worker's own counter of prompt tokens.", "worker")
	engineCachedTokens = sgl.counter("engine_cached_tokens_total", "The worker's own counter of cached tokens, over all tiers.", "worker")

	prefillRequests = sgl.counter("pd_prefill_requests_total", "Attempts sent to the prefill worker.", "worker")
	prefillErrors   = sgl.counter("pd_prefill_errors_total", "Its attempts with a 5xx status or a fault.", "worker")
	decodeRequests  = sgl.counter("pd_decode_requests_total", "Attempts sent to the decode worker.", "worker")
	decodeErrors    = sgl.counter("pd_decode_errors_total", "Its attempts with a 5xx status or a fault.", "worker")
	decodeStreamCut = sgl.counter("pd_stream_errors_total", "Replies of the decode worker that broke off.", "worker")

	breakerOutcomes       = sgl.counter("cb_outcomes_total", outcomesHelp, "worker", "outcome")
	smgBreakerOutcomes    = smg.counter("worker_cb_outcomes_total", outcomesHelp, "worker", "outcome")
	breakerTransitions    = sgl.counter("cb_state_transitions_total", transitionsHelp, "worker", "from", "to")
	smgBreakerTransitions = smg.counter("worker_cb_transitions_total", transitionsHelp, "worker", "from", "to")
)

const (
	outcomesHelp    = "Attempts that were a success or a failure. A client's error, a disconnect and a full queue are neither."
	transitionsHelp = "Changes of the circuit breaker between closed, open and half_open."

	// accurateTokens is two of the index's blocks: it rounds to one, and the engine to its pages.
	accurateTokens = 128
)

// workerMetrics keeps plain counts for each worker, so that a departed one's series go in one step.
type workerMetrics struct {
	byURL *labelTable[*workerCounts]
	// policies bounds the values of that label.
	policies *labelTable[string]
}

// workerCounts is locked for all of one observation, so the ratios in a scrape are true.
type workerCounts struct {
	mu     sync.Mutex
	counts map[workerSeries]float64
}

type workerSeries struct {
	family *family
	labels [2]string
}

func (c *workerCounts) add(f *family, amount int, labels ...string) {
	series := workerSeries{family: f}
	copy(series.labels[:], labels)
	c.counts[series] += float64(max(0, amount))
}

func newWorkerMetrics() *workerMetrics {
	return &workerMetrics{
		policies: newLabelTable(maxPolicies, func(policy string) string { return policy }),
		byURL: newLabelTable(maxWorkers, func(string) *workerCounts {
			c := &workerCounts{counts: make(map[workerSeries]float64)}
			// A counter that starts at 0 lets rate() see its first step.
			c.add(processedRequests, 0)
			c.addOutcome("success", 0)
			c.addOutcome("failure", 0)
			return c
		}),
	}
}

// lock returns a worker's counts, which the caller must unlock.
func (m *workerMetrics) lock(worker string) *workerCounts {
	c := m.byURL.get(worker)
	c.mu.Lock()
	return c
}

func (m *workerMetrics) observe(request *record.Request) {
	for i := range request.Attempts {
		for leg := &request.Attempts[i]; leg != nil; leg = leg.Prefill {
			m.observeLeg(request, leg, i == len(request.Attempts)-1)
		}
	}
}

func (m *workerMetrics) observeLeg(request *record.Request, leg *record.Attempt, lastAttempt bool) {
	c := m.lock(leg.Worker)
	defer c.mu.Unlock()
	c.add(processedRequests, 1)
	c.add(policyDecisions, 1, m.policies.get(cmp.Or(leg.Policy, request.Policy)))
	if leg.Status >= http.StatusBadRequest && leg.Status <= maxStatus {
		c.add(refusals, 1, statusLabel(leg.Status))
	}
	switch leg.Verdict {
	case record.VerdictSuccess:
		c.addOutcome("success", 1)
	case record.VerdictFault:
		c.addOutcome("failure", 1)
	}
	switch leg.Role {
	case record.Prefill:
		c.add(prefillRequests, 1)
		c.add(prefillErrors, oneIf(legFailed(leg)))
	case record.Decode:
		c.add(decodeRequests, 1)
		c.add(decodeErrors, oneIf(legFailed(leg)))
		c.add(decodeStreamCut, oneIf(lastAttempt && request.Failure == record.FailureStreamCut))
	}
	// Of a pair, it is the prefill worker whose cache serves the prompt.
	if lastAttempt && leg.Prefill == nil && request.Usage.CacheReported && request.Usage.PromptTokens > 0 {
		c.addUsage(request)
	}
}

func (c *workerCounts) addOutcome(outcome string, count int) {
	c.add(breakerOutcomes, count, outcome)
	c.add(smgBreakerOutcomes, count, outcome)
}

func (c *workerCounts) addUsage(request *record.Request) {
	usage, prompt, matched := request.Usage, request.PromptTokens, request.MatchedTokens
	if request.Batch {
		// There is no prediction for all of it, and a part would read as an error.
		prompt, matched = usage.PromptTokens, usage.CachedTokens
	}
	c.add(promptTokens, usage.PromptTokens)
	c.add(cachedTokens, usage.CachedTokens)
	c.add(predictedPromptTokens, prompt)
	c.add(predictedCachedTokens, matched)

	compared, excess := !request.Batch && !usage.CacheBypassed && prompt > 0, 0
	if compared {
		// Without a tokenizer the router's tokens are estimates, on a scale of their own.
		excess = matched*usage.PromptTokens/prompt - usage.CachedTokens
	}
	c.add(predictions, oneIf(compared))
	c.add(accuratePredictions, oneIf(compared && max(excess, -excess) <= accurateTokens))
	c.add(overpredicted, excess)
	c.add(underpredicted, -excess)
}

// ObserveBreaker counts a change of state.
func (m *Metrics) ObserveBreaker(change record.BreakerChange) {
	c := m.workers.lock(change.Worker)
	defer c.mu.Unlock()
	c.add(breakerTransitions, 1, change.From.String(), change.To.String())
	c.add(smgBreakerTransitions, 1, change.From.String(), change.To.String())
}

// ObserveEngineTokens takes a reading of a worker's own token counters.
func (m *Metrics) ObserveEngineTokens(worker string, prompt, cached uint64) {
	c := m.workers.lock(worker)
	defer c.mu.Unlock()
	c.counts[workerSeries{family: enginePromptTokens}] = float64(prompt)
	c.counts[workerSeries{family: engineCachedTokens}] = float64(cached)
}

// collect sends every worker's counters. One that has left the fleet and has
// not been forgotten is sent one last time.
func (m *workerMetrics) collect(out *sheet, workers []record.Worker) {
	keep := map[string]bool{otherLabel: true}
	for _, worker := range workers {
		keep[worker.URL] = true
		m.byURL.get(worker.URL) // it has series before its first request
	}
	all := m.byURL.all()
	for _, worker := range slices.Sorted(maps.Keys(all)) {
		c := all[worker]
		c.mu.Lock()
		counts := maps.Clone(c.counts)
		c.mu.Unlock()
		for series, count := range counts {
			labels := []string{worker, series.labels[0], series.labels[1]}
			out.add(series.family, count, labels[:len(series.family.labels)]...)
		}
		if !keep[worker] {
			m.byURL.remove(worker)
		}
	}
}
