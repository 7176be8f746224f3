// Package diagnosis tells why the cache misses and what limits latency, from the
// records of finished requests. It reads no clock and starts no goroutine, and an
// Analyzer is safe for concurrent use.
//
// Beside each heuristic here stands the name of a test that fails without it.
package diagnosis

import (
	"cmp"
	"maps"
	"slices"
	"sync"
	"time"

	"github.com/warmpath/warmpath/internal/observe/diagnosis/history"
	"github.com/warmpath/warmpath/internal/observe/record"
)

const (
	// maxModels bounds those that are told apart. A new one replaces the idlest.
	maxModels = 64
	// A new model also replaces all that have been idle this long, since each has a large history.
	modelLifetime = time.Hour
)

// An Analyzer sums up requests. The zero value is ready to use.
type Analyzer struct {
	// Offline takes the requests as if one worker with an endless cache had served
	// them, whatever their records say was matched, and samples nothing to save time.
	Offline bool
	// TroublesOnly is for a router whose diagnosis is off. It follows only how requests end.
	TroublesOnly bool
	// Setup, if set, describes a model's workers. It is called without a lock.
	Setup func(model string) Setup

	lives lives

	mu         sync.Mutex
	service    service
	models     map[string]*model
	sinceStart totals
	recent     recentRequests
}

// A model is what is known of one pool.
type model struct {
	name string
	// policy placed the latest prompt.
	policy   string
	churn    pulse[churn]
	lastSeen time.Time
	history  history.History
	window   window
	split    split
	stack    stack
	pace     pace
}

// Observe takes a finished request.
func (a *Analyzer) Observe(r *record.Request) {
	if a.TroublesOnly || !wasServed(r) {
		a.mu.Lock()
		defer a.mu.Unlock()
		a.service.observe(r)
		if !a.TroublesOnly {
			a.recent.add(r, miss{})
		}
		return
	}
	ended := r.Arrived.Add(r.Duration)
	m, holder := a.model(r.Model, ended), a.lives.holder(computing(r).Worker)
	var compared history.Comparison
	if r.Sketch != nil {
		compared = m.compare(r, ended, holder)
		m.history.Answered(compared.Turn, usageOf(r))
	}
	if a.Offline {
		r = new(*r)
		r.MatchedTokens, r.LongestMatch = compared.SeenTokens, compared.SeenTokens
	}
	a.count(m, r, &compared)
}

// Condense compares the prompt of a stream that has begun, and drops the bulk of its sketch,
// which the stream would otherwise hold to its end. Observe must still follow.
func (a *Analyzer) Condense(r *record.Request, now time.Time) {
	compared := a.model(r.Model, now).compare(r, now, a.lives.holder(computing(r).Worker))
	r.Sketch.Comparison, r.Sketch.Digest, r.Sketch.Messages = compared, nil, nil
}

func (m *model) compare(r *record.Request, now time.Time, holder uint32) history.Comparison {
	if compared, done := r.Sketch.Comparison.(history.Comparison); done {
		return compared
	}
	return m.history.Compare(r.Sketch, r.Arrived.Add(r.Attempts[len(r.Attempts)-1].Began), now, holder)
}

// usageOf is zero unless one worker has the prompt and one answer in its cache.
func usageOf(r *record.Request) history.Usage {
	if r.Batch || r.Failure != "" || r.Attempts[len(r.Attempts)-1].Prefill != nil {
		return history.Usage{}
	}
	return history.Usage{PromptTokens: int32(min(r.Usage.PromptTokens, maxPromptTokens)), OutputTokens: int32(min(r.Usage.OutputTokens, maxOutputTokens))} //nolint:gosec // bounded
}

// count adds a request that was served to the sums.
func (a *Analyzer) count(m *model, r *record.Request, compared *history.Comparison) {
	a.mu.Lock()
	defer a.mu.Unlock()
	ended := r.Arrived.Add(r.Duration)
	missed := m.split.explain(r, compared)
	if missed.causes.Evicted > 0 {
		if worker, lost := a.lives.lost(compared.Holder); lost {
			missed.holder, missed.causes.LostWorker, missed.causes.Evicted = worker, missed.causes.LostWorker+missed.causes.Evicted, 0
		}
	}
	m.followLoss(r, ended, &missed.causes)
	a.service.observe(r)
	a.recent.add(r, missed)
	m.policy = cmp.Or(computing(r).Policy, r.Policy)
	m.churn.at(ended).add(churnOf(&missed))
	a.sinceStart.count(&missed)

	p := m.window.periodAt(ended)
	p.totals.count(&missed)
	p.blame(r, &missed)
	if r.Sketch != nil {
		m.stack.touch(r, compared, ended, &p.reuse)
	}
	if r.Failure == "" {
		m.pace.time(r, &missed, ended, p)
	}
}

// followLoss keeps a silent flush from passing for a small cache. The index drops
// its old entries after the first few misses, and the rest would count as
// evicted, though the pool has computed too little lately to evict anything (TestASilentFlushIsAStaleIndex).
func (m *model) followLoss(r *record.Request, now time.Time, causes *Causes) {
	if causes.Evicted == 0 || !m.split.staleLately(now) {
		return
	}
	var computed int64
	for _, p := range m.window.newestFirst(now) {
		computed += p.totals.uncached()
	}
	if computed < poolTokens(r)/2 {
		causes.StaleIndex, causes.Evicted = causes.StaleIndex+causes.Evicted, 0
	}
}

// poolTokens takes every eligible worker to have the chosen one's capacity.
func poolTokens(r *record.Request) int64 { return int64(chosen(r).CapacityTokens) * int64(r.Eligible) }

// wasServed reports whether a worker has computed the request's prompt.
func wasServed(r *record.Request) bool {
	hasPrompt := r.Sketch != nil || r.Usage.PromptTokens > 0
	return hasPrompt && len(r.Attempts) > 0 && (r.Failure == "" || r.TimeToFirstToken > 0)
}

// computing returns the attempt whose worker computed the prompt.
func computing(r *record.Request) *record.Attempt {
	last := &r.Attempts[len(r.Attempts)-1]
	return cmp.Or(last.Prefill, last)
}

// chosen returns the zero Candidate if the record has none.
func chosen(r *record.Request) record.Candidate {
	for i := range r.Candidates {
		if r.Candidates[i].Chosen {
			return r.Candidates[i]
		}
	}
	return record.Candidate{}
}

func (a *Analyzer) model(name string, now time.Time) *model {
	a.mu.Lock()
	defer a.mu.Unlock()
	m := a.models[name]
	if m == nil {
		if a.models == nil {
			a.models = make(map[string]*model)
		}
		maps.DeleteFunc(a.models, func(_ string, m *model) bool { return now.Sub(m.lastSeen) > modelLifetime })
		if len(a.models) == maxModels {
			byIdleness := func(a, b *model) int { return cmp.Or(a.lastSeen.Compare(b.lastSeen), cmp.Compare(a.name, b.name)) }
			delete(a.models, slices.MinFunc(slices.Collect(maps.Values(a.models)), byIdleness).name)
		}
		m = &model{name: name, window: window{origin: now}}
		m.history.Thorough = a.Offline
		a.models[name] = m
	}
	m.lastSeen = now
	return m
}

// Diagnose describes the recent requests. The workers give each pool's size.
func (a *Analyzer) Diagnose(now time.Time, workers []record.Worker) Diagnosis {
	views, sinceStart := a.views(now, workers)
	return diagnose(views, &sinceStart)
}

func diagnose(views []*view, sinceStart *totals) Diagnosis {
	d := Diagnosis{
		Version: Version, Findings: []Finding{}, WindowSecs: windowLength.Seconds(),
		CacheSizes: []CacheSize{}, Bottleneck: tooFewRequests(""), Models: []Model{},
	}
	var all totals
	for _, v := range views {
		all.add(&v.whole.totals)
		d.Findings = append(d.Findings, v.findings()...)
		d.Models = append(d.Models, Model{Model: v.name, Account: v.whole.totals.account(), CacheSizes: v.cacheSizes(), Bottleneck: v.bottleneck()})
	}
	slices.SortStableFunc(d.Findings, func(a, b Finding) int { return cmp.Compare(b.Tokens, a.Tokens) })
	d.Account, d.SinceStart = all.account(), sinceStart.account()
	if len(d.Models) > 0 {
		limited := slices.IndexFunc(d.Models, func(m Model) bool { return m.Bottleneck.Kind != None && m.Bottleneck.Kind != Unknown })
		d.CacheSizes, d.Bottleneck = d.Models[0].CacheSizes, d.Models[max(0, limited)].Bottleneck
	}
	d.Verdict = d.verdict()
	return d
}

// A view is a copy of a model's sums, to be worked on without the lock.
type view struct {
	name string
	// whole is the window, and latest as little of it as tells what holds now.
	whole, latest period
	lightStep     float64
	churn         churn
	policy        string
	size          poolSize
	setup         Setup
	// troubled says that the model has a trouble, and workersFail that some of its workers are in one.
	troubled, workersFail bool
}

func (a *Analyzer) views(now time.Time, workers []record.Worker) ([]*view, totals) {
	views, sinceStart := a.copySums(now)
	for _, v := range views {
		v.size = poolSizeOf(v.name, workers)
		if a.Setup != nil {
			v.setup = a.Setup(v.name)
		}
	}
	return views, sinceStart
}

// copySums returns the models that have recent requests, the busiest first.
func (a *Analyzer) copySums(now time.Time) ([]*view, totals) {
	a.mu.Lock()
	defer a.mu.Unlock()
	var views []*view
	for _, m := range a.models {
		v := &view{name: m.name, lightStep: m.pace.lightStep(), churn: latestChurn(&m.churn, now), policy: m.policy}
		for age, p := range m.window.newestFirst(now) {
			v.whole.addMisses(p)
			if age < latestPeriods || v.latest.timing.requests < enoughTimedRequests {
				v.latest.addTiming(p)
			}
		}
		if v.whole.totals.requests > 0 {
			views = append(views, v)
		}
	}
	slices.SortFunc(views, func(a, b *view) int {
		return cmp.Or(cmp.Compare(b.whole.totals.prompt, a.whole.totals.prompt), cmp.Compare(a.name, b.name))
	})
	return views, a.sinceStart
}

// A poolSize counts the workers that compute a model's prompts, and their caches.
type poolSize struct {
	workers int
	tokens  int64
}

func poolSizeOf(model string, workers []record.Worker) (size poolSize) {
	for i := range workers {
		if w := &workers[i]; w.Model == model && w.Role != record.Decode && w.Status == record.WorkerHealthy {
			size.workers++
			size.tokens += int64(w.CapacityTokens)
		}
	}
	return size
}
