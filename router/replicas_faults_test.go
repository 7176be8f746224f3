package router_test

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
	"github.com/warmpath/warmpath/internal/replica/natstest"
	"github.com/warmpath/warmpath/router"
)

// keepBusy has a client stream requests to each router, one after another, all
// of which must succeed. It returns a way to wait for more of them, and one to stop.
func keepBusy(t *testing.T, routers ...*rig) (awaitMore, stop func()) {
	var clients sync.WaitGroup
	var stopping atomic.Bool
	var served atomic.Int64
	for _, r := range routers {
		clients.Go(func() {
			for i := 0; !stopping.Load(); i++ {
				got := r.post(chatPath, newChat(prose(100, "busy", i%8)).streamed())
				if got.status != http.StatusOK || !strings.Contains(got.body, "[DONE]") {
					t.Errorf("a request failed: %d %s", got.status, got.body)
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
		eventually(t, "more requests are served", func() bool { return served.Load() >= goal })
	}, stop
}

// plant sends new prompts, and returns them with the worker of each.
func (r *rig) plant(name string) map[string]*workertest.Worker {
	homes := make(map[string]*workertest.Worker)
	for i := range 12 {
		body := newChat(prose(400, name, i)).body()
		homes[body] = r.servedBy(r.ask(chatPath, body))
	}
	return homes
}

func (r *rig) requireToKnow(homes map[string]*workertest.Worker) {
	r.t.Helper()
	for body, home := range homes {
		if got := r.ask(chatPath, body); r.servedBy(got) != home || got.matchedTokens() < 384 {
			r.t.Errorf("a prompt went to %s with a match of %d, not to %s", r.servedBy(got).URL, got.matchedTokens(), home.URL)
		}
	}
}

func TestARestartedReplicaGetsTheIndexUnderLoad(t *testing.T) {
	meanwhile(t)
	// Indexes and placements are all longer than this.
	bus := natstest.Start(t, func(o *server.Options) { o.MaxPayload = 100 })
	workers, options := newWorkers(t, 3, workertest.Options{}), joinedTo(bus, debugged)
	replicas := serveReplicas(t, 2, options, workers)
	homes := replicas[1].plant("before")
	awaitMore, stop := keepBusy(t, replicas[0])
	replicas[1].stopEarly()
	awaitMore()

	// The new router finds the last worker later than the others.
	restarted := serve(t, options, workers[:2]...)
	restarted.awaitIndexOf(workers[:2]...)
	restarted.workers = workers
	restarted.reload(func(o *router.Options) { o.WorkerURLs = append(o.WorkerURLs, workers[2].URL) })
	restarted.awaitIndexOf(workers[2])
	equal(t, "indexes are counted", restarted.metric("replica_indexes_fetched_total") >= 2, true)
	stop()
	restarted.requireToKnow(homes)
}

func TestLosingNATSLosesNoRequestAndLeaksNoLoad(t *testing.T) {
	t.Parallel()
	bus, workers := natstest.Start(t), newWorkers(t, 2, workertest.Options{})
	replicas := serveReplicas(t, 2, joinedTo(bus, debugged), workers)
	gate := make(workertest.Gate)
	replicas[0].script(heldAtFirstToken(gate))
	held := replicas[0].open(chatPath, hello.streamed()).stream()
	replicas[1].awaitOthersLoad(1)
	replicas[0].script((*workertest.Call).Answer)

	awaitMore, stop := keepBusy(t, replicas...)
	awaitMore()
	bus.Freeze()
	awaitMore()
	bus.Stop()
	bus.Thaw()
	awaitMore()
	gate.Open()
	held.finish().is(t, http.StatusOK)
	homes := replicas[0].plant("during the outage")
	stop()
	for _, r := range replicas {
		eventually(t, "the router is alone", func() bool { return r.metric("replica_peers") == 0 })
		r.awaitOthersLoad(0)
		equal(t, "warnings", strings.Count(r.log.String(), "no connection to NATS"), 1)
	}

	replicas[1].log.reset()
	awaitMore, stop = keepBusy(t, replicas...)
	bus.Restart()
	awaitMeeting(replicas...)
	awaitMore()
	stop()
	replicas[1].awaitIndexOf(workers...)
	replicas[1].requireToKnow(homes)
	for _, r := range replicas {
		r.awaitOthersLoad(0)
		r.requireBlameless()
	}
}

func TestAReplicaThatWasCutOffCatchesUpAndIsCaughtUpWith(t *testing.T) {
	t.Parallel()
	bus, workers := natstest.Start(t), newWorkers(t, 2, workertest.Options{})
	link, options := bus.NewLink(), joinedTo(bus, debugged)
	joined := serveReplicas(t, 2, options, workers)
	options.Replicas.NATSURLs = []string{link.URL}
	cutOff := serve(t, options, workers...)
	all := append(slices.Clone(joined), cutOff)
	awaitMeeting(all...)
	cutOff.awaitIndexOf(workers...)

	link.Freeze()
	eventually(t, "the link is given up", func() bool { return cutOff.metric("nats_connected") == 0 })
	awaitMeeting(joined...)
	theirs, its := joined[0].plant("theirs"), cutOff.plant("its")
	link.Thaw()
	for _, r := range all {
		// A second fetch waits until 30 s after the first.
		within(t, 2*patience, "both sides' prompts are known", func() bool { return r.indexedTokens() >= 400*(len(theirs)+len(its)) })
	}
	cutOff.requireToKnow(theirs)
	joined[1].requireToKnow(its)
}

func TestOthersLoadFollowsAWorkerToItsModelsPool(t *testing.T) {
	meanwhile(t)
	bus, gate := natstest.Start(t), make(workertest.Gate)
	busy, other := workertest.Start(t, workertest.Options{}), workertest.Start(t, workertest.Options{Model: "other"})
	first := serve(t, joinedTo(bus, debugged), busy)
	first.script(heldAtFirstToken(gate))
	held := first.open(chatPath, hello.streamed()).stream()

	// Until the worker names its model, the new router has it in the other's pool.
	busy.Override(workertest.Status(http.StatusServiceUnavailable), "/server_info", "/model_info", "/v1/models")
	late := launch(t, joinedTo(bus, debugged), other, busy)
	late.awaitStatus(other, "healthy")
	late.awaitOthersLoad(1)
	busy.Override(nil, "/server_info", "/model_info", "/v1/models")
	late.awaitStatus(busy, "healthy")
	late.awaitOthersLoad(1)
	gate.Open()
	held.finish().is(t, http.StatusOK)
	late.awaitOthersLoad(0)
}

func TestAnIndexFromAPeerThatWasCutOffTooPushesNothingOut(t *testing.T) {
	t.Parallel()
	// There is room for one router's prompts, and half of the other's.
	bus, workers := natstest.Start(t), newWorkers(t, 1, workertest.Options{CapacityTokens: 8000})
	replicas := serveReplicas(t, 2, joinedTo(bus, debugged), workers)
	replicas[1].awaitIndexOf(workers...)
	bus.Stop()
	replicas[0].plant("earlier")
	homes := replicas[1].plant("later")
	eventually(t, "the news of them is given up", func() bool { return replicas[0].metric("replica_peers")+replicas[1].metric("replica_peers") == 0 })
	replicas[1].log.reset()
	bus.Restart()
	replicas[1].awaitIndexOf(workers...)
	replicas[1].requireToKnow(homes)
}

func TestARouterStartsAndServesWithoutItsNATS(t *testing.T) {
	meanwhile(t)
	refusing := workertest.Start(t, workertest.Options{Down: true})
	r := newRig(t, 1, router.Options{Replicas: router.ReplicaOptions{NATSURLs: []string{strings.Replace(refusing.URL, "http://", "nats://me:hunter2@", 1)}}})
	r.ask(chatPath, hello.body())
	r.get("/readiness").is(t, http.StatusOK)
	eventually(t, "the cause is logged", func() bool { return strings.Contains(r.log.String(), "connection refused") })
	contains(t, "the log", r.log.String(), "check that the server is running")
	lacks(t, "the log", r.log.String(), "hunter2")
	equal(t, "connected", r.metric("nats_connected"), 0)
}
