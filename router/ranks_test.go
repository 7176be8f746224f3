package router_test

import (
	"fmt"
	"net/http"
	"strconv"
	"strings"
	"testing"

	"github.com/warmpath/warmpath/internal/lab/workertest"
	"github.com/warmpath/warmpath/router"
)

const rankHeader = "X-Data-Parallel-Rank"

func ranksOf(worker *workertest.Worker, count int) (urls []string) {
	for rank := range count {
		urls = append(urls, fmt.Sprint(worker.URL, "@", rank))
	}
	return urls
}

func TestEachRankIsItsOwnCache(t *testing.T) {
	meanwhile(t)
	worker := newWorkers(t, 1, workertest.Options{Ranks: 4, CapacityTokens: 50_000})[0]
	r := serve(t, router.Options{RouteToRanks: true, DebugHeaders: true}, worker)
	r.awaitListed(ranksOf(worker, 4)...)
	equal(t, "a rank's capacity", r.view(worker).CapacityTokens, 50_000)

	var bodies []string
	for i := range 8 {
		bodies = append(bodies, newChat(prose(2000, i)).body())
	}
	r.burst(bodies)
	rankOf, used := map[string]int{}, map[int]int{}
	for _, call := range r.calls() {
		rankOf[call.Body] = call.Rank
		used[call.Rank]++
	}
	equal(t, "chats on each rank", fmt.Sprint(used), "map[0:2 1:2 2:2 3:2]")
	r.forgetCalls()
	for i := range bodies {
		got, call := r.ask(chatPath, newChat(prose(2000, i)).then("And then?").streamed()), r.onlyCall()
		equal(t, "the next turn's rank", call.Rank, rankOf[with(bodies[i], fmt.Sprintf(`"routed_dp_rank":%d,"data_parallel_rank":%[1]d`, call.Rank))])
		equal(t, "it was predicted to hit, and did", min(got.matchedTokens(), call.Usage().CachedTokens) > 1900, true)
	}
}

func TestTheRankIsNamedInPlaceOfTheClients(t *testing.T) {
	meanwhile(t)
	r := serve(t, router.Options{RouteToRanks: true, DebugHeaders: true, Policy: "round_robin"}, newWorkers(t, 1, workertest.Options{Ranks: 3})...)
	ids := map[string]bool{}
	eachMode(t, allRoutes, func(t *testing.T, route route, stream bool) {
		body := with(route.body("a", stream), `"routed_dp_rank":9`)
		got, call := r.ask(route.path, body, rankHeader, "9"), r.onlyCall()
		_, rank, _ := strings.Cut(got.header.Get("X-Warmpath-Worker"), "@")
		ids[got.header.Get("X-Smg-Routed-Worker-Id")] = true
		equal(t, "the rank that computed it", strconv.Itoa(call.Rank), rank)
		equal(t, "the header", fmt.Sprint(call.Request.Header[rankHeader]), "["+rank+"]")
		if route.path == "/generate" || strings.HasSuffix(route.path, "completions") {
			body = with(body, `"routed_dp_rank":`+rank+`,"data_parallel_rank":`+rank)
		}
		equal(t, "the body", call.Body, body)
	})
	equal(t, "ids", len(ids), 3)

	for _, body := range []string{`{}`, `[1]`, `{"text":`} {
		r.ask("/generate", body)
		equal(t, "a body with no place for members", r.onlyCall().Body, body)
	}
	r.ask(chatPath, hello.streamed()+" \n")
	call := r.onlyCall()
	equal(t, "both additions to a stream", jsonAt(call.Body, "stream_options", "include_usage")+jsonAt(call.Body, "routed_dp_rank"), fmt.Sprint("true", call.Rank))
}

func TestRanksAreOneWorkerUnlessRoutedTo(t *testing.T) {
	meanwhile(t)
	r := serve(t, router.Options{}, newWorkers(t, 1, workertest.Options{Ranks: 4, CapacityTokens: 1000})...)
	r.awaitListed(r.workers[0].URL)
	equal(t, "its capacity", r.view(r.workers[0]).CapacityTokens, 4000)
	r.ask(chatPath, hello.body(), rankHeader, "3")
	call := r.onlyCall()
	equal(t, "the client's rank and body", fmt.Sprint(call.Rank, call.Body), fmt.Sprint(3, hello.body()))
}

func TestAWorkersRanksDieFlushAndLeaveTogether(t *testing.T) {
	meanwhile(t)
	workers := newWorkers(t, 2, workertest.Options{Ranks: 8})
	r := serve(t, router.Options{RouteToRanks: true, DebugHeaders: true, Policy: "round_robin"}, workers...)
	workers[1].Override(workertest.Text(`{"loads":[{"dp_rank":1,"num_total_tokens":11},{"dp_rank":0,"num_total_tokens":10}]}`), "/v1/loads")
	loads := r.get("/get_loads").body
	equal(t, "three ranks' loads", jsonAt(loads, "workers", 8, "load")+jsonAt(loads, "workers", 9, "load")+jsonAt(loads, "workers", 10, "load"), "1011-1")

	workers[0].Kill()
	for range 16 {
		equal(t, "the worker", r.servedBy(r.ask(chatPath, newChat(prose(200)).body())), workers[1])
	}
	eventually(t, "only the other's ranks are healthy", func() bool { return r.metric("active_workers") == 8 })
	r.operate(http.MethodDelete, "/workers/"+r.fleet().Workers[5].ID, "").is(t, http.StatusAccepted)
	r.awaitListed(ranksOf(workers[1], 8)...)

	r.awaitOpen(0)
	equal(t, "tokens are indexed", r.metric("tree_size") >= 8*192, true)
	r.ask("/flush_cache", "")
	equal(t, "flushes, and the tokens indexed after", fmt.Sprint(workers[1].Asked("/flush_cache"), r.metric("tree_size")), "1 0")
}

func TestAWorkerThatChangesItsNumberOfRanksIsFollowed(t *testing.T) {
	meanwhile(t)
	worker, gate := newWorkers(t, 1, workertest.Options{Ranks: 4})[0], make(workertest.Gate)
	r := serve(t, router.Options{RouteToRanks: true, Policy: "round_robin"}, worker)
	r.script(heldAtFirstToken(gate))
	var streams []*stream
	for range 4 {
		streams = append(streams, r.open(chatPath, hello.streamed()).stream())
	}
	r.script(nil)
	for _, ranks := range []int{2, 3} {
		worker.Change(func(options *workertest.Options) { options.Ranks = ranks })
		r.reread()
		eventually(t, "the change is noticed", func() bool { return r.metric("active_workers") == float64(ranks) })
		r.spread(forModel("m"))
		used := make([]int, 4)
		for _, call := range r.calls() {
			used[call.Rank]++
		}
		equal(t, "calls on each rank", fmt.Sprint(used), map[int]string{2: "[3 3 0 0]", 3: "[2 2 2 0]"}[ranks])
		equal(t, "the load", r.load(), 4)
	}
	gate.Open()
	for _, stream := range streams {
		contains(t, "a stream", stream.finish().is(t, http.StatusOK).body, "[DONE]")
	}
	r.awaitListed(ranksOf(worker, 3)...)
}
