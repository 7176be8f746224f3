package telemetry_test

import (
	"context"
	"encoding/hex"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/http/httptest"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"testing"
	"time"

	collectorpb "go.opentelemetry.io/proto/otlp/collector/trace/v1"
	commonpb "go.opentelemetry.io/proto/otlp/common/v1"
	tracepb "go.opentelemetry.io/proto/otlp/trace/v1"
	"go.uber.org/goleak"
	"google.golang.org/grpc"
	"google.golang.org/grpc/metadata"
	"google.golang.org/protobuf/proto"

	"github.com/warmpath/warmpath/internal/observe/record"
	"github.com/warmpath/warmpath/internal/observe/telemetry"
)

const (
	clientTrace, clientSpan = "0123456789abcdef0123456789abcdef", "00000000000000ff"
	sampledParent           = "00-" + clientTrace + "-" + clientSpan + "-01"
	unsampledParent         = "00-" + clientTrace + "-" + clientSpan + "-00"
	// neverStarted is the endpoint of tracers that are not started.
	neverStarted = "127.0.0.1:4317"
)

// receiver is an OTLP receiver on loopback.
type receiver struct {
	collectorpb.UnimplementedTraceServiceServer
	endpoint string
	exports  chan export
}

type export struct {
	*tracepb.ResourceSpans
	team string // the x-team header
}

func (r *receiver) Export(ctx context.Context, request *collectorpb.ExportTraceServiceRequest) (*collectorpb.ExportTraceServiceResponse, error) {
	r.exports <- export{request.GetResourceSpans()[0], strings.Join(metadata.ValueFromIncomingContext(ctx, "x-team"), ",")}
	return &collectorpb.ExportTraceServiceResponse{}, nil
}

func listen(t *testing.T) net.Listener {
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { listener.Close() })
	return listener
}

func receiveGRPC(t *testing.T) *receiver {
	listener, server := listen(t), grpc.NewServer()
	r := &receiver{endpoint: listener.Addr().String(), exports: make(chan export, 16)}
	collectorpb.RegisterTraceServiceServer(server, r)
	go func() { _ = server.Serve(listener) }()
	t.Cleanup(server.Stop)
	return r
}

func receiveHTTP(t *testing.T) *receiver {
	r := &receiver{exports: make(chan export, 16)}
	server := httptest.NewServer(http.HandlerFunc(func(_ http.ResponseWriter, request *http.Request) {
		var message collectorpb.ExportTraceServiceRequest
		body, err := io.ReadAll(request.Body)
		if err != nil || proto.Unmarshal(body, &message) != nil || request.URL.Path != "/otlp/v1/traces" {
			t.Errorf("a bad export to %s: %v", request.URL, err)
			return
		}
		r.exports <- export{message.GetResourceSpans()[0], request.Header.Get("X-Team")}
	}))
	t.Cleanup(server.Close)
	r.endpoint = server.URL + "/otlp/v1/traces"
	return r
}

func (r *receiver) next(t *testing.T) export {
	t.Helper()
	select {
	case next := <-r.exports:
		return next
	case <-time.After(time.Minute):
		t.Fatal("no span came")
		return export{}
	}
}

func newTracer(t *testing.T, endpoint string) (*telemetry.Tracer, *sharedBuffer) {
	t.Helper()
	logger, log := newLogger()
	tracer, err := telemetry.NewTracer(endpoint, logger)
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { tracer.Close(context.Background()) })
	return tracer, log
}

func spell(attributes []*commonpb.KeyValue) (pairs []string) {
	for _, pair := range attributes {
		value := pair.GetValue().ProtoReflect()
		pairs = append(pairs, fmt.Sprint(pair.GetKey(), "=", value.Get(value.WhichOneof(value.Descriptor().Oneofs().Get(0)))))
	}
	return pairs
}

func TestSpanArrives(t *testing.T) {
	for name, receive := range map[string]func(*testing.T) *receiver{"gRPC": receiveGRPC, "HTTP": receiveHTTP} {
		t.Run(name, func(t *testing.T) {
			t.Setenv("OTEL_EXPORTER_OTLP_HEADERS", "x-team=blue")
			t.Setenv("OTEL_SERVICE_NAME", "edge")
			t.Setenv("OTEL_RESOURCE_ATTRIBUTES", "zone=z1")
			r := receive(t)
			tracer, log := newTracer(t, r.endpoint)
			tracer.Start()
			request := detailed()
			request.ID, request.Trace = "req-\xff", tracer.Begin([]byte(sampledParent), []byte("vendor=1"))
			tracer.Observe(request)

			got := r.next(t)
			if resource := spell(got.GetResource().GetAttributes()); got.team != "blue" || !slices.Equal(resource, []string{"service.name=edge", "zone=z1"}) {
				t.Errorf("header %q, resource %q", got.team, resource)
			}
			span := got.GetScopeSpans()[0].GetSpans()[0]
			if header, want := telemetry.Traceparent(request.Trace), fmt.Sprintf("00-%x-%x-01", span.GetTraceId(), span.GetSpanId()); header != want {
				t.Errorf("the worker is sent %s, but the span is %s", header, want)
			}
			checkDetailedSpan(t, span)
			if log.String() != "" {
				t.Errorf("the tracer logged: %s", log)
			}
		})
	}
}

func checkDetailedSpan(t *testing.T, span *tracepb.Span) {
	since := func(nanoseconds uint64) time.Duration { return time.Unix(0, int64(nanoseconds)).Sub(arrival) }
	got := fmt.Sprintf("%s %v %x %x %s %v-%v %v\n%s\n", span.GetName(), span.GetKind(), span.GetTraceId(), span.GetParentSpanId(), span.GetTraceState(),
		since(span.GetStartTimeUnixNano()), since(span.GetEndTimeUnixNano()), span.GetStatus().GetCode(), strings.Join(spell(span.GetAttributes()), " "))
	for _, event := range span.GetEvents() {
		got += fmt.Sprintln(since(event.GetTimeUnixNano()), event.GetName(), strings.Join(spell(event.GetAttributes()), " "))
		expectInManual(t, event.GetName())
	}
	want := `POST /v1/chat/completions SPAN_KIND_SERVER ` + clientTrace + ` ` + clientSpan + ` vendor=1 0s-1.5s STATUS_CODE_ERROR
		http.request.method=POST http.route=/v1/chat/completions http.response.status_code=200 error.type=stream_cut gen_ai.request.model=m
		warmpath.request_id=req-` + "\ufffd" + ` warmpath.tenant=team warmpath.class=interactive warmpath.group=new warmpath.policy=cache_aware warmpath.stream=true warmpath.batch=true
		warmpath.attempts=2 warmpath.worker=b warmpath.prefill_worker=a warmpath.decision=cache_hit
		warmpath.predicted_prompt_tokens=1001 warmpath.predicted_cached_tokens=768
		gen_ai.usage.input_tokens=1000 gen_ai.usage.cache_read.input_tokens=800 gen_ai.usage.output_tokens=9
		warmpath.receive_ms=1 warmpath.tokenize_ms=2 warmpath.queue_ms=3
		warmpath.hold_ms=0.5 warmpath.hold_reason=memory warmpath.hold_forced=true warmpath.routing_delay_ms=0.25 warmpath.first_token_ms=500
		1ms received
		3ms tokenized
		6ms dequeued
		6.5ms released
		7ms attempt warmpath.attempt=1 warmpath.worker=c warmpath.role=regular warmpath.decision=cache_miss warmpath.fault=true warmpath.duration_ms=1
		9ms attempt warmpath.attempt=2 warmpath.worker=b warmpath.role=decode http.response.status_code=200 warmpath.fault=false warmpath.duration_ms=1491
		9ms attempt warmpath.attempt=2 warmpath.worker=a warmpath.role=prefill warmpath.decision=cache_hit
			http.response.status_code=200 warmpath.fault=false warmpath.duration_ms=481
		500ms first_token`
	if !slices.Equal(strings.Fields(got), strings.Fields(want)) {
		t.Errorf("got:\n%s\nwant:\n%s", got, want)
	}
	for _, key := range regexp.MustCompile(`(\w+\.[\w.]+)=`).FindAllStringSubmatch(want, -1) {
		expectInManual(t, key[1])
	}
}

func TestCloseSendsWhatIsQueued(t *testing.T) {
	r := receiveGRPC(t)
	tracer, _ := newTracer(t, "http://"+r.endpoint+"/")
	tracer.Observe(&record.Request{Trace: tracer.Begin([]byte(unsampledParent), nil)})
	tracer.Observe(&record.Request{Trace: tracer.Begin(nil, nil), Status: http.StatusBadRequest, Failure: record.FailureRejected})
	tracer.Start()
	tracer.Close(t.Context())

	got := r.next(t)
	spans := got.GetScopeSpans()[0].GetSpans()
	if len(spans) != 1 || len(spans[0].GetParentSpanId()) > 0 || spans[0].GetStatus() != nil {
		t.Errorf("want only a root span that is no error, got %v", spans)
	}
	if resource := spell(got.GetResource().GetAttributes()); !slices.Contains(resource, "service.name=warmpath") {
		t.Errorf("the resource is %q", resource)
	}
}

func TestDeadReceiverHoldsNothingUp(t *testing.T) {
	const requests = 17000 // more than the queue holds
	for name, form := range map[string]string{"gRPC": "%s", "HTTP": "http://%s/v1/traces"} {
		t.Run(name, func(t *testing.T) {
			tracer, log := newTracer(t, fmt.Sprintf(form, listen(t).Addr())) // It never accepts.
			tracer.Start()
			request := &record.Request{Trace: tracer.Begin(nil, nil)}
			for range requests {
				tracer.Observe(request)
			}
			ctx, cancel := context.WithTimeout(t.Context(), 100*time.Millisecond)
			defer cancel()
			tracer.Close(ctx)

			lines, dropped := regexp.MustCompile(`dropped=(\d+)`).FindAllStringSubmatch(log.String(), -1), 0
			for _, line := range lines {
				count, _ := strconv.Atoi(line[1])
				dropped += count
			}
			if len(lines) > 2 || dropped != requests {
				t.Errorf("want at most 2 warnings that count all %d spans, got:\n%s", requests, log)
			}
		})
	}
}

func TestRefusedExportIsLogged(t *testing.T) {
	server := httptest.NewServer(http.NotFoundHandler())
	defer server.Close()
	tracer, log := newTracer(t, server.URL+"/v1/traces")
	tracer.Start()
	tracer.Observe(&record.Request{Trace: tracer.Begin(nil, nil)})
	tracer.Close(t.Context())
	if text := log.String(); !strings.Contains(text, "404 Not Found") || !strings.Contains(text, "endpoint="+server.URL) {
		t.Errorf("the log lacks the cause or the endpoint: %s", text)
	}
}

func TestBeginReadsTheClientsContext(t *testing.T) {
	tests := []struct {
		name, traceparent, tracestate string
		joins, sampled                bool
		state                         string
	}{
		{"no header starts a trace", "", "a=1", false, true, ""},
		{"a parent is joined", sampledParent, "a=1, b=2", true, true, "a=1,b=2"},
		{"its choice not to sample holds", unsampledParent, "", true, false, ""},
		{"a later version is read", "01" + sampledParent[2:] + "-more", "", true, true, ""},
		{"a cut header starts a trace", sampledParent[:40], "a=1", false, true, ""},
		{"so does an id of zeros", "00-" + strings.Repeat("0", 32) + "-" + clientSpan + "-01", "", false, true, ""},
		{"a malformed state is dropped", sampledParent, "a=\xff", true, true, ""},
		{"so is a huge one", sampledParent, "a=1" + strings.Repeat(" ", 2000) + ",b=2", true, true, ""},
	}
	tracer, _ := newTracer(t, neverStarted)
	spans := map[[8]byte]bool{{}: true}
	for _, test := range tests {
		got := tracer.Begin([]byte(test.traceparent), []byte(test.tracestate))
		joins := hex.EncodeToString(got.ID[:]) == clientTrace
		if joins != test.joins || joins == (got.Parent == [8]byte{}) || got.Sampled != test.sampled || got.State != test.state || spans[got.Span] {
			t.Errorf("%s: got %+v", test.name, got)
		}
		spans[got.Span] = true
		if next := tracer.Begin([]byte(telemetry.Traceparent(got)), nil); next.ID != got.ID || next.Parent != got.Span || next.Sampled != got.Sampled {
			t.Errorf("%s: the next hop reads %+v as %+v", test.name, got, next)
		}
	}
	if header := telemetry.Traceparent(record.Trace{}); header != "" {
		t.Errorf("no trace has the header %q", header)
	}
}

func TestSamplerComesFromTheEnvironment(t *testing.T) {
	tests := []struct {
		sampler, argument, parent string
		least, most               int // of 1000
	}{
		{"always_off", "", sampledParent, 0, 0},
		{"ALWAYS_ON ", "", unsampledParent, 1000, 1000},
		{"parentbased_always_off", "", sampledParent, 1000, 1000},
		{"parentbased_traceidratio", "0.25", "", 150, 350},
		{"traceidratio", "", "", 1000, 1000},
	}
	for _, test := range tests {
		t.Setenv("OTEL_TRACES_SAMPLER", test.sampler)
		t.Setenv("OTEL_TRACES_SAMPLER_ARG", test.argument)
		tracer, _ := newTracer(t, neverStarted)
		sampled := 0
		for range 1000 {
			if tracer.Begin([]byte(test.parent), nil).Sampled {
				sampled++
			}
		}
		if sampled < test.least || sampled > test.most {
			t.Errorf("%+v sampled %d", test, sampled)
		}
	}
}

func TestNewTracerChecksItsInputAndStartsNothing(t *testing.T) {
	defer goleak.VerifyNone(t, goleak.IgnoreCurrent())
	tests := []struct{ endpoint, variable, value, want string }{
		{endpoint: "localhost"},
		{endpoint: "[::1]:4317"},
		{endpoint: "https://localhost:4317"},
		{endpoint: "localhost:4318/v1/traces/"},
		{endpoint: "", want: "host:4317"},
		{endpoint: "ftp://localhost", want: "is not an address"},
		{endpoint: "localhost:port", want: "is not an address"},
		{endpoint: "localhost:70000", want: "port outside"},
		{endpoint: "http://localhost:4318/v1/metrics", want: "does not end in /v1/traces"},
		{endpoint: "https://me:secret@localhost", want: "OTEL_EXPORTER_OTLP_HEADERS"},
		{neverStarted, "OTEL_TRACES_SAMPLER", "xray", "use always_on"},
		{neverStarted, "OTEL_TRACES_SAMPLER_ARG", "NaN", "from 0 to 1"},
		{neverStarted, "OTEL_RESOURCE_ATTRIBUTES", "zone", "key=value"},
	}
	for _, test := range tests {
		t.Run(test.endpoint+test.variable, func(t *testing.T) {
			t.Setenv("OTEL_TRACES_SAMPLER", "traceidratio")
			if test.variable != "" {
				t.Setenv(test.variable, test.value)
			}
			_, err := telemetry.NewTracer(test.endpoint, nil)
			if message := fmt.Sprint(err); (err == nil) != (test.want == "") || !strings.Contains(message, test.want) || strings.Contains(message, "secret") {
				t.Errorf("got %v, want %q", err, test.want)
			}
		})
	}
}
