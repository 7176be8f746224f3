package nats_test

import (
	"net/http"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/nats-io/nats-server/v2/server"

	"github.com/warmpath/warmpath/internal/lab/workertest"
	"github.com/warmpath/warmpath/router"

	rt "github.com/warmpath/warmpath/internal/lab/routertest"
)

// keepBusy has a client stream requests to each router, one after another, all
// of which must succeed. It returns a way to wait for more of them, and one to stop.
func keepBusy(t *testing.T, routers ...*rt.Rig) (awaitMore, stop func()) {
	var clients sync.WaitGroup
	var stopping atomic.Bool
	var served atomic.Int64
	for _, r := range routers {
		clients.Go(func() {
			for i := 0; !stopping.Load(); i++ {
				got := r.Post(rt.ChatPath, rt.NewChat(rt.Prose(100, "busy", i%8)).Streamed())
				if got.Status != http.StatusOK || !strings.Contains(got.Body, "[DONE]") {
					t.Errorf("a request failed: %d %s", got.Status, got.Body)
				}
				served.Add(1)
				time.Sleep(10 * time.Millisecond)
			}
		})
	}
	stop = func() {
		stopping.Store(true)
		clients.Wait()
	}
	t.Cleanup(stop)
	return func() {
		goal := served.Load() + 10
		rt.Eventually(t, "more requests are served", func() bool { return served.Load() >= goal })
	}, stop
}

// plant sends new prompts, and returns them with the worker of each.
func plant(r *rt.Rig, name string) map[string]*workertest.Worker {
	homes := make(map[string]*workertest.Worker)
	for i := range 12 {
		body := rt.NewChat(rt.Prose(400, name, i)).Body()
		homes[body] = r.ServedBy(r.Ask(rt.ChatPath, body))
	}
	return homes
}

func requireToKnow(r *rt.Rig, homes map[string]*workertest.Worker) {
	r.T.Helper()
	for body, home := range homes {
		if got := r.Ask(rt.ChatPath, body); r.ServedBy(got) != home || got.MatchedTokens() < 384 {
			r.T.Errorf("a prompt went to %s with a match of %d, not to %s", r.ServedBy(got).URL, got.MatchedTokens(), home.URL)
		}
	}
}

func TestARestartedReplicaGetsTheIndexUnderLoad(t *testing.T) {
	rt.Meanwhile(t)
	// Indexes and placements are all longer than this.
	bus := Start(t, func(o *server.Options) { o.MaxPayload = 100 })
	workers, options := rt.NewWorkers(t, 3, workertest.Options{}), joinedTo(bus, rt.Debugged)
	replicas := serveReplicas(t, 2, options, workers)
	homes := plant(replicas[1], "before")
	awaitMore, stop := keepBusy(t, replicas[0])
	stopEarly(replicas[1])
	awaitMore()

	// The new router finds the last worker later than the others.
	restarted := rt.Serve(t, options, workers[:2]...)
	awaitIndexOf(restarted, workers[:2]...)
	restarted.Workers = workers
	restarted.Reload(func(o *router.Options) { o.WorkerURLs = append(o.WorkerURLs, workers[2].URL) })
	awaitIndexOf(restarted, workers[2])
	rt.Equal(t, "indexes are counted", restarted.Metric("replica_indexes_fetched_total") >= 2, true)
	stop()
	requireToKnow(restarted, homes)
}

func TestLosingNATSLosesNoRequestAndLeaksNoLoad(t *testing.T) {
	t.Parallel()
	bus, workers := Start(t), rt.NewWorkers(t, 2, workertest.Options{})
	replicas := serveReplicas(t, 2, joinedTo(bus, rt.Debugged), workers)
	gate := make(workertest.Gate)
	replicas[0].Script(rt.HeldAtFirstToken(gate))
	held := replicas[0].Open(rt.ChatPath, rt.Hello.Streamed()).Stream()
	awaitOthersLoad(replicas[1], 1)
	replicas[0].Script((*workertest.Call).Answer)

	awaitMore, stop := keepBusy(t, replicas...)
	awaitMore()
	bus.Freeze()
	awaitMore()
	bus.Stop()
	bus.Thaw()
	awaitMore()
	gate.Open()
	held.Finish().Is(t, http.StatusOK)
	homes := plant(replicas[0], "during the outage")
	stop()
	for _, r := range replicas {
		rt.Eventually(t, "the router is alone", func() bool { return r.Metric("replica_peers") == 0 })
		awaitOthersLoad(r, 0)
		rt.Equal(t, "warnings", strings.Count(r.Log.String(), "no connection to NATS"), 1)
	}

	replicas[1].Log.Reset()
	awaitMore, stop = keepBusy(t, replicas...)
	bus.Restart()
	awaitMeeting(replicas...)
	awaitMore()
	stop()
	awaitIndexOf(replicas[1], workers...)
	requireToKnow(replicas[1], homes)
	for _, r := range replicas {
		awaitOthersLoad(r, 0)
		r.RequireBlameless()
	}
}

func TestAReplicaThatWasCutOffCatchesUpAndIsCaughtUpWith(t *testing.T) {
	t.Parallel()
	bus, workers := Start(t), rt.NewWorkers(t, 2, workertest.Options{})
	link, options := bus.NewLink(), joinedTo(bus, rt.Debugged)
	joined := serveReplicas(t, 2, options, workers)
	options.Replicas.NATSURLs = []string{link.URL}
	cutOff := rt.Serve(t, options, workers...)
	all := append(slices.Clone(joined), cutOff)
	awaitMeeting(all...)
	awaitIndexOf(cutOff, workers...)

	link.Freeze()
	rt.Eventually(t, "the link is given up", func() bool { return cutOff.Metric("nats_connected") == 0 })
	awaitMeeting(joined...)
	theirs, its := plant(joined[0], "theirs"), plant(cutOff, "its")
	link.Thaw()
	for _, r := range all {
		// A second fetch waits until 30 s after the first.
		rt.Within(t, 2*rt.Patience, "both sides' prompts are known", func() bool { return indexedTokens(r) >= 400*(len(theirs)+len(its)) })
	}
	requireToKnow(cutOff, theirs)
	requireToKnow(joined[1], its)
}

func TestOthersLoadFollowsAWorkerToItsModelsPool(t *testing.T) {
	rt.Meanwhile(t)
	bus, gate := Start(t), make(workertest.Gate)
	busy, other := workertest.Start(t, workertest.Options{}), workertest.Start(t, workertest.Options{Model: "other"})
	first := rt.Serve(t, joinedTo(bus, rt.Debugged), busy)
	first.Script(rt.HeldAtFirstToken(gate))
	held := first.Open(rt.ChatPath, rt.Hello.Streamed()).Stream()

	// Until the worker names its model, the new router has it in the other's pool.
	busy.Override(workertest.Status(http.StatusServiceUnavailable), "/server_info", "/model_info", "/v1/models")
	late := rt.Launch(t, joinedTo(bus, rt.Debugged), other, busy)
	late.AwaitStatus(other, "healthy")
	awaitOthersLoad(late, 1)
	busy.Override(nil, "/server_info", "/model_info", "/v1/models")
	late.AwaitStatus(busy, "healthy")
	awaitOthersLoad(late, 1)
	gate.Open()
	held.Finish().Is(t, http.StatusOK)
	awaitOthersLoad(late, 0)
}

func TestAnIndexFromAPeerThatWasCutOffTooPushesNothingOut(t *testing.T) {
	t.Parallel()
	// There is room for one router's prompts, and half of the other's.
	bus, workers := Start(t), rt.NewWorkers(t, 1, workertest.Options{CapacityTokens: 8000})
	replicas := serveReplicas(t, 2, joinedTo(bus, rt.Debugged), workers)
	awaitIndexOf(replicas[1], workers...)
	bus.Stop()
	plant(replicas[0], "earlier")
	homes := plant(replicas[1], "later")
	rt.Eventually(t, "the news of them is given up", func() bool { return replicas[0].Metric("replica_peers")+replicas[1].Metric("replica_peers") == 0 })
	replicas[1].Log.Reset()
	bus.Restart()
	awaitIndexOf(replicas[1], workers...)
	requireToKnow(replicas[1], homes)
}
