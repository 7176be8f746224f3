package router_test

import (
	"fmt"
	"net/http"
	"strings"
	"testing"
	"time"

	"github.com/warmpath/warmpath/internal/lab/workertest"
	"github.com/warmpath/warmpath/router"

	rt "github.com/warmpath/warmpath/internal/lab/routertest"
)

const (
	postGenerate = "POST /generate HTTP/1.1"
	chunked      = "Transfer-Encoding: chunked"
	expect       = "Expect: 100-continue"
	lastChunk    = "0\r\n\r\n"
)

func chunk(text string) string { return fmt.Sprintf("%x\r\n%s\r\n", len(text), text) }

func contentLength(size int) string { return fmt.Sprint("Content-Length: ", size) }

func bodyOfSize(size int) string {
	const start, end = `{"text":"a","padding":"`, `"}`
	return start + strings.Repeat("a", size-len(start)-len(end)) + end
}

func TestAnOversizedBodyGets413BeforeItIsRead(t *testing.T) {
	const limit = 100_000
	shared, large := rt.New(t, 1, router.Options{MaxBodyBytes: limit}), bodyOfSize(16<<20)
	// All but the last two leave the body unfinished, so the reply cannot have waited for it.
	for name, request := range map[string]string{
		"declared":                           rt.RawHead(postGenerate, contentLength(limit+1)),
		"declared, and begun":                rt.RawHead(postGenerate, contentLength(1<<40)) + "{",
		"declared, asking leave":             rt.RawHead(postGenerate, contentLength(limit+1), expect),
		"chunked":                            rt.RawHead(postGenerate, chunked) + chunk(large[:limit]) + chunk("a"),
		"in one endless chunk":               rt.RawHead(postGenerate, chunked) + "fffffff\r\n" + large[:2*limit],
		"all written before reading":         rt.RawPost("/generate", large),
		"chunked and written before reading": rt.RawHead(postGenerate, chunked) + chunk(large) + lastChunk,
	} {
		t.Run(name, func(t *testing.T) {
			r := shared.For(t)
			counted := r.Metric("request_errors_total", "payload_too_large")
			client := r.Dial().Send(request)
			rt.Contains(t, "the error", client.Reply().IsError(t, http.StatusRequestEntityTooLarge, "payload_too_large"), "--max-payload-size")
			client.RequireClosed()
			rt.Equal(t, "calls on the worker", len(r.Calls()), 0)
			rt.Equal(t, "refusals counted", r.Metric("request_errors_total", "payload_too_large"), counted+1)
		})
	}
}

func TestABodyAtTheLimitIsRelayedHoweverItIsSent(t *testing.T) {
	for _, limit := range []int{100, 8 << 10, 16 << 10, 300_000} {
		r, body := rt.New(t, 1, router.Options{MaxBodyBytes: int64(limit)}), bodyOfSize(limit)
		client := r.Dial()
		for _, request := range []struct{ head, body string }{
			{rt.RawHead(postGenerate, contentLength(limit)), body},
			{rt.RawHead(postGenerate, contentLength(limit), expect), body},
			{rt.RawHead(postGenerate, chunked), chunk(body[:7]) + chunk(body[7:]) + lastChunk},
			{rt.RawHead(postGenerate, chunked, expect), chunk(body) + lastChunk},
			{rt.RawHead(postGenerate, chunked, "Trailer: X-Sum"), chunk(body) + "0\r\nX-Sum: 1\r\n\r\n"},
			{rt.RawHead(postGenerate, contentLength(limit)), body},
		} {
			client.Send(request.head)
			if strings.Contains(request.head, expect) {
				client.Reply().Is(t, http.StatusContinue)
			}
			client.Send(request.body).Reply().Is(t, http.StatusOK)
			rt.Equal(t, "the request", r.OnlyCall().Body, body)
		}
	}
}

func TestMalformedRequestsGetAJSONError(t *testing.T) {
	tests := []struct {
		name, request string
		status        int
	}{
		{"not HTTP", "hello\r\n\r\n", 400},
		{"HTTP/2", "PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n", 400},
		{"a bad length", rt.RawHead(postGenerate, "Content-Length: many"), 400},
		{"two lengths", rt.RawHead(postGenerate, contentLength(1), contentLength(2)) + "{}", 400},
		{"a bad chunk", rt.RawHead(postGenerate, chunked) + "zz\r\n{}\r\n", 400},
		{"a short body", rt.RawHead(postGenerate, contentLength(100)) + "{}", 400},
		{"a long body cut short", rt.RawHead(postGenerate, contentLength(100_000)) + bodyOfSize(50_000), 400},
		{"chunks without an end", rt.RawHead(postGenerate, chunked) + chunk("{}"), 400},
		{"half a chunk", rt.RawHead(postGenerate, chunked) + "10\r\n{}", 400},
		{"huge headers", rt.RawHead(postGenerate, "Cookie: "+strings.Repeat("a", 100_000)), 431},
	}
	shared := rt.New(t, 1, router.Options{})
	for _, test := range tests {
		t.Run(test.name, func(t *testing.T) {
			r := shared.For(t)
			client := r.Dial().Send(test.request)
			_ = client.TCPConn.CloseWrite()
			client.Reply().IsError(t, test.status, "bad_request")
			rt.Equal(t, "calls on the worker", len(r.Calls()), 0)
		})
	}
}

func TestARequestThatRunsTooLongGets504(t *testing.T) {
	rt.OnFakeTime(t, func(t *testing.T) {
		const timeout = 4 * time.Second
		r := rt.New(t, 2, router.Options{RequestTimeout: timeout})
		r.Script(rt.HeldAtFirstToken(nil))
		begun := r.Open(rt.ChatPath, rt.Hello.Streamed()).Stream()
		r.Script((*workertest.Call).Hang)
		waiting := []*rt.Wire{r.Open(rt.ChatPath, rt.Hello.Body()), r.Open(rt.ChatPath, rt.Hello.Streamed())}
		uploads := []*rt.Wire{
			r.Dial().Send(rt.RawHead(postGenerate, contentLength(100)) + "{"),
			r.Dial().Send(rt.RawHead(postGenerate, contentLength(100_000)) + bodyOfSize(50_000)),
		}

		for _, client := range waiting {
			rt.Contains(t, "the error", client.Reply().IsError(t, http.StatusGatewayTimeout, "request_timeout"), "--request-timeout-secs")
		}
		endsInError(t, begun.Finish(), "request_timeout")
		for _, client := range uploads {
			client.Reply().IsError(t, http.StatusRequestTimeout, "bad_request")
		}
		r.AwaitOpen(0)
		rt.Equal(t, "retries", r.Metric("retries_total"), 0)
	})
}

func TestWorkersThatDropEveryCallGet502(t *testing.T) {
	r := rt.New(t, 2, router.Options{Retry: rt.NoBackoff})
	r.Script((*workertest.Call).Drop)
	r.Post(rt.ChatPath, rt.Hello.Streamed()).IsError(t, http.StatusBadGateway, "worker_unreachable")
	rt.Equal(t, "attempts", len(r.Calls()), 5)
}
