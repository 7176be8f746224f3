package workertest

import (
	"crypto/rand"
	"encoding/json"
	"io"
	"net/http"
	"strconv"
	"strings"
	"sync"
)

// An answer that is left to the worker is its Opening and then its Closing.
const (
	Opening = "Hello"
	Closing = " there."
	Answer  = Opening + Closing
)

// QueueFull is SGLang's message for a request that it has no room for.
const QueueFull = "The request queue is full."

const storedResponsePath = "/v1/responses/"

// A Call is one inference request. Only its script may write the reply; the
// fields, Sent and Usage are for anyone.
type Call struct {
	Request *http.Request
	Body    string
	// ID is the id that the reply carries.
	ID     string
	Stream bool
	// Rank is the data-parallel rank that computes the call.
	Rank int
	// Header is the reply's.
	Header http.Header

	worker  *Worker
	writer  http.ResponseWriter
	fields  fields
	dialect dialect
	begun   bool
	text    string
	// aborted is closed, under the worker's lock, by /abort_request.
	aborted chan struct{}

	mu    sync.Mutex
	sent  strings.Builder
	usage Usage
}

// Usage is a call's token counts.
type Usage struct{ PromptTokens, CachedTokens, OutputTokens int }

func isInference(request *http.Request) bool {
	return dialects[request.URL.Path] != nil || strings.HasPrefix(request.URL.Path, storedResponsePath)
}

// isRoutersOwn keeps a router's checks in the background out of Calls.
func isRoutersOwn(request *http.Request) bool {
	return request.UserAgent() == "warmpath" && request.Header.Get("Via") != ""
}

func newCall(worker *Worker, writer http.ResponseWriter, request *http.Request, body []byte) *Call {
	c := &Call{
		Request: request, Body: string(body), ID: "resp_" + rand.Text(), Header: writer.Header(),
		worker: worker, writer: writer, dialect: dialects[request.URL.Path], aborted: make(chan struct{}),
	}
	// What cannot be read counts as no prompt; a script may refuse it.
	_ = json.Unmarshal(body, &c.fields)
	if c.dialect == nil {
		c.dialect = plain{}
	}
	_, isPlain := c.dialect.(plain)
	c.Stream, c.Rank = c.fields.Stream && !isPlain, c.chooseRank()
	if id, ok := c.fields.RID.(string); ok {
		c.ID = id
	}
	if _, isResponse := c.dialect.(responses); isResponse && c.fields.RequestID != "" {
		c.ID = c.fields.RequestID
	}
	return c
}

// chooseRank takes the header, which /generate ignores, then the body, and else deals in turn.
func (c *Call) chooseRank() int {
	if rank, err := strconv.Atoi(c.Request.Header.Get("X-Data-Parallel-Rank")); err == nil && c.Request.URL.Path != "/generate" {
		return rank
	}
	if c.fields.RoutedRank != nil {
		return *c.fields.RoutedRank
	}
	c.worker.mu.Lock()
	defer c.worker.mu.Unlock()
	c.worker.turn++
	return c.worker.turn % c.worker.options.Load().Ranks
}

// Sent returns the reply's body so far.
func (c *Call) Sent() string {
	c.mu.Lock()
	defer c.mu.Unlock()
	return c.sent.String()
}

// Usage returns the counts so far, which are zero until Begin.
func (c *Call) Usage() Usage {
	c.mu.Lock()
	defer c.mu.Unlock()
	return c.usage
}

// Answer replies in full, as a worker with no script does.
func (c *Call) Answer() {
	if id := c.storedID(); id != "" && !c.worker.stores(id) {
		c.Reply(http.StatusNotFound, encode(object{"error": object{
			"message": "Response with id '" + id + "' not found.", "type": "invalid_request_error", "code": http.StatusNotFound,
		}}))
		return
	}
	if strings.HasPrefix(c.Request.URL.Path, storedResponsePath) {
		c.Reply(http.StatusOK, encode(object{"id": c.storedID(), "object": "response", "usage": object{
			"input_tokens": 100, "input_tokens_details": object{"cached_tokens": 50},
		}}))
		return
	}
	c.Say(Opening)
	c.Say(Closing)
	c.End()
}

func (c *Call) storedID() string {
	if rest, ok := strings.CutPrefix(c.Request.URL.Path, storedResponsePath); ok {
		id, _, _ := strings.Cut(rest, "/")
		return id
	}
	return c.fields.PreviousResponseID
}

func (w *Worker) stores(id string) bool {
	w.mu.Lock()
	defer w.mu.Unlock()
	return w.stored[id]
}

// Begin computes the prompt and, on a stream, sends the headers and any events
// that come before the first token. Say and End call it if need be.
func (c *Call) Begin() {
	if c.begun {
		return
	}
	c.begun = true
	_, isResponse := c.dialect.(responses)
	text := c.fields.render()
	if isResponse {
		text = "user: " + text + "\nassistant: "
	}
	text = c.worker.rewrite(text)
	c.worker.mu.Lock()
	if c.worker.caches[c.Rank] == nil {
		c.worker.caches[c.Rank] = newCache(c.worker.options.Load().CapacityTokens)
	}
	cached := c.worker.caches[c.Rank].use(c.fields.partition(), text)
	if isResponse {
		c.worker.stored[c.ID] = true
	}
	c.worker.mu.Unlock()
	c.mu.Lock()
	c.usage = Usage{PromptTokens: len(text), CachedTokens: max(0, min(cached, len(text)-1))}
	c.mu.Unlock()
	if c.Stream {
		c.Send(c.dialect.opening(c))
	}
}

// Say generates text, which a stream sends as one event.
func (c *Call) Say(text string) {
	c.Begin()
	c.text += text
	c.mu.Lock()
	c.usage.OutputTokens = len(c.text)
	c.mu.Unlock()
	if c.Stream {
		c.Send(c.dialect.token(c, text))
	}
}

// End finishes the answer.
func (c *Call) End() {
	if c.Stream {
		c.Send(c.Ending())
		return
	}
	c.Begin()
	c.Reply(http.StatusOK, c.dialect.whole(c))
}

// Ending returns a stream's last events, for a script to Send as it likes.
func (c *Call) Ending() string {
	c.Begin()
	return c.dialect.ending(c)
}

// Fail reports an error as the engine does: on a stream, inside a 200.
func (c *Call) Fail(status int, message string) {
	if !c.Stream {
		c.Reply(status, encode(object{"object": "error", "message": message, "type": http.StatusText(status), "code": status}))
		return
	}
	events := c.dialect.failure(c, status, message)
	if !c.begun {
		events = c.dialect.opening(c) + events
	}
	c.Send(events)
}

// Reply sends a whole JSON reply, whatever was asked for.
func (c *Call) Reply(status int, body string) {
	c.Header.Set("Content-Type", "application/json")
	c.writer.WriteHeader(status)
	c.write(body)
}

// Send writes part of a 200 reply at once, after the headers if they have not gone yet.
func (c *Call) Send(part string) {
	if c.Header.Set("Content-Type", "application/json"); c.Stream {
		c.Header.Set("Content-Type", "text/event-stream; charset=utf-8")
	}
	c.write(part)
	_ = http.NewResponseController(c.writer).Flush()
}

func (c *Call) write(part string) {
	c.mu.Lock()
	c.sent.WriteString(part)
	c.mu.Unlock()
	// A script notices a router that has left in Wait.
	_, _ = io.WriteString(c.writer, part)
}

// Wait returns when the gate is open. If the connection closes first, or the
// call is aborted, the script ends there.
func (c *Call) Wait(gate Gate) {
	select {
	case <-gate:
	case <-c.Request.Context().Done():
		c.Drop()
	case <-c.aborted:
		panic(c.aborted)
	}
}

// endIfAborted is deferred. An aborted call gets an ordinary end, as from SGLang.
func (c *Call) endIfAborted() {
	switch cause := recover(); cause {
	case nil:
	case c.aborted:
		c.End()
	default:
		panic(cause)
	}
}

// Hang ends the script when the connection has closed.
func (c *Call) Hang() { c.Wait(nil) }

// Drop ends the script, and closes the connection with the reply unfinished.
func (c *Call) Drop() { panic(http.ErrAbortHandler) }
