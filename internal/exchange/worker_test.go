package exchange_test

import (
	"bytes"
	"cmp"
	"context"
	"encoding/json"
	"fmt"
	"io"
	"maps"
	"net"
	"net/http"
	"slices"
	"strings"
	"sync"
	"syscall"
	"time"

	"github.com/warmpath/warmpath/internal/engine"
	"github.com/warmpath/warmpath/internal/exchange"
	"github.com/warmpath/warmpath/internal/lab/workertest"
	"github.com/warmpath/warmpath/internal/observe/record"
	"github.com/warmpath/warmpath/internal/relay"
)

var errRefused = &net.OpError{Op: "dial", Err: syscall.ECONNREFUSED}

// A worker stands for a server together with the relay to it. It answers every call
// at once until it is given a script. Only its probes show the router that it lives.
type worker struct {
	url  string
	role record.Role

	mu sync.Mutex
	// serverInfo adds to the fields of that route, and modelInfo is the whole of its own.
	serverInfo map[string]any
	modelInfo  string
	script     script
	// probe, if set, gives the status of /health.
	probe func(context.Context) int
	// proxyStatus, if set, is the answer to all of the router's own calls.
	proxyStatus int
	// died is closed while it is dead. While it is frozen, thawed is not nil and not closed.
	died, thawed   chan struct{}
	starts, probes int
	bodies         []string
	open           int
}

func (w *worker) String() string { return w.url }

func (w *worker) change(change func()) {
	w.mu.Lock()
	defer w.mu.Unlock()
	change()
}

func (w *worker) follow(script script) { w.change(func() { w.script = script }) }

func (w *worker) answerProbes(probe func(context.Context) int) { w.change(func() { w.probe = probe }) }

func (w *worker) restart() { w.change(func() { w.died, w.starts = make(chan struct{}), w.starts+1 }) }

// kill breaks its calls and refuses new ones.
func (w *worker) kill() {
	w.change(func() {
		if !isClosed(w.died) {
			close(w.died)
		}
	})
}

// freeze has it accept calls on every route and answer none, until the gate is opened.
func (w *worker) freeze() workertest.Gate {
	gate := make(workertest.Gate)
	w.change(func() { w.thawed = gate })
	return gate
}

func (w *worker) isDead() (dead bool) {
	w.change(func() { dead = isClosed(w.died) })
	return dead
}

func isClosed(signal <-chan struct{}) bool {
	select {
	case <-signal:
		return true
	default:
		return false
	}
}

// calls lists the bodies that it has been sent.
func (w *worker) calls() (bodies []string) {
	w.change(func() { bodies = slices.Clone(w.bodies) })
	return bodies
}

func (w *worker) openCalls() (open int) {
	w.change(func() { open = w.open })
	return open
}

// serve answers one of the router's own calls.
func (w *worker) serve(request *http.Request) (*http.Response, error) {
	ctx, path := request.Context(), request.URL.Path
	w.mu.Lock()
	info := map[string]any{"version": "1.0.1", "served_model_name": "m", "max_total_num_tokens": 1 << 20, "enable_cache_report": true, "random_seed": w.starts}
	maps.Copy(info, w.serverInfo)
	status, body, probe, died, thawed := cmp.Or(w.proxyStatus, http.StatusOK), cmp.Or(w.modelInfo, "{}"), w.probe, w.died, w.thawed
	if path == "/health" {
		w.probes++
	}
	w.mu.Unlock()

	if isClosed(died) {
		return nil, errRefused
	}
	if thawed != nil {
		workertest.Gate(thawed).Wait(ctx)
	}
	switch {
	case status != http.StatusOK, path == "/model_info":
	case path == "/server_info":
		encoded, _ := json.Marshal(info)
		body = string(encoded)
	case path == "/v1/models":
		body = `{"data":[{"id":"m"}]}`
	case path != "/health":
		status = http.StatusNotFound
	case probe != nil:
		status = probe(ctx)
	}
	if ctx.Err() != nil {
		return nil, ctx.Err()
	}
	return &http.Response{StatusCode: status, Body: io.NopCloser(strings.NewReader(body))}, nil
}

// neverAnswered is a probe.
func neverAnswered(ctx context.Context) int {
	<-ctx.Done()
	return 0
}

// A script answers one call.
type script func(*call) relay.Outcome

// A call is one leg, as its worker has it. Its methods use the leg's hooks as package relay does.
type call struct {
	ctx    context.Context
	leg    *exchange.Leg
	worker *worker
	body   string
	died   <-chan struct{}
	// seen says that the client gets its events.
	stream, seen, started bool
}

func (w *worker) take(ctx context.Context, leg *exchange.Leg, stream, seen bool) relay.Outcome {
	if w.isDead() {
		return relay.Outcome{Err: &relay.DialError{Err: errRefused}}
	}
	c := &call{ctx: ctx, leg: leg, worker: w, body: string(bytes.Join(leg.Request.Body, nil)), stream: stream, seen: seen}
	w.mu.Lock()
	w.bodies, w.open, c.died = append(w.bodies, c.body), w.open+1, w.died
	script, thawed := w.script, w.thawed
	w.mu.Unlock()
	defer w.change(func() { w.open-- })
	switch {
	case thawed != nil && !c.wait(thawed):
		return drop(c)
	case script == nil:
		return answer(c)
	}
	return script(c)
}

// wait reports whether the gate opened before the connection ended.
func (c *call) wait(gate <-chan struct{}) bool {
	select {
	case <-gate:
		return true
	case <-c.ctx.Done():
	case <-c.died:
	}
	return false
}

func (c *call) sleep(span time.Duration) bool {
	due := make(workertest.Gate)
	defer time.AfterFunc(span, due.Open).Stop()
	return c.wait(due)
}

// firstToken does nothing that shows without a stream.
func (c *call) firstToken() {
	if !c.stream || c.leg.Reader.Reply().Outputs > 0 {
		return
	}
	c.leg.Reader.Reply().Outputs++
	if c.seen {
		c.leg.FirstToken()
		c.startStream()
	}
}

func (c *call) startStream() {
	c.leg.Starting()
	if c.ctx.Err() == nil {
		c.started = true
		c.leg.Started()
	}
}

func answer(c *call) relay.Outcome {
	c.firstToken()
	if c.ctx.Err() != nil {
		return drop(c)
	}
	return relay.Outcome{Status: http.StatusOK, Streamed: c.stream, Started: c.started}
}

// drop ends the connection with the reply unfinished.
func drop(c *call) relay.Outcome {
	return relay.Outcome{Err: cmp.Or(context.Cause(c.ctx), io.ErrUnexpectedEOF), Streamed: c.started, Started: c.started}
}

func hang(c *call) relay.Outcome {
	c.wait(nil)
	return drop(c)
}

func heldInPrefill(gate workertest.Gate) script {
	return func(c *call) relay.Outcome {
		if !c.wait(gate) {
			return drop(c)
		}
		return answer(c)
	}
}

func heldAtFirstToken(gate workertest.Gate) script {
	return func(c *call) relay.Outcome {
		c.firstToken()
		return heldInPrefill(gate)(c)
	}
}

// replyWith gives an error as its status, whatever was asked for.
func replyWith(status int) script {
	return func(c *call) relay.Outcome {
		c.stream = false
		return failWith(status, "no")(c)
	}
}

// failWith gives an error as the engine does: on a stream, as its first event.
func failWith(status int, message string) script {
	return func(c *call) relay.Outcome {
		outcome := relay.Outcome{Status: status, Streamed: c.stream, Body: fmt.Appendf(nil, `{"object":"error","message":%q}`, message)}
		if !c.stream {
			outcome.Refused = !relay.Retryable(status) && c.leg.PassOn(status, message)
			return outcome
		}
		c.leg.Reader.Reply().Error = &engine.StreamError{Status: status, Message: message}
		outcome.Refused = relay.Retryable(status) || c.leg.PassOn(status, message)
		return outcome
	}
}

var queueFull = failWith(http.StatusServiceUnavailable, workertest.QueueFull)

// overSocket has package relay send the call to the worker's URL. The server there must have been
// started outside the fixture, and must answer at once: fake time stands still meanwhile.
func overSocket(c *call) relay.Outcome {
	c.leg.Request.Method, c.leg.Request.URI = http.MethodPost, []byte("/")
	return c.leg.Run(c.ctx)
}
