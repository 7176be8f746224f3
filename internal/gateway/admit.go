package gateway

import (
	"context"
	"errors"
	"net"
	"time"

	"github.com/cespare/xxhash/v2"
	"github.com/valyala/fasthttp"

	"github.com/warmpath/warmpath/internal/admission"
)

// fairnessHeaders tell clients apart in the queue, unless their key is a tenant's.
var fairnessHeaders = []string{"X-Client-Id", fasthttp.HeaderAuthorization, anthropicKeyHeader}

// admit waits for room under the cap, and reports false if it has ended the call.
// No keep-alive is sent meanwhile, so that a refusal can still be a 429.
func (c *call) admit(ctx context.Context) bool {
	gate := c.gateway.options.Admission
	if gate == nil || !c.route.runsModel {
		return true
	}
	entered := time.Now()
	pass, err := gate.Enter(ctx, c.clientHash(), c.record.PromptTokens)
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

func (c *call) clientHash() uint64 {
	if c.caller.Tenant != "" {
		return xxhash.Sum64String("\x00" + c.caller.Tenant)
	}
	names := fairnessHeaders
	if c.caller.Known {
		names = names[:1] // every client has that key
	}
	if hash := c.hashFirst(names); hash != 0 {
		return hash
	}
	host, _, _ := net.SplitHostPort(c.conn.RemoteAddr().String())
	return xxhash.Sum64String(host)
}
