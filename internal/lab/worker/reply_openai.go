package worker

import (
	"fmt"
	"net/http"

	"github.com/warmpath/warmpath/internal/prompt"
)

// openAIReply is the reply to a chat or a completion. It is put together from
// bytes, so that a token costs little more than its write.
type openAIReply struct {
	*call
	answer      answer
	reportCache bool
	// head is an object up to its array of choices.
	head []byte
}

func newOpenAIReply(c *call, output answer, reportCache bool) *openAIReply {
	kind := "text_completion"
	switch {
	case c.route == prompt.Chat && c.stream:
		kind = "chat.completion.chunk"
	case c.route == prompt.Chat:
		kind = "chat.completion"
	}
	head := fmt.Appendf(nil, `{"id":%s,"object":%q,"created":%d,"model":%s,"choices":[`,
		mustMarshal(c.id), kind, c.received.Unix(), mustMarshal(c.model))
	return &openAIReply{call: c, answer: output, reportCache: reportCache, head: head}
}

func (r *openAIReply) refuse(rw http.ResponseWriter, refused *refusal) {
	if !r.stream || refused != queueFull {
		refused.writeFlat(rw)
		return
	}
	failure := refused.flat()
	failure["type"] = "SERVICE_UNAVAILABLE"
	writeOnlyEvent(rw, object{"error": failure})
}

func (r *openAIReply) body(now progress) []byte {
	before, after := `"text":"`, `"`
	if r.route == prompt.Chat {
		before, after = `"message":{"role":"assistant","content":"`, `","reasoning_content":null}`
	}
	body := r.appendChoice(nil, before, r.answer.between(0, now.generated), after, now)
	body = append(r.appendUsage(body, now), `,"metadata":{"weight_version":"default"}`...)
	return append(append(body, r.extension(now)...), '}')
}

func (r *openAIReply) appendEvents(events []byte, sent int, now progress) []byte {
	const data, end = "data: ", "}\n\n"
	text := r.answer.between(sent, now.generated)
	if r.route == prompt.Completions {
		events = append(r.appendChoice(append(events, data...), `"text":"`, text, `"`, now), `,"usage":null`+end...)
	} else {
		const delta = `"delta":{"reasoning_content":null`
		if sent == 0 {
			events = append(r.appendChoice(append(events, data...), delta, nil, `,"role":"assistant","content":""}`, progress{}), end...)
		}
		if len(text) > 0 {
			events = append(r.appendChoice(append(events, data...), delta+`,"content":"`, text, `"}`, progress{}), end...)
		}
		if now.finished {
			events = append(r.appendChoice(append(events, data...), delta, nil, `}`, now), end...)
		}
	}
	if extension := r.extension(now); extension != "" {
		events = append(append(append(events, data...), r.head...), "]"+extension+`,"usage":null`+end...)
	}
	if now.finished && r.includeUsage {
		events = append(append(append(events, data...), r.head...), ']')
		events = append(r.appendUsage(events, now), end...)
	}
	return events
}

// appendChoice appends an object as far as the end of its one choice, which
// holds text between two pieces of JSON.
func (r *openAIReply) appendChoice(out []byte, before string, text []byte, after string, now progress) []byte {
	reason := "null"
	switch {
	case now.aborted:
		reason = `"abort"`
	case now.finished && r.route == prompt.Chat && !r.limited:
		reason = `"stop"`
	case now.finished:
		reason = `"length"`
	}
	out = append(append(out, r.head...), `{"index":0,`...)
	out = append(append(append(out, before...), text...), after...)
	out = append(append(out, `,"logprobs":null,"finish_reason":`...), reason...)
	return append(out, `,"matched_stop":null}]`...)
}

// extension is the field for return_cached_tokens_details. SGLang gives it with
// or without --enable-cache-report, and only for a hit.
func (r *openAIReply) extension(now progress) string {
	if !r.cacheDetails || !now.finished || now.cachedTokens == 0 {
		return ""
	}
	return fmt.Sprintf(`,"sglext":{"cached_tokens_details":{"device":%d,"host":0}}`, now.cachedTokens)
}

func (r *openAIReply) appendUsage(out []byte, now progress) []byte {
	details := "null"
	if r.reportCache {
		details = fmt.Sprintf(`{"cached_tokens":%d}`, now.cachedTokens)
	}
	return fmt.Appendf(out, `,"usage":{"prompt_tokens":%d,"total_tokens":%d,"completion_tokens":%d,"prompt_tokens_details":%s,`+
		`"reasoning_tokens":0,"completion_tokens_details":{"reasoning_tokens":0}}`,
		len(r.prompt), len(r.prompt)+now.generated, now.generated, details)
}
