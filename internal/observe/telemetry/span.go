package telemetry

import (
	"cmp"
	"net/http"
	"slices"
	"strings"
	"time"

	commonpb "go.opentelemetry.io/proto/otlp/common/v1"
	tracepb "go.opentelemetry.io/proto/otlp/trace/v1"

	"github.com/warmpath/warmpath/internal/observe/record"
)

func newSpan(request *record.Request) *tracepb.Span {
	trace := &request.Trace
	span := &tracepb.Span{
		TraceId: trace.ID[:], SpanId: trace.Span[:], TraceState: trace.State,
		Flags:             1 | uint32(tracepb.SpanFlags_SPAN_FLAGS_CONTEXT_HAS_IS_REMOTE_MASK), // 1 is W3C's "sampled"
		Name:              request.Method + " " + request.Route,
		Kind:              tracepb.Span_SPAN_KIND_SERVER,
		StartTimeUnixNano: sinceEpoch(request, 0),
		EndTimeUnixNano:   sinceEpoch(request, request.Duration),
		Attributes:        spanAttributes(request),
		Events:            spanEvents(request),
	}
	if trace.Parent != [8]byte{} {
		span.ParentSpanId = trace.Parent[:]
		span.Flags |= uint32(tracepb.SpanFlags_SPAN_FLAGS_CONTEXT_IS_REMOTE_MASK)
	}
	// By OpenTelemetry's conventions, a client's error is not a server span's.
	clientsDoing := calledOff(request.Failure) || (request.Status >= http.StatusBadRequest && request.Status < http.StatusInternalServerError)
	if request.Failure != "" && !clientsDoing {
		span.Status = &tracepb.Status{Code: tracepb.Status_STATUS_CODE_ERROR, Message: string(request.Failure)}
	}
	return span
}

func sinceEpoch(request *record.Request, sinceArrival time.Duration) uint64 {
	return uint64(request.Arrived.Add(sinceArrival).UnixNano())
}

func spanAttributes(request *record.Request) (a attributes) {
	a.text("http.request.method", request.Method)
	a.text("http.route", request.Route)
	a.number("http.response.status_code", request.Status)
	a.text("error.type", string(request.Failure))
	a.text("gen_ai.request.model", request.Model)
	a.text("warmpath.request_id", request.ID)
	a.text("warmpath.tenant", request.Tenant)
	a.text("warmpath.class", request.Class.String())
	a.text("warmpath.group", request.Group)
	a.text("warmpath.policy", request.Policy)
	a.flag("warmpath.stream", request.Stream)
	a.flag("warmpath.batch", request.Batch)

	a.number("warmpath.attempts", len(request.Attempts))
	if len(request.Attempts) > 0 {
		last := &request.Attempts[len(request.Attempts)-1]
		a.text("warmpath.worker", last.Worker)
		if last.Prefill != nil {
			a.text("warmpath.prefill_worker", last.Prefill.Worker)
		}
		a.text("warmpath.decision", decisionNames[cmp.Or(last.Prefill, last).Decision])
	}

	a.number("warmpath.predicted_prompt_tokens", request.PromptTokens)
	a.number("warmpath.predicted_cached_tokens", request.MatchedTokens)
	if request.Usage.PromptTokens > 0 {
		a.number("gen_ai.usage.input_tokens", request.Usage.PromptTokens)
	}
	if request.Usage.CacheReported {
		a.number("gen_ai.usage.cache_read.input_tokens", request.Usage.CachedTokens)
	}
	if request.Usage.OutputTokens > 0 {
		a.number("gen_ai.usage.output_tokens", request.Usage.OutputTokens)
	}

	a.duration("warmpath.receive_ms", request.Receiving)
	a.duration("warmpath.tokenize_ms", request.Reading)
	a.duration("warmpath.queue_ms", request.Queued)
	if hold := request.Hold; hold.Duration > 0 {
		a.duration("warmpath.hold_ms", hold.Duration)
		a.text("warmpath.hold_reason", hold.Reason.String())
		a.flag("warmpath.hold_forced", hold.Forced)
	}
	a.duration("warmpath.routing_delay_ms", request.RouterDelay)
	if request.TimeToFirstToken > 0 {
		a.duration("warmpath.first_token_ms", request.TimeToFirstToken)
	}
	return a
}

// spanEvents marks the end of each phase that took any time, and the start of each attempt.
func spanEvents(request *record.Request) (events []*tracepb.Span_Event) {
	mark := func(name string, at time.Duration, details attributes) {
		events = append(events, &tracepb.Span_Event{Name: name, TimeUnixNano: sinceEpoch(request, at), Attributes: details})
	}
	var elapsed time.Duration
	phase := func(name string, length time.Duration) {
		if length > 0 {
			elapsed += length
			mark(name, elapsed, nil)
		}
	}
	phase("received", request.Receiving)
	phase("tokenized", request.Reading)
	phase("dequeued", request.Queued)
	phase("released", request.Hold.Duration)
	for i := range request.Attempts {
		for leg := &request.Attempts[i]; leg != nil; leg = leg.Prefill {
			mark("attempt", leg.Began, attemptAttributes(i+1, leg))
		}
	}
	if request.TimeToFirstToken > 0 {
		mark("first_token", request.TimeToFirstToken, nil)
	}
	slices.SortStableFunc(events, func(a, b *tracepb.Span_Event) int { return cmp.Compare(a.GetTimeUnixNano(), b.GetTimeUnixNano()) })
	return events
}

func attemptAttributes(number int, leg *record.Attempt) (a attributes) {
	a.number("warmpath.attempt", number)
	a.text("warmpath.worker", leg.Worker)
	a.text("warmpath.role", leg.Role.String())
	a.text("warmpath.decision", decisionNames[leg.Decision])
	if leg.Status != 0 {
		a.number("http.response.status_code", leg.Status)
	}
	a.flag("warmpath.fault", leg.Verdict == record.VerdictFault)
	a.duration("warmpath.duration_ms", leg.Ended-leg.Began)
	return a
}

type attributes []*commonpb.KeyValue

func (a *attributes) add(key string, value *commonpb.AnyValue) {
	*a = append(*a, &commonpb.KeyValue{Key: key, Value: value})
}

// text leaves out an empty value. One string that is not UTF-8 would fail its whole batch.
func (a *attributes) text(key, value string) {
	if value != "" {
		a.add(key, &commonpb.AnyValue{Value: &commonpb.AnyValue_StringValue{StringValue: strings.ToValidUTF8(value, "\ufffd")}})
	}
}

func (a *attributes) number(key string, value int) {
	a.add(key, &commonpb.AnyValue{Value: &commonpb.AnyValue_IntValue{IntValue: int64(value)}})
}

func (a *attributes) flag(key string, value bool) {
	a.add(key, &commonpb.AnyValue{Value: &commonpb.AnyValue_BoolValue{BoolValue: value}})
}

func (a *attributes) duration(key string, value time.Duration) {
	a.add(key, &commonpb.AnyValue{Value: &commonpb.AnyValue_DoubleValue{DoubleValue: milliseconds(value)}})
}
