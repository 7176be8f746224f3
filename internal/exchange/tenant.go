package exchange

import (
	"cmp"
	"crypto/sha256"
	"encoding/hex"
	"errors"
	"fmt"
	"math"
	"net/http"
	"time"

	"github.com/warmpath/warmpath/internal/dispatch"
	"github.com/warmpath/warmpath/internal/engine"
	"github.com/warmpath/warmpath/internal/observe/record"
	"github.com/warmpath/warmpath/internal/prompt"
	"github.com/warmpath/warmpath/internal/tenant"
)

// tagOf depends on the tenant's id alone, so it is the same on every replica,
// after a restart and under a new key. It is no secret: a tenant cannot keep its own off a name.
func tagOf(tenant string) prompt.Tag {
	if tenant == "" {
		return ""
	}
	digest := sha256.Sum256([]byte("warmpath tenant\x00" + tenant))
	return prompt.Tag("wp" + hex.EncodeToString(digest[:10]))
}

// salts reports whether the call's prompt goes to a cache of its tenant's own.
func (c *Call) salts() bool {
	return c.tag != "" && c.route.takesSalt() && !c.arrival.Settings.ShareCache
}

// TaggedStoredID returns the id in a StoredResponse's path as the worker knows it. It is empty if the path needs no change.
func (c *Call) TaggedStoredID() string {
	if c.tag == "" || c.route.Kind != StoredResponse {
		return ""
	}
	return c.tag.Add(c.storedID)
}

// isolateTenant puts the tenant's tag on every name that the body gives a worker. The relay takes it out of the reply.
func (c *Call) isolateTenant() *Error {
	if c.tag == "" || c.route.Roles == dispatch.AnyOne || c.route.Kind == StoredResponse {
		return nil
	}
	switch {
	case c.route.Tenancy == Closed:
		return errNotForTenants
	case c.route.Tenancy == Unsalted && c.salts():
		return errNoSalt
	case c.route.Body == prompt.Form:
		return nil // it names nothing on a worker
	}
	naming := prompt.Naming{Salt: c.salts(), Response: c.route.Dialect == engine.Responses, Session: c.route.Kind == OpenSession}
	scratch := c.exchange.options.Budget.Open(c.arrival.FairnessKey)
	defer scratch.Close()
	edits, err := c.tag.Edits(c.Body.Bytes, naming, scratch.Take)
	if errors.Is(err, prompt.ErrNoRoom) {
		return ErrOverloaded
	}
	if err != nil {
		return NewError(http.StatusBadRequest, record.FailureBadRequest,
			fmt.Sprintf("The router marks a tenant's ids and cache in the body, and cannot in this one (%v); send one strict JSON object.", err))
	}
	return c.amend(edits...)
}

// These are the guesses at what neither the router nor the worker has counted.
const (
	bytesPerToken      = 4
	audioBytesPerToken = 512
	timePerToken       = 50 * time.Millisecond
	backgroundTokens   = 1024
)

func (c *Call) guessTokens() int {
	if c.route.Body == prompt.Form {
		return len(c.Body.Bytes) / audioBytesPerToken
	}
	return len(c.Body.Bytes) / bytesPerToken
}

// admitTenant holds the caller to its limits, before its body is read.
func (c *Call) admitTenant() *Error {
	if c.policy.Limits == (tenant.Limits{}) {
		return nil
	}
	id := cmp.Or(c.Record.Tenant, "\x00"+c.arrival.Address.String())
	c.tab, c.Standing = c.exchange.options.Meter.Admit(c.received, id, c.policy.Limits, tenant.Cost(c.bodyTokens, 0, 0))
	if c.Standing.Exceeded == 0 {
		return nil
	}
	limit := [...]string{
		tenant.Tokens:   fmt.Sprint(c.policy.TokensPerMinute, " tokens a minute"),
		tenant.Requests: fmt.Sprint(c.policy.RequestsPerMinute, " requests a minute"),
		tenant.Open:     fmt.Sprint(c.policy.MaxOpen, " open requests"),
	}[c.Standing.Exceeded]
	return NewError(http.StatusTooManyRequests, record.FailureTenantLimit, "You are at your limit of "+limit+"; try again later.").retryAfter(c.Standing.RetryAfter)
}

// unreadTokens estimates the prompts that the reader has not counted: it reads only the first, no documents to rank,
// and on a route that it takes for a like one perhaps not the members that the worker reads.
func (c *Call) unreadTokens() int {
	r := &c.request
	readWhole := c.route.Dialect.IsKnown() || c.route.Body == prompt.Embeddings || c.route.Body == prompt.Classify
	if r.Prompt.Tokens() > 0 && (r.HasMedia || r.Batch <= 1 && readWhole) {
		return 0
	}
	return max(0, c.bodyTokens-r.Prompt.Tokens())
}

// ChargeTenant corrects the tenant's count by what is known of the request so far.
func (c *Call) ChargeTenant() { c.charge(0) }

func (c *Call) charge(unseenOutputTokens int) {
	if c.tab == (tenant.Tab{}) {
		return
	}
	r := &c.Record
	cached := r.MatchedTokens
	// Samples find the prefill that the worker has just made for them.
	if r.Usage.CacheReported && !c.request.Directions.ManySamples {
		cached = r.Usage.CachedTokens
	}
	c.tab.Correct(time.Now(), tenant.Cost(cmp.Or(r.Usage.PromptTokens, r.PromptTokens+c.ticket.UnreadTokens), cached, cmp.Or(r.Usage.OutputTokens, unseenOutputTokens)))
}

// settleTenant charges for an answer, or for work that the client has cut short. The fleet's failures cost nothing.
func (c *Call) settleTenant(failure record.Failure) {
	cutShort := failure == record.FailureClientGone || failure == record.FailureAborted || failure == record.FailureTimeout
	switch d := &c.request.Directions; {
	case failure == "" && d.Background:
		c.charge(cmp.Or(d.MaxOutputTokens, backgroundTokens))
	case failure == "" && c.route.Dialect != engine.Other, cutShort && c.attempt != nil && c.request.Stream:
		c.charge(0)
	case failure == "", cutShort && c.attempt != nil:
		running := time.Since(c.received) - c.Record.Queued - c.Record.Hold.Duration
		c.charge(min(int(running/timePerToken), cmp.Or(d.MaxOutputTokens, math.MaxInt)))
	default:
		c.tab.Correct(time.Now(), 0)
	}
	c.tab.Close(time.Now())
}
