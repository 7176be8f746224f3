package router_test

import (
	"fmt"
	"net/http"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/warmpath/warmpath/internal/lab/workertest"
	"github.com/warmpath/warmpath/router"

	rt "github.com/warmpath/warmpath/internal/lab/routertest"
)

func awaitQueued(r *rt.Rig, want int) {
	r.T.Helper()
	rt.Eventually(r.T, fmt.Sprint(want, " requests are queued"), func() bool { return r.Metric("queued_requests") == float64(want) })
}

func requireTooMany(t *testing.T, got rt.Reply, code string) {
	t.Helper()
	got.IsError(t, http.StatusTooManyRequests, code)
	if seconds, err := strconv.Atoi(got.Header.Get("Retry-After")); err != nil || seconds < 1 {
		t.Errorf("Retry-After is %q", got.Header.Get("Retry-After"))
	}
}

func TestTheCapBoundsOpenRequests(t *testing.T) {
	rt.Meanwhile(t)
	r := rt.New(t, 2, router.Options{Admission: router.AdmissionOptions{MaxOpen: 8, QueueSize: 4}, SSEKeepAlive: 10 * time.Millisecond})
	r.Script(rt.HeldAtFirstToken(nil))
	// The second round shows that cancelling has freed every place.
	for round := range 2 {
		var clients []*rt.Wire
		for i := range 20 {
			client := r.Open(rt.ChatPath, rt.Hello.Streamed())
			clients = append(clients, client)
			switch {
			case i < 8:
				client.Stream().Until(workertest.Opening)
			case i < 12:
				awaitQueued(r, i-7)
			default:
				requireTooMany(t, client.Reply(), "queue_full")
			}
		}
		rt.Equal(t, "running and queued", fmt.Sprint(r.Load(), r.Metric("queued_requests")), "8 4")
		clients[0].Close()
		clients[8].Stream().Until(workertest.Opening)
		rt.Equal(t, "running and queued after one has left", fmt.Sprint(r.Load(), r.Metric("queued_requests")), "8 3")
		for _, client := range clients {
			client.Close()
		}
		awaitQueued(r, 0)
		rt.Eventually(t, "each cancel is counted", func() bool { return r.Metric("request_errors_total", "client_gone") == float64(12*(round+1)) })
		awaitLoads(r, 0)
	}
	r.RequireBlameless()
}

func TestAFullRouterTimesOutItsQueueAndStillAnswersWhatRunsNoModel(t *testing.T) {
	rt.Meanwhile(t)
	r := rt.New(t, 1, router.Options{Admission: router.AdmissionOptions{MaxOpen: 1, QueueTimeout: 50 * time.Millisecond}, SSEKeepAlive: time.Millisecond})
	r.Script(rt.HeldAtFirstToken(nil))
	r.Open(rt.ChatPath, rt.Hello.Streamed()).Stream().Until(workertest.Opening)
	r.Script(nil)
	requireTooMany(t, r.Post(rt.ChatPath, rt.Hello.Streamed()), "queue_timeout")
	for _, path := range []string{"/tokenize", "/v1/messages/count_tokens", "/abort_request"} {
		r.Ask(path, rt.Hello.Body())
	}
	rt.Equal(t, "ready", r.Ready(), true)
}

func TestEveryWayOfEndingFreesAPlace(t *testing.T) {
	rt.Meanwhile(t)
	r := rt.New(t, 1, router.Options{Admission: router.AdmissionOptions{MaxOpen: 1, QueueSize: -1}, Retry: rt.NoBackoff, StrictModels: true})
	cut := func(call *workertest.Call) {
		call.Say(workertest.Opening)
		call.Drop()
	}
	for _, script := range []func(*workertest.Call){nil, rt.QueueFull, replyWith(http.StatusBadRequest), cut} {
		for _, body := range []string{`{"text":"a"}`, `{"text":"a","stream":true}`, forModel("absent"), `not JSON`} {
			r.Script(script)
			r.Post("/generate", body)
			r.Script(nil)
			r.Ask("/generate", `{"text":"a"}`)
		}
	}
}

func TestTheRateOfStartsIsBounded(t *testing.T) {
	rt.Meanwhile(t)
	r := rt.New(t, 1, router.Options{Admission: router.AdmissionOptions{RequestsPerSecond: 0.001, QueueSize: -1}})
	r.Ask(rt.ChatPath, rt.Hello.Body())
	requireTooMany(t, r.Post(rt.ChatPath, rt.Hello.Body()), "queue_full")
}

func TestTheQueueIsFairBetweenClientsByTokens(t *testing.T) {
	rt.Meanwhile(t)
	for name, test := range map[string]struct {
		keys         router.Keys
		heavy, light []string
	}{
		"by tenant, whatever they call themselves": {
			router.Keys{API: rt.APIKey, Tenants: tenants}, append(rt.Bearer(rt.RedKey), "X-Client-Id", "a"), append(rt.Bearer(rt.BlueKey), "X-Client-Id", "a"),
		},
		"by id under one key":    {router.Keys{API: rt.APIKey}, append(rt.Bearer(rt.APIKey), "X-Client-Id", "a"), append(rt.Bearer(rt.APIKey), "X-Client-Id", "b")},
		"by the keys of workers": {router.Keys{}, rt.Bearer("a"), rt.Bearer("b")},
	} {
		t.Run(name, func(t *testing.T) {
			r, gate := rt.New(t, 1, router.Options{Keys: test.keys, Admission: router.AdmissionOptions{MaxOpen: 1, QueueSize: 7}}), make(workertest.Gate)
			r.Script(rt.HeldInPrefill(gate))
			send := func(name string, tokens int, headers []string) <-chan rt.Reply {
				return r.Start("/generate", `{"text":"`+strings.Repeat(name, tokens)+`"}`, headers...)
			}
			replies := []<-chan rt.Reply{send("H", 1000, test.heavy)}
			r.AwaitOpen(1)
			for i := range 4 {
				replies = append(replies, send("H", 1000, test.heavy))
				awaitQueued(r, i+1)
			}
			for i := range 3 {
				replies = append(replies, send("l", 10, test.light))
				awaitQueued(r, i+5)
			}
			send("H", 1000, test.heavy)
			rt.Eventually(t, "one is refused", func() bool { return r.Metric("request_errors_total", "queue_full") == 1 })
			gate.Open()
			for _, pending := range replies {
				rt.Receive(t, pending).Is(t, http.StatusOK)
			}
			order := ""
			for _, call := range r.Calls() {
				order += rt.JSONAt(call.Body, "text")[1:2]
			}
			// The light client starts level with the heavy one, and then owes far less.
			if order != "HHlllHHH" && order != "HlHllHHH" && order != "HlllHHHH" {
				t.Errorf("the requests ran in the order %s", order)
			}
		})
	}
}
