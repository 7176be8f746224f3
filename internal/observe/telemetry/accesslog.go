package telemetry

import (
	"bytes"
	"cmp"
	"context"
	"encoding/hex"
	"encoding/json"
	"io"
	"log/slog"
	"time"

	"github.com/warmpath/warmpath/internal/observe/record"
)

const (
	// accessLogVersion changes when a field goes or takes another meaning.
	accessLogVersion  = 1
	accessLogInterval = 100 * time.Millisecond
	// maxWrite is the most that a pipe takes in one piece, so that the lines of
	// another writer to it never land inside ours.
	maxWrite = 4096
)

// AccessLog writes a line of JSON for each finished request.
type AccessLog struct {
	*requestOutbox
	out io.Writer
	// torn says that the last write ended inside a line.
	torn bool
}

// NewAccessLog starts nothing. The logger is told of lines that were dropped;
// nil means slog.Default.
func NewAccessLog(w io.Writer, logger *slog.Logger) *AccessLog {
	l := &AccessLog{out: w}
	l.requestOutbox = newRequestOutbox(l.write, accessLogInterval, cmp.Or(logger, slog.Default()), "lines of the access log were dropped")
	return l
}

// Close writes the queued lines, until ctx ends and for 3 s at most. It does
// not close the writer.
func (l *AccessLog) Close(ctx context.Context) { l.close(ctx) }

func (l *AccessLog) write(ctx context.Context, batch []*record.Request) error {
	var lines bytes.Buffer
	encoder := json.NewEncoder(&lines)
	for _, request := range batch {
		whole := lines.Len()
		if err := cmp.Or(ctx.Err(), encoder.Encode(newAccessLine(request))); err != nil {
			return err
		}
		if whole > 0 && lines.Len() > maxWrite {
			if err := l.writeLines(lines.Next(whole)); err != nil {
				return err
			}
		}
	}
	return l.writeLines(lines.Bytes())
}

// writeLines first ends a line that a full disk cut short, so that it spoils no other.
func (l *AccessLog) writeLines(lines []byte) error {
	if l.torn {
		lines = append([]byte{'\n'}, lines...)
	}
	written, err := l.out.Write(lines)
	if written > 0 {
		l.torn = lines[written-1] != '\n'
	}
	return err
}

type accessLine struct {
	Version int    `json:"version"`
	Time    string `json:"time"`
	ID      string `json:"id"`
	TraceID string `json:"trace_id,omitempty"`
	SpanID  string `json:"span_id,omitempty"`
	Method  string `json:"method"`
	Route   string `json:"route"`
	Status  int    `json:"status"`
	Error   string `json:"error,omitempty"`
	Stream  bool   `json:"stream"`
	Model   string `json:"model,omitempty"`
	Tenant  string `json:"tenant,omitempty"`
	Class   string `json:"class"`
	Group   string `json:"group,omitempty"`
	Policy  string `json:"policy,omitempty"`
	Worker  string `json:"worker,omitempty"`

	PredictedPrompt int  `json:"predicted_prompt_tokens"`
	PredictedCached int  `json:"predicted_cached_tokens"`
	Prompt          int  `json:"prompt_tokens,omitempty"`
	Cached          *int `json:"cached_tokens,omitempty"`
	Output          int  `json:"output_tokens,omitempty"`
	Batch           bool `json:"batch,omitempty"`

	Receive    float64 `json:"receive_ms"`
	Tokenize   float64 `json:"tokenize_ms"`
	Queue      float64 `json:"queue_ms"`
	Hold       float64 `json:"hold_ms,omitempty"`
	HoldReason string  `json:"hold_reason,omitempty"`
	HoldForced bool    `json:"hold_forced,omitempty"`
	Routing    float64 `json:"routing_delay_ms"`
	FirstToken float64 `json:"first_token_ms,omitempty"`
	Duration   float64 `json:"duration_ms"`

	Attempts []*accessAttempt `json:"attempts"`
}

type accessAttempt struct {
	Worker   string         `json:"worker"`
	Decision string         `json:"decision,omitempty"`
	Status   int            `json:"status,omitempty"`
	Fault    bool           `json:"fault,omitempty"`
	Began    float64        `json:"began_ms"`
	Ended    float64        `json:"ended_ms"`
	Prefill  *accessAttempt `json:"prefill,omitempty"`
}

func newAccessLine(request *record.Request) *accessLine {
	line := &accessLine{
		Version: accessLogVersion, Time: request.Arrived.UTC().Format("2006-01-02T15:04:05.000000Z"), ID: request.ID,
		Method: request.Method, Route: request.Route, Status: request.Status, Error: string(request.Failure), Stream: request.Stream,
		Model: request.Model, Tenant: request.Tenant, Class: request.Class.String(), Group: request.Group, Policy: request.Policy,
		PredictedPrompt: request.PromptTokens, PredictedCached: request.MatchedTokens,
		Prompt: request.Usage.PromptTokens, Output: request.Usage.OutputTokens, Batch: request.Batch,
		Receive: milliseconds(request.Receiving), Tokenize: milliseconds(request.Reading), Queue: milliseconds(request.Queued),
		Routing: milliseconds(request.RouterDelay), FirstToken: milliseconds(request.TimeToFirstToken), Duration: milliseconds(request.Duration),
		Attempts: make([]*accessAttempt, len(request.Attempts)),
	}
	if trace := &request.Trace; trace.ID != [16]byte{} {
		line.TraceID, line.SpanID = hex.EncodeToString(trace.ID[:]), hex.EncodeToString(trace.Span[:])
	}
	if hold := request.Hold; hold.Duration > 0 {
		line.Hold, line.HoldReason, line.HoldForced = milliseconds(hold.Duration), hold.Reason.String(), hold.Forced
	}
	if request.Usage.CacheReported {
		line.Cached = &request.Usage.CachedTokens
	}
	for i := range request.Attempts {
		line.Attempts[i], line.Worker = newAccessAttempt(&request.Attempts[i]), request.Attempts[i].Worker
	}
	return line
}

func newAccessAttempt(leg *record.Attempt) *accessAttempt {
	if leg == nil {
		return nil
	}
	return &accessAttempt{
		Worker: leg.Worker, Decision: decisionNames[leg.Decision], Status: leg.Status, Fault: leg.Verdict == record.VerdictFault,
		Began: milliseconds(leg.Began), Ended: milliseconds(leg.Ended), Prefill: newAccessAttempt(leg.Prefill),
	}
}

var decisionNames = map[record.Decision]string{
	record.DecisionCacheHit:  "cache_hit",
	record.DecisionCacheMiss: "cache_miss",
	record.DecisionImbalance: "imbalance",
}

func milliseconds(d time.Duration) float64 { return float64(d.Microseconds()) / 1000 }
