package scheduler_test

import (
	"maps"
	"math"
	"slices"
	"testing"
	"time"

	"pgregory.net/rapid"

	"github.com/warmpath/warmpath/internal/dispatch/scheduler"
	"github.com/warmpath/warmpath/internal/index"
	"github.com/warmpath/warmpath/internal/observe/record"
	"github.com/warmpath/warmpath/policies"
)

// The model's prompts are too short to be timed, so every worker keeps the
// initial pace, and its clock ticks once per token of prefill. Caches are too
// large to evict: the index's own model covers that.
const tick = 55 * time.Microsecond

type modelWorker struct {
	leases []*modelLease // open, oldest first
	cached [][]uint64    // served since the last flush
	busy   float64
}

type modelLease struct {
	real        *scheduler.Lease
	worker      *modelWorker
	blocks      []uint64
	stream      bool
	fresh, done int
	intake      float64
	token       bool
	flushed     bool
	tokenAt     int // in ticks, seen or guessed
	key         uint64
}

func (l *modelLease) waiting() bool { return !l.token && (l.stream || l.done < l.fresh) }

func (w *modelWorker) queued() (tokens int) {
	for _, l := range w.leases {
		if l.waiting() && l.stream {
			tokens += l.fresh
		} else if l.waiting() {
			tokens += l.fresh - l.done
		}
	}
	return tokens
}

func (w *modelWorker) matched(blocks []uint64) (tokens int) {
	held := slices.Clone(w.cached)
	for _, l := range w.leases {
		if !l.flushed {
			held = append(held, l.blocks)
		}
	}
	for _, other := range held {
		for n := 1; n <= min(len(blocks), len(other)); n++ {
			if slices.Equal(blocks[:n], other[:n]) {
				tokens = max(tokens, n*index.BlockTokens)
			}
		}
	}
	return tokens
}

func (w *modelWorker) tick(now int) {
	level := 0.0
	if slices.ContainsFunc(w.leases, (*modelLease).waiting) {
		level = 1
	}
	w.busy += (level - w.busy) * -math.Expm1(-tick.Seconds()/60)
	for _, l := range w.leases {
		if !l.token && l.done < l.fresh {
			l.done++
			l.tokenAt = now
			return
		}
	}
}

// machine drives a Scheduler and the model side by side. It is also the
// scheduler's policy, which is how it sees the scheduler's state.
type machine struct {
	real    *scheduler.Scheduler
	workers map[scheduler.WorkerID]*modelWorker
	leases  []*modelLease // finished ones too
	ticks   int
	outputs []float64
	decodes []float64

	keys modelKeys

	choose     int
	request    policies.Request
	candidates []policies.Candidate
}

func (m *machine) Pick(r *policies.Request, candidates []policies.Candidate) policies.Choice {
	m.request, m.candidates = *r, slices.Clone(candidates)
	return policies.Choice{Index: m.choose % len(candidates)}
}

func (m *machine) now() time.Time { return epoch.Add(time.Duration(m.ticks) * tick) }

// wait never stops on a tick at which a guessed prefill ends, where rounding
// could put the scheduler on either side.
func (m *machine) wait(t *rapid.T) {
	for left, onEdge := rapid.IntRange(1, 600).Draw(t, "ticks"), false; left > 0 || onEdge; left-- {
		m.ticks++
		onEdge = false
		for _, w := range m.workers {
			w.tick(m.ticks)
			onEdge = onEdge || slices.ContainsFunc(w.leases, func(l *modelLease) bool { return l.done == l.fresh && l.tokenAt == m.ticks })
		}
	}
}

func (m *machine) administer(t *rapid.T) {
	id := scheduler.WorkerID(rapid.IntRange(0, 3).Draw(t, "worker"))
	w := m.workers[id]
	switch rapid.SampledFrom([]string{"join", "join", "leave", "flush", "restart"}).Draw(t, "event") {
	case "join":
		m.real.Join(m.now(), id, 0)
		if w == nil {
			m.workers[id] = &modelWorker{}
		}
		return
	case "leave":
		m.real.Leave(id)
		delete(m.workers, id)
	case "flush":
		m.real.Flush(id)
	case "restart":
		m.real.Restart(m.now(), id)
	}
	if w != nil {
		w.cached = nil
		for _, l := range w.leases {
			l.flushed = true
		}
	}
}

// reload sets an idle time that ends between two ticks, clear of rounding.
func (m *machine) reload(t *rapid.T) {
	m.keys.maxIdleTicks = rapid.SampledFrom([]int{300, 5000, 1000, 0}).Draw(t, "idle ticks")
	if m.keys.maxIdleTicks == 0 {
		m.keys.byKey = map[uint64]modelKey{}
		m.real.SetPolicy(m, 0)
		return
	}
	m.real.SetPolicy(m, time.Duration(m.keys.maxIdleTicks)*tick+tick/2)
}

func (m *machine) place(t *rapid.T) {
	l := &modelLease{blocks: rapid.SliceOfN(rapid.Uint64Range(0, 1), 0, 3).Draw(t, "blocks"), stream: rapid.Bool().Draw(t, "stream")}
	prompt := blocks(l.blocks, rapid.IntRange(1, 63).Draw(t, "extra tokens"))
	barred := rapid.SliceOfN(rapid.Uint64Range(0, 3), 0, 2).Draw(t, "barred")
	eligible := func(id scheduler.WorkerID) bool { return !slices.Contains(barred, uint64(id)) }
	m.choose = rapid.IntRange(0, 3).Draw(t, "choice")
	l.key = rapid.Uint64Range(0, 2).Draw(t, "key")
	m.candidates = nil
	l.real = m.real.Place(m.now(), scheduler.Request{Prompt: prompt, Stream: l.stream, RoutingKey: l.key, Eligible: eligible})

	ids := slices.DeleteFunc(slices.Sorted(maps.Keys(m.workers)), func(id scheduler.WorkerID) bool { return !eligible(id) })
	if (l.real == nil) != (len(ids) == 0) {
		t.Fatalf("lease %+v with eligible workers %v", l.real, ids)
	}
	if l.real == nil {
		return
	}
	id, affinity := m.keys.place(l, ids, ids[m.choose%len(ids)], m.ticks)
	if asked := m.candidates != nil; l.real.Affinity != affinity || asked == (affinity == record.AffinityKept) {
		t.Fatalf("affinity %d, policy asked: %v; want affinity %d", l.real.Affinity, asked, affinity)
	} else if asked {
		m.compareCandidates(t, ids, l)
	}
	l.worker = m.workers[id]
	l.fresh = prompt.Tokens() - l.worker.matched(l.blocks)
	if l.real.Worker != id || l.real.PromptTokens != prompt.Tokens() || l.real.PromptTokens-l.real.MatchedTokens != l.fresh {
		t.Fatalf("lease %+v; want worker %d and %d uncached tokens of %d", l.real, id, l.fresh, prompt.Tokens())
	}
	for _, earlier := range m.leases {
		earlier.intake *= math.Exp(-1 / float64(24*len(m.workers)))
	}
	l.intake = float64(l.fresh)
	l.worker.leases = append(l.worker.leases, l)
	m.leases = append(m.leases, l)
}

func meanOf(values []float64, fallback float64) (mean float64) {
	if len(values) == 0 {
		return fallback
	}
	for _, value := range values {
		mean += value / float64(len(values))
	}
	return mean
}

func near(a, b float64) bool { return math.Abs(a-b) < 1e-9 }

func (m *machine) compareCandidates(t *rapid.T, ids []scheduler.WorkerID, placed *modelLease) {
	if m.request.RoutingKey != placed.key {
		t.Fatalf("request %+v; want key %d", m.request, placed.key)
	}
	if output, decode := meanOf(m.outputs, 256), meanOf(m.decodes, 0); !near(m.request.MeanOutputTokens, output) || !near(m.request.MeanDecodeSeconds, decode) {
		t.Fatalf("request %+v; want means of %g tokens and %g s", m.request, output, decode)
	}
	if len(m.candidates) != len(ids) {
		t.Fatalf("candidates %+v; want workers %v", m.candidates, ids)
	}
	intakes := make([]float64, len(ids))
	for i, id := range ids {
		for _, l := range m.leases {
			if l.worker == m.workers[id] {
				intakes[i] += l.intake
			}
		}
	}
	for i, id := range ids {
		w, got := m.workers[id], m.candidates[i]
		want := policies.Candidate{
			ID: uint64(id), MatchedTokens: w.matched(placed.blocks), Open: len(w.leases), QueuedTokens: w.queued(),
			Intake: intakes[i] / max(1e-9, meanOf(intakes, 0)), Busy: w.busy, RoutingKeys: len(w.routingKeys()),
		}
		// Part of a token is rounded up.
		queuedOK := got.QueuedTokens == want.QueuedTokens || want.QueuedTokens > 0 && got.QueuedTokens == want.QueuedTokens+1
		if got.ID != want.ID || got.MatchedTokens != want.MatchedTokens || got.Open != want.Open || got.RoutingKeys != want.RoutingKeys ||
			!queuedOK || !near(got.Intake, want.Intake) || !near(got.Busy, want.Busy) {
			t.Fatalf("candidate %+v, want %+v", got, want)
		}
	}
}

// drawLease may return one that is finished, or whose worker has left.
func (m *machine) drawLease(t *rapid.T) (l *modelLease, live bool) {
	if len(m.leases) == 0 {
		t.Skip("no leases")
	}
	l = m.leases[len(m.leases)-1-rapid.IntRange(0, len(m.leases)-1).Draw(t, "leases ago")]
	return l, m.workers[l.real.Worker] == l.worker && slices.Contains(l.worker.leases, l)
}

func (m *machine) firstToken(t *rapid.T) {
	l, _ := m.drawLease(t)
	m.real.FirstToken(m.now(), l.real)
	if l.waiting() {
		l.tokenAt = m.ticks
	}
	l.token = true
}

func (m *machine) finish(t *rapid.T) {
	l, live := m.drawLease(t)
	outcome := scheduler.Outcome{
		Result:       rapid.SampledFrom([]scheduler.Result{scheduler.Served, scheduler.Refused, scheduler.Abandoned}).Draw(t, "result"),
		OutputTokens: rapid.IntRange(0, 500).Draw(t, "output"),
	}
	m.real.Finish(m.now(), l.real, outcome)
	if !live {
		return
	}
	l.worker.leases = slices.DeleteFunc(l.worker.leases, func(other *modelLease) bool { return other == l })
	m.keys.finish(l, outcome.Result == scheduler.Refused && !l.token, m.ticks)
	prefilled := outcome.Result == scheduler.Served || l.token || outcome.Result == scheduler.Abandoned && !l.waiting()
	if !prefilled {
		l.intake = 0
	}
	if l.flushed {
		return
	}
	if prefilled {
		l.worker.cached = append(l.worker.cached, l.blocks)
	}
	if outcome.Result == scheduler.Served {
		if l.waiting() {
			l.tokenAt = m.ticks
		}
		m.outputs = append(m.outputs, float64(outcome.OutputTokens))
		m.decodes = append(m.decodes, float64(m.ticks-l.tokenAt)*tick.Seconds())
	}
}

func (m *machine) check(t *rapid.T) {
	for id := range scheduler.WorkerID(4) {
		var open, keys int
		if w := m.workers[id]; w != nil {
			open, keys = len(w.leases), len(w.routingKeys())
		}
		if got := m.real.Load(id); got.Open != open || got.RoutingKeys != keys || open == 0 && got.QueuedTokens != 0 {
			t.Fatalf("worker %d has load %+v, want %d open with %d keys", id, got, open, keys)
		}
	}
	m.keys.expire(m.workers, m.ticks)
	if got := m.real.StickyKeys(m.now()); got != len(m.keys.byKey) {
		t.Fatalf("%d keys stick, want %v", got, m.keys.byKey)
	}
}

func TestSchedulerAgreesWithModel(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		m := &machine{workers: map[scheduler.WorkerID]*modelWorker{0: {}, 1: {}}, keys: modelKeys{byKey: map[uint64]modelKey{}}}
		m.real = scheduler.New(scheduler.Options{Policy: m})
		m.real.Join(m.now(), 0, 0)
		m.real.Join(m.now(), 1, 0)
		for range 4 {
			m.reload(t)
			m.check(t)
			t.Repeat(map[string]func(*rapid.T){
				"": m.check, "wait": m.wait, "administer": m.administer,
				"place": m.place, "place again": m.place, "first token": m.firstToken, "finish": m.finish,
			})
		}
	})
}
