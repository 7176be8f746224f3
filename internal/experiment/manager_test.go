package experiment

import (
	"context"
	"encoding/json"
	"log/slog"
	"math/rand/v2"
	"net/http"
	"net/http/httptest"
	"slices"
	"strconv"
	"strings"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/warmpath/warmpath/internal/observe/record"
)

const startBody = `{"control":"old","candidate":"new","period_secs":10,"washout_secs":2,"pairs":6}`

// A node is a manager and the little of a router that it needs. It runs in a synctest bubble.
type node struct {
	t       *testing.T
	manager *Manager
	stop    func()

	mu     sync.Mutex
	policy string
	log    strings.Builder
}

func (n *node) Write(line []byte) (int, error) {
	n.mu.Lock()
	defer n.mu.Unlock()
	return n.log.Write(line)
}

func (n *node) options(options Options) Options {
	if options.Policies == nil {
		options.Policies = func() Policies { return testPolicies }
	}
	options.Use = func(policy string) error {
		n.mu.Lock()
		defer n.mu.Unlock()
		n.policy = policy
		return nil
	}
	options.Open = func(time.Time) []Sample { return nil }
	options.Logger = slog.New(slog.NewTextHandler(n, nil))
	return options
}

func startNode(t *testing.T, options Options) *node {
	n := &node{t: t}
	n.manager = must(NewManager(n.options(options)))
	ctx, cancel := context.WithCancel(t.Context())
	var running sync.WaitGroup
	running.Go(func() { n.manager.Run(ctx) })
	n.stop = sync.OnceFunc(func() {
		cancel()
		running.Wait()
		n.manager.Close()
	})
	t.Cleanup(n.stop)
	synctest.Wait()
	return n
}

func (n *node) inForce() string {
	synctest.Wait()
	n.mu.Lock()
	defer n.mu.Unlock()
	return n.policy
}

func (n *node) logged() string {
	n.mu.Lock()
	defer n.mu.Unlock()
	return n.log.String()
}

func (n *node) call(method, id, body string, status int) string {
	n.t.Helper()
	pattern := method + " " + basePath
	if id != "" {
		pattern += "/{id}"
	}
	request, reply := httptest.NewRequest(method, basePath, strings.NewReader(body)), httptest.NewRecorder()
	request.SetPathValue("id", id)
	n.manager.Routes()[pattern].ServeHTTP(reply, request)
	if reply.Code != status {
		n.t.Fatalf("%s %s: got %d %s, want %d", method, id, reply.Code, reply.Body, status)
	}
	return reply.Body.String()
}

func decoded[T any](text string) (value T) {
	if err := json.Unmarshal([]byte(text), &value); err != nil {
		panic(err)
	}
	return value
}

func (n *node) start() string {
	return decoded[Report](n.call(http.MethodPost, "", startBody, http.StatusCreated)).ID
}
func (n *node) text(id string) string   { return n.call(http.MethodGet, id, "", http.StatusOK) }
func (n *node) report(id string) Report { return decoded[Report](n.text(id)) }

// serve gives each node a request a second, between the switches. The policy "old" is slower.
func serve(seconds int, nodes ...*node) {
	for range seconds {
		time.Sleep(time.Second / 2)
		for _, n := range nodes {
			wait := 100 * time.Millisecond
			if n.inForce() == "old" {
				wait *= 2
			}
			n.manager.Observe(&record.Request{Arrived: time.Now(), Stream: true, TimeToFirstToken: wait})
		}
		time.Sleep(time.Second / 2)
	}
	synctest.Wait()
}

// A fakeBus delivers at once, unless it loses the message.
type fakeBus struct {
	mu       sync.Mutex
	handlers map[string]func(string, []byte)
	loss     float64
	random   *rand.Rand
}

func newFakeBus() *fakeBus {
	return &fakeBus{handlers: make(map[string]func(string, []byte)), random: rand.New(rand.NewPCG(1, 2))}
}

func (b *fakeBus) lose(share float64) {
	synctest.Wait()
	b.mu.Lock()
	defer b.mu.Unlock()
	b.loss = share
}

func (b *fakeBus) join(t *testing.T, options Options) *node {
	b.mu.Lock()
	options.Bus = fakeLink{b, strconv.Itoa(len(b.handlers))}
	b.mu.Unlock()
	return startNode(t, options)
}

type fakeLink struct {
	*fakeBus
	id string
}

func (l fakeLink) ID() string { return l.id }

func (l fakeLink) Listen(_ string, handle func(string, []byte)) {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.handlers[l.id] = handle
}

func (l fakeLink) Broadcast(_ string, payload []byte) {
	l.mu.Lock()
	var reached []func(string, []byte)
	for id, handle := range l.handlers {
		if id != l.id && l.random.Float64() >= l.loss {
			reached = append(reached, handle)
		}
	}
	l.mu.Unlock()
	for _, handle := range reached {
		handle(l.id, payload)
	}
}

func TestAManagerSwitchesOnScheduleAndLogsIt(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		n := startNode(t, Options{})
		id := n.start()
		contains(t, "a second start", n.call(http.MethodPost, "", startBody, http.StatusConflict), id+" is running")
		n.call(http.MethodGet, "0123456789ab", "", http.StatusNotFound)
		n.call(http.MethodPost, id+"/pause", "", http.StatusNotFound)
		contains(t, "a GET of an action", n.call(http.MethodGet, id+"/stop", "", http.StatusNotFound), "POST to")
		var order []string
		for range 12 {
			order = append(order, n.inForce())
			serve(10, n)
		}
		for pair := range slices.Chunk(order, 2) {
			equal(t, "a pair", strings.Join(slices.Sorted(slices.Values(pair)), " "), "new old")
		}
		equal(t, "the override afterwards", n.inForce(), "")
		equal(t, "the winner", *n.report(id).Winner, "new")
		equal(t, "periods logged", strings.Count(n.logged(), "begins a period"), 12)
		contains(t, "the log", n.logged(), "status=finished")
		n.call(http.MethodPost, id+"/promote", "", http.StatusOK)
		equal(t, "the override once promoted", n.inForce(), "new")
	})
}

func TestTheWashoutIsComparedWithTheReuse(t *testing.T) {
	for reuse, want := range map[float64]string{-1: "reuse is not known", 1.5: "", 135: "washout of 2 s is shorter than the traffic's cache reuse"} {
		synctest.Test(t, func(t *testing.T) {
			n := startNode(t, Options{ReuseSeconds: func(float64) (float64, bool) { return reuse, reuse >= 0 }})
			body := strings.Replace(startBody, "old", testPolicies.Configured, 1)
			warnings := decoded[Report](n.call(http.MethodPost, "", body, http.StatusCreated)).Warnings
			contains(t, "warnings", strings.Join(warnings, ""), want)
			equal(t, "there is none", len(warnings) == 0, want == "")
		})
	}
}

func TestReplicasSwitchTogetherAndAgreeDespiteLosses(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		bus := newFakeBus()
		a, b := bus.join(t, Options{}), bus.join(t, Options{})
		id := a.start()
		serve(30, a, b)
		late := bus.join(t, Options{})
		bus.lose(0.5)
		for range 80 {
			equal(t, "the policies", b.inForce()+late.inForce(), a.inForce()+a.inForce())
			serve(1, a, b, late)
		}
		bus.lose(0)
		serve(10, a, b, late)
		serve(15)
		report := a.report(id)
		equal(t, "the winner", *report.Winner, "new")
		equal(t, "requests", report.Requests, 8*(12+12+9))
		b.stop()
		for _, other := range []*node{late, bus.join(t, Options{})} {
			serve(6)
			equal(t, "another replica's report", other.text(id), a.text(id))
		}

		bus.lose(1)
		late.call(http.MethodPost, id+"/promote", "", http.StatusOK)
		bus.lose(0)
		serve(6)
		equal(t, "the policy after a promotion whose message was lost", a.inForce(), "new")
	})
}

func TestAReplicaThatDiesDoesNotHoldUpTheResult(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		bus := newFakeBus()
		a, b := bus.join(t, Options{}), bus.join(t, Options{})
		id := b.start()
		serve(115, a, b)
		b.stop()
		serve(6, a)
		equal(t, "the phase while it may yet report", a.report(id).Current.Phase, "settling")
		serve(15)
		equal(t, "the winner", *a.report(id).Winner, "new")
	})
}

func TestARollbackOnOneReplicaReachesAll(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		bus := newFakeBus()
		a, b := bus.join(t, Options{}), bus.join(t, Options{})
		id := a.start()
		for b.inForce() != "new" {
			serve(1)
		}
		for range 30 {
			b.manager.Observe(&record.Request{Arrived: time.Now(), Failure: record.FailureWorkerError})
		}
		serve(1)
		equal(t, "the overrides", a.inForce()+b.inForce(), "")
		equal(t, "the other's guardrail", a.report(id).Guardrail, "errors")
	})
}

func TestTwoExperimentsStartedApartBecomeOne(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		bus := newFakeBus()
		a, b := bus.join(t, Options{}), bus.join(t, Options{})
		bus.lose(1)
		ids := []string{a.start(), b.start()}
		slices.Sort(ids)
		bus.lose(0)
		serve(6, a, b)
		for _, n := range []*node{a, b} {
			contains(t, "the loser's reason", n.report(ids[0]).Reason, ids[1]+" was started on another router")
			equal(t, "the other's status", n.report(ids[1]).Status, Running)
		}
		equal(t, "the policy", a.inForce(), b.inForce())
	})
}

func TestAReplicaWithoutThePolicyStopsTheExperiment(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		bus := newFakeBus()
		a := bus.join(t, Options{})
		bus.join(t, Options{Policies: func() Policies { return Policies{Configured: "usual", Known: []string{"usual", "old"}} }})
		id := a.start()
		equal(t, "the override", a.inForce(), "")
		contains(t, "the reason", a.report(id).Reason, "does not have the policy new")
	})
}

func TestAMessageOfAnotherVersionIsLoggedOnce(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		n := newFakeBus().join(t, Options{})
		for range 3 {
			n.manager.receive("other", []byte(`{"version":3,"experiment":[]}`))
		}
		equal(t, "complaints", strings.Count(n.logged(), "run one release on all replicas"), 1)
	})
}
