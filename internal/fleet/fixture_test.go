package fleet_test

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"net/http"
	"slices"
	"strings"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/warmpath/warmpath/internal/dispatch"
	"github.com/warmpath/warmpath/internal/dispatch/scheduler"
	"github.com/warmpath/warmpath/internal/engine/sglang"
	"github.com/warmpath/warmpath/internal/fleet"
	"github.com/warmpath/warmpath/internal/fleet/discovery"
	"github.com/warmpath/warmpath/internal/index"
	"github.com/warmpath/warmpath/internal/lab/workertest"
	"github.com/warmpath/warmpath/internal/observe/record"
	"github.com/warmpath/warmpath/internal/pool"
	"github.com/warmpath/warmpath/policies"
)

// A site is mock workers on an in-memory network, and the fleets that follow them.
type site struct {
	*testing.T
	network   workertest.Network
	transport *http.Transport
	workers   []*workertest.Worker
	// loading, if set, keeps tokenizers from coming into use until it opens.
	loading workertest.Gate
}

// onFakeTime runs a test in a synctest bubble, where the default timings cost nothing.
func onFakeTime(t *testing.T, test func(*site)) {
	t.Setenv("HF_HUB_OFFLINE", "1")
	synctest.Test(t, func(t *testing.T) {
		s := &site{T: t}
		s.transport = &http.Transport{DialContext: s.network.Dial, DisableKeepAlives: true}
		test(s)
	})
}

func (s *site) newWorker(options workertest.Options) *workertest.Worker {
	options.Network = &s.network
	s.workers = append(s.workers, workertest.Start(s, options))
	return s.workers[len(s.workers)-1]
}

// newModels starts one worker for each name.
func (s *site) newModels(names ...string) (workers []*workertest.Worker) {
	for _, name := range names {
		workers = append(workers, s.newWorker(workertest.Options{Model: name, Adapters: []string{}}))
	}
	return workers
}

// openCall leaves a call open on a worker's rank until the test ends.
func (s *site) openCall(worker *workertest.Worker, rank int) {
	worker.Script((*workertest.Call).Hang)
	body := fmt.Sprintf(`{"text":"a","routed_dp_rank":%d}`, rank)
	request, _ := http.NewRequestWithContext(s.Context(), http.MethodPost, worker.URL+"/generate", strings.NewReader(body))
	go func() {
		if reply, err := s.transport.RoundTrip(request); err == nil {
			reply.Body.Close()
		}
	}()
	synctest.Wait()
}

func (s *site) equal[T comparable](what string, got, want T) {
	s.Helper()
	if got != want {
		s.Errorf("%s: got %v, want %v", what, got, want)
	}
}

func (s *site) contains(what, text, part string) {
	s.Helper()
	if !strings.Contains(text, part) {
		s.Errorf("%s lacks %q: %q", what, part, text)
	}
}

// within ends the test unless a condition comes to hold in time.
func (s *site) within(limit time.Duration, what string, holds func() bool) {
	s.Helper()
	began := time.Now()
	for synctest.Wait(); !holds(); synctest.Sleep(50 * time.Millisecond) {
		if time.Since(began) >= limit {
			s.Fatalf("after %v, still waiting until %s", limit, what)
		}
	}
}

// A testFleet is a running fleet, on which a test places requests in the stead of package exchange.
type testFleet struct {
	*site
	*fleet.Fleet
	settings fleet.Settings
	heard    observer
}

// run starts a fleet that takes turns among its workers, and returns once it has done all that takes no time.
func (s *site) run(options fleet.Options, workers ...*workertest.Worker) *testFleet {
	f := &testFleet{site: s}
	options.Logger = slog.New(slog.NewTextHandler(&f.heard, &slog.HandlerOptions{ReplaceAttr: s.holdTokenizer}))
	options.Engine, options.Transport, options.Observer = sglang.Engine{}, s.transport, &f.heard
	options.Pool = pool.New(pool.Options{OnBreaker: func(record.BreakerChange) {}, Logger: options.Logger})
	f.settings.Placement = placement("round_robin")
	for _, worker := range workers {
		f.settings.Workers = append(f.settings.Workers, specOf(worker))
	}
	var err error
	f.Fleet, err = fleet.New(options, f.settings)
	if err != nil {
		s.Fatal(err)
	}
	var running sync.WaitGroup
	running.Go(func() { f.Run(s.Context()) })
	s.Cleanup(running.Wait)
	synctest.Wait()
	return f
}

// holdTokenizer stops a loader at the line that it logs before it says that it is ready.
func (s *site) holdTokenizer(_ []string, attribute slog.Attr) slog.Attr {
	if attribute.Value.String() == "matching prompts on tokens" && s.loading != nil {
		s.loading.Wait(s.Context())
	}
	return attribute
}

// isReady is what /readiness asks.
func (f *testFleet) isReady() bool { return f.Ready() && !f.Catalog().AwaitsTokenizer(time.Now()) }

func placement(name string) *dispatch.Placement {
	return &dispatch.Placement{NewPolicy: func(record.Role) policies.Policy {
		policy, _ := policies.New(name, policies.Options{})
		return policy
	}}
}

func specOf(worker *workertest.Worker) fleet.Spec {
	return fleet.Spec{Worker: discovery.Worker{URL: worker.URL}}
}

// reread has the workers' metadata read now, as a reload does.
func (f *testFleet) reread() {
	f.Configure(f.settings)
	synctest.Sleep(time.Second / 4)
}

func (f *testFleet) add(spec fleet.Spec) (id string) {
	f.Helper()
	member, _, err := f.Add(spec)
	f.equal("Add's error", err, nil)
	synctest.Wait()
	return member.ID
}

func (f *testFleet) remove(worker *workertest.Worker) {
	f.Helper()
	f.equal("Remove's error", f.Remove(worker.URL), nil)
	synctest.Wait()
}

// view describes a worker, or its first rank.
func (f *testFleet) view(worker *workertest.Worker) record.Worker {
	f.Helper()
	member, err := f.Member(worker.URL)
	if err != nil {
		f.Fatal(err)
	}
	return member.Workers()[0]
}

func (f *testFleet) awaitStatus(limit time.Duration, worker *workertest.Worker, status record.WorkerStatus) {
	f.Helper()
	f.within(limit, fmt.Sprint(worker, " is ", status), func() bool { return f.view(worker).Status == status })
}

// statuses lists that of every worker and rank.
func (f *testFleet) statuses() string {
	var all []record.WorkerStatus
	for _, worker := range f.Workers() {
		all = append(all, worker.Status)
	}
	return fmt.Sprint(all)
}

// A request is what decides where one may go. Its prompt has promptTokens, and is the same for the same number.
type request struct {
	model, adapter string
	prompt         uint32
}

const promptTokens = 1024

// An attempt is a request that has been placed and has its first token.
type attempt struct {
	*dispatch.Lease
	pool *pool.Pool
	// interrupted ends if its worker freezes.
	interrupted context.Context
}

// place ends the test if no worker takes the request.
func (f *testFleet) place(r request) *attempt {
	f.Helper()
	a := f.submit(r)
	a.pool.Do(func(d *dispatch.Dispatcher, now time.Time) { d.FirstToken(now, a.Lease) })
	return a
}

// submit is place without the first token.
func (f *testFleet) submit(r request) *attempt {
	f.Helper()
	interrupted, interrupt := context.WithCancelCause(context.Background())
	ticket, catalog := &pool.Ticket{Interrupt: interrupt}, f.Catalog()
	for _, model := range catalog.Find(r.model, r.adapter) {
		ticket.Models, ticket.NamedOnly = append(ticket.Models, model.Workers), catalog.Strict && model.Name != ""
	}
	ticket.Prompt, ticket.Stream, ticket.Needs.Adapter = index.FromTokens(nil, slices.Repeat([]uint32{r.prompt}, promptTokens)), true, r.adapter
	lease := f.Pool().Submit(ticket).Lease
	if lease == nil {
		f.Fatalf("no worker takes %+v", r)
	}
	return &attempt{lease, f.Pool(), interrupted}
}

func (a *attempt) end(outcome dispatch.Outcome) *attempt {
	a.pool.Do(func(d *dispatch.Dispatcher, now time.Time) { d.Finish(now, a.Lease, outcome) })
	synctest.Wait()
	return a
}

func (a *attempt) finish() *attempt {
	return a.end(dispatch.Outcome{Result: scheduler.Served, Verdict: record.VerdictSuccess})
}

// fail ends the attempt with a connection that broke, or that could not even be made.
func (a *attempt) fail(undelivered bool) {
	a.end(dispatch.Outcome{Result: scheduler.Refused, Verdict: record.VerdictFault, ConnectionErr: errors.New("the connection failed"), Undelivered: undelivered})
}

// serve places and finishes the usual request, and returns the tokens that were expected to be cached.
func (f *testFleet) serve() (matchedTokens int) {
	f.Helper()
	return f.place(request{}).finish().MatchedTokens
}

// spread serves a request six times, and returns how many each of the site's workers got.
func (f *testFleet) spread(r request) string {
	f.Helper()
	shares := make([]int, len(f.workers))
	for range 6 {
		shares[f.positionOf(f.place(r).finish())]++
	}
	return fmt.Sprint(shares)
}

func (s *site) positionOf(a *attempt) int {
	return slices.IndexFunc(s.workers, func(worker *workertest.Worker) bool { return worker.URL == a.Worker.Server.URL })
}

// An observer keeps all that a fleet logs and tells its Observer, as lines.
type observer struct {
	mu    sync.Mutex
	lines strings.Builder
}

func (o *observer) Write(line []byte) (int, error) {
	o.mu.Lock()
	defer o.mu.Unlock()
	return o.lines.Write(line)
}

func (o *observer) count(part string) int {
	o.mu.Lock()
	defer o.mu.Unlock()
	return strings.Count(o.lines.String(), part)
}

func (o *observer) ObserveProbe(probe record.Probe)            { fmt.Fprintln(o, "probe passed:", probe.Passed) }
func (o *observer) ForgetWorker(url string)                    { fmt.Fprintln(o, "forget", url) }
func (o *observer) ObserveMembership(record.MembershipChange)  {}
func (o *observer) ObserveEngineTokens(string, uint64, uint64) {}
