package router_test

import (
	"fmt"
	"net/http"
	"path"
	"regexp"
	"testing"

	"github.com/warmpath/warmpath/router"
)

const overviewPath = "/warmpath/overview"

func TestTheDashboardsFilesNeedNoKeyAndAreLockedDown(t *testing.T) {
	meanwhile(t)
	r := launch(t, router.Options{Keys: router.Keys{Admin: []string{adminKey}}})
	types := map[string]string{"": "text/html", ".js": "text/javascript", ".css": "text/css", ".svg": "image/svg+xml"}
	links := regexp.MustCompile(`(?m)(?:href=|src=|^import .* from )"([^"]+)"`)
	seen := map[string]bool{"/warmpath/": true}
	for left := []string{"/warmpath/"}; len(left) > 0; left = left[1:] {
		got := r.get(left[0]).is(t, http.StatusOK)
		contains(t, left[0], got.header.Get("Content-Type"), types[path.Ext(left[0])])
		contains(t, left[0], got.header.Get("Content-Security-Policy"), "default-src 'none'")
		contains(t, left[0], got.header.Get("Content-Security-Policy"), "frame-ancestors 'none'")
		equal(t, left[0], got.header.Get("X-Content-Type-Options"), "nosniff")
		for _, link := range links.FindAllStringSubmatch(got.body, -1) {
			if next := path.Join(path.Dir(left[0]), link[1]); !seen[next] {
				seen[next], left = true, append(left, next)
			}
		}
	}
	equal(t, "the imports were followed", seen["/warmpath/static/dom.js"], true)
	for _, missing := range []string{"absent.js", "..%2Fpage.go", "..%2Foverview", "."} {
		r.get("/warmpath/static/"+missing).is(t, http.StatusNotFound)
	}
	moved := r.dial().send(rawHead("GET /warmpath HTTP/1.1")).reply().is(t, http.StatusFound)
	equal(t, "the redirect, which is relative", moved.header.Get("Location"), "warmpath/")
}

func TestTheDashboardsDataIsForTheOperatorsOwnPage(t *testing.T) {
	meanwhile(t)
	r := launch(t, router.Options{Keys: router.Keys{API: apiKey, Admin: []string{adminKey}, Tenants: tenants}})
	for name, test := range map[string]struct {
		headers []string
		status  int
	}{
		"no key":                        {nil, http.StatusUnauthorized},
		"the API key":                   {bearer(apiKey), http.StatusForbidden},
		"a tenant's key":                {bearer(redKey), http.StatusForbidden},
		"the admin key":                 {bearer(adminKey), http.StatusOK},
		"behind a proxy":                {append(bearer(adminKey), "Sec-Fetch-Site", "same-origin", "Origin", ourPage), http.StatusOK},
		"another site":                  {append(bearer(adminKey), "Sec-Fetch-Site", "same-site"), http.StatusForbidden},
		"another site, over plain HTTP": {append(bearer(adminKey), "Origin", anotherPage), http.StatusForbidden},
	} {
		got := r.get(overviewPath, test.headers...)
		equal(t, name, got.status, test.status)
		equal(t, name, got.header.Get(allowOrigin), "")
		equal(t, name, got.header.Get("Cache-Control")+" "+got.header.Get("Cross-Origin-Resource-Policy"), "no-store same-origin")
	}
	r.get(overviewPath+"?window_secs=3600", bearer(adminKey)...).is(t, http.StatusOK)
	contains(t, "a bad window", r.get(overviewPath+"?window_secs=7", bearer(adminKey)...).is(t, http.StatusBadRequest).body, "300, 900 or 3600")
}

func TestAllOfTheDashboardsDataFollowsTheKeys(t *testing.T) {
	meanwhile(t)
	for name, test := range map[string]struct {
		keys  router.Keys
		opens string
	}{
		"an admin key":      {router.Keys{API: apiKey, Admin: []string{adminKey}, Tenants: tenants}, adminKey},
		"no admin key":      {router.Keys{API: apiKey, Tenants: tenants}, apiKey},
		"tenant keys alone": {router.Keys{Tenants: tenants}, "nothing"},
	} {
		r := launch(t, router.Options{Keys: test.keys})
		r.get("/warmpath/").is(t, http.StatusOK)
		for _, route := range []string{"overview", "diagnosis", "requests", "requests/unknown", "experiments", "experiments/unknown"} {
			for _, key := range []string{"", adminKey, apiKey, redKey} {
				status := r.get("/warmpath/"+route, bearer(key)...).status
				refused := status == http.StatusUnauthorized || status == http.StatusForbidden
				equal(t, fmt.Sprintf("with %s, %s refuses %q", name, route, key), refused, key != test.opens)
			}
		}
	}
}

func TestTheOverviewCountsWhatWasServed(t *testing.T) {
	meanwhile(t)
	r := newRig(t, 1, router.Options{})
	equal(t, "the hit rate before any request", jsonAt(r.get(overviewPath).body, "total", "hit_rate"), `{"predicted":null,"reported":null}`)
	r.ask(chatPath, hello.streamed())
	r.ask(chatPath, hello.body())
	var overview string
	eventually(t, "both requests are counted", func() bool {
		overview = r.get(overviewPath).body
		return jsonAt(overview, "total", "requests") == "2"
	})
	equal(t, "failures", jsonAt(overview, "total", "failed"), "0")
	contains(t, "the time to the first token", jsonAt(overview, "total", "ttft_secs"), "p95")
	equal(t, "the worker", jsonAt(overview, "workers", 0, "url"), fmt.Sprintf("%q", r.workers[0].URL))
	equal(t, "its status", jsonAt(overview, "workers", 0, "status"), `"healthy"`)
}

func TestTheDataRoutesGiveErrorsInOneForm(t *testing.T) {
	meanwhile(t)
	r := launch(t, router.Options{})
	for route, code := range map[string]string{
		"overview?window_secs=7": "bad_request", "requests/unknown": "request_not_found", "experiments/unknown": "not_found",
	} {
		got := r.get("/warmpath/" + route)
		equal(t, route, got.header.Get("X-Smg-Error-Code"), code)
		contains(t, route, got.body, `"code":"`+code+`"`)
		contains(t, route, got.body, `"param":null`)
	}
}
