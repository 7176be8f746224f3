package gateway

import (
	"context"
	"errors"
	"time"

	"github.com/cespare/xxhash/v2"
	"github.com/valyala/fasthttp"

	"github.com/warmpath/warmpath/internal/admission"
	"github.com/warmpath/warmpath/internal/base/keys"
)

// fairnessHeaders tell clients apart in the queue and the memory budget, unless their key is a tenant's.
var fairnessHeaders = []string{"X-Client-Id", fasthttp.HeaderAuthorization, anthropicKeyHeader}

// refuseIfFull spares a full router the reading of a body that it will not take.
func (c *call) refuseIfFull() *apiError {
	gate := c.gateway.options.Admission
	if gate == nil || !c.route.runsModel || !gate.IsFull(c.clientKey) {
		return nil
	}
	c.retryAfter = gate.RetryAfter()
	return errQueueFull
}

// admit waits for room under the cap, and reports false if it has ended the call.
// No keep-alive is sent meanwhile, so that a refusal can still be a 429.
func (c *call) admit(ctx context.Context) bool {
	gate := c.gateway.options.Admission
	if gate == nil || !c.route.runsModel {
		return true
	}
	entered := time.Now()
	pass, err := gate.Enter(ctx, c.clientKey, c.record.PromptTokens)
	c.pass, c.record.Queued, c.record.Admitted = pass, time.Since(entered), err == nil
	switch {
	case errors.Is(err, admission.ErrQueueFull):
		c.retryAfter = gate.RetryAfter()
		c.fail(errQueueFull)
	case errors.Is(err, admission.ErrQueueTimeout):
		c.retryAfter = gate.RetryAfter()
		c.fail(errQueueTimeout)
	case err != nil:
		c.abort(err)
	}
	return err == nil
}

func clientHash(ctx *fasthttp.RequestCtx, caller keys.Caller) uint64 {
	if caller.Tenant != "" {
		return xxhash.Sum64String("\x00" + caller.Tenant)
	}
	names := fairnessHeaders
	if caller.Known {
		names = names[:1] // every client has that key
	}
	if hash := hashFirst(&ctx.Request.Header, names); hash != 0 {
		return hash
	}
	return xxhash.Sum64(ctx.RemoteIP().To16())
}
