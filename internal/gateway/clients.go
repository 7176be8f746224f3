package gateway

import (
	"github.com/cespare/xxhash/v2"
	"github.com/valyala/fasthttp"

	"github.com/warmpath/warmpath/internal/base/keys"
)

const (
	clientIDHeader     = "X-Client-Id"
	maxClientNameBytes = 128
)

var (
	// fairnessHeaders tell clients apart in the queue and the memory budget, unless their key is a tenant's.
	fairnessHeaders = []string{clientIDHeader, fasthttp.HeaderAuthorization, anthropicKeyHeader}
	// policyHeaders tell clients apart for a policy.
	policyHeaders = []string{fasthttp.HeaderAuthorization, fasthttp.HeaderXForwardedFor, fasthttp.HeaderCookie}
)

// clientName is a record's Client.
func clientName(header *fasthttp.RequestHeader, caller keys.Caller) string {
	name := header.Peek(clientIDHeader)
	if len(name) == 0 && caller.Tenant != "" {
		return caller.Tenant
	}
	if len(name) == 0 {
		name = header.UserAgent()
	}
	return string(name[:min(len(name), maxClientNameBytes)])
}

// clientHash is who a request counts for in the queue and the memory budget.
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

// hashFirst hashes the first of these headers that is present, or returns zero.
func hashFirst(header *fasthttp.RequestHeader, names []string) uint64 {
	for _, name := range names {
		if value := header.Peek(name); len(value) > 0 {
			return xxhash.Sum64(value)
		}
	}
	return 0
}
