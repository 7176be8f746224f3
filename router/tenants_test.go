package router_test

import (
	"fmt"
	"net/http"
	"net/url"
	"regexp"
	"strconv"
	"testing"

	"github.com/warmpath/warmpath/internal/lab/workertest"
	"github.com/warmpath/warmpath/router"
)

var (
	tenanted  = router.Options{Keys: router.Keys{API: apiKey, Tenants: tenants}, DebugHeaders: true}
	tenantTag = regexp.MustCompile(`wp[0-9a-f]{20}`)
)

func TestTenantsShareNoCachedPrefixUnlessTold(t *testing.T) {
	meanwhile(t)
	for _, share := range []bool{false, true} {
		options := tenanted
		options.ShareCacheBetweenTenants = share
		r := newRig(t, 1, options)
		for _, route := range streamingRoutes {
			for _, salt := range []string{`"x":1`, `"cache_salt":"s"`, `"cache_salt":null`, `"cache\u005fsalt":""`} {
				body := with(route.body(prose(500, route.path, salt), false), salt)
				hits := func(key string) bool {
					predicted := r.ask(route.path, body, bearer(key)...).matchedTokens() > 400
					hit := r.onlyCall().Usage().CachedTokens > 400
					equal(t, "the prediction", predicted, hit)
					return hit
				}
				got := fmt.Sprint(hits(redKey), hits(redKey), hits(blueKey), hits(apiKey))
				equal(t, route.path+" with "+salt+": hits for red, red, blue and the API key", got, fmt.Sprint(false, true, share, share))
			}
		}
	}
}

func TestATenantsIDsComeBackAsItChoseThem(t *testing.T) {
	meanwhile(t)
	r := newRig(t, 1, tenanted)
	eachMode(t, streamingRoutes, func(t *testing.T, route route, stream bool) {
		got := r.ask(route.path, with(route.body("a", stream), `"rid":"job-1"`), bearer(redKey)...)
		call := r.onlyCall()
		equal(t, "the worker's id is tagged", tenantTag.MatchString(call.ID), true)
		equal(t, "the reply", got.body, tenantTag.ReplaceAllString(call.Sent(), ""))
	})
	opened := r.ask("/open_session", `{"session_id":"mine"}`, bearer(redKey)...)
	equal(t, "a session's id", opened.body, `"mine"`)
}

func TestAStoredResponseIsItsTenantsOnEveryRouter(t *testing.T) {
	meanwhile(t)
	workers := newWorkers(t, 3, workertest.Options{})
	first := serve(t, tenanted, workers...)
	id := responseID.FindString(first.ask(responsesPath, `{"input":"a"}`, bearer(redKey)...).body)
	onWorker := first.onlyCall().ID

	rekeyed := tenanted
	rekeyed.Keys.Tenants = map[string]string{"new-key": "red", blueKey: "blue"}
	for r, ownKey := range map[*rig]string{first: redKey, serve(t, rekeyed, workers...): "new-key"} {
		for _, name := range []string{id, onWorker, "x%252F..%252F" + onWorker} {
			r.get(responsesPath+"/"+name, bearer(blueKey)...).is(t, http.StatusNotFound)
			r.post(responsesPath+"/"+name+"/cancel", "", bearer(blueKey)...).is(t, http.StatusNotFound)
			r.post(responsesPath, followUp(must(url.PathUnescape(name)), false), bearer(blueKey)...).is(t, http.StatusNotFound)
		}
		equal(t, "the id that its owner reads", jsonAt(r.get(responsesPath+"/"+id, bearer(ownKey)...).is(t, http.StatusOK).body, "id"), strconv.Quote(id))
		r.ask(responsesPath, followUp(id, true), bearer(ownKey)...)
	}
	first.forgetCalls()
	first.ask(responsesPath, `{"input":"b","request_id":"`+onWorker+`"}`, bearer(blueKey)...)
	equal(t, "another tenant overwrites it", first.onlyCall().ID == onWorker, false)
}

func TestTwoTenantsSessionsOfOneNameAreTwo(t *testing.T) {
	meanwhile(t)
	options := tenanted
	options.Policy = "round_robin"
	r, homes, names := newRig(t, 2, options), map[string]*workertest.Worker{}, map[string]string{}
	for _, key := range []string{redKey, blueKey} {
		homes[key] = r.servedBy(r.ask("/open_session", `{"session_id":"s"}`, bearer(key)...))
		names[key] = jsonAt(r.onlyCall().Body, "session_id")
	}
	equal(t, "their names on the workers differ", names[redKey] != names[blueKey], true)
	for _, key := range []string{blueKey, blueKey, redKey} {
		turn := r.ask("/generate", inSession(`"s"`), append(bearer(key), "X-Override-Rid", "x")...)
		call := r.onlyCall()
		equal(t, "a turn's worker", r.servedBy(turn), homes[key])
		equal(t, "its session on the worker", jsonAt(call.Body, "session_params", "id"), names[key])
		equal(t, "a header that would name the request", call.Request.Header.Get("X-Override-Rid"), "")

		r.ask("/generate", `{"text":"b","session_params":{"id":"s","rid":`+jsonAt(turn.body, "meta_info", "id")+`}}`, bearer(key)...)
		equal(t, "the turn that the next continues", jsonAt(r.onlyCall().Body, "session_params", "rid"), strconv.Quote(call.ID))
	}
}

func TestATenantsRequestThatCannotBeKeptApartIsRefused(t *testing.T) {
	meanwhile(t)
	r := serve(t, tenanted, newWorkers(t, 1, workertest.Options{Info: map[string]any{"version": "0.5.23"}})...)
	for _, body := range []string{"\ufeff" + hello.body(), with(hello.body(), `"x":NaN`), with(hello.body(), `"rid":"a","rid":"b"`), ""} {
		r.post(chatPath, body, bearer(redKey)...).isError(t, http.StatusBadRequest, "bad_request")
	}
	messages := streamingRoutes[3]
	refused := r.post(messages.path, messages.body("a", false), bearer(redKey)...)
	contains(t, "the error", refused.isError(t, http.StatusNotImplemented, "not_supported"), "--share-cache-between-tenants")
	equal(t, "calls on the worker", len(r.calls()), 0)
	r.ask(messages.path, messages.body("a", false), bearer(apiKey)...)
	r.reload(func(options *router.Options) { options.ShareCacheBetweenTenants = true })
	r.ask(messages.path, messages.body("a", false), bearer(redKey)...)
}
