package nats_test

import (
	"encoding/json"
	"math"
	"net/http"
	"slices"
	"strconv"
	"strings"
	"testing"

	"github.com/warmpath/warmpath/internal/experiment"
	"github.com/warmpath/warmpath/internal/lab/workertest"
	"github.com/warmpath/warmpath/router"

	rt "github.com/warmpath/warmpath/internal/lab/routertest"
)

func joinedTo(bus *Server, options router.Options) router.Options {
	options.DebugHeaders, options.Replicas.NATSURLs = true, []string{bus.URL}
	return options
}

// serveReplicas returns routers that have all met, if they have NATS.
func serveReplicas(t *testing.T, count int, options router.Options, workers []*workertest.Worker) (replicas []*rt.Rig) {
	t.Helper()
	for range count {
		replicas = append(replicas, rt.Serve(t, options, workers...))
	}
	if options.Replicas.NATSURLs != nil {
		awaitMeeting(replicas...)
	}
	return replicas
}

func awaitMeeting(replicas ...*rt.Rig) {
	for _, r := range replicas {
		rt.Eventually(r.T, "the routers have met", func() bool {
			return r.Metric("nats_connected") == 1 && r.Metric("replica_peers") == float64(len(replicas)-1)
		})
	}
}

func othersLoad(r *rt.Rig) (total int) {
	var view struct {
		Workers []struct {
			Load int `json:"other_routers_load"`
		}
	}
	rt.Equal(r.T, "GET /workers", json.Unmarshal([]byte(r.Get("/workers").Body), &view), nil)
	for _, worker := range view.Workers {
		total += worker.Load
	}
	return total
}

func awaitOthersLoad(r *rt.Rig, want int) {
	r.T.Helper()
	rt.Eventually(r.T, "the other routers' load is "+strconv.Itoa(want), func() bool { return othersLoad(r) == want })
}

func indexedTokens(r *rt.Rig) (total int) {
	for _, view := range r.Fleet().Workers {
		total += view.CachedTokens
	}
	return total
}

func awaitIndexOf(r *rt.Rig, workers ...*workertest.Worker) {
	r.T.Helper()
	for _, worker := range workers {
		// A second fetch waits until 30 s after the first.
		rt.Within(r.T, 2*rt.Patience, "the index of "+worker.URL+" has come", func() bool {
			return strings.Contains(r.Log.String(), `index from another router" worker=`+worker.URL+" ")
		})
	}
}

func stopEarly(r *rt.Rig) {
	r.Stop()
	r.Stopped = true
}

// dealChats sends each turn of a chat to another router, and returns the workers' hit rate.
// The chats are too many for a turn to follow the one before it closely.
func dealChats(routers []*rt.Rig, halfway func()) float64 {
	chats := make([]rt.Chat, 24)
	for turn := range 4 {
		if turn == 2 {
			halfway()
		}
		for i := range chats {
			if question := rt.Prose(200, i, turn); turn == 0 {
				chats[i] = rt.NewChat(question)
			} else {
				chats[i] = chats[i].Then(question)
			}
			routers[(i/3+turn)%len(routers)].Ask(rt.ChatPath, chats[i].Streamed())
		}
	}
	return routers[0].HitRate()
}

func TestFourReplicasGetTheHitRateOfOneRouter(t *testing.T) {
	rt.Meanwhile(t)
	fleet := func() []*workertest.Worker { return rt.NewWorkers(t, 4, workertest.Options{}) }
	one := dealChats([]*rt.Rig{rt.Serve(t, rt.Debugged, fleet()...)}, func() {})

	workers, options := fleet(), joinedTo(Start(t), rt.Debugged)
	replicas := serveReplicas(t, 4, options, workers)
	four := dealChats(replicas, func() {
		stopEarly(replicas[1])
		replicas[1] = rt.Serve(t, options, workers...)
		awaitIndexOf(replicas[1], workers...)
	})
	apart := dealChats(serveReplicas(t, 4, rt.Debugged, fleet()), func() {})
	t.Logf("hit rates: one router %.3f, four replicas of which one restarts %.3f, four without NATS %.3f", one, four, apart)
	if math.Abs(one-four) > 0.02 || apart > one-0.05 {
		t.Error("the replicas must match one router, on traffic that defeats routers that share nothing")
	}
}

func TestReplicasCountEachOthersLoad(t *testing.T) {
	rt.Meanwhile(t)
	workers, gate := rt.NewWorkers(t, 4, workertest.Options{}), make(workertest.Gate)
	options := joinedTo(Start(t), router.Options{Policy: "least_requests"})
	replicas := serveReplicas(t, 2, options, workers)
	replicas[0].Script(rt.HeldAtFirstToken(gate))
	var open []*rt.Stream
	for i := range 8 {
		r := replicas[i%2]
		awaitOthersLoad(r, (i+1)/2)
		open = append(open, r.Open(rt.ChatPath, rt.NewChat(rt.Prose(100, i)).Streamed()).Stream())
		if shares := r.Shares(); slices.Max(shares)-slices.Min(shares) > 1 {
			t.Fatalf("the workers have %v requests", shares)
		}
	}

	late := rt.Serve(t, options, workers...)
	awaitOthersLoad(late, 8)
	stopEarly(replicas[1])
	awaitOthersLoad(late, 4)
	gate.Open()
	open[0].Finish().Is(t, http.StatusOK)
	awaitOthersLoad(late, 0)
	late.RequireBlameless()
}

func TestARoutingKeySticksAcrossReplicas(t *testing.T) {
	rt.Meanwhile(t)
	options := joinedTo(Start(t), router.Options{Policy: "random", StickySessions: true})
	replicas := serveReplicas(t, 2, options, rt.NewWorkers(t, 4, workertest.Options{}))
	servedBy := func(r *rt.Rig, key, question int) *workertest.Worker {
		return r.ServedBy(r.Ask(rt.ChatPath, rt.NewChat(rt.Prose(80, key, question)).Body(), "X-SMG-Routing-Key", strconv.Itoa(key)))
	}
	var homes []*workertest.Worker
	for key := range 12 {
		homes = append(homes, servedBy(replicas[0], key, 0))
	}
	rt.Eventually(t, "the keys are known", func() bool {
		return strings.Contains(replicas[1].Get("/metrics").Body, "smg_manual_policy_cache_entries 12\n")
	})
	for key, home := range homes {
		rt.Equal(t, "the key's worker", servedBy(replicas[1], key, 1).URL, home.URL)
	}
}

func TestAFlushReachesEveryReplica(t *testing.T) {
	rt.Meanwhile(t)
	replicas := serveReplicas(t, 2, joinedTo(Start(t), rt.Debugged), rt.NewWorkers(t, 2, workertest.Options{}))
	replicas[0].Ask(rt.ChatPath, rt.NewChat(rt.Prose(500)).Body())
	rt.Eventually(t, "the prompt is known", func() bool { return indexedTokens(replicas[1]) >= 500 })
	rt.Eventually(t, "the request is over", func() bool { return replicas[0].Load() == 0 })
	replicas[0].Operate(http.MethodPost, "/flush_cache", "").Is(t, http.StatusOK)
	rt.Eventually(t, "it is forgotten", func() bool { return indexedTokens(replicas[1]) == 0 })
}

func TestReplicasShareAnExperimentThroughNATS(t *testing.T) {
	rt.Meanwhile(t)
	options, workers := joinedTo(Start(t), router.Options{}), rt.NewWorkers(t, 2, workertest.Options{})
	replicas := serveReplicas(t, 2, options, workers)
	id := replicas[0].StartInCandidate("random", "round_robin", "")
	replicas = append(replicas, rt.Serve(t, options, workers...))
	for _, r := range replicas {
		r.AwaitExperiment(id, experiment.Running)
		rt.Eventually(t, "the candidate is in force", func() bool { return r.PlacesBy("round_robin") })
	}
	replicas[1].ExperimentCall(http.MethodPost, "/"+id+"/stop", "", http.StatusOK)
	sent := int64(len(replicas[0].Calls()))
	for _, r := range replicas {
		r.AwaitExperiment(id, experiment.Stopped)
		rt.Eventually(t, "it has all the replicas' requests", func() bool { return r.Experiment(id).Periods[0].Requests == sent })
	}
	replicas[2].ExperimentCall(http.MethodPost, "/"+id+"/promote", `{"policy":"random"}`, http.StatusOK)
	for _, r := range replicas {
		rt.Eventually(t, "the promoted policy is in force", func() bool { return r.PlacesBy("random") })
	}
}
