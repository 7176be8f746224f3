package router_test

import (
	"context"
	"fmt"
	"net/http"
	"sync"
	"sync/atomic"
	"testing"

	"github.com/warmpath/warmpath/internal/lab/workertest"
	"github.com/warmpath/warmpath/policies"
	"github.com/warmpath/warmpath/router"
)

func TestAReloadDrainsOnlyTheWorkersThatItNoLongerLists(t *testing.T) {
	meanwhile(t)
	workers, gate := newWorkers(t, 4, workertest.Options{}), make(workertest.Gate)
	dropped, kept, fromAPI, added := workers[0], workers[1], workers[2], workers[3]
	r := serve(t, inOrder(router.Options{}), dropped, kept)
	r.addWorker(fromAPI)
	id := r.view(kept).ID
	dropped.Script(heldAtFirstToken(gate))
	streaming := r.open(chatPath, hello.streamed()).stream()

	r.reload(func(options *router.Options) { options.WorkerURLs = []string{added.URL, kept.URL + "/"} })
	equal(t, "the dropped worker", r.view(dropped).Status, "draining")
	equal(t, "the kept one", r.view(kept).Status+r.view(kept).ID, "healthy"+id)
	gate.Open()
	contains(t, "the stream", streaming.finish().is(t, http.StatusOK).body, "[DONE]")
	r.awaitListed(kept.URL, fromAPI.URL, added.URL)
}

func TestANewPolicyInheritsTheIndex(t *testing.T) {
	meanwhile(t)
	r, body := newRig(t, 3, rotating), newChat(prose(2000)).body()
	r.ask(chatPath, hello.body())
	r.reread()
	home := r.servedBy(r.ask(chatPath, body))
	equal(t, "the next in turn after a reload that changed nothing", home, r.workers[1])

	r.reload(func(options *router.Options) { options.Policy = "cache_aware" })
	for range 3 {
		got := r.ask(chatPath, body)
		equal(t, "it hits on its worker", r.servedBy(got) == home && got.matchedTokens() > 1900, true)
	}
	equal(t, "decisions under the new name", r.metric("policy_decisions_total", "cache_aware"), 3)

	r.reload(func(options *router.Options) { options.Policy, options.StickySessions = "round_robin", true })
	equal(t, "a key's workers", len(r.workersFor(routingKeyHeader, "a")), 1)
}

func TestNewKeysAndAliasesApplyAtOnce(t *testing.T) {
	meanwhile(t)
	r, gate := newRig(t, 1, router.Options{StrictModels: true, Keys: router.Keys{API: "old-key"}}), make(workertest.Gate)
	r.script(heldAtFirstToken(gate))
	streaming := r.open("/generate", `{"text":"a","stream":true}`, "Authorization: Bearer old-key").stream()
	r.script(nil)
	r.post("/v1/completions", forModel("alias"), bearer("old-key")...).is(t, http.StatusNotFound)

	r.reload(func(options *router.Options) {
		options.Keys, options.ModelAliases = router.Keys{API: "new-key"}, map[string]string{"alias": workertest.Model}
	})
	r.forgetCalls()
	r.post("/v1/completions", forModel("alias"), bearer("old-key")...).is(t, http.StatusUnauthorized)
	r.ask("/v1/completions", forModel("alias"), bearer("new-key")...)
	equal(t, "the worker's key", r.onlyCall().Request.Header.Get("Authorization"), "Bearer new-key")
	gate.Open()
	contains(t, "the stream that began with the old key", streaming.finish().is(t, http.StatusOK).body, "[DONE]")
}

func TestABadReloadChangesNothing(t *testing.T) {
	meanwhile(t)
	r := newRig(t, 2, router.Options{Policy: "round_robin", Keys: router.Keys{API: apiKey}})
	for want, spoil := range map[string]func(*router.Options){
		"http or https": func(options *router.Options) { options.WorkerURLs = append(options.WorkerURLs, "grpc://w1") },
		"one role":      func(options *router.Options) { options.Disaggregation.DecodeURLs = options.WorkerURLs },
		"cache_aware":   func(options *router.Options) { options.Policy = "fastest" },
		"from 0 to 1":   func(options *router.Options) { options.PolicyOptions = policies.Options{CacheThreshold: 2} },
		"line break":    func(options *router.Options) { options.Keys.Admin = []string{"hunter2\n"} },
		"restart":       func(options *router.Options) { options.TLS = showing(newCertificate("router")) },
	} {
		next := router.Options{WorkerURLs: []string{r.workers[0].URL}, Policy: "consistent_hashing", Keys: router.Keys{API: "hunter2"}}
		spoil(&next)
		message := fmt.Sprint(r.router.Reload(next))
		contains(t, "the error", message, want)
		lacks(t, "the error", message, "hunter2")
		equal(t, "calls on each worker", r.spread(forModel("m"), bearer(apiKey)...), "[3 3]")
	}
}

func TestReloadsUnderLoadLoseNoRequest(t *testing.T) {
	meanwhile(t)
	r := newRig(t, 3, router.Options{Keys: router.Keys{API: apiKey, Tenants: tenants}})
	r.script(echo)
	ctx, stop := context.WithCancel(t.Context())
	var served atomic.Int64
	var clients sync.WaitGroup
	defer clients.Wait()
	defer stop()
	for client := range 8 {
		clients.Go(func() {
			for i := 0; ctx.Err() == nil; i++ {
				mark := fmt.Sprintf("(mark %d.%d)", client, i)
				got := r.post(chatPath, pairRoutes[1].body(mark, i%2 == 0), append(bearer(redKey), routingKeyHeader, fmt.Sprint(client))...)
				if served.Add(1); got.status != http.StatusOK || got.err != nil || marker.FindString(got.body) != mark {
					t.Errorf("%s got status %d, error %v and body %q", mark, got.status, got.err, got.body)
					stop()
				}
			}
		})
	}
	names := policies.Names()
	for i := range 30 {
		r.reload(func(options *router.Options) {
			// Every third reload replaces all the workers.
			options.WorkerURLs = []string{r.workers[i/3%3].URL, r.workers[(i/3+i%3%2*2)%3].URL}
			options.Policy, options.StickySessions, options.Keys.API = names[i%len(names)], i%2 == 0, fmt.Sprint("key-", i)
		})
		before := served.Load()
		eventually(t, "more requests are served", func() bool { return served.Load() > before+10 || ctx.Err() != nil })
	}
	equal(t, "retries", r.metric("retries_total"), 0)
}

func TestAReloadKeepsWhatWasChangedThroughTheAPI(t *testing.T) {
	meanwhile(t)
	r := newRig(t, 3, router.Options{})
	r.removeWorker(r.workers[0])
	path := "/workers/" + r.view(r.workers[1]).ID
	r.operate(http.MethodPut, path, `{"priority":7}`).is(t, http.StatusAccepted)
	r.removeWorker(r.workers[2])
	r.addWorker(r.workers[2])
	r.reread()
	r.awaitListed(r.workers[1].URL, r.workers[2].URL)

	r.reload(func(options *router.Options) { options.WorkerURLs = options.WorkerURLs[1:2] })
	r.awaitListed(r.workers[1].URL, r.workers[2].URL)
	equal(t, "the priority", jsonAt(r.operate(http.MethodGet, path, "").body, "priority"), "7")
}
