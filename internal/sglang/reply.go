package sglang

import (
	"bytes"
	"cmp"
	"net/http"

	"github.com/valyala/fastjson"
)

// Dialect is the shape of a route's replies.
type Dialect uint8

// The dialects. Opaque replies carry nothing that the router reads.
const (
	Opaque Dialect = iota
	Native
	OpenAI
	Anthropic
	Responses
)

// EventKind is an event's part in a stream.
type EventKind uint8

const (
	// Comment is an event without data.
	Comment EventKind = iota
	// Opening announces a reply before the engine has accepted the request.
	Opening
	// Output is anything that the engine produced.
	Output
	// UsageOnly is the chunk that stream_options.include_usage asks for.
	UsageOnly
	// Failure reports an error; see ReplyReader.Error.
	Failure
	// End is the stream's last event.
	End
)

// Usage is a reply's token counts, summed over a batch.
type Usage struct {
	PromptTokens, OutputTokens, CachedTokens int
	// HasCached says that the reply had a field for cached tokens.
	HasCached bool
}

// StreamError is a failure that a worker reported inside a 200 stream.
type StreamError struct {
	Status  int
	Message string
}

// A ReplyReader learns what it can from one reply. Nothing that it is given
// is an error to it: what it cannot read, it passes over.
type ReplyReader struct {
	Dialect Dialect

	Usage Usage
	// Results is the number of generations that Usage covers, on /generate.
	Results int
	// Outputs counts the Output events.
	Outputs int
	// ResponseID is the id under which the worker stores a /v1/responses reply.
	ResponseID string
	// Error is the first failure that the stream reported.
	Error *StreamError

	opened, ended bool
}

// Parsers keep their largest input, so one that has read more is not reused.
const maxPooledReplyBytes = 256 << 10

var parsers fastjson.ParserPool

func withJSON(text []byte, read func(*fastjson.Value)) {
	parser := parsers.Get()
	if value, err := parser.ParseBytes(text); err == nil {
		read(value)
	}
	if len(text) <= maxPooledReplyBytes {
		parsers.Put(parser)
	}
}

// Body reads a whole reply that was not streamed.
func (r *ReplyReader) Body(body []byte) {
	if r.Dialect == Opaque {
		return
	}
	withJSON(body, func(reply *fastjson.Value) {
		switch r.Dialect {
		case Native:
			r.addResult(reply.Get("meta_info"))
			for _, result := range reply.GetArray() {
				r.addResult(result.Get("meta_info"))
			}
		case Responses:
			r.readResponse(reply)
		default:
			r.readUsage(reply.Get("usage"))
		}
	})
}

// Event reads the data of one stream event.
func (r *ReplyReader) Event(data []byte) EventKind {
	kind := Output
	switch data = bytes.TrimSpace(data); {
	case len(data) == 0:
		kind = Comment
	case string(data) == "[DONE]":
		kind = End
	case r.Dialect == Native && r.Outputs > 0 && bytes.Contains(data, []byte(`"finish_reason":null`)):
		// Each of these repeats all the output so far, and says nothing new.
	default:
		withJSON(data, func(event *fastjson.Value) { kind = r.readEvent(event) })
	}
	switch kind {
	case Output:
		r.Outputs++
	case Opening:
		r.opened = true
	case End:
		r.ended = true
	}
	return kind
}

// Complete reports whether a stream that stopped here would be whole.
func (r *ReplyReader) Complete() bool {
	promisesEnd := r.Dialect == Native || r.Dialect == OpenAI || r.opened
	return r.ended || r.Error != nil || (!promisesEnd && r.Outputs > 0)
}

func (r *ReplyReader) readEvent(event *fastjson.Value) EventKind {
	if failure := event.Get("error"); isSet(failure) {
		return r.fail(failure, "code")
	}
	switch string(event.GetStringBytes("type")) {
	case "message_start":
		r.readUsage(event.Get("message", "usage"))
		return Opening
	case "response.created", "response.queued", "response.in_progress":
		r.readResponse(event.Get("response"))
		return Opening
	case "response.completed", "response.incomplete":
		r.readResponse(event.Get("response"))
		return End
	case "response.failed":
		return r.fail(event.Get("response", "error"), "code")
	case "message_stop":
		return End
	}
	if meta := event.Get("meta_info"); meta != nil {
		return r.readNativeEvent(meta)
	}
	if usage := event.Get("usage"); isSet(usage) {
		r.readUsage(usage)
		if r.Dialect == OpenAI && len(event.GetArray("choices")) == 0 {
			return UsageOnly
		}
	}
	return Output
}

func (r *ReplyReader) readNativeEvent(meta *fastjson.Value) EventKind {
	switch finish := meta.Get("finish_reason"); {
	case string(finish.GetStringBytes("type")) == "abort" && finish.GetInt("status_code") >= 400:
		return r.fail(finish, "status_code")
	case isSet(finish):
		r.addResult(meta)
	case r.Results == 0:
		// Known from the first event, in case the client leaves before the last.
		r.Usage = nativeUsage(meta)
		r.Usage.OutputTokens = 0
	}
	return Output
}

func (r *ReplyReader) addResult(meta *fastjson.Value) {
	if meta == nil {
		return
	}
	total := nativeUsage(meta)
	if r.Results > 0 {
		total.PromptTokens += r.Usage.PromptTokens
		total.OutputTokens += r.Usage.OutputTokens
		total.CachedTokens += r.Usage.CachedTokens
	}
	r.Usage = total
	r.Results++
}

func nativeUsage(meta *fastjson.Value) Usage {
	return Usage{
		PromptTokens: count(meta, "prompt_tokens"),
		OutputTokens: count(meta, "completion_tokens"),
		CachedTokens: count(meta, "cached_tokens"),
		HasCached:    isSet(meta.Get("cached_tokens")),
	}
}

func (r *ReplyReader) readResponse(response *fastjson.Value) {
	if id := response.GetStringBytes("id"); len(id) > 0 {
		r.ResponseID = string(id)
	}
	r.readUsage(response.Get("usage"))
}

// readUsage takes the counts that usage has, and keeps the others: an
// Anthropic stream gives its input at the start and its output at the end.
func (r *ReplyReader) readUsage(usage *fastjson.Value) {
	anthropicCached := usage.Get("cache_read_input_tokens")
	cached := cmp.Or(usage.Get("prompt_tokens_details", "cached_tokens"), usage.Get("input_tokens_details", "cached_tokens"), anthropicCached)
	// Anthropic's input_tokens leaves out the cached ones.
	if prompt := count(usage, "prompt_tokens") + count(usage, "input_tokens") + count(anthropicCached); prompt > 0 {
		r.Usage.PromptTokens, r.Usage.CachedTokens, r.Usage.HasCached = prompt, count(cached), isSet(cached)
	}
	r.Usage.OutputTokens = cmp.Or(count(usage, "completion_tokens"), count(usage, "output_tokens"), r.Usage.OutputTokens)
}

func (r *ReplyReader) fail(failure *fastjson.Value, statusKey string) EventKind {
	if r.Error != nil {
		return Failure
	}
	message := string(failure.GetStringBytes("message"))
	status := failure.GetInt(statusKey)
	if status < 400 || status > 599 {
		status = statusOf(string(failure.GetStringBytes("type")), message)
	}
	r.Error = &StreamError{Status: status, Message: message}
	return Failure
}

// statusOf recovers the status of an error that has lost its number. Zero
// means that it is not known to be the worker's doing.
func statusOf(errorType, message string) int {
	switch {
	case errorType == "overloaded_error", message == "The request queue is full.":
		return http.StatusServiceUnavailable
	case errorType == "rate_limit_error":
		return http.StatusTooManyRequests
	case errorType == "api_error":
		return http.StatusInternalServerError
	}
	return 0
}

func isSet(value *fastjson.Value) bool {
	return value != nil && value.Type() != fastjson.TypeNull
}

// count reads a token count. Absurd values read as zero, so sums cannot overflow.
func count(value *fastjson.Value, keys ...string) int {
	if n := value.GetInt(keys...); n > 0 && n < 1<<31 {
		return n
	}
	return 0
}

// ErrorMessage returns the message of an error reply in any of the worker's
// shapes, or "" if it has none.
func ErrorMessage(body []byte) (message string) {
	withJSON(body, func(reply *fastjson.Value) {
		message = cmp.Or(text(reply, "message"), text(reply.Get("error"), "message"), text(reply, "error"), text(reply, "detail"))
	})
	return message
}
