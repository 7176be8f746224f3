package router_test

import (
	"fmt"
	"net/http"
	"slices"
	"sync"
	"testing"

	"github.com/warmpath/warmpath/internal/lab/workertest"
	"github.com/warmpath/warmpath/router"
)

// holdStreams opens cold streams one by one. They stay open until the test ends.
func (r *rig) holdStreams(count int, name string) {
	r.t.Helper()
	for i := range count {
		r.open(chatPath, newChat(prose(500, name, i)).streamed()).stream()
	}
}

func TestRoutersWithoutNATSSeeEachOtherInLoadReports(t *testing.T) {
	t.Parallel()
	const theirs = 12
	workers := newWorkers(t, 3, workertest.Options{ReportsLoad: true})
	busy, idle, mute := workers[0], workers[1], workers[2]
	mute.Override(http.NotFound, "/v1/loads")
	other, r := serve(t, router.Options{}, busy), serve(t, router.Options{Policy: "least_requests"}, workers...)
	r.ask(chatPath, hello.body())

	r.script(heldAtFirstToken(nil))
	other.holdStreams(theirs, "theirs")
	eventually(t, "the other router's requests show", func() bool { return r.view(busy).OthersLoad == theirs })
	equal(t, "the gauge", r.metric("worker_other_requests"), theirs)
	equal(t, "the first router's own requests, taken for others'", other.view(busy).OthersLoad, 0)

	// The worker without a report is taken to have the mean, which is 6.
	polls := idle.Asked("/v1/loads")
	eventually(t, "the reports are fresh", func() bool { return idle.Asked("/v1/loads") >= polls+2 })
	r.forgetCalls()
	r.holdStreams(14, "ours")
	if shares := r.shares(); shares[0] > 0 || shares[2] < 3 || shares[2] > 5 {
		t.Errorf("the workers got %v, want about 0, 10 and 4", shares)
	}
}

func TestEachRankHasItsOwnLoadReport(t *testing.T) {
	t.Parallel()
	workers := newWorkers(t, 1, workertest.Options{ReportsLoad: true, Ranks: 2})
	byRank, whole := serve(t, router.Options{RouteToRanks: true}, workers...), serve(t, router.Options{}, workers...)
	direct := serve(t, router.Options{}, workers...)
	byRank.ask(chatPath, hello.body())
	whole.ask(chatPath, hello.body())
	direct.script(heldAtFirstToken(nil))
	for _, rank := range []int{0, 1, 1, 1, 1} {
		direct.open(chatPath, hello.streamed(), fmt.Sprint("X-Data-Parallel-Rank: ", rank)).stream()
	}
	eventually(t, "each rank shows its own, and the server their sum", func() bool {
		ranks := byRank.fleet().Workers
		return ranks[0].OthersLoad == 1 && ranks[1].OthersLoad == 4 && whole.view(workers[0]).OthersLoad == 5
	})
}

func TestLoadIsPolledOnOneConnectionOnceThereIsTraffic(t *testing.T) {
	t.Parallel()
	unused, r := newRig(t, 1, router.Options{}), newRig(t, 1, router.Options{})
	var mu sync.Mutex
	var callers []string
	r.workers[0].Override(func(writer http.ResponseWriter, request *http.Request) {
		mu.Lock()
		defer mu.Unlock()
		callers = append(callers, request.RemoteAddr)
		// Requests that are not this router's hurry the polls.
		fmt.Fprintf(writer, `{"loads":[{"num_running_reqs":5,"num_total_tokens":%d}]}`, len(callers))
	}, "/v1/loads")
	r.ask(chatPath, hello.body())
	// At the slow pace this would take 20 s.
	within(t, patience/2, "ten polls have come", func() bool { return r.workers[0].Asked("/v1/loads") > 11 })
	mu.Lock()
	defer mu.Unlock()
	if connections := len(slices.Compact(callers)); connections > 3 {
		t.Errorf("the polls took %d connections", connections)
	}
	equal(t, "readings by a router without traffic", unused.workers[0].Asked("/v1/loads"), 1)
}

func TestALoadReportThatGoesBadShowsAtTheNextPoll(t *testing.T) {
	t.Parallel()
	r := newRig(t, 1, router.Options{})
	r.workers[0].Override(workertest.Text("<html>"), "/v1/loads")
	r.ask(chatPath, hello.body())
	within(t, patience*2/3, "the gauge is set", func() bool { return r.metric("worker_load_unreadable") == 1 })
	r.requireBlameless()
}
