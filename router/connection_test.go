package router_test

import (
	"context"
	"fmt"
	"io"
	"math/rand/v2"
	"net/http"
	"regexp"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/warmpath/warmpath/internal/lab/workertest"
	"github.com/warmpath/warmpath/router"
)

var marker = regexp.MustCompile(`\(mark [^)]*\)`)

// echo is a script that answers with the marker in the request.
func echo(call *workertest.Call) {
	call.Say(marker.FindString(call.Body))
	call.End()
}

func TestPipelinedRequestsAreAnsweredInOrder(t *testing.T) {
	var requests []string
	for i := range 12 {
		conversation := newChat(fmt.Sprintf("(mark %d)", i) + prose(i*500))
		requests = append(requests, rawPost(chatPath, []string{conversation.body(), conversation.streamed()}[i%2]), rawHead("GET /health HTTP/1.1"))
	}
	for name, sentFirst := range map[string]int{"all at once": len(requests), "while the first is served": 1} {
		t.Run(name, func(t *testing.T) {
			r, gate := newRig(t, 2, router.Options{}), make(workertest.Gate)
			r.script(func(call *workertest.Call) {
				call.Wait(gate)
				echo(call)
			})
			client := r.dial().send(strings.Join(requests[:sentFirst], ""))
			r.awaitOpen(1)
			client.send(strings.Join(requests[sentFirst:], ""))
			// Long enough for the router to read ahead, as it watches for a disconnect.
			time.Sleep(100 * time.Millisecond)
			gate.Open()
			for i := range len(requests) / 2 {
				contains(t, "a reply", client.reply().is(t, http.StatusOK).body, fmt.Sprintf("(mark %d)", i))
				equal(t, "the reply after it", client.reply().is(t, http.StatusOK).body, "OK")
			}
		})
	}
}

func TestAClientThatPipelinesMuchAndLeavesIsNoticed(t *testing.T) {
	r := newRig(t, 1, router.Options{})
	r.script((*workertest.Call).Hang)
	client := r.open(chatPath, hello.streamed())
	r.awaitOpen(1)
	client.send(rawPost("/generate", bodyOfSize(3<<20))).Close()
	r.awaitLoads(0)
	equal(t, "calls on the worker", len(r.calls()), 1)
}

func TestABodyThatNoRouteReadsIsNotTakenForARequest(t *testing.T) {
	r := newRig(t, 1, router.Options{})
	inner := rawPost("/generate", `{"text":"a"}`)
	for requestLine, status := range map[string]int{"POST /nowhere": 404, "PATCH /generate": 405, "GET /health": 200} {
		for _, body := range []string{inner, strings.Repeat("\r\n", 10_000) + inner} {
			for _, framed := range [][2]string{{contentLength(len(body)), body}, {chunked, chunk(body) + lastChunk}} {
				client := r.dial().send(rawHead(requestLine+" HTTP/1.1", framed[0]) + framed[1] + rawHead("GET /liveness HTTP/1.1"))
				client.reply().is(t, status)
				// The router may skip the body, or close the connection.
				if next := client.reply(); next.err == nil && next.body != "OK" {
					t.Errorf("after %s with %s, the next reply is %d %q", requestLine, framed[0], next.status, next.body)
				}
			}
		}
	}
	equal(t, "calls on the worker", len(r.calls()), 0)
}

func TestHTTP10Clients(t *testing.T) {
	r := newRig(t, 1, router.Options{})
	post := func(body string, headers ...string) string {
		return strings.Replace(rawPost(responsesPath, body, headers...), "HTTP/1.1", "HTTP/1.0", 1)
	}
	for _, body := range []string{`{"input":"a"}`, `{"input":"a","stream":true}`} {
		whole := must(io.ReadAll(r.dial().send(post(body))))
		head, got, _ := strings.Cut(string(whole), "\r\n\r\n")
		lacks(t, "the headers", head, "chunked")
		equal(t, "the reply", got, r.onlyCall().Sent())
	}
	client := r.dial()
	for range 2 {
		got := client.send(post(`{"input":"a"}`, "Connection: keep-alive")).reply().is(t, http.StatusOK)
		equal(t, "Connection", got.header.Get("Connection"), "keep-alive")
	}
}

func TestNoClientGetsAnothersReply(t *testing.T) {
	const clients, callsEach = 24, 40
	r := newRig(t, 2, router.Options{Retry: router.RetryOptions{MaxAttempts: 50, InitialBackoff: -1}})
	r.script(func(call *workertest.Call) {
		if rand.IntN(10) == 0 {
			queueFull(call)
			return
		}
		for range 3 {
			call.Say(marker.FindString(call.Body))
			time.Sleep(rand.N(2 * time.Millisecond))
		}
		call.End()
	})
	var running sync.WaitGroup
	for client := range clients {
		running.Go(func() {
			for i := range callsEach {
				mark, route := fmt.Sprintf("(mark %d.%d)", client, i), streamingRoutes[rand.IntN(len(streamingRoutes))]
				limit, aborts := patience, rand.IntN(3) == 0
				if aborts {
					limit = rand.N(40 * time.Millisecond)
				}
				ctx, cancel := context.WithTimeout(t.Context(), limit)
				got := r.fetch(ctx, http.MethodPost, r.url+route.path, route.body(mark+prose(rand.IntN(500)), i%2 == 0), "X-Request-Id", mark)
				cancel()
				marks := marker.FindAllString(got.body, -1)
				for _, found := range marks {
					equal(t, "the marker in a reply", found, mark)
				}
				if !aborts && (got.err != nil || len(marks) < 3 || got.header.Get("X-Request-Id") != mark) {
					t.Errorf("%s got status %d, error %v and body %q", mark, got.status, got.err, got.body)
				}
			}
		})
	}
	running.Wait()
	r.awaitLoads(0)
	r.requireNoFaults()
}
