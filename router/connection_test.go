package router_test

import (
	"context"
	"fmt"
	"io"
	"math/rand/v2"
	"net/http"
	"runtime"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/warmpath/warmpath/internal/lab/workertest"
	"github.com/warmpath/warmpath/router"

	rt "github.com/warmpath/warmpath/internal/lab/routertest"
)

// echo is a script that answers with the marker in the request.
func echo(call *workertest.Call) {
	call.Say(rt.Marker.FindString(call.Body))
	call.End()
}

func TestPipelinedRequestsAreAnsweredInOrder(t *testing.T) {
	var requests []string
	for i := range 12 {
		conversation := rt.NewChat(fmt.Sprintf("(mark %d)", i) + rt.Prose(i*500))
		requests = append(requests, rt.RawPost(rt.ChatPath, []string{conversation.Body(), conversation.Streamed()}[i%2]), rt.RawHead("GET /health HTTP/1.1"))
	}
	for name, sentFirst := range map[string]int{"all at once": len(requests), "while the first is served": 1} {
		t.Run(name, func(t *testing.T) {
			rt.OnFakeTime(t, func(t *testing.T) {
				r, gate := rt.New(t, 2, router.Options{}), make(workertest.Gate)
				r.Script(func(call *workertest.Call) {
					call.Wait(gate)
					echo(call)
				})
				client := r.Dial().Send(strings.Join(requests[:sentFirst], ""))
				r.AwaitOpen(1)
				client.Send(strings.Join(requests[sentFirst:], ""))
				// Long enough for the router to read ahead, as it watches for a disconnect.
				time.Sleep(100 * time.Millisecond)
				gate.Open()
				for i := range len(requests) / 2 {
					rt.Contains(t, "a reply", client.Reply().Is(t, http.StatusOK).Body, fmt.Sprintf("(mark %d)", i))
					rt.Equal(t, "the reply after it", client.Reply().Is(t, http.StatusOK).Body, "OK")
				}
			})
		})
	}
}

func TestAClientThatPipelinesMuchAndLeavesIsNoticed(t *testing.T) {
	r := rt.New(t, 1, router.Options{})
	r.Script((*workertest.Call).Hang)
	client := r.Open(rt.ChatPath, rt.Hello.Streamed())
	r.AwaitOpen(1)
	client.Send(rt.RawPost("/generate", bodyOfSize(3<<20))).Close()
	awaitLoads(r, 0)
	rt.Equal(t, "calls on the worker", len(r.Calls()), 1)
}

func TestABodyThatNoRouteReadsIsNotTakenForARequest(t *testing.T) {
	r := rt.New(t, 1, router.Options{})
	inner := rt.RawPost("/generate", `{"text":"a"}`)
	for requestLine, status := range map[string]int{"POST /nowhere": 404, "PATCH /generate": 405, "GET /health": 200} {
		for _, body := range []string{inner, strings.Repeat("\r\n", 10_000) + inner} {
			for _, framed := range [][2]string{{contentLength(len(body)), body}, {chunked, chunk(body) + lastChunk}} {
				client := r.Dial().Send(rt.RawHead(requestLine+" HTTP/1.1", framed[0]) + framed[1] + rt.RawHead("GET /liveness HTTP/1.1"))
				client.Reply().Is(t, status)
				// The router may skip the body, or close the connection.
				if next := client.Reply(); next.Err == nil && next.Body != "OK" {
					t.Errorf("after %s with %s, the next reply is %d %q", requestLine, framed[0], next.Status, next.Body)
				}
			}
		}
	}
	rt.Equal(t, "calls on the worker", len(r.Calls()), 0)
}

func TestHTTP10Clients(t *testing.T) {
	r := rt.New(t, 1, router.Options{})
	post := func(body string, headers ...string) string {
		return strings.Replace(rt.RawPost(rt.ResponsesPath, body, headers...), "HTTP/1.1", "HTTP/1.0", 1)
	}
	for _, body := range []string{`{"input":"a"}`, `{"input":"a","stream":true}`} {
		whole := rt.Must(io.ReadAll(r.Dial().Send(post(body))))
		head, got, _ := strings.Cut(string(whole), "\r\n\r\n")
		rt.Lacks(t, "the headers", head, "chunked")
		rt.Equal(t, "the reply", got, r.OnlyCall().Sent())
	}
	client := r.Dial()
	for range 2 {
		got := client.Send(post(`{"input":"a"}`, "Connection: keep-alive")).Reply().Is(t, http.StatusOK)
		rt.Equal(t, "Connection", got.Header.Get("Connection"), "keep-alive")
	}
}

func TestNoClientGetsAnothersReply(t *testing.T) {
	const clients, callsEach = 24, 40
	r := rt.New(t, 2, router.Options{Retry: router.RetryOptions{MaxAttempts: 50, InitialBackoff: -1}})
	// leaving has, by its marker, how to end each request whose client is to leave.
	var leaving sync.Map
	r.Script(func(call *workertest.Call) {
		if rand.IntN(10) == 0 {
			rt.QueueFull(call)
			return
		}
		mark := rt.Marker.FindString(call.Body)
		for range 3 {
			call.Say(mark)
			if leave, ok := leaving.Load(mark); ok && rand.IntN(3) == 0 {
				leave.(context.CancelFunc)()
			}
			runtime.Gosched()
		}
		call.End()
	})
	var running sync.WaitGroup
	for client := range clients {
		running.Go(func() {
			for i := range callsEach {
				mark, route := fmt.Sprintf("(mark %d.%d)", client, i), rt.StreamingRoutes[rand.IntN(len(rt.StreamingRoutes))]
				limit, aborts := rt.Patience, rand.IntN(3) == 0
				if aborts {
					limit = rand.N(40 * time.Millisecond)
				}
				ctx, cancel := context.WithTimeout(t.Context(), limit)
				if aborts {
					leaving.Store(mark, cancel)
				}
				got := r.Fetch(ctx, http.MethodPost, r.URL+route.Path, route.Body(mark+rt.Prose(rand.IntN(500)), i%2 == 0), "X-Request-Id", mark)
				cancel()
				marks := rt.Marker.FindAllString(got.Body, -1)
				for _, found := range marks {
					rt.Equal(t, "the marker in a reply", found, mark)
				}
				if !aborts && (got.Err != nil || len(marks) < 3 || got.Header.Get("X-Request-Id") != mark) {
					t.Errorf("%s got status %d, error %v and body %q", mark, got.Status, got.Err, got.Body)
				}
			}
		})
	}
	running.Wait()
	awaitLoads(r, 0)
	r.RequireNoFaults()
}
