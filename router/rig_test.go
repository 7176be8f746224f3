package router_test

import (
	"cmp"
	"context"
	"encoding/json"
	"log/slog"
	"net"
	"net/http"
	"slices"
	"strconv"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/warmpath/warmpath/internal/lab/workertest"
	"github.com/warmpath/warmpath/router"
)

// A rig is a router on loopback, its workers and a client.
type rig struct {
	t          *testing.T
	router     *router.Router
	options    router.Options
	workers    []*workertest.Worker
	address    string
	url        string
	metricsURL string
	client     *http.Client
	log        logBuffer
	// served delivers the result of Serve.
	served chan error
	// stopped is set by a test that shuts the router down itself.
	stopped bool
}

// newWorkers starts workers that name the model's tokenizer, unless options names another.
func newWorkers(t *testing.T, count int, options workertest.Options) []*workertest.Worker {
	t.Helper()
	if options.Tokenizer == "" {
		options.Tokenizer = workertest.WriteTokenizer(t)
	}
	workers := make([]*workertest.Worker, count)
	for i := range workers {
		workers[i] = workertest.Start(t, options)
	}
	return workers
}

// newRig returns a router that is ready, in front of ordinary workers.
func newRig(t *testing.T, workerCount int, options router.Options) *rig {
	t.Helper()
	return serve(t, options, newWorkers(t, workerCount, workertest.Options{})...)
}

// serve returns a router whose workers have all joined, and whose search for a tokenizer is over.
func serve(t *testing.T, options router.Options, workers ...*workertest.Worker) *rig {
	t.Helper()
	r := launch(t, options, workers...)
	for _, worker := range workers {
		r.awaitStatus(worker, "healthy")
	}
	r.awaitTokenizers()
	return r
}

func (r *rig) awaitTokenizers() {
	r.t.Helper()
	eventually(r.t, "each tokenizer has loaded or failed to", func() bool {
		for _, tokenizer := range r.fleet().Tokenizers {
			if tokenizer.Status == "loading" {
				return false
			}
		}
		return true
	})
}

// launch starts a router and waits for nothing. When the test ends, it checks
// that the router holds no request and no body.
func launch(t *testing.T, options router.Options, workers ...*workertest.Worker) *rig {
	t.Helper()
	r := &rig{t: t, workers: workers, served: make(chan error, 1)}
	if options.WorkerURLs == nil {
		for _, worker := range workers {
			options.WorkerURLs = append(options.WorkerURLs, worker.URL)
		}
	}
	r.options = options
	ownLogger := options.Logger != nil
	if !ownLogger {
		options.Logger = slog.New(slog.NewTextHandler(&r.log, &slog.HandlerOptions{Level: slog.LevelDebug}))
	}
	var err error
	if r.router, err = router.New(options); err != nil {
		t.Fatal(err)
	}
	if !ownLogger {
		r.log.busy = r.router.LogIsBusy
	}
	api, metrics := listen(t), listen(t)
	r.address = api.Addr().String()
	r.url, r.metricsURL = "http://"+r.address, "http://"+metrics.Addr().String()+"/metrics"
	transport := &http.Transport{MaxIdleConnsPerHost: 64, DisableCompression: true}
	if options.TLS != nil {
		r.url, transport.TLSClientConfig = "https://"+r.address, trusting(options.TLS.Certificates...)
	}
	r.client = &http.Client{Timeout: 2 * patience, Transport: transport}
	go func() { r.served <- r.router.Serve(api, metrics) }()
	t.Cleanup(r.stop)
	t.Cleanup(func() {
		if !r.stopped && !t.Failed() {
			eventually(t, "the router holds nothing", func() bool { return r.metric("running_requests")+r.metric("in_flight_bytes") == 0 })
		}
	})
	return r
}

func listen(t *testing.T) net.Listener {
	t.Helper()
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { listener.Close() })
	return listener
}

func (r *rig) stop() {
	r.client.CloseIdleConnections()
	expired, cancel := context.WithCancel(context.Background())
	cancel()
	// Its error only counts the connections that were still closing.
	_ = r.router.Shutdown(expired)
	if !r.stopped {
		equal(r.t, "Serve's error", receive(r.t, r.served), nil)
	}
	if log := r.log.String(); r.t.Failed() {
		r.t.Logf("the router's log ends:\n%s", log[max(0, len(log)-2000):])
	}
}

// reload changes some options, which must be good.
func (r *rig) reload(change func(*router.Options)) {
	r.t.Helper()
	change(&r.options)
	if err := r.router.Reload(r.options); err != nil {
		r.t.Fatal(err)
	}
}

// reread has the router read the workers' metadata now, as it does every 30 s.
func (r *rig) reread() { r.reload(func(*router.Options) {}) }

// operate calls one of the operator's routes, with the key for them.
func (r *rig) operate(method, path, body string) reply {
	var headers []string
	if key := append(slices.Clone(r.options.Keys.Admin), r.options.Keys.API)[0]; key != "" {
		headers = bearer(key)
	}
	return r.fetch(context.Background(), method, r.url+path, body, headers...)
}

func bearer(key string) []string { return []string{"Authorization", "Bearer " + key} }

// script gives every worker the same script.
func (r *rig) script(script func(*workertest.Call)) {
	for _, worker := range r.workers {
		worker.Script(script)
	}
}

// calls lists the workers' calls, worker by worker.
func (r *rig) calls() (calls []*workertest.Call) {
	for _, worker := range r.workers {
		calls = append(calls, worker.Calls()...)
	}
	return calls
}

func (r *rig) forgetCalls() {
	for _, worker := range r.workers {
		worker.ForgetCalls()
	}
}

// shares counts each worker's calls.
func (r *rig) shares() (counts []int) {
	for _, worker := range r.workers {
		counts = append(counts, len(worker.Calls()))
	}
	return counts
}

// awaitOpen waits until the workers have this many calls in progress between them.
func (r *rig) awaitOpen(want int) {
	r.t.Helper()
	eventually(r.t, strconv.Itoa(want)+" calls are open on the workers", func() bool {
		open := 0
		for _, worker := range r.workers {
			open += worker.Open()
		}
		return open == want
	})
}

// servedBy needs Options.DebugHeaders.
func (r *rig) servedBy(got reply) *workertest.Worker {
	r.t.Helper()
	url, _, _ := strings.Cut(got.header.Get("X-Warmpath-Worker"), "@")
	at := slices.IndexFunc(r.workers, func(worker *workertest.Worker) bool { return worker.URL == url })
	if at < 0 {
		r.t.Fatalf("the reply names the worker %q, which is not in the fleet", url)
	}
	return r.workers[at]
}

// fleetView is the reply to GET /workers.
type fleetView struct {
	Workers    []workerView
	Tokenizer  tokenizerView
	Tokenizers map[string]tokenizerView
}

type tokenizerView struct{ Status, Name, Reason string }

type workerView struct {
	ID, URL, Status, Reason string
	Model                   string `json:"model_id"`
	Role                    string `json:"worker_type"`
	Load                    int
	Breaker                 string `json:"circuit_breaker"`
	CachedTokens            int    `json:"cached_tokens"`
	CapacityTokens          int    `json:"capacity_tokens"`
	OthersLoad              int    `json:"other_routers_load"`
	Index                   struct {
		Source, Reason string
		Expiries       int
		TokenIDsDiffer string `json:"token_ids_differ"`
		Events         struct{ Batches, Replayed, Gaps, Corrupt int }
	}
}

func (r *rig) fleet() (view fleetView) {
	r.t.Helper()
	if err := json.Unmarshal([]byte(r.operate(http.MethodGet, "/workers", "").is(r.t, http.StatusOK).body), &view); err != nil {
		r.t.Fatalf("GET /workers: %v", err)
	}
	return view
}

// view describes a worker, or its first rank.
func (r *rig) view(worker *workertest.Worker) workerView {
	r.t.Helper()
	for _, view := range r.fleet().Workers {
		if strings.TrimSuffix(view.URL, "@0") == worker.URL {
			return view
		}
	}
	r.t.Fatalf("GET /workers does not list %s", worker.URL)
	return workerView{}
}

func (r *rig) awaitStatus(worker *workertest.Worker, status string) {
	r.t.Helper()
	eventually(r.t, worker.URL+" is "+status, func() bool { return r.view(worker).Status == status })
}

// awaitListed waits until GET /workers has exactly these workers, each of them healthy.
func (r *rig) awaitListed(urls ...string) {
	r.t.Helper()
	eventually(r.t, "the fleet is "+strings.Join(urls, " "), func() bool {
		views := r.fleet().Workers
		return len(views) == len(urls) &&
			!slices.ContainsFunc(views, func(view workerView) bool { return view.Status != "healthy" || !slices.Contains(urls, view.URL) })
	})
}

func (r *rig) load() (total int) {
	for _, view := range r.fleet().Workers {
		total += view.Load
	}
	return total
}

// metric sums the series of sgl_router_<name> whose labels have all these values.
func (r *rig) metric(name string, labelValues ...string) (sum float64) {
	r.t.Helper()
	for line := range strings.Lines(r.fetch(context.Background(), http.MethodGet, r.metricsURL, "").body) {
		series, value, _ := strings.Cut(strings.TrimSpace(line), " ")
		family, labels, _ := strings.Cut(series, "{")
		lacks := func(value string) bool { return !strings.Contains(labels, strconv.Quote(value)) }
		if family == "sgl_router_"+name && !slices.ContainsFunc(labelValues, lacks) {
			sum += must(strconv.ParseFloat(value, 64))
		}
	}
	return sum
}

// requireBlameless checks that nothing has been retried or held against a worker.
func (r *rig) requireBlameless() {
	r.t.Helper()
	equal(r.t, "retries", r.metric("retries_total"), 0)
	r.requireNoFaults()
}

func (r *rig) requireNoFaults() {
	r.t.Helper()
	equal(r.t, "faults counted", r.metric("cb_outcomes_total", "failure"), 0)
	for _, view := range r.fleet().Workers {
		equal(r.t, "a worker's state", cmp.Or(view.Reason, view.Status+", "+view.Breaker), "healthy, closed")
	}
}

type logBuffer struct {
	mu   sync.Mutex
	text strings.Builder
	// busy, if set, says that lines are on their way here.
	busy func() bool
}

// settle waits for the lines that have been logged so far.
func (b *logBuffer) settle() {
	for b.busy != nil && b.busy() {
		time.Sleep(100 * time.Microsecond)
	}
}

func (b *logBuffer) Write(line []byte) (int, error) {
	b.mu.Lock()
	defer b.mu.Unlock()
	return b.text.Write(line)
}

func (b *logBuffer) String() string {
	b.settle()
	b.mu.Lock()
	defer b.mu.Unlock()
	return b.text.String()
}

func (b *logBuffer) reset() {
	b.settle()
	b.mu.Lock()
	defer b.mu.Unlock()
	b.text.Reset()
}
