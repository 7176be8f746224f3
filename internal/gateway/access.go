package gateway

import (
	"bytes"
	"net"
	"net/http"
	"net/url"
	"slices"
	"strings"

	"github.com/valyala/fasthttp"

	"github.com/warmpath/warmpath/internal/base/keys"
	"github.com/warmpath/warmpath/internal/exchange"
	"github.com/warmpath/warmpath/internal/observe/record"
)

func (s *Settings) identify(header *fasthttp.RequestHeader) keys.Caller {
	caller := s.Keys.Identify(header.Peek(fasthttp.HeaderAuthorization), header.Peek(anthropicKeyHeader))
	if s.TenantHeader != "" && caller.Tenant == "" && caller.May(keys.Inference) {
		caller.Tenant = tenantIn(header.Peek(s.TenantHeader))
	}
	return caller
}

// passedKey returns the client's key if it is meant for the workers, and "" if it is the router's.
func passedKey(header *fasthttp.RequestHeader, caller keys.Caller) string {
	if caller.Known {
		return ""
	}
	return string(keys.BearerToken(header.Peek(fasthttp.HeaderAuthorization)))
}

// authorize returns nil if the request may use a route of this class.
func (g *Gateway) authorize(header *fasthttp.RequestHeader, caller keys.Caller, class keys.Class) *exchange.Error {
	switch {
	case class == keys.Operator && isCrossOrigin(header):
		return exchange.NewError(http.StatusForbidden, record.FailureUnauthorized, "The operator's routes do not answer pages from another origin, whatever --admin-api-key or --allow-open-admin says.")
	case (class == keys.Inference || class == keys.Aborting) && !g.trustsOrigin(header.Peek(fasthttp.HeaderOrigin)) && isCrossOrigin(header):
		return exchange.NewError(http.StatusForbidden, record.FailureUnauthorized, "This page's origin is not in --cors-allowed-origins.")
	case caller.May(class):
		return nil
	case caller.Known:
		return exchange.NewError(http.StatusForbidden, record.FailureUnauthorized, "This key does not open this route; inference takes the API key or a tenant's, and the operator's routes take the admin key.")
	default:
		return exchange.NewError(http.StatusUnauthorized, record.FailureUnauthorized, "The key is missing or wrong; send it as Authorization: Bearer KEY.")
	}
}

// authorizeLocal also keeps other hosts from the operator's routes that change something.
func (g *Gateway) authorizeLocal(ctx *fasthttp.RequestCtx, caller keys.Caller, class keys.Class) *exchange.Error {
	refusal := g.authorize(&ctx.Request.Header, caller, class)
	onlyReads := ctx.IsGet() || ctx.IsHead()
	switch {
	case refusal != nil, class != keys.Operator, onlyReads, caller.Known:
		return refusal
	case isPageUnderForeignName(&ctx.Request.Header):
		return errForeignPage
	case !g.settings.Load().OpenAdmin && !isFromLoopback(ctx):
		return errRemoteCaller
	}
	return nil
}

// proxyHeaders show that a caller on loopback speaks for somebody else.
var proxyHeaders = []string{fasthttp.HeaderForwarded, fasthttp.HeaderXForwardedFor, fasthttp.HeaderXForwardedProto, "X-Real-Ip"}

func isFromLoopback(ctx *fasthttp.RequestCtx) bool {
	if slices.ContainsFunc(proxyHeaders, func(name string) bool { return len(ctx.Request.Header.Peek(name)) > 0 }) {
		return false
	}
	_, isUnix := ctx.RemoteAddr().(*net.UnixAddr)
	return isUnix || ctx.RemoteIP().IsLoopback()
}

// isPageUnderForeignName finds a page that may be anybody's: whoever owns a
// name can point it at the router, and the browser then takes the two for one origin.
func isPageUnderForeignName(header *fasthttp.RequestHeader) bool {
	if len(header.Peek(fasthttp.HeaderOrigin)) == 0 && len(header.Peek("Sec-Fetch-Site")) == 0 {
		return false
	}
	host := (&url.URL{Host: string(header.Host())}).Hostname()
	return !strings.EqualFold(host, "localhost") && net.ParseIP(host) == nil
}

// isCrossOrigin goes by what a browser says. Other clients send neither header.
func isCrossOrigin(header *fasthttp.RequestHeader) bool {
	if site := string(header.Peek("Sec-Fetch-Site")); site != "" {
		return site != "same-origin" && site != "none"
	}
	origin := header.Peek(fasthttp.HeaderOrigin)
	_, host, _ := bytes.Cut(origin, []byte("://"))
	return len(origin) > 0 && !bytes.EqualFold(host, header.Host())
}

// keepPrivate keeps a reply out of caches and of other sites' pages. Over plain
// HTTP, a browser does not say that a script or an image is for another origin.
func keepPrivate(reply *fasthttp.ResponseHeader) {
	reply.Set(fasthttp.HeaderCacheControl, "no-store")
	reply.Set(fasthttp.HeaderCrossOriginResourcePolicy, "same-origin")
	reply.Set(fasthttp.HeaderXContentTypeOptions, "nosniff")
}

func (g *Gateway) trustsOrigin(origin []byte) bool {
	return g.options.CORSOrigins == nil || slices.ContainsFunc(g.options.CORSOrigins, func(trusted string) bool {
		return trusted == "*" || strings.EqualFold(strings.TrimSuffix(trusted, "/"), string(origin))
	})
}

// allowOrigin gives the headers that let a page read the reply, if it may.
func (g *Gateway) allowOrigin(header *fasthttp.RequestHeader, set func(name, value string)) {
	origin, allowed := header.Peek(fasthttp.HeaderOrigin), "*"
	if len(origin) == 0 || !g.trustsOrigin(origin) {
		return
	}
	if g.options.CORSOrigins != nil {
		allowed = string(origin)
		set(fasthttp.HeaderVary, fasthttp.HeaderOrigin)
	}
	set(fasthttp.HeaderAccessControlAllowOrigin, allowed)
	set(fasthttp.HeaderAccessControlExposeHeaders, "*")
}

func isPreflight(ctx *fasthttp.RequestCtx) bool {
	return ctx.IsOptions() && len(ctx.Request.Header.Peek(fasthttp.HeaderAccessControlRequestMethod)) > 0
}

// answerPreflight needs no key, since a browser sends none with it.
func (g *Gateway) answerPreflight(ctx *fasthttp.RequestCtx, methods []string) {
	asked, reply := &ctx.Request.Header, &ctx.Response.Header
	if !g.trustsOrigin(asked.Peek(fasthttp.HeaderOrigin)) {
		return
	}
	reply.Set(fasthttp.HeaderAccessControlAllowMethods, strings.Join(methods, ", "))
	// A wildcard would not cover Authorization.
	reply.SetBytesV(fasthttp.HeaderAccessControlAllowHeaders, asked.Peek(fasthttp.HeaderAccessControlRequestHeaders))
	reply.Set(fasthttp.HeaderAccessControlMaxAge, "3600")
}
