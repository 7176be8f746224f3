package telemetry

import (
	"cmp"
	"context"
	"encoding/binary"
	"encoding/hex"
	"fmt"
	"math/rand/v2"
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
	begun := record.Trace{ID: parent.TraceID(), Span: randomID(), Parent: parent.SpanID(), State: parent.TraceState().String()}
	if !parent.IsValid() {
		high, low := randomID(), randomID()
		copy(begun.ID[:], high[:])
		copy(begun.ID[len(high):], low[:])
	}
	begun.Sampled = t.sampler.ShouldSample(sdktrace.SamplingParameters{ParentContext: ctx, TraceID: begun.ID}).Decision == sdktrace.RecordAndSample
	return begun
}

// randomID is never zero, which would mean no id.
func randomID() (id [8]byte) {
	binary.BigEndian.PutUint64(id[:], max(1, rand.Uint64()))
	return id
}

// Traceparent is the header that makes the router's span the parent of a
// worker's. It is empty for the zero Trace.
func Traceparent(t record.Trace) string {
	if t.ID == [16]byte{} {
		return ""
	}
	var buffer [55]byte
	header := hex.AppendEncode(append(buffer[:0], "00-"...), t.ID[:])
	header = hex.AppendEncode(append(header, '-'), t.Span[:])
	if t.Sampled {
		return string(append(header, "-01"...))
	}
	return string(append(header, "-00"...))
}

// samplerFromEnvironment is ours because the SDK reads these variables only for
// a provider, which would want to choose each span's id at its end.
func samplerFromEnvironment() (sdktrace.Sampler, error) {
	given := strings.ToLower(strings.TrimSpace(os.Getenv("OTEL_TRACES_SAMPLER")))
	name, followsParent := strings.CutPrefix(given, "parentbased_")
	var sampler sdktrace.Sampler
	switch {
	case given == "":
		sampler, followsParent = sdktrace.AlwaysSample(), true
	case name == "always_on":
		sampler = sdktrace.AlwaysSample()
	case name == "always_off":
		sampler = sdktrace.NeverSample()
	case name == "traceidratio":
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
