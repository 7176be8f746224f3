package workertest

import (
	"cmp"
	"crypto/rand"
	"encoding/json"
	"io"
	"net/http"
	"strconv"
	"strings"
	"sync"

	"github.com/warmpath/warmpath/internal/base/wait"
	"github.com/warmpath/warmpath/internal/lab/worker"
)

// An answer that is left to the worker is its Opening and then its Closing.
const (
	Opening = "Hello"
	Closing = " there."
	Answer  = Opening + Closing
)

// QueueFull is SGLang's message for a request that it has no room for.
const QueueFull = worker.QueueFull

const responsesPath, storedResponsePath = "/v1/responses", "/v1/responses/"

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
	reply   worker.Reply
	begun   bool
	text    string
	finish  string
	aborted wait.Signal

	mu    sync.Mutex
	sent  strings.Builder
	usage Usage
}

// Usage is a call's token counts.
type Usage struct{ PromptTokens, CachedTokens, OutputTokens int }

func isInference(request *http.Request) bool {
	return replies[request.URL.Path] != nil || strings.HasPrefix(request.URL.Path, storedResponsePath)
}

// isTokenCheck recognizes the /tokenize that a router sends by itself, which Calls leaves out.
func isTokenCheck(request *http.Request) bool {
	return request.UserAgent() == "warmpath" && request.Header.Get("Via") != ""
}

func newCall(w *Worker, writer http.ResponseWriter, request *http.Request, body []byte) *Call {
	c := &Call{
		Request: request, Body: string(body), Header: writer.Header(),
		worker: w, writer: writer, finish: "stop", aborted: wait.NewSignal(),
	}
	// What cannot be read counts as no prompt; a script may refuse it.
	_ = json.Unmarshal(body, &c.fields)
	if room := request.Header.Get("X-Override-Bootstrap-Room"); room != "" {
		c.fields.Room = json.RawMessage(room)
	}
	c.ID = cmp.Or(c.fields.ID, "resp_"+rand.Text())
	if request.URL.Path == responsesPath {
		c.ID = cmp.Or(c.fields.RequestID, c.ID)
	}
	c.reply = plain(c)
	if newReply := replies[request.URL.Path]; newReply != nil {
		c.reply = newReply(c)
	}
	_, isPlain := c.reply.(plainReply)
	c.Stream, c.Rank = c.fields.Stream && !isPlain, c.chooseRank()
	return c
}

// chooseRank takes the header, which /generate ignores, then the body, and else each rank in turn. The routes that do not generate take neither.
func (c *Call) chooseRank() int {
	_, isPlain := c.reply.(plainReply)
	if rank, err := strconv.Atoi(c.Request.Header.Get("X-Data-Parallel-Rank")); err == nil && c.Request.URL.Path != "/generate" && !isPlain {
		return rank
	}
	if c.fields.RoutedRank != nil && !isPlain {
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
		c.Reply(http.StatusNotFound, string(encode(object{"error": object{
			"message": "Response with id '" + id + "' not found.", "type": "invalid_request_error", "code": http.StatusNotFound,
		}})))
		return
	}
	if strings.HasPrefix(c.Request.URL.Path, storedResponsePath) {
		c.Reply(http.StatusOK, string(encode(object{"id": c.storedID(), "object": "response", "usage": object{
			"input_tokens": 100, "input_tokens_details": object{"cached_tokens": 50},
		}})))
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
	text := c.fields.render()
	if c.Request.URL.Path == responsesPath {
		text = "user: " + text + "\nassistant: "
		c.worker.mu.Lock()
		c.worker.stored[c.ID] = true
		c.worker.mu.Unlock()
	}
	text = c.worker.rewrite(text)
	c.setUsage(Usage{PromptTokens: len(text), CachedTokens: c.worker.prefill(c.Rank, c.fields.Partition(), text)})
	if c.Stream {
		c.Send(c.opening())
	}
}

func (c *Call) opening() string {
	if reply, ok := c.reply.(opener); ok {
		return reply.opening(c.progress(""))
	}
	return ""
}

func (c *Call) setUsage(usage Usage) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.usage = usage
}

// progress puts a quarter of a hit in host memory, so that a router has to add the two parts.
func (c *Call) progress(finish string) worker.Progress {
	usage, text := c.Usage(), encode(c.text)
	return worker.Progress{
		PromptTokens: usage.PromptTokens, CachedTokens: usage.CachedTokens, HostTokens: usage.CachedTokens / 4,
		Tokens: tokensOf(c.text), Text: text[1 : len(text)-1], Finish: finish,
	}
}

// Say generates text, which a stream sends at once.
func (c *Call) Say(text string) {
	c.Begin()
	c.text += text
	usage := c.Usage()
	c.setUsage(Usage{usage.PromptTokens, usage.CachedTokens, len(c.text)})
	if c.Stream {
		c.Send(string(c.reply.AppendEvents(nil, c.progress(""))))
	}
}

// End finishes the answer.
func (c *Call) End() {
	if c.Stream {
		c.Send(c.Ending())
		return
	}
	c.Begin()
	c.Reply(http.StatusOK, string(c.reply.Whole(c.progress(c.finish))))
}

// Ending returns a stream's last events, for a script to Send as it likes.
func (c *Call) Ending() string {
	c.Begin()
	return string(c.reply.AppendEvents(nil, c.progress(c.finish)))
}

// Fail reports an error as the engine does: on a stream, inside a 200.
func (c *Call) Fail(status int, message string) {
	switch refused := (&worker.Refusal{Status: status, Kind: http.StatusText(status), Message: message}); {
	case !c.Stream:
		c.Reply(status, string(refused.Body()))
	case c.begun:
		c.Send(string(c.reply.Failure(refused)))
	default:
		c.Send(c.opening() + string(c.reply.Failure(refused)))
	}
}

// Reply sends a whole JSON reply, whatever was asked for.
func (c *Call) Reply(status int, body string) {
	c.Header.Set("Content-Type", "application/json")
	c.writer.WriteHeader(status)
	c.write(body)
}

// Send writes part of a 200 reply at once, after the headers if they have not gone yet.
func (c *Call) Send(part string) {
	c.Header.Set("Content-Type", "application/json")
	if c.Stream {
		c.Header.Set("Content-Type", worker.EventStream)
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

// endIfAborted is deferred. As in SGLang, an aborted call ends with status 200.
func (c *Call) endIfAborted() {
	switch cause := recover(); cause {
	case nil:
	case c.aborted:
		c.finish = "abort"
		c.End()
	default:
		panic(cause)
	}
}

// Hang ends the script when the connection has closed.
func (c *Call) Hang() { c.Wait(nil) }

// Drop ends the script, and closes the connection with the reply unfinished.
func (c *Call) Drop() { panic(http.ErrAbortHandler) }
