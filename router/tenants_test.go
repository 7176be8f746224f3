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

	rt "github.com/warmpath/warmpath/internal/lab/routertest"
)

var (
	tenanted  = router.Options{Keys: router.Keys{API: rt.APIKey, Tenants: tenants}, DebugHeaders: true}
	tenantTag = regexp.MustCompile(`wp[0-9a-f]{20}`)
)

func TestTenantsShareNoCachedPrefixUnlessTold(t *testing.T) {
	rt.Meanwhile(t)
	for _, share := range []bool{false, true} {
		options := tenanted
		options.ShareCacheBetweenTenants = share
		r := rt.New(t, 1, options)
		for _, route := range rt.StreamingRoutes {
			for _, salt := range []string{`"x":1`, `"cache_salt":"s"`, `"cache_salt":null`, `"cache\u005fsalt":""`} {
				body := rt.With(route.Body(rt.Prose(500, route.Path, salt), false), salt)
				hits := func(key string) bool {
					predicted := r.Ask(route.Path, body, rt.Bearer(key)...).MatchedTokens() > 400
					hit := r.OnlyCall().Usage().CachedTokens > 400
					rt.Equal(t, "the prediction", predicted, hit)
					return hit
				}
				got := fmt.Sprint(hits(rt.RedKey), hits(rt.RedKey), hits(rt.BlueKey), hits(rt.APIKey))
				rt.Equal(t, route.Path+" with "+salt+": hits for red, red, blue and the API key", got, fmt.Sprint(false, true, share, share))
			}
		}
	}
}

func TestATenantsIDsComeBackAsItChoseThem(t *testing.T) {
	rt.Meanwhile(t)
	r := rt.New(t, 1, tenanted)
	rt.EachMode(t, rt.StreamingRoutes, func(t *testing.T, route rt.Route, stream bool) {
		got := r.Ask(route.Path, rt.With(route.Body("a", stream), `"rid":"job-1"`), rt.Bearer(rt.RedKey)...)
		call := r.OnlyCall()
		rt.Equal(t, "the worker's id is tagged", tenantTag.MatchString(call.ID), true)
		rt.Equal(t, "the reply", got.Body, tenantTag.ReplaceAllString(call.Sent(), ""))
	})
	opened := r.Ask("/open_session", `{"session_id":"mine"}`, rt.Bearer(rt.RedKey)...)
	rt.Equal(t, "a session's id", opened.Body, `"mine"`)
}

func TestAStoredResponseIsItsTenantsOnEveryRouter(t *testing.T) {
	rt.Meanwhile(t)
	workers := rt.NewWorkers(t, 3, workertest.Options{})
	first := rt.Serve(t, tenanted, workers...)
	id := responseID.FindString(first.Ask(rt.ResponsesPath, `{"input":"a"}`, rt.Bearer(rt.RedKey)...).Body)
	onWorker := first.OnlyCall().ID

	rekeyed := tenanted
	rekeyed.Keys.Tenants = map[string]string{"new-key": "red", rt.BlueKey: "blue"}
	for r, ownKey := range map[*rt.Rig]string{first: rt.RedKey, rt.Serve(t, rekeyed, workers...): "new-key"} {
		for _, name := range []string{id, onWorker, "x%252F..%252F" + onWorker} {
			r.Get(rt.ResponsesPath+"/"+name, rt.Bearer(rt.BlueKey)...).Is(t, http.StatusNotFound)
			r.Post(rt.ResponsesPath+"/"+name+"/cancel", "", rt.Bearer(rt.BlueKey)...).Is(t, http.StatusNotFound)
			r.Post(rt.ResponsesPath, followUp(rt.Must(url.PathUnescape(name)), false), rt.Bearer(rt.BlueKey)...).Is(t, http.StatusNotFound)
		}
		rt.Equal(t, "the id that its owner reads", rt.JSONAt(r.Get(rt.ResponsesPath+"/"+id, rt.Bearer(ownKey)...).Is(t, http.StatusOK).Body, "id"), strconv.Quote(id))
		r.Ask(rt.ResponsesPath, followUp(id, true), rt.Bearer(ownKey)...)
	}
	first.ForgetCalls()
	first.Ask(rt.ResponsesPath, `{"input":"b","request_id":"`+onWorker+`"}`, rt.Bearer(rt.BlueKey)...)
	rt.Equal(t, "another tenant overwrites it", first.OnlyCall().ID == onWorker, false)
}

func TestTwoTenantsSessionsOfOneNameAreTwo(t *testing.T) {
	rt.Meanwhile(t)
	options := tenanted
	options.Policy = "round_robin"
	r, homes, names := rt.New(t, 2, options), map[string]*workertest.Worker{}, map[string]string{}
	for _, key := range []string{rt.RedKey, rt.BlueKey} {
		homes[key] = r.ServedBy(r.Ask("/open_session", `{"session_id":"s"}`, rt.Bearer(key)...))
		names[key] = rt.JSONAt(r.OnlyCall().Body, "session_id")
	}
	rt.Equal(t, "their names on the workers differ", names[rt.RedKey] != names[rt.BlueKey], true)
	for _, key := range []string{rt.BlueKey, rt.BlueKey, rt.RedKey} {
		turn := r.Ask("/generate", inSession(`"s"`), append(rt.Bearer(key), "X-Override-Rid", "x")...)
		call := r.OnlyCall()
		rt.Equal(t, "a turn's worker", r.ServedBy(turn), homes[key])
		rt.Equal(t, "its session on the worker", rt.JSONAt(call.Body, "session_params", "id"), names[key])
		rt.Equal(t, "a header that would name the request", call.Request.Header.Get("X-Override-Rid"), "")

		r.Ask("/generate", `{"text":"b","session_params":{"id":"s","rid":`+rt.JSONAt(turn.Body, "meta_info", "id")+`}}`, rt.Bearer(key)...)
		rt.Equal(t, "the turn that the next continues", rt.JSONAt(r.OnlyCall().Body, "session_params", "rid"), strconv.Quote(call.ID))
	}
}

func TestATenantsRequestThatCannotBeKeptApartIsRefused(t *testing.T) {
	rt.Meanwhile(t)
	r := rt.Serve(t, tenanted, rt.NewWorkers(t, 1, workertest.Options{Info: map[string]any{"version": "0.5.23"}})...)
	for _, body := range []string{"\ufeff" + rt.Hello.Body(), rt.With(rt.Hello.Body(), `"x":NaN`), rt.With(rt.Hello.Body(), `"rid":"a","rid":"b"`), ""} {
		r.Post(rt.ChatPath, body, rt.Bearer(rt.RedKey)...).IsError(t, http.StatusBadRequest, "bad_request")
	}
	messages := rt.StreamingRoutes[3]
	refused := r.Post(messages.Path, messages.Body("a", false), rt.Bearer(rt.RedKey)...)
	rt.Contains(t, "the error", refused.Is(t, http.StatusNotImplemented).Body, "--share-cache-between-tenants")
	rt.Equal(t, "calls on the worker", len(r.Calls()), 0)
	r.Ask(messages.Path, messages.Body("a", false), rt.Bearer(rt.APIKey)...)
	r.Reload(func(options *router.Options) { options.ShareCacheBetweenTenants = true })
	r.Ask(messages.Path, messages.Body("a", false), rt.Bearer(rt.RedKey)...)
}
