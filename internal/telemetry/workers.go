package telemetry

import (
	"sync/atomic"

	"github.com/prometheus/client_golang/prometheus"

	"github.com/warmpath/warmpath/internal/record"
)

const breakerStates = int(record.BreakerHalfOpen) + 1

var (
	processedRequests     = newCounter("processed_requests_total", "Attempts sent to the worker.", "worker")
	policyDecisions       = newCounter("policy_decisions_total", "Times that the policy chose the worker.", "policy", "worker")
	breakerOutcomes       = newCounter("cb_outcomes_total", "Attempts that counted for or against the worker.", "worker", "outcome")
	breakerTransitions    = newCounter("cb_state_transitions_total", "Changes of state of the worker's circuit breaker.", "worker", "from", "to")
	promptTokens          = newCounter("prompt_tokens_total", "Prompt tokens, as the worker reported them in replies that gave cached tokens too.", "worker")
	cachedTokens          = newCounter("cached_tokens_total", "Prompt tokens that the worker reported serving from its cache.", "worker")
	predictedPromptTokens = newCounter("predicted_prompt_tokens_total", "The router's own count for the requests in sgl_router_prompt_tokens_total.", "worker")
	predictedCachedTokens = newCounter("predicted_cached_tokens_total", "Cached tokens that the router expected for the requests in sgl_router_cached_tokens_total.", "worker")
)

// workerMetrics collects the families that follow the pool's membership. It
// keeps plain counts, so that a departed worker's series go in one step.
type workerMetrics struct {
	snapshot func() record.Snapshot
	counts   *labelTable[*workerCounts]
}

type workerCounts struct {
	attemptsByPolicy                 *labelTable[*atomic.Uint64]
	successes, faults                atomic.Uint64
	transitions                      [breakerStates][breakerStates]atomic.Uint64
	prompt, cached                   atomic.Uint64
	predictedPrompt, predictedCached atomic.Uint64
	reportsCache                     atomic.Bool
}

func newWorkerMetrics(snapshot func() record.Snapshot) *workerMetrics {
	return &workerMetrics{
		snapshot: snapshot,
		counts: newLabelTable(maxWorkers, func(string) *workerCounts {
			return &workerCounts{attemptsByPolicy: newLabelTable(maxPolicies, func(string) *atomic.Uint64 { return new(atomic.Uint64) })}
		}),
	}
}

func (m *workerMetrics) observe(request *record.Request) {
	for i, attempt := range request.Attempts {
		counts := m.counts.get(attempt.Worker)
		counts.attemptsByPolicy.get(request.Policy).Add(1)
		switch attempt.Verdict {
		case record.VerdictSuccess:
			counts.successes.Add(1)
		case record.VerdictFault:
			counts.faults.Add(1)
		}
		if i == len(request.Attempts)-1 {
			counts.addUsage(request)
		}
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
	c.reportsCache.Store(true)
}

func (m *workerMetrics) observeBreaker(change record.BreakerChange) {
	m.counts.get(change.Worker).transitions[change.From][change.To].Add(1)
}

// Describe sends nothing, which makes this an unchecked collector.
func (*workerMetrics) Describe(chan<- *prometheus.Desc) {}

// Collect sends the gauges and every worker's counters. A worker that has left
// the pool is sent one last time.
func (m *workerMetrics) Collect(out chan<- prometheus.Metric) {
	snapshot := m.snapshot()
	collectGauges(out, snapshot)

	keep := map[string]bool{otherLabel: true}
	for _, worker := range snapshot.Workers {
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
	out <- breakerOutcomes.sample(float64(c.successes.Load()), worker, "success")
	out <- breakerOutcomes.sample(float64(c.faults.Load()), worker, "failure")
	for from := range record.BreakerState(breakerStates) {
		for to := range record.BreakerState(breakerStates) {
			if count := c.transitions[from][to].Load(); count > 0 {
				out <- breakerTransitions.sample(float64(count), worker, from.String(), to.String())
			}
		}
	}
	if c.reportsCache.Load() {
		out <- promptTokens.sample(float64(c.prompt.Load()), worker)
		out <- cachedTokens.sample(float64(c.cached.Load()), worker)
		out <- predictedPromptTokens.sample(float64(c.predictedPrompt.Load()), worker)
		out <- predictedCachedTokens.sample(float64(c.predictedCached.Load()), worker)
	}
}
