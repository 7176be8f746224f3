// Package workertest lets a test script the worker of package worker: it adds faults, gates,
// a record of the calls, and the routes that only tests need. The worker listens on a real
// loopback socket, or on a Network, and caches as the engine model does, but takes no time:
// a test holds a call back with a Gate. Its model reads one token for each byte.
//
// A Worker is safe for concurrent use.
package workertest

import (
	"cmp"
	"crypto/tls"
	"crypto/x509"
	"errors"
	"io"
	"log"
	"maps"
	"net"
	"net/http"
	"net/http/httptest"
	"slices"
	"sync"
	"sync/atomic"
	"syscall"
	"testing"
	"time"

	"github.com/warmpath/warmpath/internal/lab/enginemodel"
	"github.com/warmpath/warmpath/internal/lab/worker"
)

// The names that a worker lists in /v1/models, unless its options give others.
const (
	Model   = "test/model"
	Adapter = "test-adapter"
)

// InfoRoutes lists the routes on which a worker describes itself.
var InfoRoutes = []string{"/server_info", "/get_server_info", "/model_info", "/get_model_info", "/v1/loads", "/v1/models"}

// Options configures a Worker. The zero value works.
type Options struct {
	// Host is the loopback address to listen on. Empty means 127.0.0.1.
	Host string
	// Network, if set, is listened on in place of a socket.
	Network *Network
	// Down leaves the worker refusing connections until Restart.
	Down bool
	// TLS serves https, with a certificate that ClientTLS trusts.
	TLS bool
	// ClientCAs, if set, makes an https worker demand a certificate that one of them has signed.
	ClientCAs *x509.CertPool
	// Key, if set, is demanded on every route but /health.
	Key string
	// PathPrefix goes before every route, as behind an ingress.
	PathPrefix string
	// IdleTimeout closes an idle connection. Zero means SGLang's 5 s.
	IdleTimeout time.Duration

	// Model is the name that the worker serves. Empty means the constant Model.
	Model string
	// Adapters lists its LoRA adapters. Nil means Adapter.
	Adapters []string
	// Ranks is the number of data-parallel ranks, each with its own cache. Zero means 1.
	Ranks int
	// Tokenizer is the tokenizer_path that the worker names, if any.
	Tokenizer string
	// CapacityTokens is the size of a rank's cache. Zero means 1<<20.
	CapacityTokens int
	// NoCacheReport acts as if started without --enable-cache-report.
	NoCacheReport bool
	// Rewrite, if set, changes each prompt's text, as another template or tokenizer would.
	Rewrite func(string) string
	// WeightVersion is the weight_version in /model_info.
	WeightVersion string
	// ReportsLoad has /v1/loads count the open calls. Else it stays at zero, as during a prefill.
	ReportsLoad bool
	// Info and ModelInfo add to the fields of /server_info and /model_info, or replace them.
	Info, ModelInfo map[string]any
}

// A Worker answers every call in full, at once, until it is given a Script.
type Worker struct {
	// URL stays the same over restarts.
	URL string

	t       testing.TB
	options atomic.Pointer[Options]
	address net.Addr
	mux     *http.ServeMux

	mu        sync.Mutex
	server    *httptest.Server
	starts    int
	caches    map[int]*enginemodel.Engine
	stored    map[string]bool
	script    func(*Call)
	overrides map[string]http.HandlerFunc
	thaw      Gate
	calls     []*Call
	open      map[*Call]struct{}
	turn      int
	aborts    []string
	keys      map[string]bool
	asked     map[string]int
	conns     int
}

// Start returns a worker that is stopped when the test ends.
func Start(t testing.TB, options Options) *Worker {
	t.Helper()
	options.CapacityTokens, options.Model, options.Ranks = cmp.Or(options.CapacityTokens, 1<<20), cmp.Or(options.Model, Model), max(1, options.Ranks)
	if options.Adapters == nil {
		options.Adapters = []string{Adapter}
	}
	w := &Worker{t: t, overrides: map[string]http.HandlerFunc{}, open: map[*Call]struct{}{}, asked: map[string]int{}, keys: map[string]bool{}}
	w.options.Store(&options)
	w.mux = worker.NewMux(engine{w})
	w.mux.HandleFunc("POST /tokenize", w.tokenize)
	if options.Network != nil {
		w.address = options.Network.NewAddress()
	} else {
		w.address = reservePort(t, cmp.Or(options.Host, "127.0.0.1"))
	}
	w.URL = "http://" + w.address.String() + options.PathPrefix
	if options.TLS {
		w.URL = "https://" + w.address.String() + options.PathPrefix
	}
	t.Cleanup(w.Kill)
	if !options.Down {
		w.Restart()
	}
	return w
}

// reservePort keeps a connection open on a free port. The system then gives
// the port to nobody else while the worker is down, yet refuses new connections.
func reservePort(t testing.TB, host string) net.Addr {
	t.Helper()
	listener, err := net.Listen("tcp", net.JoinHostPort(host, "0"))
	if err != nil {
		t.Fatal(err)
	}
	defer listener.Close()
	near, err := net.Dial("tcp", listener.Addr().String())
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { near.Close() })
	far, err := listener.Accept()
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { far.Close() })
	return listener.Addr()
}

// listen waits out a child process of a parallel test, which holds a copy
// of the closed listener from its fork to its exec.
func (w *Worker) listen() (net.Listener, error) {
	if network := w.options.Load().Network; network != nil {
		return network.Listen(w.address), nil
	}
	for deadline := time.Now().Add(30 * time.Second); ; time.Sleep(5 * time.Millisecond) {
		listener, err := net.Listen("tcp", w.address.String())
		if !errors.Is(err, syscall.EADDRINUSE) || time.Now().After(deadline) {
			return listener, err
		}
	}
}

// Kill drops every connection and refuses new ones, as a dead process does.
func (w *Worker) Kill() {
	w.mu.Lock()
	server := w.server
	w.server = nil
	w.mu.Unlock()
	if server != nil {
		server.Config.Close()
		server.Close()
	}
}

// Restart starts a new process on the same port: it has a new random seed, and
// no cache or stored responses. The script and the overrides stay.
func (w *Worker) Restart() {
	w.t.Helper()
	w.Kill()
	options := w.options.Load()
	listener, err := w.listen()
	if err != nil {
		w.t.Fatal(err)
	}
	server := &httptest.Server{Listener: listener, Config: &http.Server{
		Handler:     http.StripPrefix(options.PathPrefix, w),
		IdleTimeout: cmp.Or(options.IdleTimeout, 5*time.Second),
		ConnState:   w.countConn,
		ErrorLog:    log.New(io.Discard, "", 0),
	}}
	if options.ClientCAs != nil {
		server.TLS = &tls.Config{ClientAuth: tls.RequireAndVerifyClientCert, ClientCAs: options.ClientCAs}
	}
	w.mu.Lock()
	defer w.mu.Unlock()
	w.server, w.caches, w.stored = server, map[int]*enginemodel.Engine{}, map[string]bool{}
	w.starts++
	if options.TLS {
		server.StartTLS()
	} else {
		server.Start()
	}
}

func (w *Worker) String() string { return w.URL }

// Change alters the options at once. Those of the listener wait for Restart.
func (w *Worker) Change(change func(*Options)) {
	options := *w.options.Load()
	change(&options)
	w.options.Store(&options)
}

// ClientTLS trusts the certificate of a running https worker.
func (w *Worker) ClientTLS() *tls.Config {
	w.mu.Lock()
	defer w.mu.Unlock()
	return w.server.Client().Transport.(*http.Transport).TLSClientConfig.Clone()
}

// Script answers the inference calls from now on. Nil goes back to Answer.
func (w *Worker) Script(script func(*Call)) {
	w.mu.Lock()
	defer w.mu.Unlock()
	w.script = script
}

// Override answers some of the info and probe routes. Nil restores them.
func (w *Worker) Override(handler http.HandlerFunc, paths ...string) {
	w.mu.Lock()
	defer w.mu.Unlock()
	for _, path := range paths {
		w.overrides[path] = handler
	}
}

// Status is an override that answers with a bare status.
func Status(status int) http.HandlerFunc {
	return func(writer http.ResponseWriter, _ *http.Request) { writer.WriteHeader(status) }
}

// Text is an override that answers 200 with this body.
func Text(body string) http.HandlerFunc {
	return func(writer http.ResponseWriter, _ *http.Request) { _, _ = io.WriteString(writer, body) }
}

// Silence is an override that never answers.
func Silence(_ http.ResponseWriter, request *http.Request) { <-request.Context().Done() }

// Freeze makes the worker accept requests on every route and answer none,
// until the gate that it returns is opened.
func (w *Worker) Freeze() Gate {
	w.mu.Lock()
	defer w.mu.Unlock()
	w.thaw = make(Gate)
	return w.thaw
}

// Calls lists the inference calls since the last ForgetCalls, oldest first.
func (w *Worker) Calls() []*Call {
	w.mu.Lock()
	defer w.mu.Unlock()
	return slices.Clone(w.calls)
}

// ForgetCalls empties the list that Calls returns.
func (w *Worker) ForgetCalls() {
	w.mu.Lock()
	defer w.mu.Unlock()
	w.calls = nil
}

// Aborts lists the rid of each /abort_request, oldest first.
func (w *Worker) Aborts() []string {
	w.mu.Lock()
	defer w.mu.Unlock()
	return slices.Clone(w.aborts)
}

// Open counts the inference calls in progress.
func (w *Worker) Open() int {
	w.mu.Lock()
	defer w.mu.Unlock()
	return len(w.open)
}

// Asked counts the requests for an info or probe route.
func (w *Worker) Asked(path string) int {
	w.mu.Lock()
	defer w.mu.Unlock()
	return w.asked[path]
}

// Keys lists, sorted, each Authorization and X-Api-Key value that has come on
// any route. A request with neither counts as "".
func (w *Worker) Keys() []string {
	w.mu.Lock()
	defer w.mu.Unlock()
	return slices.Sorted(maps.Keys(w.keys))
}

// Connections counts those accepted and not yet closed.
func (w *Worker) Connections() int {
	w.mu.Lock()
	defer w.mu.Unlock()
	return w.conns
}

func (w *Worker) countConn(_ net.Conn, state http.ConnState) {
	w.mu.Lock()
	defer w.mu.Unlock()
	switch state {
	case http.StateNew:
		w.conns++
	case http.StateClosed, http.StateHijacked:
		w.conns--
	}
}

// ServeHTTP lets a test put the worker behind a server of its own.
func (w *Worker) ServeHTTP(writer http.ResponseWriter, request *http.Request) {
	if !w.admits(request) {
		http.Error(writer, `{"error":"Unauthorized"}`, http.StatusUnauthorized)
		return
	}
	if isInference(request) && !isTokenCheck(request) {
		w.serveCall(writer, request)
		return
	}
	w.mu.Lock()
	w.asked[request.URL.Path]++
	handler, thaw := w.overrides[request.URL.Path], w.thaw
	w.mu.Unlock()
	if handler == nil {
		handler = w.mux.ServeHTTP
	}
	if thaw == nil || thaw.Wait(request.Context()) {
		handler(writer, request)
	}
}

func (w *Worker) admits(request *http.Request) bool {
	shown := slices.Concat(request.Header["Authorization"], request.Header["X-Api-Key"])
	if len(shown) == 0 {
		shown = []string{""}
	}
	w.mu.Lock()
	defer w.mu.Unlock()
	for _, value := range shown {
		w.keys[value] = true
	}
	key := w.options.Load().Key
	return key == "" || request.URL.Path == "/health" || request.Header.Get("Authorization") == "Bearer "+key
}

func (w *Worker) serveCall(writer http.ResponseWriter, request *http.Request) {
	body, err := io.ReadAll(request.Body)
	if err != nil {
		return
	}
	call := newCall(w, writer, request, body)
	w.mu.Lock()
	w.calls = append(w.calls, call)
	w.open[call] = struct{}{}
	script, thaw := w.script, w.thaw
	w.mu.Unlock()
	defer func() {
		w.mu.Lock()
		defer w.mu.Unlock()
		delete(w.open, call)
	}()
	defer call.endIfAborted()
	if script == nil {
		script = (*Call).Answer
	}
	if thaw != nil {
		call.Wait(thaw)
	}
	script(call)
}
