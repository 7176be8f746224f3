package telemetry

import (
	"cmp"
	"context"
	"crypto/rand"
	"encoding/hex"
	"fmt"
	"os"
	"strconv"
	"strings"

	"go.opentelemetry.io/otel/propagation"
	sdktrace "go.opentelemetry.io/otel/sdk/trace"
	"go.opentelemetry.io/otel/trace"

	"github.com/warmpath/warmpath/internal/observe/record"
)

// maxTraceState is twice the length that W3C asks every hop to carry.
const maxTraceState = 1024

// Begin places a request in the trace that its headers name, or in a new one
// if they are missing or malformed. It keeps neither slice.
func (t *Tracer) Begin(traceparent, tracestate []byte) record.Trace {
	ctx := context.Background()
	if len(traceparent) > 0 {
		headers := propagation.MapCarrier{"traceparent": string(traceparent)}
		if len(tracestate) <= maxTraceState {
			headers["tracestate"] = string(tracestate)
		}
		ctx = propagation.TraceContext{}.Extract(ctx, headers)
	}
	parent := trace.SpanContextFromContext(ctx)
	begun := record.Trace{ID: parent.TraceID(), Parent: parent.SpanID(), State: parent.TraceState().String()}
	_, _ = rand.Read(begun.Span[:]) // never fails
	if !parent.IsValid() {
		_, _ = rand.Read(begun.ID[:])
	}
	begun.Sampled = t.sampler.ShouldSample(sdktrace.SamplingParameters{ParentContext: ctx, TraceID: begun.ID}).Decision == sdktrace.RecordAndSample
	return begun
}

// Traceparent is the header that makes the router's span the parent of a
// worker's. It is empty for the zero Trace.
func Traceparent(t record.Trace) string {
	if t.ID == [16]byte{} {
		return ""
	}
	return "00-" + hex.EncodeToString(t.ID[:]) + "-" + hex.EncodeToString(t.Span[:]) + "-0" + strconv.Itoa(oneIf(t.Sampled))
}

// samplerFromEnvironment is ours because the SDK reads these variables only for
// a provider, which would want to choose each span's id at its end.
func samplerFromEnvironment() (sdktrace.Sampler, error) {
	given := strings.ToLower(strings.TrimSpace(os.Getenv("OTEL_TRACES_SAMPLER")))
	name, followsParent := strings.CutPrefix(cmp.Or(given, "parentbased_always_on"), "parentbased_")
	var sampler sdktrace.Sampler
	switch name {
	case "always_on":
		sampler = sdktrace.AlwaysSample()
	case "always_off":
		sampler = sdktrace.NeverSample()
	case "traceidratio":
		argument := cmp.Or(strings.TrimSpace(os.Getenv("OTEL_TRACES_SAMPLER_ARG")), "1")
		share, err := strconv.ParseFloat(argument, 64)
		if inRange := share >= 0 && share <= 1; err != nil || !inRange {
			return nil, fmt.Errorf("OTEL_TRACES_SAMPLER_ARG is %q; give the share of traces to keep, from 0 to 1", argument)
		}
		sampler = sdktrace.TraceIDRatioBased(share)
	default:
		return nil, fmt.Errorf("OTEL_TRACES_SAMPLER is %q; use always_on, always_off or traceidratio, with or without parentbased_ in front", given)
	}
	if followsParent {
		sampler = sdktrace.ParentBased(sampler)
	}
	return sampler, nil
}
