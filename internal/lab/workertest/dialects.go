package workertest

import (
	"cmp"
	"encoding/json"
	"net/http"
	"time"

	"github.com/warmpath/warmpath/internal/lab/worker"
	"github.com/warmpath/warmpath/internal/prompt"
)

// replies holds the format of each route that is scripted. Package worker has those that a simulated worker serves.
var replies = map[string]func(*Call) worker.Reply{
	"/generate": simulated(prompt.Generate), "/v1/chat/completions": simulated(prompt.Chat), "/v1/completions": simulated(prompt.Completions),
	"/v1/messages":  func(c *Call) worker.Reply { return &messagesReply{call: c} },
	"/v1/responses": func(c *Call) worker.Reply { return &responsesReply{call: c} },

	"/v1/messages/count_tokens": plain, "/v1/embeddings": plain, "/v1/rerank": plain, "/v1/classify": plain, "/v1/score": plain,
	"/tokenize": plain, "/v1/tokenize": plain, "/detokenize": plain, "/v1/detokenize": plain, "/open_session": plain, "/close_session": plain,
}

// An opener is a reply whose stream has events before the first token.
type opener interface{ opening(worker.Progress) string }

func simulated(route prompt.Route) func(*Call) worker.Reply {
	return func(c *Call) worker.Reply {
		options, request := c.worker.options.Load(), c.fields.Request
		request.ID, request.Model = c.ID, options.Model
		request.StreamOptions.IncludeUsage = request.StreamOptions.IncludeUsage || options.Info["stream_response_default_include_usage"] == true
		return worker.NewReply(route, &request, time.Unix(1, 0), !options.NoCacheReport)
	}
}

// plainReply is for the routes that never stream, so it needs only Whole.
type plainReply struct {
	worker.Reply
	call *Call
}

func plain(c *Call) worker.Reply { return plainReply{call: c} }

func (r plainReply) Whole(now worker.Progress) []byte {
	if r.call.Request.URL.Path == "/open_session" {
		return encode(cmp.Or(r.call.fields.SessionID, r.call.ID))
	}
	return encode(object{"id": r.call.ID, "data": []any{}, "usage": object{"prompt_tokens": now.PromptTokens, "prompt_tokens_details": nil}})
}

func namedEvent(name string, value object) string {
	value["type"] = name
	return "event: " + name + "\ndata: " + string(encode(value)) + "\n\n"
}

// quoted makes a JSON string of text that is already escaped.
func quoted(text []byte) json.RawMessage { return json.RawMessage(`"` + string(text) + `"`) }

// messagesReply is Anthropic's format.
type messagesReply struct {
	call      *Call
	sentBytes int
}

func (r *messagesReply) Whole(now worker.Progress) []byte {
	usage := object{"input_tokens": now.PromptTokens, "output_tokens": len(now.Tokens)}
	if !r.call.worker.options.Load().NoCacheReport && now.CachedTokens > 0 {
		usage["input_tokens"], usage["cache_read_input_tokens"] = now.PromptTokens-now.CachedTokens, now.CachedTokens
	}
	return encode(object{"id": r.call.ID, "type": "message", "role": "assistant", "content": []object{{"type": "text", "text": quoted(now.Text)}}, "usage": usage})
}

func (r *messagesReply) opening(now worker.Progress) string {
	return namedEvent("message_start", object{"message": json.RawMessage(r.Whole(now))})
}

func (r *messagesReply) AppendEvents(events []byte, now worker.Progress) []byte {
	if now.Finish != "" {
		ending := object{"delta": object{"stop_reason": "end_turn"}, "usage": object{"output_tokens": len(now.Tokens)}}
		return append(events, namedEvent("message_delta", ending)+namedEvent("message_stop", object{})...)
	}
	delta := object{"type": "text_delta", "text": quoted(now.Text[r.sentBytes:])}
	r.sentBytes = len(now.Text)
	return append(events, namedEvent("content_block_delta", object{"index": 0, "delta": delta})...)
}

func (r *messagesReply) Failure(refused *worker.Refusal) []byte {
	kinds := map[int]string{http.StatusBadRequest: "invalid_request_error", http.StatusServiceUnavailable: "overloaded_error"}
	failure := object{"type": cmp.Or(kinds[refused.Status], "api_error"), "message": refused.Message}
	return []byte(namedEvent("error", object{"error": failure}) + namedEvent("message_stop", object{}))
}

// responsesReply is the format of OpenAI's Responses API.
type responsesReply struct {
	call      *Call
	sentBytes int
}

func (r *responsesReply) response(status string) object {
	return object{"id": r.call.ID, "object": "response", "model": r.call.worker.options.Load().Model, "status": status, "output": []object{}, "usage": nil, "error": nil}
}

func (r *responsesReply) Whole(now worker.Progress) []byte {
	response := r.response("completed")
	response["output"] = []object{{"type": "message", "role": "assistant", "content": []object{{"type": "output_text", "text": quoted(now.Text)}}}}
	// This route counts cached tokens whatever the worker's flags.
	response["usage"] = object{"input_tokens": now.PromptTokens, "input_tokens_details": object{"cached_tokens": now.CachedTokens}, "output_tokens": len(now.Tokens)}
	return encode(response)
}

func (r *responsesReply) opening(worker.Progress) string {
	event := object{"response": r.response("in_progress")}
	return namedEvent("response.created", event) + namedEvent("response.in_progress", event)
}

func (r *responsesReply) AppendEvents(events []byte, now worker.Progress) []byte {
	if now.Finish != "" {
		return append(events, namedEvent("response.completed", object{"response": json.RawMessage(r.Whole(now))})...)
	}
	delta := quoted(now.Text[r.sentBytes:])
	r.sentBytes = len(now.Text)
	return append(events, namedEvent("response.output_text.delta", object{"delta": delta})...)
}

// Failure gives only the message, as SGLang does on this route.
func (r *responsesReply) Failure(refused *worker.Refusal) []byte {
	response := r.response("failed")
	response["error"] = object{"code": "server_error", "message": refused.Message}
	return []byte(namedEvent("response.failed", object{"response": response}))
}

type object = map[string]any

func encode(value any) []byte { return must(json.Marshal(value)) }

func must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}
