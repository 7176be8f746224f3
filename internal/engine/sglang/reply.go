package sglang

import (
	"bytes"
	"cmp"
	"net/http"

	"github.com/warmpath/warmpath/internal/engine"
)

// reply lets a reader embed an engine.Reply and still have a method of that name.
type reply = engine.Reply

type replyReader struct{ reply }

// NewReplyReader implements engine.Protocol.
func (Engine) NewReplyReader(dialect engine.Dialect) engine.ReplyReader {
	return &replyReader{reply{Dialect: dialect}}
}

func (r *replyReader) Reply() *engine.Reply { return &r.reply }

func (r *replyReader) Body(body []byte) {
	switch reply := fieldOf(body); r.Dialect {
	case engine.Opaque:
	case engine.Native:
		r.addResult(reply.get("meta_info"))
		reply.elements(func(result field) { r.addResult(result.get("meta_info")) })
	case engine.Responses:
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

func (r *replyReader) Event(data []byte) engine.EventKind {
	kind := engine.Output
	data = bytes.TrimSpace(data)
	switch {
	case len(data) == 0:
		kind = engine.Comment
	case string(data) == "[DONE]":
		kind = engine.End
	case r.Dialect == engine.Native && r.Outputs > 0 && bytes.Contains(data, []byte(`"finish_reason":null`)):
		// Each of these repeats all the output so far, and says nothing new.
	default:
		kind = r.readEvent(fieldOf(data))
	}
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

func (r *replyReader) readEvent(event field) engine.EventKind {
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
		return engine.Output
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
		return engine.Opening
	case `"response.created"`, `"response.queued"`, `"response.in_progress"`:
		r.readResponse(event.get("response"))
		return engine.Opening
	case `"response.completed"`, `"response.incomplete"`:
		r.readResponse(event.get("response"))
		return engine.End
	case `"response.failed"`:
		return r.fail(event.get("response").get("error"), "code")
	case `"message_stop"`:
		return engine.End
	}
	if meta != "" {
		return r.readNativeEvent(meta)
	}
	if extension != "" && r.readDetails(extension) && !usage.isSet() && !choices.hasElements() {
		return engine.DetailsOnly
	}
	if usage.isSet() {
		r.readUsage(usage)
		if r.Dialect == engine.OpenAI && !choices.hasElements() {
			return engine.UsageOnly
		}
	}
	return engine.Output
}

func (r *replyReader) readNativeEvent(meta field) engine.EventKind {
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
	return engine.Output
}

func (r *replyReader) addResult(meta field) {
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

func nativeUsage(meta field) (usage engine.Usage) {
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

func (r *replyReader) readResponse(response field) {
	r.ResponseID = cmp.Or(response.get("id").text(), r.ResponseID)
	r.readUsage(response.get("usage"))
}

// readUsage takes the counts that usage has, and keeps the others: an
// Anthropic stream gives its input at the start and its output at the end.
func (r *replyReader) readUsage(usage field) {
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

func (r *replyReader) fail(failure field, statusKey string) engine.EventKind {
	if r.Error != nil {
		return engine.Failure
	}
	message := failure.get("message").text()
	status := failure.get(statusKey).count()
	if status < 400 || status > 599 {
		status = statusOf(failure.get("type").text(), message)
	}
	r.Error = &engine.StreamError{Status: status, Message: message}
	return engine.Failure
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

func (*replyReader) ErrorMessage(body []byte) string {
	reply := fieldOf(body)
	failure := reply.get("error")
	return cmp.Or(reply.get("message").text(), failure.get("message").text(), failure.text(), reply.get("detail").text())
}
