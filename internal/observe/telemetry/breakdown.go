package telemetry

import (
	"cmp"

	"github.com/prometheus/client_golang/prometheus"

	"github.com/warmpath/warmpath/internal/observe/record"
	"github.com/warmpath/warmpath/internal/observe/roster"
)

const outcomeOK = "ok"

var (
	groupWorkers   = sgl.gauge("group_workers", "Workers in the group, by their status.", "group", "status")
	workerCordoned = sgl.gauge("worker_cordoned", "1 while the operator keeps new requests from it.", "worker")
)

// A breakdown counts requests by class and by one more label: the tenant or the group. Each value
// of that label has unregistered vectors of its own, so that its series go when it loses its place.
type breakdown struct {
	*roster.Roster[*breakdownSeries]
}

type breakdownSeries struct {
	vectors []prometheus.Collector
	byClass *table[record.Class, *classSeries]
}

type classSeries struct {
	outcomes               *labelTable[prometheus.Counter]
	prompt, cached, output prometheus.Counter
	firstToken             prometheus.Observer
}

func newBreakdown(label string, limit int) breakdown {
	return breakdown{roster.New(limit, func(value string) *breakdownSeries { return newBreakdownSeries(label, value) })}
}

func newBreakdownSeries(label, value string) *breakdownSeries {
	f := factory{prefix: sgl + prefix(label+"_")}.labelled(label, value)
	requests := f.counters("requests_total", "Requests, by how they ended: ok, or an error type.", "class", "outcome")
	prompt := f.counters("prompt_tokens_total", "Prompt tokens as the workers count them, cached ones included.", "class")
	cached := f.counters("cached_tokens_total", "Prompt tokens that the workers report serving from cache.", "class")
	output := f.counters("output_tokens_total", "Output tokens.", "class")
	firstToken := f.histograms("time_to_first_token_seconds", "From a stream's arrival to its first token.", firstTokenBuckets, "class")
	return &breakdownSeries{
		vectors: []prometheus.Collector{requests, prompt, cached, output, firstToken},
		byClass: newTable(func(of record.Class) *classSeries {
			class := of.String()
			s := &classSeries{
				outcomes: newLabelTable(maxFailures, func(outcome string) prometheus.Counter { return requests.WithLabelValues(class, outcome) }),
				prompt:   prompt.WithLabelValues(class), cached: cached.WithLabelValues(class), output: output.WithLabelValues(class),
				firstToken: firstToken.WithLabelValues(class),
			}
			// A counter that starts at 0 lets rate() see its first step.
			s.outcomes.get(outcomeOK)
			if label == "tenant" && value != "" {
				s.outcomes.get(string(record.FailureTenantLimit))
			}
			return s
		}),
	}
}

func (b breakdown) observe(value string, request *record.Request) {
	s, usage := b.Count(value, request.Arrived).byClass.get(request.Class), &request.Usage
	s.outcomes.get(cmp.Or(string(request.Failure), outcomeOK)).Inc()
	s.prompt.Add(float64(max(0, usage.PromptTokens)))
	s.cached.Add(float64(max(0, usage.CachedTokens)))
	s.output.Add(float64(max(0, usage.OutputTokens)))
}

func (b breakdown) observeFirstToken(value string, request *record.Request) {
	b.Find(value).byClass.get(request.Class).firstToken.Observe(request.TimeToFirstToken.Seconds())
}

func (b breakdown) collect(out chan<- prometheus.Metric) {
	for _, s := range b.All() {
		for _, vector := range s.vectors {
			vector.Collect(out)
		}
	}
}

// breakdowns counts every request under its tenant, which may be empty, so that sums by class are whole.
type breakdowns struct{ tenants, groups breakdown }

func newBreakdowns() breakdowns {
	return breakdowns{newBreakdown("tenant", roster.MaxTenants), newBreakdown("group", roster.MaxGroups)}
}

func (b breakdowns) observe(request *record.Request) {
	b.tenants.observe(request.Tenant, request)
	if request.Group != "" {
		b.groups.observe(request.Group, request)
	}
}

func (b breakdowns) observeFirstToken(request *record.Request) {
	b.tenants.observeFirstToken(request.Tenant, request)
	if request.Group != "" {
		b.groups.observeFirstToken(request.Group, request)
	}
}

func (b breakdowns) collect(out chan<- prometheus.Metric) {
	b.tenants.collect(out)
	b.groups.collect(out)
}

func collectGroups(out *sheet, workers []*record.Worker) {
	sizes := map[[2]string]int{}
	for _, worker := range workers {
		out.add(workerCordoned, float64(oneIf(worker.Status == record.WorkerCordoned)), worker.URL)
		if worker.Group != "" {
			sizes[[2]string{worker.Group, string(worker.Status)}]++
			sizes[[2]string{worker.Group, string(record.WorkerHealthy)}] += 0 // a group with none must say so
		}
	}
	for labels, size := range sizes {
		out.add(groupWorkers, float64(size), labels[:]...)
	}
}
