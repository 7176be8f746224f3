// Package routertest runs a router on loopback in front of mock workers, for the black-box
// tests of package router and those under e2e. It also holds their client, traffic and checks.
package routertest

import (
	"context"
	"net"
	"net/http"
	"slices"
	"strconv"
	"strings"
	"testing"

	"github.com/warmpath/warmpath/internal/lab/workertest"
	"github.com/warmpath/warmpath/router"
)

// A Rig is a router on loopback, its workers and a client.
type Rig struct {
	T          *testing.T
	Router     *router.Router
	Options    router.Options
	Workers    []*workertest.Worker
	Address    string
	URL        string
	MetricsURL string
	Client     *http.Client
	Log        LogBuffer
	// Served delivers the result of Serve.
	Served chan error
	// Stopped is set by a test that shuts the router down itself.
	Stopped bool

	dial func(ctx context.Context, network, address string) (net.Conn, error)
}

// NewWorkers starts workers that name the model's tokenizer, unless options names another.
func NewWorkers(t *testing.T, count int, options workertest.Options) []*workertest.Worker {
	t.Helper()
	if options.Tokenizer == "" {
		options.Tokenizer = workertest.WriteTokenizer(t)
	}
	options.Network = networkOf(t)
	workers := make([]*workertest.Worker, count)
	for i := range workers {
		workers[i] = workertest.Start(t, options)
	}
	return workers
}

// New returns a router that is ready, in front of ordinary workers.
func New(t *testing.T, workerCount int, options router.Options) *Rig {
	t.Helper()
	return Serve(t, options, NewWorkers(t, workerCount, workertest.Options{})...)
}

// startingRouters bounds the routers that start at once. The parallel tests all begin together,
// and a router that is starved of CPU gives up its first reading of a worker's load.
var startingRouters = make(chan struct{}, 4)

// Serve returns a router whose workers have all joined, and whose search for a tokenizer is over.
func Serve(t *testing.T, options router.Options, workers ...*workertest.Worker) *Rig {
	t.Helper()
	startingRouters <- struct{}{}
	defer func() { <-startingRouters }()
	r := Launch(t, options, workers...)
	for _, worker := range workers {
		r.AwaitStatus(worker, "healthy")
	}
	r.AwaitTokenizers()
	return r
}

// Launch starts a router and waits for nothing. When the test ends, it checks
// that the router holds no request and no body.
func Launch(t *testing.T, options router.Options, workers ...*workertest.Worker) *Rig {
	t.Helper()
	r := &Rig{T: t, Workers: workers, Served: make(chan error, 1)}
	if options.WorkerURLs == nil {
		for _, worker := range workers {
			options.WorkerURLs = append(options.WorkerURLs, worker.URL)
		}
	}
	ownLogger := options.Logger != nil
	if !ownLogger {
		options.Logger = DebugLogger(&r.Log)
	}
	r.Options = options
	var err error
	if network := networkOf(t); network != nil {
		r.dial = network.Dial
		r.Router, err = NewWithTransport(options, &http.Transport{DialContext: r.dial, DisableKeepAlives: true})
	} else {
		r.dial = new(net.Dialer).DialContext
		r.Router, err = router.New(options)
	}
	if err != nil {
		t.Fatal(err)
	}
	if !ownLogger {
		r.Log.busy = func() bool { return LogIsBusy(r.Router) }
	}
	api, metrics := Listen(t), Listen(t)
	r.Address = api.Addr().String()
	r.URL, r.MetricsURL = "http://"+r.Address, "http://"+metrics.Addr().String()+"/metrics"
	transport := &http.Transport{DialContext: r.dial, MaxIdleConnsPerHost: 64, DisableCompression: true}
	if options.TLS != nil {
		r.URL, transport.TLSClientConfig = "https://"+r.Address, Trusting(options.TLS.Certificates...)
	}
	r.Client = &http.Client{Timeout: 2 * Patience, Transport: transport}
	go func() { r.Served <- r.Router.Serve(api, metrics) }()
	t.Cleanup(r.Stop)
	t.Cleanup(func() {
		if !r.Stopped && !t.Failed() {
			Eventually(t, "the router holds nothing", func() bool {
				metrics := r.Scrape()
				return metrics.Sum("running_requests")+metrics.Sum("in_flight_bytes") == 0
			})
		}
	})
	return r
}

// For returns the rig for a subtest that shares it with others, one at a time. It forgets the calls so far.
func (r *Rig) For(t *testing.T) *Rig {
	parent := r.T
	t.Cleanup(func() { r.T = parent })
	r.T = t
	r.ForgetCalls()
	return r
}

// Listen returns a listener on a free loopback port, and closes it when the test ends.
func Listen(t *testing.T) net.Listener {
	t.Helper()
	if network := networkOf(t); network != nil {
		return network.Listen(network.NewAddress())
	}
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { listener.Close() })
	return listener
}

// Stop shuts the router down at once.
func (r *Rig) Stop() {
	r.Client.CloseIdleConnections()
	expired, cancel := context.WithCancel(context.Background())
	cancel()
	// Its error only counts the connections that were still closing.
	_ = r.Router.Shutdown(expired)
	if !r.Stopped {
		Equal(r.T, "Serve's error", Receive(r.T, r.Served), nil)
	}
	if log := r.Log.String(); r.T.Failed() {
		r.T.Logf("the router's log ends:\n%s", log[max(0, len(log)-2000):])
	}
}

// Reload changes some options, which must be good.
func (r *Rig) Reload(change func(*router.Options)) {
	r.T.Helper()
	change(&r.Options)
	if err := r.Router.Reload(r.Options); err != nil {
		r.T.Fatal(err)
	}
}

// Reread has the router read the workers' metadata now, as it does every 30 s.
func (r *Rig) Reread() { r.Reload(func(*router.Options) {}) }

// Operate calls one of the operator's routes, with the key for them.
func (r *Rig) Operate(method, path, body string) Reply {
	var headers []string
	if key := append(slices.Clone(r.Options.Keys.Admin), r.Options.Keys.API)[0]; key != "" {
		headers = Bearer(key)
	}
	return r.Fetch(context.Background(), method, r.URL+path, body, headers...)
}

// Bearer returns the name and value of the header that carries key.
func Bearer(key string) []string { return []string{"Authorization", "Bearer " + key} }

// Script gives every worker the same script.
func (r *Rig) Script(script func(*workertest.Call)) {
	for _, worker := range r.Workers {
		worker.Script(script)
	}
}

// Calls lists the workers' calls, worker by worker.
func (r *Rig) Calls() (calls []*workertest.Call) {
	for _, worker := range r.Workers {
		calls = append(calls, worker.Calls()...)
	}
	return calls
}

// ForgetCalls empties each worker's list of calls.
func (r *Rig) ForgetCalls() {
	for _, worker := range r.Workers {
		worker.ForgetCalls()
	}
}

// Shares counts each worker's calls.
func (r *Rig) Shares() (counts []int) {
	for _, worker := range r.Workers {
		counts = append(counts, len(worker.Calls()))
	}
	return counts
}

// AwaitOpen waits until the workers have this many calls in progress between them.
func (r *Rig) AwaitOpen(want int) {
	r.T.Helper()
	Eventually(r.T, strconv.Itoa(want)+" calls are open on the workers", func() bool {
		open := 0
		for _, worker := range r.Workers {
			open += worker.Open()
		}
		return open == want
	})
}

// ServedBy needs Options.DebugHeaders.
func (r *Rig) ServedBy(got Reply) *workertest.Worker {
	r.T.Helper()
	url, _, _ := strings.Cut(got.Header.Get("X-Warmpath-Worker"), "@")
	at := slices.IndexFunc(r.Workers, func(worker *workertest.Worker) bool { return worker.URL == url })
	if at < 0 {
		r.T.Fatalf("the reply names the worker %q, which is not in the fleet", url)
	}
	return r.Workers[at]
}

// OnlyCall returns the one call that the workers have had.
func (r *Rig) OnlyCall() *workertest.Call {
	r.T.Helper()
	calls := r.Calls()
	if len(calls) != 1 {
		r.T.Fatalf("the workers had %d calls, want 1", len(calls))
	}
	r.ForgetCalls()
	return calls[0]
}
