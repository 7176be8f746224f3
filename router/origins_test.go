package router_test

import (
	"net/http"
	"testing"

	"github.com/warmpath/warmpath/router"

	rt "github.com/warmpath/warmpath/internal/lab/routertest"
)

const (
	allowOrigin          = "Access-Control-Allow-Origin"
	ourPage, anotherPage = "https://app.example", "https://elsewhere.example"
)

func preflight(r *rt.Rig, path, origin string) rt.Reply {
	return call(r, "OPTIONS "+path, "Origin", origin, "Access-Control-Request-Method", "POST", "Access-Control-Request-Headers", "authorization, x-stainless-os")
}

func TestAnyPageMayCallTheClientsRoutesByDefault(t *testing.T) {
	rt.Meanwhile(t)
	r := rt.New(t, 1, router.Options{Keys: router.Keys{API: rt.APIKey}, MaxBodyBytes: 1000})
	asked := preflight(r, rt.ChatPath, anotherPage).Is(t, http.StatusOK)
	rt.Equal(t, "the methods", asked.Header.Get("Access-Control-Allow-Methods"), "POST")
	rt.Equal(t, "the headers", asked.Header.Get("Access-Control-Allow-Headers"), "authorization, x-stainless-os")
	fromPage := append(rt.Bearer(rt.APIKey), "Origin", anotherPage)
	for name, got := range map[string]rt.Reply{
		"a preflight":  asked,
		"a reply":      r.Ask(rt.ChatPath, rt.Hello.Body(), fromPage...),
		"a stream":     r.Ask(rt.ChatPath, rt.Hello.Streamed(), fromPage...),
		"a local one":  r.Get("/v1/models", fromPage...),
		"a 401":        r.Post(rt.ChatPath, rt.Hello.Body(), "Origin", anotherPage).Is(t, http.StatusUnauthorized),
		"an early 413": r.Post(rt.ChatPath, bodyOfSize(2000), fromPage...).Is(t, http.StatusRequestEntityTooLarge),
	} {
		rt.Equal(t, name, got.Header.Get(allowOrigin)+got.Header.Get("Access-Control-Expose-Headers"), "**")
	}
	rt.Equal(t, "a reply to another client", r.Ask(rt.ChatPath, rt.Hello.Body(), rt.Bearer(rt.APIKey)...).Header.Get(allowOrigin), "")
}

func TestOnlyListedOriginsMayCall(t *testing.T) {
	rt.Meanwhile(t)
	r := rt.New(t, 1, router.Options{CORSOrigins: []string{"https://APP.example/"}})
	for _, got := range []rt.Reply{preflight(r, rt.ChatPath, ourPage), r.Ask(rt.ChatPath, rt.Hello.Streamed(), "Origin", ourPage), r.Get("/v1/models", "Origin", ourPage)} {
		rt.Equal(t, "the origin allowed", got.Header.Get(allowOrigin)+" "+got.Header.Get("Vary"), ourPage+" Origin")
	}
	r.Ask(rt.ChatPath, rt.Hello.Body(), "Origin", r.URL)
	r.Ask(rt.ChatPath, rt.Hello.Body())

	r.ForgetCalls()
	for _, origin := range []string{anotherPage, ourPage + ".elsewhere.example", "null"} {
		rt.Equal(t, "a preflight", preflight(r, rt.ChatPath, origin).Header.Get(allowOrigin), "")
		rt.Equal(t, "an open route", r.Get("/v1/models", "Origin", origin).Header.Get(allowOrigin), "")
		for _, route := range inferenceRoutes {
			got := call(r, route, "Origin", origin)
			rt.Equal(t, "the code", got.Is(t, http.StatusForbidden).Header.Get("X-Smg-Error-Code"), "invalid_api_key")
			rt.Equal(t, route, got.Header.Get(allowOrigin), "")
		}
	}
	rt.Equal(t, "calls on the worker", len(r.Calls()), 0)
}

func TestTheOperatorsRoutesAnswerNoOtherOrigin(t *testing.T) {
	rt.Meanwhile(t)
	for _, options := range []router.Options{{}, {CORSOrigins: []string{ourPage}, Keys: router.Keys{API: rt.APIKey}}} {
		r := rt.New(t, 1, options)
		for _, browser := range [][]string{{"Origin", ourPage}, {"Origin", "null"}, {"Sec-Fetch-Site", "cross-site"}, {"Sec-Fetch-Site", "same-site"}} {
			for _, route := range operatorRoutes {
				got := call(r, route, append(rt.Bearer(rt.APIKey), browser...)...).Is(t, http.StatusForbidden)
				rt.Equal(t, route, got.Header.Get(allowOrigin), "")
			}
		}
		rt.Equal(t, "a preflight", preflight(r, "/workers", ourPage).Is(t, http.StatusMethodNotAllowed).Header.Get(allowOrigin), "")
		rt.Equal(t, "flushes", r.Workers[0].Asked("/flush_cache"), 0)
		// Behind a proxy the origin is not the router's own address, and the browser's word counts.
		for _, browser := range [][]string{{"Origin", r.URL}, {"Sec-Fetch-Site", "none"}, {"Origin", ourPage, "Sec-Fetch-Site", "same-origin"}} {
			r.Get("/workers", append(rt.Bearer(rt.APIKey), browser...)...).Is(t, http.StatusOK)
		}
	}
}
