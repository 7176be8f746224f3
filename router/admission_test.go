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
)

func (r *rig) awaitQueued(want int) {
	r.t.Helper()
	eventually(r.t, fmt.Sprint(want, " requests are queued"), func() bool { return r.metric("queued_requests") == float64(want) })
}

func (got reply) isTooMany(t *testing.T, code string) {
	t.Helper()
	got.isError(t, http.StatusTooManyRequests, code)
	if seconds, err := strconv.Atoi(got.header.Get("Retry-After")); err != nil || seconds < 1 {
		t.Errorf("Retry-After is %q", got.header.Get("Retry-After"))
	}
}

func TestTheCapBoundsOpenRequestsAndIsNoRate(t *testing.T) {
	t.Parallel()
	r := newRig(t, 2, router.Options{Admission: router.AdmissionOptions{MaxOpen: 8, QueueSize: 4}, SSEKeepAlive: 10 * time.Millisecond})
	r.script(heldAtFirstToken(nil))
	// The second round shows that cancelling has freed every place.
	for round := range 2 {
		var clients []*wire
		for i := range 20 {
			client := r.open(chatPath, hello.streamed())
			switch clients = append(clients, client); {
			case i < 8:
				client.stream().until(workertest.Opening)
			case i < 12:
				r.awaitQueued(i - 7)
			default:
				client.reply().isTooMany(t, "queue_full")
			}
		}
		if round == 0 {
			// A cap that refills each second would have let more in by now.
			time.Sleep(1500 * time.Millisecond)
		}
		equal(t, "running and queued", fmt.Sprint(r.load(), r.metric("queued_requests")), "8 4")
		clients[0].Close()
		clients[8].stream().until(workertest.Opening)
		equal(t, "running and queued after one has left", fmt.Sprint(r.load(), r.metric("queued_requests")), "8 3")
		for _, client := range clients {
			client.Close()
		}
		r.awaitQueued(0)
		eventually(t, "each cancel is counted", func() bool { return r.metric("request_errors_total", "client_gone") == float64(12*(round+1)) })
		r.awaitLoads(0)
	}
	r.requireBlameless()
}

func TestAFullRouterTimesOutItsQueueAndStillAnswersWhatRunsNoModel(t *testing.T) {
	meanwhile(t)
	r := newRig(t, 1, router.Options{Admission: router.AdmissionOptions{MaxOpen: 1, QueueTimeout: 50 * time.Millisecond}, SSEKeepAlive: time.Millisecond})
	r.script(heldAtFirstToken(nil))
	r.open(chatPath, hello.streamed()).stream().until(workertest.Opening)
	r.script(nil)
	r.post(chatPath, hello.streamed()).isTooMany(t, "queue_timeout")
	for _, path := range []string{"/tokenize", "/v1/messages/count_tokens", "/abort_request"} {
		r.ask(path, hello.body())
	}
	equal(t, "ready", r.ready(), true)
}

func TestEveryWayOfEndingFreesAPlace(t *testing.T) {
	meanwhile(t)
	r := newRig(t, 1, router.Options{Admission: router.AdmissionOptions{MaxOpen: 1, QueueSize: -1}, Retry: noBackoff, StrictModels: true})
	cut := func(call *workertest.Call) {
		call.Say(workertest.Opening)
		call.Drop()
	}
	for _, script := range []func(*workertest.Call){nil, queueFull, replyWith(http.StatusBadRequest), cut} {
		for _, body := range []string{`{"text":"a"}`, `{"text":"a","stream":true}`, forModel("absent"), `not JSON`} {
			r.script(script)
			r.post("/generate", body)
			r.script(nil)
			r.ask("/generate", `{"text":"a"}`)
		}
	}
}

func TestTheRateOfStartsIsBounded(t *testing.T) {
	meanwhile(t)
	r := newRig(t, 1, router.Options{Admission: router.AdmissionOptions{RequestsPerSecond: 0.001, QueueSize: -1}})
	r.ask(chatPath, hello.body())
	r.post(chatPath, hello.body()).isTooMany(t, "queue_full")
}

func TestTheQueueIsFairBetweenClientsByTokens(t *testing.T) {
	meanwhile(t)
	for name, test := range map[string]struct {
		keys         router.Keys
		heavy, light []string
	}{
		"by tenant, whatever they call themselves": {
			router.Keys{API: apiKey, Tenants: tenants}, append(bearer(redKey), "X-Client-Id", "a"), append(bearer(blueKey), "X-Client-Id", "a"),
		},
		"by id under one key":    {router.Keys{API: apiKey}, append(bearer(apiKey), "X-Client-Id", "a"), append(bearer(apiKey), "X-Client-Id", "b")},
		"by the keys of workers": {router.Keys{}, bearer("a"), bearer("b")},
	} {
		t.Run(name, func(t *testing.T) {
			r, gate := newRig(t, 1, router.Options{Keys: test.keys, Admission: router.AdmissionOptions{MaxOpen: 1, QueueSize: 7}}), make(workertest.Gate)
			r.script(heldInPrefill(gate))
			send := func(name string, tokens int, headers []string) <-chan reply {
				return r.start("/generate", `{"text":"`+strings.Repeat(name, tokens)+`"}`, headers...)
			}
			replies := []<-chan reply{send("H", 1000, test.heavy)}
			r.awaitOpen(1)
			for i := range 4 {
				replies = append(replies, send("H", 1000, test.heavy))
				r.awaitQueued(i + 1)
			}
			for i := range 3 {
				replies = append(replies, send("l", 10, test.light))
				r.awaitQueued(i + 5)
			}
			send("H", 1000, test.heavy)
			eventually(t, "one is refused", func() bool { return r.metric("request_errors_total", "queue_full") == 1 })
			gate.Open()
			for _, pending := range replies {
				receive(t, pending).is(t, http.StatusOK)
			}
			order := ""
			for _, call := range r.calls() {
				order += jsonAt(call.Body, "text")[1:2]
			}
			// The light client starts level with the heavy one, and then owes far less.
			if order != "HHlllHHH" && order != "HlHllHHH" && order != "HlllHHHH" {
				t.Errorf("the requests ran in the order %s", order)
			}
		})
	}
}
