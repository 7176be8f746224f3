package router_test

import (
	"fmt"
	"net/http"
	"strconv"
	"strings"
	"testing"

	"github.com/warmpath/warmpath/internal/lab/workertest"
	"github.com/warmpath/warmpath/router"

	rt "github.com/warmpath/warmpath/internal/lab/routertest"
)

const rankHeader = "X-Data-Parallel-Rank"

func ranksOf(worker *workertest.Worker, count int) (urls []string) {
	for rank := range count {
		urls = append(urls, fmt.Sprint(worker.URL, "@", rank))
	}
	return urls
}

func TestEachRankIsItsOwnCache(t *testing.T) {
	rt.Meanwhile(t)
	worker := rt.NewWorkers(t, 1, workertest.Options{Ranks: 4, CapacityTokens: 50_000})[0]
	r := rt.Serve(t, router.Options{RouteToRanks: true, DebugHeaders: true}, worker)
	r.AwaitListed(ranksOf(worker, 4)...)
	rt.Equal(t, "a rank's capacity", r.View(worker).CapacityTokens, 50_000)

	var bodies []string
	for i := range 8 {
		bodies = append(bodies, rt.NewChat(rt.Prose(2000, i)).Body())
	}
	burst(r, bodies)
	rankOf, used := map[string]int{}, map[int]int{}
	for _, call := range r.Calls() {
		rankOf[call.Body] = call.Rank
		used[call.Rank]++
	}
	rt.Equal(t, "chats on each rank", fmt.Sprint(used), "map[0:2 1:2 2:2 3:2]")
	r.ForgetCalls()
	for i := range bodies {
		got, call := r.Ask(rt.ChatPath, rt.NewChat(rt.Prose(2000, i)).Then("And then?").Streamed()), r.OnlyCall()
		rt.Equal(t, "the next turn's rank", call.Rank, rankOf[rt.With(bodies[i], fmt.Sprintf(`"routed_dp_rank":%d,"data_parallel_rank":%[1]d`, call.Rank))])
		rt.Equal(t, "it was predicted to hit, and did", min(got.MatchedTokens(), call.Usage().CachedTokens) > 1900, true)
	}
}

func TestNoRankIsCreditedOnARouteThatIgnoresIt(t *testing.T) {
	rt.Meanwhile(t)
	r := rt.Serve(t, router.Options{RouteToRanks: true, DebugHeaders: true}, rt.NewWorkers(t, 1, workertest.Options{Ranks: 3})...)
	for _, route := range rt.AllRoutes[:4] {
		for range 2 {
			rt.Equal(t, "the prediction on "+route.Path, r.Ask(route.Path, route.Body(rt.Prose(1000), false)).MatchedTokens(), 0)
		}
	}
	rt.Equal(t, "the prediction for a completion", r.Ask("/v1/completions", `{"prompt":"`+rt.Prose(1000)+`"}`).MatchedTokens(), 0)
	r.RequireBlameless()
}

func TestTheRankIsNamedInPlaceOfTheClients(t *testing.T) {
	rt.Meanwhile(t)
	r := rt.Serve(t, router.Options{RouteToRanks: true, DebugHeaders: true, Policy: "round_robin"}, rt.NewWorkers(t, 1, workertest.Options{Ranks: 3})...)
	ids := map[string]bool{}
	rt.EachMode(t, rt.StreamingRoutes, func(t *testing.T, route rt.Route, stream bool) {
		body := rt.With(route.Body("a", stream), `"routed_dp_rank":9`)
		got, call := r.Ask(route.Path, body, rankHeader, "9"), r.OnlyCall()
		_, rank, _ := strings.Cut(got.Header.Get("X-Warmpath-Worker"), "@")
		ids[got.Header.Get("X-Smg-Routed-Worker-Id")] = true
		rt.Equal(t, "the rank that computed it", strconv.Itoa(call.Rank), rank)
		rt.Equal(t, "the header", fmt.Sprint(call.Request.Header[rankHeader]), "["+rank+"]")
		if route.Path == "/generate" || strings.HasSuffix(route.Path, "completions") {
			body = rt.With(body, `"routed_dp_rank":`+rank+`,"data_parallel_rank":`+rank)
		}
		rt.Equal(t, "the body", call.Body, body)
	})
	rt.Equal(t, "ids", len(ids), 3)

	for _, body := range []string{`{}`, `[1]`, `{"text":`} {
		r.Ask("/generate", body)
		rt.Equal(t, "a body with no place for members", r.OnlyCall().Body, body)
	}
	r.Ask(rt.ChatPath, rt.Hello.Streamed()+" \n")
	call := r.OnlyCall()
	rt.Equal(t, "both additions to a stream", rt.JSONAt(call.Body, "stream_options", "include_usage")+rt.JSONAt(call.Body, "routed_dp_rank"), fmt.Sprint("true", call.Rank))
}

func TestRanksAreOneWorkerUnlessRoutedTo(t *testing.T) {
	rt.Meanwhile(t)
	r := rt.Serve(t, router.Options{}, rt.NewWorkers(t, 1, workertest.Options{Ranks: 4, CapacityTokens: 1000})...)
	r.AwaitListed(r.Workers[0].URL)
	rt.Equal(t, "its capacity", r.View(r.Workers[0]).CapacityTokens, 4000)
	r.Ask(rt.ChatPath, rt.Hello.Body(), rankHeader, "3")
	call := r.OnlyCall()
	rt.Equal(t, "the client's rank and body", fmt.Sprint(call.Rank, call.Body), fmt.Sprint(3, rt.Hello.Body()))
}

func TestAWorkersRanksDieFlushAndLeaveTogether(t *testing.T) {
	rt.Meanwhile(t)
	workers := rt.NewWorkers(t, 2, workertest.Options{Ranks: 8})
	r := rt.Serve(t, router.Options{RouteToRanks: true, DebugHeaders: true, Policy: "round_robin"}, workers...)
	workers[1].Override(workertest.Text(`{"loads":[{"dp_rank":1,"num_total_tokens":11},{"dp_rank":0,"num_total_tokens":10}]}`), "/v1/loads")
	loads := r.Get("/get_loads").Body
	rt.Equal(t, "three ranks' loads", rt.JSONAt(loads, "workers", 8, "load")+rt.JSONAt(loads, "workers", 9, "load")+rt.JSONAt(loads, "workers", 10, "load"), "1011-1")

	workers[0].Kill()
	for range 16 {
		rt.Equal(t, "the worker", r.ServedBy(r.Ask(rt.ChatPath, rt.NewChat(rt.Prose(200)).Body())), workers[1])
	}
	rt.Eventually(t, "only the other's ranks are healthy", func() bool { return r.Metric("active_workers") == 8 })
	r.Operate(http.MethodDelete, "/workers/"+r.Fleet().Workers[5].ID, "").Is(t, http.StatusAccepted)
	r.AwaitListed(ranksOf(workers[1], 8)...)

	r.AwaitOpen(0)
	rt.Equal(t, "tokens are indexed", r.Metric("tree_size") >= 8*192, true)
	r.Ask("/flush_cache", "")
	rt.Equal(t, "flushes, and the tokens indexed after", fmt.Sprint(workers[1].Asked("/flush_cache"), r.Metric("tree_size")), "1 0")
}
