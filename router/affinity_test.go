package router_test

import (
	"fmt"
	"net/http"
	"slices"
	"strconv"
	"testing"

	"github.com/warmpath/warmpath/internal/lab/workertest"
	"github.com/warmpath/warmpath/policies"
	"github.com/warmpath/warmpath/router"
)

const (
	routingKeyHeader = "X-Smg-Routing-Key"
	targetHeader     = "X-Smg-Target-Worker"
)

func (got reply) worker() string { return got.header.Get("X-Warmpath-Worker") }

// workersFor sends unlike prompts with these headers, and lists the workers that served them.
func (r *rig) workersFor(headers ...string) (urls []string) {
	r.t.Helper()
	for i := range 6 {
		urls = append(urls, r.ask(chatPath, newChat(prose(100, i, headers)).body(), headers...).worker())
	}
	return slices.Compact(slices.Sorted(slices.Values(urls)))
}

func inSession(id string) string { return `{"text":"a","session_params":{"id":` + id + `}}` }

func TestASessionStaysOnItsWorkerAndRank(t *testing.T) {
	meanwhile(t)
	options := rotating
	options.RouteToRanks = true
	r := serve(t, options, newWorkers(t, 2, workertest.Options{Ranks: 2})...)
	for _, body := range []string{`{"capacity_of_str_len":100}`, `{"capacity_of_str_len":100,"session_id":"mine"}`} {
		opened := r.ask("/open_session", body)
		id := opened.body
		for range 3 {
			equal(t, "a turn's worker", r.ask("/generate", inSession(id)).worker(), opened.worker())
		}
		equal(t, "the close's worker", r.ask("/close_session", `{"session_id":`+id+`}`).worker(), opened.worker())
		equal(t, "it is forgotten", r.ask("/generate", inSession(id)).worker() != opened.worker(), true)
	}
}

func TestASessionIsNotContinuedOnAnotherWorker(t *testing.T) {
	meanwhile(t)
	r := serve(t, rotating, newModels(t, "a", "b", "b")...)
	opened := r.ask("/open_session", `{"model":"b"}`)
	home := r.servedBy(opened)
	equal(t, "the worker of a turn that names no model", r.servedBy(r.ask("/generate", inSession(opened.body))), home)
	r.forgetCalls()
	home.Kill()
	r.post("/generate", inSession(opened.body)).isError(t, http.StatusBadGateway, "worker_unreachable")
	contains(t, "the message", r.post("/generate", inSession(opened.body)).isError(t, http.StatusServiceUnavailable, "no_available_workers"), "session")
	equal(t, "calls on the other workers", len(r.calls()), 0)
}

func TestStickySessionsHoldUnderEveryPolicy(t *testing.T) {
	meanwhile(t)
	workers := newWorkers(t, 3, workertest.Options{})
	for _, policy := range policies.Names() {
		t.Run(policy, func(t *testing.T) {
			r := serve(t, router.Options{Policy: policy, StickySessions: true, DebugHeaders: true}, workers...)
			for _, key := range []string{"a", "b"} {
				equal(t, "a key's workers", len(r.workersFor(routingKeyHeader, key)), 1)
			}
		})
	}
}

func TestARoutingKeyMovesOnceWhenItsWorkerGoes(t *testing.T) {
	meanwhile(t)
	for name, options := range map[string]router.Options{
		"manual": {Policy: "manual"}, "consistent_hashing": {Policy: "consistent_hashing"}, "sticky": {Policy: "round_robin", StickySessions: true},
	} {
		for _, removed := range []bool{false, true} {
			t.Run(fmt.Sprint(name, " removed ", removed), func(t *testing.T) {
				options.DebugHeaders = true
				r := newRig(t, 3, options)
				home := r.servedBy(r.ask(chatPath, hello.body(), routingKeyHeader, "a"))
				equal(t, "its workers", fmt.Sprint(r.workersFor(routingKeyHeader, "a")), "["+home.URL+"]")
				if removed {
					r.removeWorker(home)
				} else {
					home.Kill()
				}
				if moved := r.workersFor(routingKeyHeader, "a"); len(moved) != 1 || moved[0] == home.URL {
					t.Errorf("the key went from %s to %v", home.URL, moved)
				}
			})
		}
	}
}

func TestTheFirstRoutingKeyHeaderThatIsPresentCounts(t *testing.T) {
	meanwhile(t)
	options := rotating
	equal(t, "a key's workers without sticky sessions", len(newRig(t, 3, options).workersFor(routingKeyHeader, "a")), 3)

	options.StickySessions, options.RoutingKeyHeaders = true, []string{"x-session-id", "X-USER"}
	r := newRig(t, 3, options)
	first, second := fmt.Sprint(r.workersFor("X-Session-Id", "a")), fmt.Sprint(r.workersFor("X-User", "b"))
	equal(t, "two keys have one worker", first == second, false)
	equal(t, "the workers with both headers", fmt.Sprint(r.workersFor("X-User", "b", "X-Session-Id", "a")), first)
	equal(t, "the workers with the second alone", fmt.Sprint(r.workersFor("X-User", "b")), second)
	equal(t, "workers with the default header", len(r.workersFor(routingKeyHeader, "a")), 3)
}

func TestConsistentHashingTellsClientsApartAndAgreesBetweenRouters(t *testing.T) {
	meanwhile(t)
	options, workers := router.Options{Policy: "consistent_hashing", DebugHeaders: true}, newWorkers(t, 3, workertest.Options{})
	first, second := serve(t, options, workers...), serve(t, options, workers[2], workers[0], workers[1])
	for _, name := range []string{routingKeyHeader, "Authorization", "X-Forwarded-For", "Cookie"} {
		found := first.workersFor(name, "a=1")
		equal(t, "workers for one "+name, len(found), 1)
		equal(t, "the other router's", fmt.Sprint(second.workersFor(name, "a=1")), fmt.Sprint(found))
	}
}

func TestATargetWorkerIsCountedAsListed(t *testing.T) {
	t.Parallel()
	// The first to be listed is the last to answer.
	workers := append(newWorkers(t, 1, workertest.Options{Ranks: 2, Down: true}), newWorkers(t, 1, workertest.Options{Ranks: 2})...)
	r := launch(t, router.Options{Policy: "consistent_hashing", RouteToRanks: true, DebugHeaders: true, Retry: noBackoff}, workers...)
	r.awaitStatus(workers[1], "healthy")
	r.post(chatPath, hello.body(), targetHeader, "0").isError(t, http.StatusServiceUnavailable, "no_available_workers")
	workers[0].Restart()
	r.awaitStatus(workers[0], "healthy")
	for position, view := range r.fleet().Workers {
		equal(t, "the target", r.ask(chatPath, hello.body(), targetHeader, strconv.Itoa(position), routingKeyHeader, "a").worker(), view.URL)
	}
	for _, bad := range []string{"4", "-1", "first"} {
		contains(t, "the message", r.post(chatPath, hello.body(), targetHeader, bad).isError(t, http.StatusServiceUnavailable, "no_available_workers"), "X-SMG-Target-Worker")
	}

	r.forgetCalls()
	workers[0].Script(queueFull)
	r.post(chatPath, hello.body(), targetHeader, "0").is(t, http.StatusServiceUnavailable)
	equal(t, "calls on the other worker", len(workers[1].Calls()), 0)
	r.removeWorker(workers[0])
	equal(t, "the first after a removal", r.ask(chatPath, hello.body(), targetHeader, "0").worker(), workers[1].URL+"@0")

	r.reload(func(options *router.Options) { options.Policy = "round_robin" })
	equal(t, "workers under another policy", len(r.workersFor(targetHeader, "0")), 2)
}

func TestASessionOutlastsItsWorkersAbsence(t *testing.T) {
	meanwhile(t)
	r := newRig(t, 2, rotating)
	opened := r.ask("/open_session", `{"capacity_of_str_len":100}`)
	keeper := r.servedBy(opened)
	r.removeWorker(keeper)
	r.addWorker(keeper)
	r.awaitStatus(keeper, "healthy")
	for range 3 {
		equal(t, "a turn's worker", r.ask("/generate", inSession(opened.body)).worker(), opened.worker())
	}
}
