package router_test

import (
	"fmt"
	"net/http"
	"path"
	"regexp"
	"testing"

	"github.com/warmpath/warmpath/router"

	rt "github.com/warmpath/warmpath/internal/lab/routertest"
)

const overviewPath = "/warmpath/overview"

func TestTheDashboardsFilesNeedNoKeyAndAreLockedDown(t *testing.T) {
	rt.Meanwhile(t)
	r := rt.Launch(t, router.Options{Keys: router.Keys{Admin: []string{rt.AdminKey}}})
	types := map[string]string{"": "text/html", ".js": "text/javascript", ".css": "text/css", ".svg": "image/svg+xml"}
	links := regexp.MustCompile(`(?m)(?:href=|src=|^import .* from )"([^"]+)"`)
	seen := map[string]bool{"/warmpath/": true}
	for left := []string{"/warmpath/"}; len(left) > 0; left = left[1:] {
		got := r.Get(left[0]).Is(t, http.StatusOK)
		rt.Contains(t, left[0], got.Header.Get("Content-Type"), types[path.Ext(left[0])])
		rt.Contains(t, left[0], got.Header.Get("Content-Security-Policy"), "default-src 'none'")
		rt.Contains(t, left[0], got.Header.Get("Content-Security-Policy"), "frame-ancestors 'none'")
		rt.Equal(t, left[0], got.Header.Get("X-Content-Type-Options"), "nosniff")
		for _, link := range links.FindAllStringSubmatch(got.Body, -1) {
			if next := path.Join(path.Dir(left[0]), link[1]); !seen[next] {
				seen[next], left = true, append(left, next)
			}
		}
	}
	rt.Equal(t, "the imports were followed", seen["/warmpath/static/dom.js"], true)
	for _, missing := range []string{"absent.js", "..%2Fpage.go", "..%2Foverview", "."} {
		r.Get("/warmpath/static/"+missing).Is(t, http.StatusNotFound)
	}
	moved := r.Dial().Send(rt.RawHead("GET /warmpath HTTP/1.1")).Reply().Is(t, http.StatusFound)
	rt.Equal(t, "the redirect, which is relative", moved.Header.Get("Location"), "warmpath/")
}

func TestTheDashboardsDataIsForTheOperatorsOwnPage(t *testing.T) {
	rt.Meanwhile(t)
	r := rt.Launch(t, router.Options{Keys: router.Keys{API: rt.APIKey, Admin: []string{rt.AdminKey}, Tenants: tenants}})
	for name, test := range map[string]struct {
		headers []string
		status  int
	}{
		"no key":                        {nil, http.StatusUnauthorized},
		"the API key":                   {rt.Bearer(rt.APIKey), http.StatusForbidden},
		"a tenant's key":                {rt.Bearer(rt.RedKey), http.StatusForbidden},
		"the admin key":                 {rt.Bearer(rt.AdminKey), http.StatusOK},
		"behind a proxy":                {append(rt.Bearer(rt.AdminKey), "Sec-Fetch-Site", "same-origin", "Origin", ourPage), http.StatusOK},
		"another site":                  {append(rt.Bearer(rt.AdminKey), "Sec-Fetch-Site", "same-site"), http.StatusForbidden},
		"another site, over plain HTTP": {append(rt.Bearer(rt.AdminKey), "Origin", anotherPage), http.StatusForbidden},
	} {
		got := r.Get(overviewPath, test.headers...)
		rt.Equal(t, name, got.Status, test.status)
		rt.Equal(t, name, got.Header.Get(allowOrigin), "")
		rt.Equal(t, name, got.Header.Get("Cache-Control")+" "+got.Header.Get("Cross-Origin-Resource-Policy"), "no-store same-origin")
	}
	r.Get(overviewPath+"?window_secs=3600", rt.Bearer(rt.AdminKey)...).Is(t, http.StatusOK)
	rt.Contains(t, "a bad window", r.Get(overviewPath+"?window_secs=7", rt.Bearer(rt.AdminKey)...).Is(t, http.StatusBadRequest).Body, "300, 900 or 3600")
}

func TestAllOfTheDashboardsDataFollowsTheKeys(t *testing.T) {
	rt.Meanwhile(t)
	for name, test := range map[string]struct {
		keys  router.Keys
		opens string
	}{
		"an admin key":      {router.Keys{API: rt.APIKey, Admin: []string{rt.AdminKey}, Tenants: tenants}, rt.AdminKey},
		"no admin key":      {router.Keys{API: rt.APIKey, Tenants: tenants}, rt.APIKey},
		"tenant keys alone": {router.Keys{Tenants: tenants}, "nothing"},
	} {
		r := rt.Launch(t, router.Options{Keys: test.keys})
		r.Get("/warmpath/").Is(t, http.StatusOK)
		for _, route := range []string{"overview", "diagnosis", "requests", "requests/unknown", "experiments", "experiments/unknown"} {
			for _, key := range []string{"", rt.AdminKey, rt.APIKey, rt.RedKey} {
				status := r.Get("/warmpath/"+route, rt.Bearer(key)...).Status
				refused := status == http.StatusUnauthorized || status == http.StatusForbidden
				rt.Equal(t, fmt.Sprintf("with %s, %s refuses %q", name, route, key), refused, key != test.opens)
			}
		}
	}
}

func TestTheOverviewCountsWhatWasServed(t *testing.T) {
	rt.Meanwhile(t)
	r := rt.New(t, 1, router.Options{})
	rt.Equal(t, "the hit rate before any request", rt.JSONAt(r.Get(overviewPath).Body, "total", "hit_rate"), `{"predicted":null,"reported":null}`)
	r.Ask(rt.ChatPath, rt.Hello.Streamed())
	r.Ask(rt.ChatPath, rt.Hello.Body())
	var overview string
	rt.Eventually(t, "both requests are counted", func() bool {
		overview = r.Get(overviewPath).Body
		return rt.JSONAt(overview, "total", "requests") == "2"
	})
	rt.Equal(t, "failures", rt.JSONAt(overview, "total", "failed"), "0")
	rt.Contains(t, "the time to the first token", rt.JSONAt(overview, "total", "ttft_secs"), "p95")
	rt.Equal(t, "the worker", rt.JSONAt(overview, "workers", 0, "url"), fmt.Sprintf("%q", r.Workers[0].URL))
	rt.Equal(t, "its status", rt.JSONAt(overview, "workers", 0, "status"), `"healthy"`)
	rt.Equal(t, "the encoding for a browser", r.Get(overviewPath, "Accept-Encoding", "gzip, zstd").Header.Get("Content-Encoding"), "gzip")
}

func TestTheDataRoutesGiveErrorsInOneForm(t *testing.T) {
	rt.Meanwhile(t)
	r := rt.Launch(t, router.Options{})
	for route, code := range map[string]string{
		"overview?window_secs=7": "bad_request", "requests/unknown": "request_not_found", "experiments/unknown": "not_found",
	} {
		got := r.Get("/warmpath/" + route)
		rt.Equal(t, route, got.Header.Get("X-Smg-Error-Code"), code)
		rt.Contains(t, route, got.Body, `"code":"`+code+`"`)
		rt.Contains(t, route, got.Body, `"param":null`)
	}
}
