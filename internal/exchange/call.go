package exchange

import (
	"bytes"
	"context"
	"hash/maphash"
	"log/slog"
	"net"
	"slices"
	"time"

	"github.com/warmpath/warmpath/internal/base/memory"
	"github.com/warmpath/warmpath/internal/dispatch"
	"github.com/warmpath/warmpath/internal/observe/record"
	"github.com/warmpath/warmpath/internal/pool"
	"github.com/warmpath/warmpath/internal/prompt"
	"github.com/warmpath/warmpath/internal/tenant"
)

// Arrival is what is known of a request from its headers.
type Arrival struct {
	Route    *Route
	Settings *Settings
	// StoredID is the response's id in the path of a StoredResponse.
	StoredID string
	// FairnessKey is who the call counts for in the queue and the memory budget.
	FairnessKey uint64
	// RoutingKey and ClientKey are as in a scheduler.Request.
	RoutingKey, ClientKey uint64
	// TargetWorker is the position of the worker that the client asks for, as it wrote that.
	TargetWorker string
	Hints        Hints
	// Class is the one that it claims, as it wrote that.
	Class string
	// Address is who the call counts for against the limits, if it is no tenant's.
	Address net.IP

	// Cancel ends the context that Next and Report are given.
	Cancel context.CancelCauseFunc
	// OnStream is called once a request for a stream is past the queue, or held with no refusal in view. Until then a refusal can still be a 429.
	OnStream func()
	// OnHeld is called once, if the request is held.
	OnHeld func()
}

// A Call is one relayed request, from its first byte to its record.
type Call struct {
	// Record has what the caller knows, and the call fills in the rest.
	Record record.Request
	// Account holds all of the call's memory, and Body is for the caller to fill before Accept.
	Account memory.Account
	Body    memory.Buffer
	// Standing is the caller's against its limits, as of Accept.
	Standing tenant.Standing

	exchange *Exchange
	arrival  Arrival
	route    *Route
	// tag is empty unless the caller is a tenant.
	tag    prompt.Tag
	policy tenant.Policy
	tab    tenant.Tab
	// received is when the body's last byte came.
	received time.Time
	// bodyTokens is a guess from the body's size.
	bodyTokens int

	request prompt.Request
	// reader is nil if the prompt was not read.
	reader *prompt.Reader
	// storedID names the stored response that the call reads or continues.
	storedID string
	// sessionKey is zero until a split has asked for it.
	sessionKey uint64

	ticket   pool.Ticket
	holding  holding
	affinity affinity
	retries  retries
	// attempt is the latest, or nil.
	attempt  *Attempt
	refusals []refusal
	running  runningCall
}

// Begin starts a call, which must be settled and then closed. The record has its ID, Arrived, Method, Tenant, Client and Trace.
func (e *Exchange) Begin(arrival Arrival, begun record.Request) *Call {
	c := &Call{
		Record: begun, Account: e.options.Budget.Open(arrival.FairnessKey),
		exchange: e, arrival: arrival, route: arrival.Route, tag: tagOf(begun.Tenant), storedID: arrival.StoredID,
	}
	c.Body.Account, c.running.call = &c.Account, c
	c.Record.Route, c.Record.Policy = c.route.Path, arrival.Settings.Policies[record.Regular]
	c.policy = arrival.Settings.Tenants.Of(begun.Tenant)
	c.Record.Class = c.policy.ClassOf(arrival.Class, "")
	return c
}

// Accept says that the whole body has come. It makes the refusals that need no tokens.
func (c *Call) Accept(path []byte) *Error {
	c.received, c.bodyTokens = time.Now(), c.guessTokens()
	if c.route.Invoked != nil {
		c.route = c.route.Invoked[prompt.InvokedRoute(c.Body.Bytes)]
	}
	c.Record.Receiving = c.received.Sub(c.Record.Arrived)
	if c.route.runsModel() {
		// This spares a full router the reading of a body that it will not take, unless that may raise its class.
		if full, wait := c.exchange.options.Pool.QueueIsFull(c.arrival.FairnessKey, c.Record.Class); full && !bytes.Contains(c.Body.Bytes, []byte(`"service_tier"`)) {
			return errQueueFull.retryAfter(wait)
		}
		if refusal := c.admitTenant(); refusal != nil {
			return refusal
		}
	}
	if c.exchange.options.DropBillingLine {
		prompt.DropBillingLine(c.route.Body, c.Body.Bytes)
	}
	seed := c.exchange.seed
	c.ticket.Fingerprint = maphash.Comparable(seed, [...]uint64{maphash.String(seed, c.Record.Tenant), maphash.Bytes(seed, path), maphash.Bytes(seed, c.Body.Bytes)})
	return c.isolateTenant()
}

// amend takes a few edits in the order of the body.
func (c *Call) amend(edits ...prompt.Edit) *Error {
	size := len(c.Body.Bytes)
	for _, edit := range edits {
		size += len(edit.Text)
	}
	if !c.Body.Grow(size) {
		return ErrOverloaded
	}
	for _, edit := range slices.Backward(edits) {
		c.Body.Bytes = slices.Replace(c.Body.Bytes, edit.Start, edit.End, []byte(edit.Text)...)
	}
	return nil
}

// releasePrompt lets go of all that a stream no longer needs once it has begun.
func (c *Call) releasePrompt() {
	c.Body.Release()
	held := c.request.HeldBytes()
	c.request.IDs = nil
	if sketch := c.Record.Sketch; sketch != nil && len(sketch.Digest) > memory.SmallBytes {
		c.exchange.options.Condense(&c.Record, time.Now())
	}
	c.Account.Give(held - c.request.HeldBytes())
}

func (c *Call) do(event func(*dispatch.Dispatcher, time.Time)) { c.exchange.options.Pool.Do(event) }

// Settle emits the call's one record. Call it before the reply's last bytes
// are sent, so that a client which has its answer also finds it in the metrics.
func (c *Call) Settle(status int, failure record.Failure) {
	options, r := &c.exchange.options, &c.Record
	c.Body.Release()
	if r.Admitted {
		c.do(func(d *dispatch.Dispatcher, now time.Time) { d.Close(now, &c.ticket.Request, r.Usage.OutputTokens) })
	}
	c.settleTenant(failure)
	c.exchange.running.remove(&c.running)
	c.blame(c.running.lease.Load(), failure)
	r.Status, r.Failure, r.Duration = status, failure, time.Since(r.Arrived)
	options.Observe(r)
	if options.Logger.Enabled(context.Background(), slog.LevelDebug) {
		options.Logger.Debug("request finished", "id", r.ID, "route", r.Route, "status", status, "failure", failure,
			"attempts", len(r.Attempts), "prompt_tokens", r.PromptTokens, "matched_tokens", r.MatchedTokens, "duration", r.Duration)
	}
}

// Close lets go of all that the call holds, also after a panic.
func (c *Call) Close() {
	c.attempt.release()
	c.tab.Close(time.Now())
	c.Body.Release()
	c.Account.Close()
}
