package router_test

import (
	"encoding/json"
	"math"
	"net/http"
	"slices"
	"strconv"
	"strings"
	"testing"

	"github.com/warmpath/warmpath/internal/lab/workertest"
	"github.com/warmpath/warmpath/internal/replica/natstest"
	"github.com/warmpath/warmpath/router"
)

func joinedTo(bus *natstest.Server, options router.Options) router.Options {
	options.DebugHeaders, options.Replicas.NATSURLs = true, []string{bus.URL}
	return options
}

// serveReplicas returns routers that have all met, if they have NATS.
func serveReplicas(t *testing.T, count int, options router.Options, workers []*workertest.Worker) (replicas []*rig) {
	t.Helper()
	for range count {
		replicas = append(replicas, serve(t, options, workers...))
	}
	if options.Replicas.NATSURLs != nil {
		awaitMeeting(replicas...)
	}
	return replicas
}

func awaitMeeting(replicas ...*rig) {
	for _, r := range replicas {
		eventually(r.t, "the routers have met", func() bool {
			return r.metric("nats_connected") == 1 && r.metric("replica_peers") == float64(len(replicas)-1)
		})
	}
}

func (r *rig) othersLoad() (total int) {
	var view struct {
		Workers []struct {
			Load int `json:"other_routers_load"`
		}
	}
	equal(r.t, "GET /workers", json.Unmarshal([]byte(r.get("/workers").body), &view), nil)
	for _, worker := range view.Workers {
		total += worker.Load
	}
	return total
}

func (r *rig) awaitOthersLoad(want int) {
	r.t.Helper()
	eventually(r.t, "the other routers' load is "+strconv.Itoa(want), func() bool { return r.othersLoad() == want })
}

func (r *rig) indexedTokens() (total int) {
	for _, view := range r.fleet().Workers {
		total += view.CachedTokens
	}
	return total
}

func (r *rig) awaitIndexOf(workers ...*workertest.Worker) {
	r.t.Helper()
	for _, worker := range workers {
		// A second fetch waits until 30 s after the first.
		within(r.t, 2*patience, "the index of "+worker.URL+" has come", func() bool {
			return strings.Contains(r.log.String(), `index from another router" worker=`+worker.URL+" ")
		})
	}
}

func (r *rig) stopEarly() {
	r.stop()
	r.stopped = true
}

// dealChats sends each turn of a chat to another router, and returns the workers' hit rate.
// The chats are too many for a turn to follow the one before it closely.
func dealChats(routers []*rig, halfway func()) float64 {
	chats := make([]chat, 24)
	for turn := range 4 {
		if turn == 2 {
			halfway()
		}
		for i := range chats {
			if question := prose(200, i, turn); turn == 0 {
				chats[i] = newChat(question)
			} else {
				chats[i] = chats[i].then(question)
			}
			routers[(i/3+turn)%len(routers)].ask(chatPath, chats[i].streamed())
		}
	}
	return routers[0].hitRate()
}

func TestFourReplicasGetTheHitRateOfOneRouter(t *testing.T) {
	meanwhile(t)
	fleet := func() []*workertest.Worker { return newWorkers(t, 4, workertest.Options{}) }
	one := dealChats([]*rig{serve(t, debugged, fleet()...)}, func() {})

	workers, options := fleet(), joinedTo(natstest.Start(t), debugged)
	replicas := serveReplicas(t, 4, options, workers)
	four := dealChats(replicas, func() {
		replicas[1].stopEarly()
		replicas[1] = serve(t, options, workers...)
		replicas[1].awaitIndexOf(workers...)
	})
	apart := dealChats(serveReplicas(t, 4, debugged, fleet()), func() {})
	t.Logf("hit rates: one router %.3f, four replicas of which one restarts %.3f, four without NATS %.3f", one, four, apart)
	if math.Abs(one-four) > 0.02 || apart > one-0.05 {
		t.Error("the replicas must match one router, on traffic that defeats routers that share nothing")
	}
}

func TestReplicasCountEachOthersLoad(t *testing.T) {
	meanwhile(t)
	workers, gate := newWorkers(t, 4, workertest.Options{}), make(workertest.Gate)
	options := joinedTo(natstest.Start(t), router.Options{Policy: "least_requests"})
	replicas := serveReplicas(t, 2, options, workers)
	replicas[0].script(heldAtFirstToken(gate))
	var open []*stream
	for i := range 8 {
		r := replicas[i%2]
		r.awaitOthersLoad((i + 1) / 2)
		open = append(open, r.open(chatPath, newChat(prose(100, i)).streamed()).stream())
		if shares := r.shares(); slices.Max(shares)-slices.Min(shares) > 1 {
			t.Fatalf("the workers have %v requests", shares)
		}
	}

	late := serve(t, options, workers...)
	late.awaitOthersLoad(8)
	replicas[1].stopEarly()
	late.awaitOthersLoad(4)
	gate.Open()
	open[0].finish().is(t, http.StatusOK)
	late.awaitOthersLoad(0)
	late.requireBlameless()
}

func TestARoutingKeySticksAcrossReplicas(t *testing.T) {
	meanwhile(t)
	options := joinedTo(natstest.Start(t), router.Options{Policy: "random", StickySessions: true})
	replicas := serveReplicas(t, 2, options, newWorkers(t, 4, workertest.Options{}))
	servedBy := func(r *rig, key, question int) *workertest.Worker {
		return r.servedBy(r.ask(chatPath, newChat(prose(80, key, question)).body(), "X-SMG-Routing-Key", strconv.Itoa(key)))
	}
	var homes []*workertest.Worker
	for key := range 12 {
		homes = append(homes, servedBy(replicas[0], key, 0))
	}
	eventually(t, "the keys are known", func() bool {
		return strings.Contains(replicas[1].get("/metrics").body, "smg_manual_policy_cache_entries 12\n")
	})
	for key, home := range homes {
		equal(t, "the key's worker", servedBy(replicas[1], key, 1).URL, home.URL)
	}
}

func TestAFlushReachesEveryReplica(t *testing.T) {
	meanwhile(t)
	replicas := serveReplicas(t, 2, joinedTo(natstest.Start(t), debugged), newWorkers(t, 2, workertest.Options{}))
	replicas[0].ask(chatPath, newChat(prose(500)).body())
	eventually(t, "the prompt is known", func() bool { return replicas[1].indexedTokens() >= 500 })
	eventually(t, "the request is over", func() bool { return replicas[0].load() == 0 })
	replicas[0].operate(http.MethodPost, "/flush_cache", "").is(t, http.StatusOK)
	eventually(t, "it is forgotten", func() bool { return replicas[1].indexedTokens() == 0 })
}
