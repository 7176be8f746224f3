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

	rt "github.com/warmpath/warmpath/internal/lab/routertest"
)

const targetHeader = "X-Smg-Target-Worker"

func worker(got rt.Reply) string { return got.Header.Get("X-Warmpath-Worker") }

// workersFor sends unlike prompts with these headers, and lists the workers that served them.
func workersFor(r *rt.Rig, headers ...string) (urls []string) {
	r.T.Helper()
	for i := range 6 {
		urls = append(urls, worker(r.Ask(rt.ChatPath, rt.NewChat(rt.Prose(100, i, headers)).Body(), headers...)))
	}
	return slices.Compact(slices.Sorted(slices.Values(urls)))
}

func inSession(id string) string { return `{"text":"a","session_params":{"id":` + id + `}}` }

func TestASessionStaysOnItsWorkerAndRank(t *testing.T) {
	rt.Meanwhile(t)
	options := rt.Rotating
	options.RouteToRanks = true
	r := rt.Serve(t, options, rt.NewWorkers(t, 2, workertest.Options{Ranks: 2})...)
	for _, body := range []string{`{"capacity_of_str_len":100}`, `{"capacity_of_str_len":100,"session_id":"mine"}`} {
		opened := r.Ask("/open_session", body)
		id := opened.Body
		for range 3 {
			rt.Equal(t, "a turn's worker", worker(r.Ask("/generate", inSession(id))), worker(opened))
		}
		rt.Equal(t, "the close's worker", worker(r.Ask("/close_session", `{"session_id":`+id+`}`)), worker(opened))
		rt.Equal(t, "it is forgotten", worker(r.Ask("/generate", inSession(id))) != worker(opened), true)
	}
}

func TestASessionIsNotContinuedOnAnotherWorker(t *testing.T) {
	rt.Meanwhile(t)
	r := rt.Serve(t, rt.Rotating, newModels(t, "a", "b", "b")...)
	opened := r.Ask("/open_session", `{"model":"b"}`)
	home := r.ServedBy(opened)
	rt.Equal(t, "the worker of a turn that names no model", r.ServedBy(r.Ask("/generate", inSession(opened.Body))), home)
	r.ForgetCalls()
	home.Kill()
	r.Post("/generate", inSession(opened.Body)).IsError(t, http.StatusBadGateway, "worker_unreachable")
	rt.Contains(t, "the message", r.Post("/generate", inSession(opened.Body)).IsError(t, http.StatusServiceUnavailable, "no_available_workers"), "session")
	rt.Equal(t, "calls on the other workers", len(r.Calls()), 0)
}

func TestStickySessionsHoldUnderEveryPolicy(t *testing.T) {
	rt.Meanwhile(t)
	workers := rt.NewWorkers(t, 3, workertest.Options{})
	for _, policy := range policies.Names() {
		t.Run(policy, func(t *testing.T) {
			r := rt.Serve(t, router.Options{Policy: policy, StickySessions: true, DebugHeaders: true}, workers...)
			for _, key := range []string{"a", "b"} {
				rt.Equal(t, "a key's workers", len(workersFor(r, rt.RoutingKeyHeader, key)), 1)
			}
		})
	}
}

func TestARoutingKeyMovesOnceWhenItsWorkerGoes(t *testing.T) {
	rt.Meanwhile(t)
	for name, options := range map[string]router.Options{
		"manual": {Policy: "manual"}, "consistent_hashing": {Policy: "consistent_hashing"}, "sticky": {Policy: "round_robin", StickySessions: true},
	} {
		for _, removed := range []bool{false, true} {
			t.Run(fmt.Sprint(name, " removed ", removed), func(t *testing.T) {
				options.DebugHeaders = true
				r := rt.New(t, 3, options)
				home := r.ServedBy(r.Ask(rt.ChatPath, rt.Hello.Body(), rt.RoutingKeyHeader, "a"))
				rt.Equal(t, "its workers", fmt.Sprint(workersFor(r, rt.RoutingKeyHeader, "a")), "["+home.URL+"]")
				if removed {
					r.RemoveWorker(home)
				} else {
					home.Kill()
				}
				if moved := workersFor(r, rt.RoutingKeyHeader, "a"); len(moved) != 1 || moved[0] == home.URL {
					t.Errorf("the key went from %s to %v", home.URL, moved)
				}
			})
		}
	}
}

func TestTheFirstRoutingKeyHeaderThatIsPresentCounts(t *testing.T) {
	rt.Meanwhile(t)
	options := rt.Rotating
	rt.Equal(t, "a key's workers without sticky sessions", len(workersFor(rt.New(t, 3, options), rt.RoutingKeyHeader, "a")), 3)

	options.StickySessions, options.RoutingKeyHeaders = true, []string{"x-session-id", "X-USER"}
	r := rt.New(t, 3, options)
	first, second := fmt.Sprint(workersFor(r, "X-Session-Id", "a")), fmt.Sprint(workersFor(r, "X-User", "b"))
	rt.Equal(t, "two keys have one worker", first == second, false)
	rt.Equal(t, "the workers with both headers", fmt.Sprint(workersFor(r, "X-User", "b", "X-Session-Id", "a")), first)
	rt.Equal(t, "the workers with the second alone", fmt.Sprint(workersFor(r, "X-User", "b")), second)
	rt.Equal(t, "workers with the default header", len(workersFor(r, rt.RoutingKeyHeader, "a")), 3)
}

func TestConsistentHashingTellsClientsApartAndAgreesBetweenRouters(t *testing.T) {
	rt.Meanwhile(t)
	options, workers := router.Options{Policy: "consistent_hashing", DebugHeaders: true}, rt.NewWorkers(t, 3, workertest.Options{})
	first, second := rt.Serve(t, options, workers...), rt.Serve(t, options, workers[2], workers[0], workers[1])
	for _, name := range []string{rt.RoutingKeyHeader, "Authorization", "X-Forwarded-For", "Cookie"} {
		found := workersFor(first, name, "a=1")
		rt.Equal(t, "workers for one "+name, len(found), 1)
		rt.Equal(t, "the other router's", fmt.Sprint(workersFor(second, name, "a=1")), fmt.Sprint(found))
	}
}

func TestATargetWorkerIsCountedAsListed(t *testing.T) {
	t.Parallel()
	// The first to be listed is the last to answer.
	workers := append(rt.NewWorkers(t, 1, workertest.Options{Ranks: 2, Down: true}), rt.NewWorkers(t, 1, workertest.Options{Ranks: 2})...)
	r := rt.Launch(t, router.Options{Policy: "consistent_hashing", RouteToRanks: true, DebugHeaders: true, Retry: rt.NoBackoff}, workers...)
	r.AwaitStatus(workers[1], "healthy")
	r.Post(rt.ChatPath, rt.Hello.Body(), targetHeader, "0").IsError(t, http.StatusServiceUnavailable, "no_available_workers")
	workers[0].Restart()
	r.AwaitStatus(workers[0], "healthy")
	for position, view := range r.Fleet().Workers {
		rt.Equal(t, "the target", worker(r.Ask(rt.ChatPath, rt.Hello.Body(), targetHeader, strconv.Itoa(position), rt.RoutingKeyHeader, "a")), view.URL)
	}
	for _, bad := range []string{"4", "-1", "first"} {
		rt.Contains(t, "the message", r.Post(rt.ChatPath, rt.Hello.Body(), targetHeader, bad).IsError(t, http.StatusServiceUnavailable, "no_available_workers"), "X-SMG-Target-Worker")
	}

	r.ForgetCalls()
	workers[0].Script(rt.QueueFull)
	r.Post(rt.ChatPath, rt.Hello.Body(), targetHeader, "0").Is(t, http.StatusServiceUnavailable)
	rt.Equal(t, "calls on the other worker", len(workers[1].Calls()), 0)
	r.RemoveWorker(workers[0])
	rt.Equal(t, "the first after a removal", worker(r.Ask(rt.ChatPath, rt.Hello.Body(), targetHeader, "0")), workers[1].URL+"@0")

	r.Reload(func(options *router.Options) { options.Policy = "round_robin" })
	rt.Equal(t, "workers under another policy", len(workersFor(r, targetHeader, "0")), 2)
}

func TestASessionOutlastsItsWorkersAbsence(t *testing.T) {
	rt.Meanwhile(t)
	r := rt.New(t, 2, rt.Rotating)
	opened := r.Ask("/open_session", `{"capacity_of_str_len":100}`)
	keeper := r.ServedBy(opened)
	r.RemoveWorker(keeper)
	r.AddWorker(keeper)
	r.AwaitStatus(keeper, "healthy")
	for range 3 {
		rt.Equal(t, "a turn's worker", worker(r.Ask("/generate", inSession(opened.Body))), worker(opened))
	}
}

func TestASessionIDKeepsItsWorkerWhileThatCanServe(t *testing.T) {
	rt.Meanwhile(t)
	r := rt.New(t, 3, rt.Rotating)
	turn := func(id string) *workertest.Worker {
		return r.ServedBy(r.Ask(rt.ChatPath, rt.With(rt.Hello.Body(), `"session_id":"`+id+`"`)))
	}
	closings := func(id string) string {
		r.ForgetCalls()
		r.Ask("/close_session", `{"session_id":"`+id+`"}`)
		return fmt.Sprint(len(r.Calls()))
	}
	home := turn("a")
	for range 3 {
		rt.Equal(t, "a turn's worker", turn("a"), home)
	}
	rt.Equal(t, "workers told of its end", closings("a"), "1")
	rt.Equal(t, "calls on its own", len(home.Calls()), 1)

	home = turn("b")
	home.Script(rt.QueueFull)
	moved := turn("b")
	home.Script(nil)
	rt.Equal(t, "it has left a full worker for good", moved != home && turn("b") == moved, true)
	rt.Equal(t, "workers told of the end of one that has moved", closings("b"), "3")
}

func TestOneSessionIDMayBeUsedWithTwoModels(t *testing.T) {
	rt.Meanwhile(t)
	r := rt.Serve(t, router.Options{DebugHeaders: true}, newModels(t, "a", "b")...)
	for i, model := range []string{"a", "b"} {
		rt.Equal(t, "the worker", r.ServedBy(r.Ask("/v1/completions", rt.With(forModel(model), `"session_id":"s"`))), r.Workers[i])
	}
}

func TestASessionThatHasMovedIsClosedInAFleetOfSeveralModelsAndEngines(t *testing.T) {
	rt.Meanwhile(t)
	workers := newModels(t, "a", "b", "c")
	workers[2].PoseAsVLLM()
	workers[2].Override(http.NotFound, "/close_session")
	r := rt.Serve(t, router.Options{}, workers...)
	for _, model := range []string{"a", "b"} {
		r.Ask("/v1/completions", rt.With(forModel(model), `"session_id":"s"`))
	}
	r.ForgetCalls()
	r.Ask("/close_session", `{"session_id":"s"}`)
	rt.Equal(t, "the workers that were told", fmt.Sprint(r.Shares()), "[1 1 0]")
}
