package exchange_test

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"math/rand/v2"
	"net/http"
	"slices"
	"strings"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/warmpath/warmpath/health"
	"github.com/warmpath/warmpath/internal/base/defaults"
	"github.com/warmpath/warmpath/internal/base/memory"
	"github.com/warmpath/warmpath/internal/dispatch"
	"github.com/warmpath/warmpath/internal/engine"
	"github.com/warmpath/warmpath/internal/engine/sglang"
	"github.com/warmpath/warmpath/internal/exchange"
	"github.com/warmpath/warmpath/internal/fleet"
	"github.com/warmpath/warmpath/internal/fleet/discovery"
	"github.com/warmpath/warmpath/internal/fleet/encoding"
	"github.com/warmpath/warmpath/internal/lab/workertest"
	"github.com/warmpath/warmpath/internal/observe/record"
	"github.com/warmpath/warmpath/internal/pool"
	"github.com/warmpath/warmpath/internal/prompt"
	"github.com/warmpath/warmpath/internal/relay"
	"github.com/warmpath/warmpath/policies"
)

// A setup says how a fixture differs from a router with no flags.
type setup struct {
	// workers is a number of plain ones, which follow those in listed.
	workers int
	listed  []*worker
	// policy is a built-in's name, first or last. Empty means first.
	policy       string
	retry        exchange.Retry
	breaker      health.BreakerOptions
	probe        health.ProbeOptions
	limits       dispatch.Limits
	routeToRanks bool
}

// These policies take the first or the last worker that they can, so a test knows which is tried.
const first, last = "first", "last"

var noRetries = exchange.Retry{MaxAttempts: 1}

// A fixture is the real exchange, pool and fleet on fake time, with workers that need no socket.
type fixture struct {
	*testing.T
	exchange *exchange.Exchange
	fleet    *fleet.Fleet
	settings exchange.Settings
	workers  []*worker
	clients  sync.WaitGroup

	mu      sync.Mutex
	logged  strings.Builder
	records []record.Request
}

// play runs a story once the workers have joined, and then checks that no lease and no memory is held.
func play(t *testing.T, s setup, story func(*fixture)) {
	t.Helper()
	tokenizerDir := workertest.WriteTokenizer(t)
	synctest.Test(t, func(t *testing.T) {
		f := &fixture{T: t, workers: slices.Clone(s.listed), settings: exchange.Settings{ByHash: s.policy == "consistent_hashing"}}
		for range s.workers {
			f.workers = append(f.workers, new(worker))
		}
		var specs []fleet.Spec
		for i, w := range f.workers {
			w.url = cmp.Or(w.url, fmt.Sprintf("http://w%d.test", i))
			w.restart()
			specs = append(specs, fleet.Spec{Worker: discovery.Worker{URL: w.url, Role: w.role}})
		}
		logger, budget := slog.New(slog.NewTextHandler(f, nil)), memory.NewBudget(1<<30)
		workers := pool.New(pool.Options{
			Options: dispatch.Options{Limits: s.limits, Breaker: s.breaker}, OnBreaker: func(record.BreakerChange) {}, Logger: logger,
		})
		var err error
		f.fleet, err = fleet.New(fleet.Options{
			Engine: sglang.Engine{}, Pool: workers, Transport: f, Probe: s.probe, RouteToRanks: s.routeToRanks,
			Tokenizer: encoding.Options{Path: tokenizerDir, CacheBytes: 1 << 20}, Observer: unobserved{}, Logger: logger,
		}, fleet.Settings{Workers: specs, Placement: &dispatch.Placement{NewPolicy: s.newPolicy}})
		if err != nil {
			t.Fatal(err)
		}
		f.exchange = exchange.New(exchange.Options{
			Fleet: f.fleet, Pool: workers, Budget: budget, Observe: f.observe, ObserveFirstToken: func(*record.Request) {}, Logger: logger,
			Retry: cmp.Or(s.retry, exchange.Retry{
				MaxAttempts: defaults.RetryMaxAttempts, InitialBackoff: defaults.RetryInitialBackoff, MaxBackoff: defaults.RetryMaxBackoff,
				Multiplier: defaults.RetryMultiplier, Jitter: defaults.RetryJitter,
			}),
		})
		go f.fleet.Run(t.Context())
		go f.exchange.Run(t.Context())
		t.Cleanup(func() {
			f.clients.Wait()
			f.equal("leases and bytes held at the end", fmt.Sprint(f.load(), budget.Used()), "0 0")
			if t.Failed() {
				t.Log(f.log())
			}
		})
		synctest.Sleep(time.Second)
		story(f)
	})
}

// playEachMode plays a story without a stream and with one.
func playEachMode(t *testing.T, s setup, story func(f *fixture, stream bool)) {
	for _, stream := range []bool{false, true} {
		t.Run(fmt.Sprint("stream ", stream), func(t *testing.T) { play(t, s, func(f *fixture) { story(f, stream) }) })
	}
}

func (s setup) newPolicy(record.Role) policies.Policy {
	if s.policy == "" || s.policy == first || s.policy == last {
		return fixedChoice{last: s.policy == last}
	}
	policy, err := policies.New(s.policy, policies.Options{})
	if err != nil {
		panic(err)
	}
	return policy
}

type fixedChoice struct{ last bool }

func (p fixedChoice) Pick(_ *policies.Request, candidates []policies.Candidate) policies.Choice {
	if p.last {
		return policies.Choice{Index: len(candidates) - 1}
	}
	return policies.Choice{}
}

type unobserved struct{}

func (unobserved) ObserveProbe(record.Probe)                  {}
func (unobserved) ObserveMembership(record.MembershipChange)  {}
func (unobserved) ObserveEngineTokens(string, uint64, uint64) {}
func (unobserved) ForgetWorker(string)                        {}

// Write takes the log.
func (f *fixture) Write(line []byte) (int, error) {
	f.mu.Lock()
	defer f.mu.Unlock()
	return f.logged.Write(line)
}

func (f *fixture) log() string {
	f.mu.Lock()
	defer f.mu.Unlock()
	return f.logged.String()
}

func (f *fixture) observe(r *record.Request) {
	f.mu.Lock()
	defer f.mu.Unlock()
	f.records = append(f.records, *r)
}

// RoundTrip carries the router's own calls.
func (f *fixture) RoundTrip(request *http.Request) (*http.Response, error) {
	return f.workerAt("http://" + request.URL.Host).serve(request)
}

func (f *fixture) workerAt(url string) *worker {
	return f.workers[slices.IndexFunc(f.workers, func(w *worker) bool { return w.url == url })]
}

// A request is what a client sends.
type request struct {
	route *exchange.Route
	body  string
	// method is POST if it is empty.
	method, storedID, targetWorker string
	routingKey                     uint64
}

var (
	generateRoute    = &exchange.Route{Path: "/generate", Kind: exchange.Inference, Body: prompt.Generate, Dialect: engine.Native, Roles: dispatch.RegularOrPair}
	chatRoute        = &exchange.Route{Path: "/v1/chat/completions", Kind: exchange.Inference, Body: prompt.Chat, Dialect: engine.OpenAI, Roles: dispatch.RegularOrPair}
	completionsRoute = &exchange.Route{Path: "/v1/completions", Kind: exchange.Inference, Body: prompt.Completions, Dialect: engine.OpenAI, Roles: dispatch.RegularOrPair}
	responsesRoute   = &exchange.Route{Path: "/v1/responses", Kind: exchange.Inference, Body: prompt.Responses, Dialect: engine.Responses}
	storedRoute      = &exchange.Route{Path: "/v1/responses/{id}", Kind: exchange.StoredResponse}
	openRoute        = &exchange.Route{Path: "/open_session", Kind: exchange.OpenSession}
	closeRoute       = &exchange.Route{Path: "/close_session", Kind: exchange.CloseSession}
)

func post(route *exchange.Route, body string) request { return request{route: route, body: body} }

// chat takes the user's turns, and puts an answer between each two.
func chat(turns ...string) request {
	between := `"},{"role":"assistant","content":"Hello"},{"role":"user","content":"`
	return post(chatRoute, `{"messages":[{"role":"user","content":"`+strings.Join(turns, between)+`"}]}`)
}

var hello = chat("Hello?")

func (r request) with(members string) request {
	r.body = strings.TrimSuffix(r.body, "}") + "," + members + "}"
	return r
}

func (r request) streamedIf(stream bool) request { return r.with(fmt.Sprintf(`"stream":%t`, stream)) }
func (r request) streamed() request              { return r.streamedIf(true) }

// prose returns text of this many tokens that starts like no other seed's.
func prose(tokens, seed int) string {
	random, text := rand.New(rand.NewPCG(uint64(seed), 0)), make([]byte, tokens)
	for i := range text {
		text[i] = "abcdefghijklmnopqrstuvwxyz    "[random.IntN(30)]
	}
	return string(text)
}

// A client waits for one request. The fields below leave are set when done is closed.
type client struct {
	f     *fixture
	done  chan struct{}
	leave func()

	// The status is that of a stream's error, if it had one.
	record.Request
	// worker is nil if the router answered in its own name.
	worker       *worker
	message      string
	changesState bool
}

// start returns when the request can get no further without time passing.
func (f *fixture) start(r request) *client {
	ctx, cancel := context.WithCancelCause(context.Background())
	c := &client{f: f, done: make(chan struct{}), leave: func() { cancel(relay.ErrClientGone) }}
	context.AfterFunc(f.Context(), c.leave)
	f.clients.Go(func() {
		defer close(c.done)
		call := f.exchange.Begin(exchange.Arrival{
			Route: r.route, Settings: &f.settings, StoredID: r.storedID, RoutingKey: r.routingKey, TargetWorker: r.targetWorker, Cancel: cancel, OnStream: func() {},
		}, record.Request{Arrived: time.Now(), Method: cmp.Or(r.method, http.MethodPost)})
		defer call.Close()
		call.Body.Grow(len(r.body))
		call.Body.Bytes = append(call.Body.Bytes, r.body...)

		reply, err := f.tryWorkers(ctx, call, r.route.Path)
		if refusal, ours := errors.AsType[*exchange.Error](err); ours {
			c.message = refusal.Message
			call.Settle(refusal.Status, refusal.Code)
		} else if err != nil {
			call.Settle(record.StatusClientGone, record.FailureClientGone)
		} else {
			c.worker, c.message = f.workerAt(reply.Server.URL), reply.ErrorMessage()
			call.Settle(reply.Outcome.Status, exchange.FailureOf(reply.Outcome.Status))
		}
		c.Request, c.changesState = call.Record, call.ChangesState()
	})
	synctest.Wait()
	return c
}

func (f *fixture) tryWorkers(ctx context.Context, call *exchange.Call, path string) (*exchange.Leg, error) {
	if refusal := call.Accept([]byte(path)); refusal != nil {
		return nil, refusal
	}
	for {
		attempt, err := call.Next(ctx)
		if err != nil {
			return nil, err
		}
		attempt.Run(func(ctx context.Context, leg *exchange.Leg) relay.Outcome {
			return f.workerAt(leg.Server.URL).take(ctx, leg, call.Record.Stream, leg == attempt.Main)
		})
		if reply, err := call.Report(ctx); reply != nil || err != nil {
			return reply, err
		}
	}
}

func (c *client) wait() *client {
	c.f.Helper()
	select {
	case <-c.done:
	case <-time.After(5 * time.Minute):
		c.f.Fatal("the request has not ended")
	}
	synctest.Wait()
	return c
}

// gets waits for the reply, and ends the test unless it has this status.
func (c *client) gets(status int) *client {
	c.f.Helper()
	if c.wait().Status != status {
		c.f.Fatalf("got %d %s %q, want %d", c.Status, c.Failure, c.message, status)
	}
	return c
}

// fails waits for an error in the router's own name.
func (c *client) fails(status int, failure record.Failure) {
	c.f.Helper()
	c.f.equal("the failure", c.gets(status).Failure, failure)
	c.f.equal("the worker whose reply it is", c.worker, nil)
}

// ask sends a request that must succeed.
func (f *fixture) ask(r request) *client {
	f.Helper()
	return f.start(r).gets(http.StatusOK)
}

func (f *fixture) script(script script) {
	for _, w := range f.workers {
		w.follow(script)
	}
}

// shares prints each worker's count of calls.
func (f *fixture) shares() string {
	var counts []int
	for _, w := range f.workers {
		counts = append(counts, len(w.calls()))
	}
	return fmt.Sprint(counts)
}

func (f *fixture) calls() (count int) {
	for _, w := range f.workers {
		count += len(w.calls())
	}
	return count
}

func (f *fixture) forgetCalls() {
	for _, w := range f.workers {
		w.change(func() { w.bodies = nil })
	}
}

// view describes a worker as operators see it.
func (f *fixture) view(w *worker) record.Worker {
	views := f.fleet.Workers()
	return views[slices.IndexFunc(views, func(view record.Worker) bool { return view.URL == w.url })]
}

func (f *fixture) load() (open int) {
	for _, view := range f.fleet.Workers() {
		open += view.Open
	}
	return open
}

// countLegs counts among the attempts of the finished requests, as the metrics do.
func (f *fixture) countLegs(matches func(*record.Attempt) bool) (count int) {
	f.mu.Lock()
	defer f.mu.Unlock()
	for _, r := range f.records {
		for i := range r.Attempts {
			for leg := &r.Attempts[i]; leg != nil; leg = leg.Prefill {
				if matches(leg) {
					count++
				}
			}
		}
	}
	return count
}

func (f *fixture) faults() int {
	return f.countLegs(func(leg *record.Attempt) bool { return leg.Verdict == record.VerdictFault })
}

// requireNoFaults checks that every worker is healthy, and has had nothing held against it.
func (f *fixture) requireNoFaults() {
	f.Helper()
	f.equal("faults", f.faults(), 0)
	for _, view := range f.fleet.Workers() {
		f.equal(view.URL, cmp.Or(view.Reason, fmt.Sprint(view.Status, ", ", view.Breaker)), "healthy, closed")
	}
}

// within lets time pass until holds is true, and ends the test if that takes longer than limit.
func (f *fixture) within(limit time.Duration, what string, holds func() bool) {
	f.Helper()
	for deadline := time.Now().Add(limit); !holds(); synctest.Sleep(50 * time.Millisecond) {
		if !time.Now().Before(deadline) {
			f.Fatalf("after %v, still waiting until %s", limit, what)
		}
	}
}

func (f *fixture) equal[T comparable](what string, got, want T) {
	f.Helper()
	if got != want {
		f.Errorf("%s: got %v, want %v", what, got, want)
	}
}

func (f *fixture) contains(what, text, part string) {
	f.Helper()
	if !strings.Contains(text, part) {
		f.Errorf("%s lacks %q: %q", what, part, text)
	}
}
