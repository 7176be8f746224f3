package router_test

import (
	"net/http"
	"testing"

	"github.com/warmpath/warmpath/router"
)

const (
	allowOrigin          = "Access-Control-Allow-Origin"
	ourPage, anotherPage = "https://app.example", "https://elsewhere.example"
)

func (r *rig) preflight(path, origin string) reply {
	return r.call("OPTIONS "+path, "Origin", origin, "Access-Control-Request-Method", "POST", "Access-Control-Request-Headers", "authorization, x-stainless-os")
}

func TestAnyPageMayCallTheClientsRoutesByDefault(t *testing.T) {
	meanwhile(t)
	r := newRig(t, 1, router.Options{Keys: router.Keys{API: apiKey}, MaxBodyBytes: 1000})
	asked := r.preflight(chatPath, anotherPage).is(t, http.StatusOK)
	equal(t, "the methods", asked.header.Get("Access-Control-Allow-Methods"), "POST")
	equal(t, "the headers", asked.header.Get("Access-Control-Allow-Headers"), "authorization, x-stainless-os")
	fromPage := append(bearer(apiKey), "Origin", anotherPage)
	for name, got := range map[string]reply{
		"a preflight":  asked,
		"a reply":      r.ask(chatPath, hello.body(), fromPage...),
		"a stream":     r.ask(chatPath, hello.streamed(), fromPage...),
		"a local one":  r.get("/v1/models", fromPage...),
		"a 401":        r.post(chatPath, hello.body(), "Origin", anotherPage).is(t, http.StatusUnauthorized),
		"an early 413": r.post(chatPath, bodyOfSize(2000), fromPage...).is(t, http.StatusRequestEntityTooLarge),
	} {
		equal(t, name, got.header.Get(allowOrigin)+got.header.Get("Access-Control-Expose-Headers"), "**")
	}
	equal(t, "a reply to another client", r.ask(chatPath, hello.body(), bearer(apiKey)...).header.Get(allowOrigin), "")
}

func TestOnlyListedOriginsMayCall(t *testing.T) {
	meanwhile(t)
	r := newRig(t, 1, router.Options{CORSOrigins: []string{"https://APP.example/"}})
	for _, got := range []reply{r.preflight(chatPath, ourPage), r.ask(chatPath, hello.streamed(), "Origin", ourPage), r.get("/v1/models", "Origin", ourPage)} {
		equal(t, "the origin allowed", got.header.Get(allowOrigin)+" "+got.header.Get("Vary"), ourPage+" Origin")
	}
	r.ask(chatPath, hello.body(), "Origin", r.url)
	r.ask(chatPath, hello.body())

	r.forgetCalls()
	for _, origin := range []string{anotherPage, ourPage + ".elsewhere.example", "null"} {
		equal(t, "a preflight", r.preflight(chatPath, origin).header.Get(allowOrigin), "")
		equal(t, "an open route", r.get("/v1/models", "Origin", origin).header.Get(allowOrigin), "")
		for _, route := range inferenceRoutes {
			got := r.call(route, "Origin", origin)
			got.isError(t, http.StatusForbidden, "invalid_api_key")
			equal(t, route, got.header.Get(allowOrigin), "")
		}
	}
	equal(t, "calls on the worker", len(r.calls()), 0)
}

func TestTheOperatorsRoutesAnswerNoOtherOrigin(t *testing.T) {
	meanwhile(t)
	for _, options := range []router.Options{{}, {CORSOrigins: []string{ourPage}, Keys: router.Keys{API: apiKey}}} {
		r := newRig(t, 1, options)
		for _, browser := range [][]string{{"Origin", ourPage}, {"Origin", "null"}, {"Sec-Fetch-Site", "cross-site"}, {"Sec-Fetch-Site", "same-site"}} {
			for _, route := range operatorRoutes {
				got := r.call(route, append(bearer(apiKey), browser...)...).is(t, http.StatusForbidden)
				equal(t, route, got.header.Get(allowOrigin), "")
			}
		}
		equal(t, "a preflight", r.preflight("/workers", ourPage).is(t, http.StatusMethodNotAllowed).header.Get(allowOrigin), "")
		equal(t, "flushes", r.workers[0].Asked("/flush_cache"), 0)
		// Behind a proxy the origin is not the router's own address, and the browser's word counts.
		for _, browser := range [][]string{{"Origin", r.url}, {"Sec-Fetch-Site", "none"}, {"Origin", ourPage, "Sec-Fetch-Site", "same-origin"}} {
			r.get("/workers", append(bearer(apiKey), browser...)...).is(t, http.StatusOK)
		}
	}
}
