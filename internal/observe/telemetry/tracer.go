package telemetry

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"net"
	"net/url"
	"strconv"
	"strings"
	"time"

	"go.opentelemetry.io/otel/attribute"
	"go.opentelemetry.io/otel/exporters/otlp/otlptrace"
	"go.opentelemetry.io/otel/exporters/otlp/otlptrace/otlptracegrpc"
	"go.opentelemetry.io/otel/exporters/otlp/otlptrace/otlptracehttp"
	"go.opentelemetry.io/otel/sdk/resource"
	sdktrace "go.opentelemetry.io/otel/sdk/trace"
	commonpb "go.opentelemetry.io/proto/otlp/common/v1"
	resourcepb "go.opentelemetry.io/proto/otlp/resource/v1"
	tracepb "go.opentelemetry.io/proto/otlp/trace/v1"

	"github.com/warmpath/warmpath/internal/observe/record"
)

const (
	serviceName  = "warmpath"
	spanInterval = 500 * time.Millisecond
	tracesPath   = "/v1/traces"
)

// exportRetry rides out a receiver's restart. The library's default would hold
// one batch for a minute.
var exportRetry = otlptracegrpc.RetryConfig{Enabled: true, InitialInterval: 250 * time.Millisecond, MaxInterval: 2 * time.Second, MaxElapsedTime: 10 * time.Second}

// Tracer exports a span for each sampled request over OTLP. A span is built
// from the request's record, after the request and off its path.
type Tracer struct {
	client   otlptrace.Client
	sampler  sdktrace.Sampler
	resource *resourcepb.Resource
	outbox   *requestOutbox
	// startErr is why the client could not start; every batch then fails with it.
	startErr error
}

// NewTracer checks the endpoint and the OTEL_* variables, and starts nothing.
// The endpoint is host:port or a URL for gRPC, or a URL that ends in /v1/traces
// for HTTP; only https means TLS. A nil logger means slog.Default.
func NewTracer(endpoint string, logger *slog.Logger) (*Tracer, error) {
	receiver, err := parseEndpoint(endpoint)
	if err != nil {
		return nil, err
	}
	t := &Tracer{}
	t.sampler, err = samplerFromEnvironment()
	if err != nil {
		return nil, err
	}
	t.resource, err = resourceFromEnvironment()
	if err != nil {
		return nil, err
	}
	if receiver.Path == "" {
		t.client = otlptracegrpc.NewClient(otlptracegrpc.WithEndpointURL(receiver.String()), otlptracegrpc.WithRetry(exportRetry))
	} else {
		t.client = otlptracehttp.NewClient(otlptracehttp.WithEndpointURL(receiver.String()), otlptracehttp.WithRetry(otlptracehttp.RetryConfig(exportRetry)))
	}
	logger = cmp.Or(logger, slog.Default()).With("endpoint", receiver.String())
	t.outbox = newRequestOutbox(t.export, spanInterval, logger, "spans were dropped; check the OTLP receiver")
	return t, nil
}

// parseEndpoint returns a URL that has no path if it is for gRPC.
func parseEndpoint(endpoint string) (*url.URL, error) {
	const forms = "write host:4317 for gRPC, or http://host:4318" + tracesPath + " for HTTP"
	if strings.ContainsAny(endpoint, "@?") { // Not quoted: it may hold a key.
		return nil, errors.New("the trace endpoint has a user or a query; put credentials in OTEL_EXPORTER_OTLP_HEADERS")
	}
	text := strings.TrimSpace(endpoint)
	if !strings.Contains(text, "://") {
		text = "http://" + text
	}
	receiver, err := url.Parse(strings.TrimSuffix(text, "/"))
	if err != nil || receiver.Hostname() == "" || receiver.Fragment != "" || (receiver.Scheme != "http" && receiver.Scheme != "https") {
		return nil, fmt.Errorf("the trace endpoint %q is not an address; %s", endpoint, forms)
	}
	if port, err := strconv.ParseUint(cmp.Or(receiver.Port(), "1"), 10, 16); err != nil || port == 0 {
		return nil, fmt.Errorf("the trace endpoint %q has a port outside 1 to 65535; %s", endpoint, forms)
	}
	if receiver.Path != "" && !strings.HasSuffix(receiver.Path, tracesPath) {
		return nil, fmt.Errorf("the trace endpoint %q has a path that does not end in %s; %s", endpoint, tracesPath, forms)
	}
	if receiver.Path == "" && receiver.Port() == "" && receiver.Scheme == "http" {
		receiver.Host = net.JoinHostPort(receiver.Hostname(), "4317") // gRPC would try 443.
	}
	return receiver, nil
}

func resourceFromEnvironment() (*resourcepb.Resource, error) {
	found, err := resource.New(context.Background(), resource.WithAttributes(attribute.String("service.name", serviceName)), resource.WithFromEnv())
	if err != nil {
		return nil, fmt.Errorf("OTEL_RESOURCE_ATTRIBUTES: %w; write key=value,key=value", err)
	}
	var described attributes
	for _, pair := range found.Attributes() {
		described.text(strings.ToValidUTF8(string(pair.Key), "?"), pair.Value.AsString())
	}
	return &resourcepb.Resource{Attributes: described}, nil
}

// Start begins to export. Call it once. The receiver need not be up.
func (t *Tracer) Start() {
	t.startErr = t.client.Start(context.Background())
	t.outbox.Start()
}

// Observe queues a sampled request's span, or drops it if the queue is full.
func (t *Tracer) Observe(request *record.Request) {
	if request.Trace.Sampled {
		t.outbox.Observe(request)
	}
}

// Close exports the queued spans, until ctx ends and for 3 s at most.
func (t *Tracer) Close(ctx context.Context) {
	if t.outbox.close(ctx) {
		<-t.outbox.finished                     // An export ends with its context.
		_ = t.client.Stop(context.Background()) // Nothing is left to lose.
	}
}

func (t *Tracer) export(ctx context.Context, batch []*record.Request) error {
	if t.startErr != nil {
		return t.startErr
	}
	spans := make([]*tracepb.Span, len(batch))
	for i, request := range batch {
		spans[i] = newSpan(request)
	}
	return t.client.UploadTraces(ctx, []*tracepb.ResourceSpans{{
		Resource:   t.resource,
		ScopeSpans: []*tracepb.ScopeSpans{{Scope: &commonpb.InstrumentationScope{Name: serviceName}, Spans: spans}},
	}})
}
