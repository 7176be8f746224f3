package workertest

import (
	"cmp"
	"net/http"
)

// A dialect words one route's replies.
type dialect interface {
	whole(c *Call) string
	opening(c *Call) string
	token(c *Call, text string) string
	ending(c *Call) string
	failure(c *Call, status int, message string) string
}

var dialects = map[string]dialect{
	"/generate":                 native{},
	"/v1/chat/completions":      openAI{chat: true},
	"/v1/completions":           openAI{},
	"/v1/messages":              anthropic{},
	"/v1/responses":             responses{},
	"/v1/messages/count_tokens": plain{},
	"/v1/embeddings":            plain{},
	"/v1/rerank":                plain{},
	"/v1/classify":              plain{},
	"/v1/score":                 plain{},
	"/tokenize":                 plain{},
	"/v1/tokenize":              plain{},
	"/detokenize":               plain{},
	"/v1/detokenize":            plain{},
	"/close_session":            plain{},
	"/open_session":             session{},
}

const done = "data: [DONE]\n\n"

func data(value object) string { return "data: " + encode(value) + "\n\n" }

func named(name string, value object) string {
	value["type"] = name
	return "event: " + name + "\n" + data(value)
}

// cachedDetails is null without --enable-cache-report.
func (c *Call) cachedDetails() any {
	if c.worker.options.Load().NoCacheReport {
		return nil
	}
	return object{"cached_tokens": c.Usage().CachedTokens}
}

// plain is for the routes that never stream.
type plain struct{ dialect }

func (plain) whole(c *Call) string {
	return encode(object{"id": c.ID, "data": []any{}, "usage": object{"prompt_tokens": c.Usage().PromptTokens, "prompt_tokens_details": nil}})
}

type session struct{ plain }

func (session) whole(c *Call) string { return encode(cmp.Or(c.fields.SessionID, c.ID)) }

type native struct{}

func (native) result(c *Call, finish any) object {
	usage := c.Usage()
	return object{"text": c.text, "meta_info": object{
		"id": c.ID, "finish_reason": finish,
		"prompt_tokens": usage.PromptTokens, "cached_tokens": usage.CachedTokens, "completion_tokens": usage.OutputTokens,
	}}
}

func (n native) whole(c *Call) string           { return encode(n.result(c, object{"type": "stop"})) }
func (native) opening(*Call) string             { return "" }
func (n native) token(c *Call, _ string) string { return data(n.result(c, nil)) }
func (n native) ending(c *Call) string          { return data(n.result(c, object{"type": "stop"})) + done }

func (n native) failure(c *Call, status int, message string) string {
	if status == http.StatusBadRequest {
		return openAI{}.failure(c, status, message)
	}
	return data(n.result(c, object{"type": "abort", "status_code": status, "message": message})) + done
}

type openAI struct{ chat bool }

func (o openAI) reply(c *Call, text string, finish any) object {
	kind, choice := "text_completion", object{"index": 0, "finish_reason": finish}
	switch message := (object{"role": "assistant", "content": text}); {
	case !o.chat:
		choice["text"] = text
	case c.Stream:
		kind, choice["delta"] = "chat.completion.chunk", message
	default:
		kind, choice["message"] = "chat.completion", message
	}
	return object{"id": c.ID, "object": kind, "created": 1, "model": c.worker.options.Load().Model, "choices": []object{choice}}
}

func (o openAI) withUsage(c *Call, text string) object {
	reply, usage := o.reply(c, text, "stop"), c.Usage()
	reply["usage"] = object{
		"prompt_tokens": usage.PromptTokens, "completion_tokens": usage.OutputTokens,
		"total_tokens": usage.PromptTokens + usage.OutputTokens, "prompt_tokens_details": c.cachedDetails(),
	}
	return reply
}

// withDetails adds what return_cached_tokens_details asks for. A miss gets nothing.
func (openAI) withDetails(c *Call, reply object) object {
	if cached := c.Usage().CachedTokens; c.fields.CacheDetails && cached > 0 {
		reply["sglext"] = object{"cached_tokens_details": object{"device": cached - cached/4, "host": cached / 4}}
	}
	return reply
}

func (o openAI) whole(c *Call) string              { return encode(o.withDetails(c, o.withUsage(c, c.text))) }
func (openAI) opening(*Call) string                { return "" }
func (o openAI) token(c *Call, text string) string { return data(o.reply(c, text, nil)) }

func (o openAI) ending(c *Call) string {
	events := data(o.reply(c, "", "stop"))
	if details := o.withDetails(c, o.reply(c, "", nil)); details["sglext"] != nil {
		details["choices"], details["usage"] = []object{}, nil
		events += data(details)
	}
	asked := c.fields.StreamOptions.IncludeUsage
	if (asked != nil && *asked) || c.worker.options.Load().Info["stream_response_default_include_usage"] == true {
		last := o.withUsage(c, "")
		last["choices"] = []object{}
		events += data(last)
	}
	return events + done
}

func (openAI) failure(_ *Call, status int, message string) string {
	return data(object{"error": object{"object": "error", "message": message, "type": http.StatusText(status), "code": status}}) + done
}

type anthropic struct{}

func (anthropic) message(c *Call) object {
	counts := c.Usage()
	usage := object{"input_tokens": counts.PromptTokens, "output_tokens": counts.OutputTokens}
	if c.cachedDetails() != nil && counts.CachedTokens > 0 {
		usage["input_tokens"], usage["cache_read_input_tokens"] = counts.PromptTokens-counts.CachedTokens, counts.CachedTokens
	}
	return object{"id": c.ID, "type": "message", "role": "assistant", "content": []object{{"type": "text", "text": c.text}}, "usage": usage}
}

func (a anthropic) whole(c *Call) string { return encode(a.message(c)) }

func (a anthropic) opening(c *Call) string {
	return named("message_start", object{"message": a.message(c)})
}

func (anthropic) token(_ *Call, text string) string {
	return named("content_block_delta", object{"index": 0, "delta": object{"type": "text_delta", "text": text}})
}

func (anthropic) ending(c *Call) string {
	return named("message_delta", object{"delta": object{"stop_reason": "end_turn"}, "usage": object{"output_tokens": c.Usage().OutputTokens}}) +
		named("message_stop", object{})
}

func (anthropic) failure(_ *Call, status int, message string) string {
	kind := "api_error"
	switch status {
	case http.StatusBadRequest:
		kind = "invalid_request_error"
	case http.StatusServiceUnavailable:
		kind = "overloaded_error"
	}
	return named("error", object{"error": object{"type": kind, "message": message}}) + named("message_stop", object{})
}

type responses struct{}

func (responses) response(c *Call, status string) object {
	response := object{"id": c.ID, "object": "response", "model": c.worker.options.Load().Model, "status": status, "output": []object{}, "usage": nil, "error": nil}
	if usage := c.Usage(); status == "completed" {
		response["output"] = []object{{"type": "message", "role": "assistant", "content": []object{{"type": "output_text", "text": c.text}}}}
		// This route counts them whatever the worker's flags.
		cached := object{"cached_tokens": usage.CachedTokens}
		response["usage"] = object{"input_tokens": usage.PromptTokens, "input_tokens_details": cached, "output_tokens": usage.OutputTokens}
	}
	return response
}

func (r responses) whole(c *Call) string { return encode(r.response(c, "completed")) }

func (r responses) opening(c *Call) string {
	return named("response.created", object{"response": r.response(c, "in_progress")}) +
		named("response.in_progress", object{"response": r.response(c, "in_progress")})
}

func (responses) token(_ *Call, text string) string {
	return named("response.output_text.delta", object{"delta": text})
}

func (r responses) ending(c *Call) string {
	return named("response.completed", object{"response": r.response(c, "completed")})
}

// SGLang keeps only the message of an error on this route.
func (r responses) failure(c *Call, _ int, message string) string {
	response := r.response(c, "failed")
	response["error"] = object{"code": "server_error", "message": message}
	return named("response.failed", object{"response": response})
}
