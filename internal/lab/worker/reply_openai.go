package worker

import (
	"cmp"
	"fmt"
	"net/http"
	"strconv"
	"strings"
	"time"
)

// openAIReply is the reply to a chat or a completion. It is put together from
// bytes, so that a token costs little more than its write.
type openAIReply struct {
	*Request
	chat, cacheReport bool
	// head is an object up to its array of choices.
	head      []byte
	sentBytes int
}

func newOpenAIReply(chat bool, request *Request, received time.Time, cacheReport bool) *openAIReply {
	kind := "text_completion"
	switch {
	case chat && request.Stream:
		kind = "chat.completion.chunk"
	case chat:
		kind = "chat.completion"
	}
	head := fmt.Appendf(nil, `{"id":%s,"object":%q,"created":%d,"model":%s,"choices":[`,
		mustMarshal(request.ID), kind, received.Unix(), mustMarshal(cmp.Or(request.Model, "default")))
	return &openAIReply{Request: request, chat: chat, cacheReport: cacheReport, head: head}
}

func (r *openAIReply) Failure(refused *Refusal) []byte {
	named := *refused
	named.Kind = strings.ToUpper(strings.ReplaceAll(http.StatusText(refused.Status), " ", "_"))
	return lastEvent(object{"error": named.Body()})
}

func (r *openAIReply) Whole(now Progress) []byte {
	before, after := `"text":"`, `"`
	if r.chat {
		before, after = `"message":{"role":"assistant","content":"`, `","reasoning_content":null}`
	}
	body := r.appendUsage(r.appendChoice(nil, before, now.Text, after, now.Finish), now)
	return append(body, `,"metadata":{"weight_version":"default"}`+r.cacheDetails(now)+"}"...)
}

func (r *openAIReply) AppendEvents(events []byte, now Progress) []byte {
	const data, end, delta = "data: ", "}\n\n", `"delta":{"reasoning_content":null`
	text, first := now.Text[r.sentBytes:], r.sentBytes == 0
	r.sentBytes = len(now.Text)
	if r.chat {
		if first {
			events = append(r.appendChoice(append(events, data...), delta, nil, `,"role":"assistant","content":""}`, ""), end...)
		}
		if len(text) > 0 {
			events = append(r.appendChoice(append(events, data...), delta+`,"content":"`, text, `"}`, ""), end...)
		}
		if now.Finish != "" {
			events = append(r.appendChoice(append(events, data...), delta, nil, `}`, now.Finish), end...)
		}
	} else {
		events = append(r.appendChoice(append(events, data...), `"text":"`, text, `"`, now.Finish), `,"usage":null`+end...)
	}
	if now.Finish == "" {
		return events
	}
	if details := r.cacheDetails(now); details != "" {
		events = fmt.Appendf(events, data+`%s]%s,"usage":null`+end, r.head, details)
	}
	if r.StreamOptions.IncludeUsage {
		events = append(r.appendUsage(fmt.Appendf(events, data+"%s]", r.head), now), end...)
	}
	return append(events, doneEvent...)
}

// appendChoice appends an object as far as the end of its one choice, which
// holds text between two pieces of JSON.
func (r *openAIReply) appendChoice(out []byte, before string, text []byte, after, finish string) []byte {
	reason := "null"
	if finish != "" {
		reason = strconv.Quote(finish)
	}
	out = append(append(out, r.head...), `{"index":0,`...)
	out = append(append(append(out, before...), text...), after...)
	out = append(append(out, `,"logprobs":null,"finish_reason":`...), reason...)
	return append(out, `,"matched_stop":null}]`...)
}

// cacheDetails is the member that return_cached_tokens_details asks for. SGLang
// gives it with or without --enable-cache-report, and only for a hit.
func (r *openAIReply) cacheDetails(now Progress) string {
	if !r.CacheDetails || now.CachedTokens == 0 {
		return ""
	}
	return fmt.Sprintf(`,"sglext":{"cached_tokens_details":{"device":%d,"host":%d}}`, now.CachedTokens-now.HostTokens, now.HostTokens)
}

func (r *openAIReply) appendUsage(out []byte, now Progress) []byte {
	details := "null"
	if r.cacheReport {
		details = fmt.Sprintf(`{"cached_tokens":%d}`, now.CachedTokens)
	}
	return fmt.Appendf(out, `,"usage":{"prompt_tokens":%d,"total_tokens":%d,"completion_tokens":%d,"prompt_tokens_details":%s,`+
		`"reasoning_tokens":0,"completion_tokens_details":{"reasoning_tokens":0}}`,
		now.PromptTokens, now.PromptTokens+len(now.Tokens), len(now.Tokens), details)
}
