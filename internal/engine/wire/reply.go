package wire

import (
	"bytes"
	"cmp"
	"net/http"
	"slices"

	"github.com/warmpath/warmpath/internal/engine"
)

// reply lets a Reader embed an engine.Reply and still have a method of that name.
type reply = engine.Reply

// A Reader is an engine.ReplyReader for the standard dialects. An engine with members
// of its own embeds one, and builds its Body and Event from ReadBody, Classify and Count.
type Reader struct{ reply }

// ReaderOf returns a value, so that embedding it costs no allocation.
func ReaderOf(dialect engine.Dialect) Reader { return Reader{reply{Dialect: dialect}} }

// Reply implements engine.ReplyReader.
func (r *Reader) Reply() *engine.Reply { return &r.reply }

// Body implements engine.ReplyReader.
func (r *Reader) Body(body []byte) { r.ReadBody(Of(body), func(string, Field) {}) }

// Event implements engine.ReplyReader.
func (r *Reader) Event(data []byte) engine.EventKind {
	return r.Count(r.Classify(Of(data), func(string, Field) {}))
}

// ReadBody shows visit each member of a chat, a completion or a message, in the same pass.
func (r *Reader) ReadBody(body Field, visit func(key string, member Field)) {
	switch r.Dialect {
	case engine.Opaque:
	case engine.Responses:
		r.readResponse(body)
	default:
		var timings Field
		body.Members(func(key string, member Field) {
			switch key {
			case "usage":
				r.readUsage(member)
			case "timings":
				timings = member
			}
			visit(key, member)
		})
		r.readTimings(timings)
	}
}

// Count must be given the kind of each event, once that is final.
func (r *Reader) Count(kind engine.EventKind) engine.EventKind {
	switch kind {
	case engine.Output:
		r.Outputs++
	case engine.Opening:
		r.Opened = true
	case engine.End:
		r.Ended = true
	}
	return kind
}

// Classify reads an event's data, and shows visit each member in the same pass.
func (r *Reader) Classify(event Field, visit func(key string, member Field)) engine.EventKind {
	var id, failure, eventType, usage, timings, choices Field
	isObject := event.Members(func(key string, member Field) {
		switch key {
		case "id":
			id = member
		case "error":
			failure = member
		case "type":
			eventType = member
		case "usage":
			usage = member
		case "timings":
			timings = member
		case "choices":
			choices = member
		}
		visit(key, member)
	})
	switch {
	case event == "":
		return engine.Comment
	case event == "[DONE]":
		return engine.End
	case !isObject:
		return engine.Output
	case failure.IsSet():
		return r.Fail(failure, "code")
	case r.Outputs == 0:
		r.RequestID = id.Text()
	}
	switch eventType {
	case `"message_start"`:
		r.readUsage(event.Get("message").Get("usage"))
		return engine.Opening
	case `"response.created"`, `"response.queued"`, `"response.in_progress"`:
		r.readResponse(event.Get("response"))
		return engine.Opening
	case `"response.completed"`, `"response.incomplete"`:
		r.readResponse(event.Get("response"))
		return engine.End
	case `"response.failed"`:
		return r.Fail(event.Get("response").Get("error"), "code")
	case `"message_stop"`:
		return engine.End
	}
	if usage.IsSet() {
		r.readUsage(usage)
		r.readTimings(timings)
		if r.Dialect == engine.OpenAI && !choices.HasElements() {
			return engine.UsageOnly
		}
	}
	return engine.Output
}

func (r *Reader) readResponse(response Field) {
	r.ResponseID = cmp.Or(response.Get("id").Text(), r.ResponseID)
	r.readUsage(response.Get("usage"))
}

// readUsage takes the counts that usage has, and keeps the others: an
// Anthropic stream gives its input at the start and its output at the end.
func (r *Reader) readUsage(usage Field) {
	var prompt int
	var cached Field
	usage.Members(func(key string, member Field) {
		switch key {
		case "prompt_tokens", "input_tokens", "cache_creation_input_tokens":
			prompt += member.Count()
		case "prompt_tokens_details", "input_tokens_details":
			cached = cmp.Or(member.Get("cached_tokens"), cached)
		case "cache_read_input_tokens":
			// Anthropic's input_tokens leaves out the cached ones.
			prompt, cached = prompt+member.Count(), cmp.Or(cached, member)
		case "completion_tokens", "output_tokens":
			r.Usage.OutputTokens = cmp.Or(member.Count(), r.Usage.OutputTokens)
		}
	})
	if prompt > 0 {
		r.Usage.PromptTokens, r.Usage.CachedTokens, r.Usage.HasCached = prompt, cached.Count(), cached.IsSet()
	}
}

// readTimings takes the cached tokens from llama.cpp's member, if the usage had none.
func (r *Reader) readTimings(timings Field) {
	if cached := timings.Get("cache_n"); cached.IsSet() && !r.Usage.HasCached {
		r.Usage.CachedTokens, r.Usage.HasCached = cached.Count(), true
	}
}

// Fail notes a stream's first error, whose status is under statusKey.
func (r *Reader) Fail(failure Field, statusKey string) engine.EventKind {
	if r.Error != nil {
		return engine.Failure
	}
	status := failure.Get(statusKey).Count()
	if status < 400 || status > 599 {
		status = statusOfType[failure.Get("type").Text()]
	}
	r.Error = &engine.StreamError{Status: status, Message: failure.Get("message").Text()}
	return engine.Failure
}

// statusOfType recovers the status of an error that has lost its number. No other type is known
// to be the worker's doing: /v1/responses calls even a prompt that is too long a server_error.
var statusOfType = map[string]int{
	"overloaded_error": http.StatusServiceUnavailable, "rate_limit_error": http.StatusTooManyRequests, "api_error": http.StatusInternalServerError,
}

// ErrorMessage implements engine.ReplyReader.
func (*Reader) ErrorMessage(body []byte) string {
	reply := Of(body)
	failure := reply.Get("error")
	return cmp.Or(reply.Get("message").Text(), failure.Get("message").Text(), failure.Text(), reply.Get("detail").Text())
}

// WithoutCacheDetails implements engine.ReplyReader. The standard dialects have none.
func (*Reader) WithoutCacheDetails(part []byte) []byte { return part }

// WithoutUsage implements engine.ReplyReader. llama.cpp puts its timings in a stream's last
// chunk, which asking for usage has made this one.
func (*Reader) WithoutUsage(event []byte) []byte {
	start := bytes.IndexByte(event, '{')
	if start < 0 || !bytes.Contains(event, []byte(`"timings"`)) {
		return nil
	}
	_, cut, _ := Of(event[start:]).Locate("usage")
	if cut.End == 0 {
		return nil
	}
	event = slices.Delete(event, start+cut.Start, start+cut.End)
	// A client that has not asked for usage may count on a choice in every chunk.
	chunk, choice := Of(event[start:]), `[{"index":0,"delta":{},"finish_reason":null}]`
	if chunk.Get("object") == `"text_completion"` {
		choice = `[{"index":0,"text":"","finish_reason":null}]`
	}
	if choices, _, _ := chunk.Locate("choices"); choices.End > 0 && len(choice) <= cut.End-cut.Start {
		return slices.Replace(event, start+choices.Start, start+choices.End, []byte(choice)...)
	}
	return event
}
