package sglang

import (
	"bytes"
	"cmp"
	"net/http"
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
	// DetailsOnly is the chunk that return_cached_tokens_details asks for.
	DetailsOnly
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
	// DetailedTokens is the first prompt's cached tokens in all tiers, if HasDetails.
	DetailedTokens int
	HasDetails     bool
	// Results is the number of generations that Usage covers, on /generate.
	Results int
	// Outputs counts the Output events.
	Outputs int
	// ResponseID is the id under which the worker stores a /v1/responses reply.
	ResponseID string
	// RequestID is the worker's name for a stream, by which it can be aborted.
	RequestID string
	// Error is the first failure that the stream reported.
	Error *StreamError

	opened, ended bool
}

// Body reads a whole reply that was not streamed.
func (r *ReplyReader) Body(body []byte) {
	switch reply := fieldOf(body); r.Dialect {
	case Opaque:
	case Native:
		r.addResult(reply.get("meta_info"))
		reply.elements(func(result field) { r.addResult(result.get("meta_info")) })
	case Responses:
		r.readResponse(reply)
	default:
		reply.members(func(key string, member field) {
			switch key {
			case "usage":
				r.readUsage(member)
			case extensionKey:
				r.readDetails(member)
			}
		})
	}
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
		kind = r.readEvent(fieldOf(data))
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

func (r *ReplyReader) readEvent(event field) EventKind {
	var id, failure, eventType, meta, usage, choices, extension field
	isObject := event.members(func(key string, member field) {
		switch key {
		case "id":
			id = member
		case "error":
			failure = member
		case "type":
			eventType = member
		case "meta_info":
			meta = member
		case "usage":
			usage = member
		case "choices":
			choices = member
		case extensionKey:
			extension = member
		}
	})
	if !isObject {
		return Output
	}
	if failure.isSet() {
		return r.fail(failure, "code")
	}
	if r.Outputs == 0 {
		r.RequestID = cmp.Or(id, meta.get("id")).text()
	}
	switch eventType {
	case `"message_start"`:
		r.readUsage(event.get("message").get("usage"))
		return Opening
	case `"response.created"`, `"response.queued"`, `"response.in_progress"`:
		r.readResponse(event.get("response"))
		return Opening
	case `"response.completed"`, `"response.incomplete"`:
		r.readResponse(event.get("response"))
		return End
	case `"response.failed"`:
		return r.fail(event.get("response").get("error"), "code")
	case `"message_stop"`:
		return End
	}
	if meta != "" {
		return r.readNativeEvent(meta)
	}
	if extension != "" && r.readDetails(extension) && !usage.isSet() && !choices.hasElements() {
		return DetailsOnly
	}
	if usage.isSet() {
		r.readUsage(usage)
		if r.Dialect == OpenAI && !choices.hasElements() {
			return UsageOnly
		}
	}
	return Output
}

func (r *ReplyReader) readNativeEvent(meta field) EventKind {
	switch finish := meta.get("finish_reason"); {
	case finish.get("type") == `"abort"` && finish.get("status_code").count() >= 400:
		return r.fail(finish, "status_code")
	case finish.isSet():
		r.addResult(meta)
	case r.Results == 0:
		// Known from the first event, in case the client leaves before the last.
		r.Usage = nativeUsage(meta)
		r.Usage.OutputTokens = 0
	}
	return Output
}

func (r *ReplyReader) addResult(meta field) {
	if meta == "" {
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

func nativeUsage(meta field) (usage Usage) {
	meta.members(func(key string, member field) {
		switch key {
		case "prompt_tokens":
			usage.PromptTokens = member.count()
		case "completion_tokens":
			usage.OutputTokens = member.count()
		case "cached_tokens":
			usage.CachedTokens, usage.HasCached = member.count(), member.isSet()
		}
	})
	return usage
}

func (r *ReplyReader) readResponse(response field) {
	r.ResponseID = cmp.Or(response.get("id").text(), r.ResponseID)
	r.readUsage(response.get("usage"))
}

// readUsage takes the counts that usage has, and keeps the others: an
// Anthropic stream gives its input at the start and its output at the end.
func (r *ReplyReader) readUsage(usage field) {
	var prompt int
	var cached field
	usage.members(func(key string, member field) {
		switch key {
		case "prompt_tokens", "input_tokens":
			prompt += member.count()
		case "prompt_tokens_details", "input_tokens_details":
			cached = cmp.Or(member.get("cached_tokens"), cached)
		case "cache_read_input_tokens":
			// Anthropic's input_tokens leaves out the cached ones.
			prompt, cached = prompt+member.count(), cmp.Or(cached, member)
		case "completion_tokens", "output_tokens":
			r.Usage.OutputTokens = cmp.Or(member.count(), r.Usage.OutputTokens)
		}
	})
	if prompt > 0 {
		r.Usage.PromptTokens, r.Usage.CachedTokens, r.Usage.HasCached = prompt, cached.count(), cached.isSet()
	}
}

func (r *ReplyReader) fail(failure field, statusKey string) EventKind {
	if r.Error != nil {
		return Failure
	}
	message := failure.get("message").text()
	status := failure.get(statusKey).count()
	if status < 400 || status > 599 {
		status = statusOf(failure.get("type").text(), message)
	}
	r.Error = &StreamError{Status: status, Message: message}
	return Failure
}

// statusOf recovers the status of an error that has lost its number. Zero
// means that it is not known to be the worker's doing: /v1/responses calls
// even a prompt that is too long a server_error.
func statusOf(errorType, message string) int {
	switch {
	case errorType == "overloaded_error", message == queueFull, message == "Request waiting timeout reached.":
		return http.StatusServiceUnavailable
	case errorType == "rate_limit_error":
		return http.StatusTooManyRequests
	case errorType == "api_error":
		return http.StatusInternalServerError
	}
	return 0
}

// ErrorMessage returns the message of an error reply in any of the worker's
// shapes, or "" if it has none.
func ErrorMessage(body []byte) string {
	reply := fieldOf(body)
	failure := reply.get("error")
	return cmp.Or(reply.get("message").text(), failure.get("message").text(), failure.text(), reply.get("detail").text())
}
