package router_test

import (
	"encoding/hex"
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"strconv"
	"strings"
	"sync"
	"testing"

	tracepb "go.opentelemetry.io/proto/otlp/trace/v1"
	"google.golang.org/protobuf/proto"

	"github.com/warmpath/warmpath/internal/lab/workertest"
	"github.com/warmpath/warmpath/router"
)

// flush stops the router, which sends on the spans and lines that it holds.
func (r *rig) flush() {
	r.t.Helper()
	r.client.CloseIdleConnections()
	equal(r.t, "Shutdown's error", receive(r.t, r.shutDown(r.t.Context())), nil)
}

func TestTheRoutersSpanComesBetweenTheClientsAndTheWorkers(t *testing.T) {
	meanwhile(t)
	var spans sync.Map
	receiver := httptest.NewServer(http.HandlerFunc(func(_ http.ResponseWriter, request *http.Request) {
		// An export request has the same fields.
		var batch tracepb.TracesData
		equal(t, "reading spans", proto.Unmarshal(must(io.ReadAll(request.Body)), &batch), nil)
		for _, span := range batch.GetResourceSpans()[0].GetScopeSpans()[0].GetSpans() {
			spans.Store(fmt.Sprintf("00-%x-%x-01", span.GetTraceId(), span.GetSpanId()), span)
		}
	}))
	t.Cleanup(receiver.Close)
	r := newRig(t, 2, inOrder(router.Options{TraceEndpoint: receiver.URL + "/v1/traces", ShutdownDelay: -1}))
	r.script(func(call *workertest.Call) {
		if len(r.calls()) == 1 {
			queueFull(call)
			return
		}
		call.Answer()
	})
	const traceID, clientSpan = "4bf92f3577b34da6a3ce929d0e0e4736", "00f067aa0ba902b7"
	send := func(headers ...string) http.Header {
		r.forgetCalls()
		r.ask(chatPath, newChat("hunter2").streamed(), headers...)
		first, second := r.calls()[0].Request.Header, r.calls()[1].Request.Header
		equal(t, "the retry's parent", fmt.Sprint(second["Traceparent"]), "["+first.Get("Traceparent")+"]")
		return second
	}
	joined := send("Traceparent", "00-"+traceID+"-"+clientSpan+"-01", "Tracestate", "vendor=1")
	unsampled := send("Traceparent", "00-"+traceID+"-"+clientSpan+"-00")
	begun := []http.Header{send(), send("Traceparent", "malformed")}
	r.flush()

	parentOf := func(forwarded http.Header) string {
		found, ok := spans.Load(forwarded.Get("Traceparent"))
		if !ok {
			return "no span"
		}
		span := found.(*tracepb.Span)
		contains(t, "a span", span.String(), r.workers[1].URL)
		lacks(t, "a span", span.String(), "hunter2")
		return hex.EncodeToString(span.GetParentSpanId())
	}
	contains(t, "the worker's parent", joined.Get("Traceparent"), traceID)
	equal(t, "its trace state", joined.Get("Tracestate"), "vendor=1")
	equal(t, "the router's parent", parentOf(joined), clientSpan)
	equal(t, "an unsampled request stays so", strings.HasSuffix(unsampled.Get("Traceparent"), "-00"), true)
	for _, forwarded := range begun {
		equal(t, "the parent in a trace that the router began", parentOf(forwarded), "")
	}
	count := 0
	for range spans.Range {
		count++
	}
	equal(t, "spans", count, 3)
}

func TestTheAccessLogHasALineForEachRelayedRequest(t *testing.T) {
	meanwhile(t)
	var log logBuffer
	r := newRig(t, 2, inOrder(router.Options{AccessLog: &log, ShutdownDelay: -1, Keys: router.Keys{API: apiKey, Tenants: tenants}}))
	r.workers[0].Script(queueFull)
	served := r.ask(chatPath+"?note=hunter2", newChat("hunter2").streamed(), append(bearer(redKey), "X-Request-Id", `a "quoted" id`)...)
	r.post("/generate", `{"text":"hunter2"}`, bearer("hunter2")...).is(t, http.StatusUnauthorized)
	r.get("/health")
	r.script((*workertest.Call).Hang)
	leaving := r.open(responsesPath+"/hunter2/cancel", "", "Authorization: Bearer "+apiKey)
	r.awaitLoads(1)
	leaving.Close()
	r.awaitLoads(0)
	r.flush()

	lines := strings.Split(strings.TrimSpace(log.String()), "\n")
	if len(lines) != 3 {
		t.Fatalf("the log is %q, want three lines", lines)
	}
	for i, fields := range []map[string]any{
		{
			"id": `a "quoted" id`, "route": chatPath, "status": 200, "stream": true, "tenant": "red", "model": workertest.Model, "worker": r.workers[1].URL,
			"predicted_prompt_tokens": served.promptTokens(), "prompt_tokens": served.promptTokens(), "output_tokens": len(workertest.Answer),
		},
		{"route": "/generate", "status": 401, "error": "invalid_api_key"},
		{"route": "/v1/responses/{id}/cancel", "status": 499, "error": "client_gone"},
	} {
		for name, want := range fields {
			equal(t, "line "+strconv.Itoa(i)+": "+name, jsonAt(lines[i], name), fmt.Sprintf("%#v", want))
		}
	}
	equal(t, "the attempts", jsonAt(lines[0], "attempts", 0, "status")+" "+jsonAt(lines[0], "attempts", 1, "status"), "503 200")
	lacks(t, "the log", log.String(), "hunter2")
	lacks(t, "the log", log.String(), "-key")
}
