package router_test

import (
	"fmt"
	"net/http"
	"slices"
	"sync"
	"testing"

	"github.com/warmpath/warmpath/internal/lab/workertest"
	"github.com/warmpath/warmpath/router"

	rt "github.com/warmpath/warmpath/internal/lab/routertest"
)

// holdStreams opens cold streams one by one. They stay open until the test ends.
func holdStreams(r *rt.Rig, count int, name string) {
	r.T.Helper()
	for i := range count {
		r.Open(rt.ChatPath, rt.NewChat(rt.Prose(500, name, i)).Streamed()).Stream()
	}
}

func TestRoutersWithoutNATSSeeEachOtherInLoadReports(t *testing.T) {
	t.Parallel()
	const theirs = 12
	workers := rt.NewWorkers(t, 3, workertest.Options{ReportsLoad: true})
	busy, idle, mute := workers[0], workers[1], workers[2]
	mute.Override(http.NotFound, "/v1/loads")
	other, r := rt.Serve(t, router.Options{}, busy), rt.Serve(t, router.Options{Policy: "least_requests"}, workers...)
	r.Ask(rt.ChatPath, rt.Hello.Body())

	r.Script(rt.HeldAtFirstToken(nil))
	holdStreams(other, theirs, "theirs")
	rt.Eventually(t, "the other router's requests show", func() bool { return r.View(busy).OthersLoad == theirs })
	rt.Equal(t, "the gauge", r.Metric("worker_other_requests"), theirs)
	rt.Equal(t, "the first router's own requests, taken for others'", other.View(busy).OthersLoad, 0)

	// The worker without a report is taken to have the mean, which is 6.
	polls := idle.Asked("/v1/loads")
	rt.Eventually(t, "the reports are fresh", func() bool { return idle.Asked("/v1/loads") >= polls+2 })
	r.ForgetCalls()
	holdStreams(r, 14, "ours")
	if shares := r.Shares(); shares[0] > 0 || shares[2] < 3 || shares[2] > 5 {
		t.Errorf("the workers got %v, want about 0, 10 and 4", shares)
	}
}

func TestEachRankHasItsOwnLoadReport(t *testing.T) {
	t.Parallel()
	workers := rt.NewWorkers(t, 1, workertest.Options{ReportsLoad: true, Ranks: 2})
	byRank, whole := rt.Serve(t, router.Options{RouteToRanks: true}, workers...), rt.Serve(t, router.Options{}, workers...)
	direct := rt.Serve(t, router.Options{}, workers...)
	byRank.Ask(rt.ChatPath, rt.Hello.Body())
	whole.Ask(rt.ChatPath, rt.Hello.Body())
	direct.Script(rt.HeldAtFirstToken(nil))
	for _, rank := range []int{0, 1, 1, 1, 1} {
		direct.Open(rt.ChatPath, rt.Hello.Streamed(), fmt.Sprint("X-Data-Parallel-Rank: ", rank)).Stream()
	}
	rt.Eventually(t, "each rank shows its own, and the server their sum", func() bool {
		ranks := byRank.Fleet().Workers
		return ranks[0].OthersLoad == 1 && ranks[1].OthersLoad == 4 && whole.View(workers[0]).OthersLoad == 5
	})
}

func TestLoadIsPolledOnOneConnectionOnceThereIsTraffic(t *testing.T) {
	t.Parallel()
	unused, r := rt.New(t, 1, router.Options{}), rt.New(t, 1, router.Options{})
	var mu sync.Mutex
	var callers []string
	r.Workers[0].Override(func(writer http.ResponseWriter, request *http.Request) {
		mu.Lock()
		defer mu.Unlock()
		callers = append(callers, request.RemoteAddr)
		// Requests that are not this router's hurry the polls.
		fmt.Fprintf(writer, `{"loads":[{"num_running_reqs":5,"num_total_tokens":%d}]}`, len(callers))
	}, "/v1/loads")
	r.Ask(rt.ChatPath, rt.Hello.Body())
	// At the slow pace this would take 20 s.
	rt.Within(t, rt.Patience/2, "ten polls have come", func() bool { return r.Workers[0].Asked("/v1/loads") > 11 })
	mu.Lock()
	defer mu.Unlock()
	if connections := len(slices.Compact(callers)); connections > 3 {
		t.Errorf("the polls took %d connections", connections)
	}
	rt.Equal(t, "readings by a router without traffic", unused.Workers[0].Asked("/v1/loads"), 1)
}

func TestALoadReportThatGoesBadShowsAtTheNextPoll(t *testing.T) {
	t.Parallel()
	r := rt.New(t, 1, router.Options{})
	r.Workers[0].Override(workertest.Text("<html>"), "/v1/loads")
	r.Ask(rt.ChatPath, rt.Hello.Body())
	rt.Within(t, rt.Patience*2/3, "the gauge is set", func() bool { return r.Metric("worker_load_unreadable") == 1 })
	r.RequireBlameless()
}
