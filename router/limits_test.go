package router_test

import (
	"fmt"
	"net/http"
	"strings"
	"testing"
	"time"

	"github.com/warmpath/warmpath/internal/lab/workertest"
	"github.com/warmpath/warmpath/router"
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
	large := bodyOfSize(16 << 20)
	// All but the last two leave the body unfinished, so the reply cannot have waited for it.
	for name, request := range map[string]string{
		"declared":                           rawHead(postGenerate, contentLength(limit+1)),
		"declared, and begun":                rawHead(postGenerate, contentLength(1<<40)) + "{",
		"declared, asking leave":             rawHead(postGenerate, contentLength(limit+1), expect),
		"chunked":                            rawHead(postGenerate, chunked) + chunk(large[:limit]) + chunk("a"),
		"in one endless chunk":               rawHead(postGenerate, chunked) + "fffffff\r\n" + large[:2*limit],
		"all written before reading":         rawPost("/generate", large),
		"chunked and written before reading": rawHead(postGenerate, chunked) + chunk(large) + lastChunk,
	} {
		t.Run(name, func(t *testing.T) {
			r := newRig(t, 1, router.Options{MaxBodyBytes: limit})
			client := r.dial().send(request)
			contains(t, "the error", client.reply().isError(t, http.StatusRequestEntityTooLarge, "payload_too_large"), "--max-payload-size")
			client.requireClosed()
			equal(t, "calls on the worker", len(r.calls()), 0)
			equal(t, "refusals counted", r.metric("request_errors_total", "payload_too_large"), 1)
		})
	}
}

func TestABodyAtTheLimitIsRelayedHoweverItIsSent(t *testing.T) {
	for _, limit := range []int{100, 8 << 10, 16 << 10, 300_000} {
		r, body := newRig(t, 1, router.Options{MaxBodyBytes: int64(limit)}), bodyOfSize(limit)
		client := r.dial()
		for _, request := range []struct{ head, body string }{
			{rawHead(postGenerate, contentLength(limit)), body},
			{rawHead(postGenerate, contentLength(limit), expect), body},
			{rawHead(postGenerate, chunked), chunk(body[:7]) + chunk(body[7:]) + lastChunk},
			{rawHead(postGenerate, chunked, expect), chunk(body) + lastChunk},
			{rawHead(postGenerate, chunked, "Trailer: X-Sum"), chunk(body) + "0\r\nX-Sum: 1\r\n\r\n"},
			{rawHead(postGenerate, contentLength(limit)), body},
		} {
			if client.send(request.head); strings.Contains(request.head, expect) {
				client.reply().is(t, http.StatusContinue)
			}
			client.send(request.body).reply().is(t, http.StatusOK)
			equal(t, "the request", r.onlyCall().Body, body)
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
		{"a bad length", rawHead(postGenerate, "Content-Length: many"), 400},
		{"two lengths", rawHead(postGenerate, contentLength(1), contentLength(2)) + "{}", 400},
		{"a bad chunk", rawHead(postGenerate, chunked) + "zz\r\n{}\r\n", 400},
		{"a short body", rawHead(postGenerate, contentLength(100)) + "{}", 400},
		{"a long body cut short", rawHead(postGenerate, contentLength(100_000)) + bodyOfSize(50_000), 400},
		{"chunks without an end", rawHead(postGenerate, chunked) + chunk("{}"), 400},
		{"half a chunk", rawHead(postGenerate, chunked) + "10\r\n{}", 400},
		{"huge headers", rawHead(postGenerate, "Cookie: "+strings.Repeat("a", 100_000)), 431},
	}
	for _, test := range tests {
		t.Run(test.name, func(t *testing.T) {
			r := newRig(t, 1, router.Options{})
			client := r.dial().send(test.request)
			_ = client.CloseWrite()
			client.reply().isError(t, test.status, "bad_request")
			equal(t, "calls on the worker", len(r.calls()), 0)
		})
	}
}

func TestARequestThatRunsTooLongGets504(t *testing.T) {
	t.Parallel()
	const timeout = 4 * time.Second
	r := newRig(t, 2, router.Options{RequestTimeout: timeout})
	r.script(heldAtFirstToken(nil))
	begun := r.open(chatPath, hello.streamed()).stream()
	r.script((*workertest.Call).Hang)
	waiting := []*wire{r.open(chatPath, hello.body()), r.open(chatPath, hello.streamed())}
	uploads := []*wire{
		r.dial().send(rawHead(postGenerate, contentLength(100)) + "{"),
		r.dial().send(rawHead(postGenerate, contentLength(100_000)) + bodyOfSize(50_000)),
	}

	for _, client := range waiting {
		contains(t, "the error", client.reply().isError(t, http.StatusGatewayTimeout, "request_timeout"), "--request-timeout-secs")
	}
	endsInError(t, begun.finish(), "request_timeout")
	for _, client := range uploads {
		client.reply().isError(t, http.StatusRequestTimeout, "bad_request")
	}
	r.awaitOpen(0)
	equal(t, "retries", r.metric("retries_total"), 0)
}

func TestWorkersThatDropEveryCallGet502(t *testing.T) {
	r := newRig(t, 2, router.Options{Retry: noBackoff})
	r.script((*workertest.Call).Drop)
	r.post(chatPath, hello.streamed()).isError(t, http.StatusBadGateway, "worker_unreachable")
	equal(t, "attempts", len(r.calls()), 5)
}
