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

	rt "github.com/warmpath/warmpath/internal/lab/routertest"
)

// flush stops the router, which sends on the spans and lines that it holds.
func flush(r *rt.Rig) {
	r.T.Helper()
	r.Client.CloseIdleConnections()
	rt.Equal(r.T, "Shutdown's error", rt.Receive(r.T, shutDown(r.T.Context(), r)), nil)
}

func TestTheRoutersSpanComesBetweenTheClientsAndTheWorkers(t *testing.T) {
	rt.Meanwhile(t)
	var spans sync.Map
	receiver := httptest.NewServer(http.HandlerFunc(func(_ http.ResponseWriter, request *http.Request) {
		// An export request has the same fields.
		var batch tracepb.TracesData
		rt.Equal(t, "reading spans", proto.Unmarshal(rt.Must(io.ReadAll(request.Body)), &batch), nil)
		for _, span := range batch.GetResourceSpans()[0].GetScopeSpans()[0].GetSpans() {
			spans.Store(fmt.Sprintf("00-%x-%x-01", span.GetTraceId(), span.GetSpanId()), span)
		}
	}))
	t.Cleanup(receiver.Close)
	r := rt.New(t, 2, rt.InOrder(router.Options{TraceEndpoint: receiver.URL + "/v1/traces", ShutdownDelay: -1}))
	r.Script(func(call *workertest.Call) {
		if len(r.Calls()) == 1 {
			rt.QueueFull(call)
			return
		}
		call.Answer()
	})
	const traceID, clientSpan = "4bf92f3577b34da6a3ce929d0e0e4736", "00f067aa0ba902b7"
	send := func(headers ...string) http.Header {
		r.ForgetCalls()
		r.Ask(rt.ChatPath, rt.NewChat("hunter2").Streamed(), headers...)
		first, second := r.Calls()[0].Request.Header, r.Calls()[1].Request.Header
		rt.Equal(t, "the retry's parent", fmt.Sprint(second["Traceparent"]), "["+first.Get("Traceparent")+"]")
		return second
	}
	joined := send("Traceparent", "00-"+traceID+"-"+clientSpan+"-01", "Tracestate", "vendor=1")
	unsampled := send("Traceparent", "00-"+traceID+"-"+clientSpan+"-00")
	begun := []http.Header{send(), send("Traceparent", "malformed")}
	flush(r)

	parentOf := func(forwarded http.Header) string {
		found, ok := spans.Load(forwarded.Get("Traceparent"))
		if !ok {
			return "no span"
		}
		span := found.(*tracepb.Span)
		rt.Contains(t, "a span", span.String(), r.Workers[1].URL)
		rt.Lacks(t, "a span", span.String(), "hunter2")
		return hex.EncodeToString(span.GetParentSpanId())
	}
	rt.Contains(t, "the worker's parent", joined.Get("Traceparent"), traceID)
	rt.Equal(t, "its trace state", joined.Get("Tracestate"), "vendor=1")
	rt.Equal(t, "the router's parent", parentOf(joined), clientSpan)
	rt.Equal(t, "an unsampled request stays so", strings.HasSuffix(unsampled.Get("Traceparent"), "-00"), true)
	for _, forwarded := range begun {
		rt.Equal(t, "the parent in a trace that the router began", parentOf(forwarded), "")
	}
	count := 0
	for range spans.Range {
		count++
	}
	rt.Equal(t, "spans", count, 3)
}

func TestTheAccessLogHasALineForEachRelayedRequest(t *testing.T) {
	rt.Meanwhile(t)
	var log rt.LogBuffer
	r := rt.New(t, 2, rt.InOrder(router.Options{AccessLog: &log, ShutdownDelay: -1, Keys: router.Keys{API: rt.APIKey, Tenants: tenants}}))
	r.Workers[0].Script(rt.QueueFull)
	served := r.Ask(rt.ChatPath+"?note=hunter2", rt.NewChat("hunter2").Streamed(), append(rt.Bearer(rt.RedKey), "X-Request-Id", `a "quoted" id`)...)
	r.Post("/generate", `{"text":"hunter2"}`, rt.Bearer("hunter2")...).Is(t, http.StatusUnauthorized)
	r.Get("/health")
	r.Script((*workertest.Call).Hang)
	leaving := r.Open(rt.ResponsesPath+"/hunter2/cancel", "", "Authorization: Bearer "+rt.APIKey)
	awaitLoads(r, 1)
	leaving.Close()
	awaitLoads(r, 0)
	flush(r)

	lines := strings.Split(strings.TrimSpace(log.String()), "\n")
	if len(lines) != 3 {
		t.Fatalf("the log is %q, want three lines", lines)
	}
	for i, fields := range []map[string]any{
		{
			"id": `a "quoted" id`, "route": rt.ChatPath, "status": 200, "stream": true, "tenant": "red", "model": workertest.Model, "worker": r.Workers[1].URL,
			"predicted_prompt_tokens": served.PromptTokens(), "prompt_tokens": served.PromptTokens(), "output_tokens": len(workertest.Answer),
		},
		{"route": "/generate", "status": 401, "error": "invalid_api_key"},
		{"route": "/v1/responses/{id}/cancel", "status": 499, "error": "client_gone"},
	} {
		for name, want := range fields {
			rt.Equal(t, "line "+strconv.Itoa(i)+": "+name, rt.JSONAt(lines[i], name), fmt.Sprintf("%#v", want))
		}
	}
	rt.Equal(t, "the attempts", rt.JSONAt(lines[0], "attempts", 0, "status")+" "+rt.JSONAt(lines[0], "attempts", 1, "status"), "503 200")
	rt.Lacks(t, "the log", log.String(), "hunter2")
	rt.Lacks(t, "the log", log.String(), "-key")
}
