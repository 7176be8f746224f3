package worker

import (
	"encoding/json"
	"fmt"
	"net/http"
	"strconv"
)

// generateReply is the reply to /generate, in which every event repeats the text and ids so far.
type generateReply struct {
	id json.RawMessage
	// ids holds the first idCount tokens, with commas between.
	ids     []byte
	idCount int
}

func (r *generateReply) Failure(refused *Refusal) []byte {
	if refused.Status == http.StatusBadRequest {
		return lastEvent(object{"error": object{"message": refused.Message, "type": "invalid_request_error", "code": refused.Status, "retryable": false}})
	}
	return lastEvent(object{"text": "", "output_ids": []int{}, "meta_info": object{
		"id": r.id, "prompt_tokens": 0, "completion_tokens": 0,
		"finish_reason": object{"type": "abort", "status_code": refused.Status, "message": refused.Message},
	}})
}

func (r *generateReply) Whole(now Progress) []byte { return r.appendObject(nil, now) }

func (r *generateReply) AppendEvents(events []byte, now Progress) []byte {
	events = append(r.appendObject(append(events, "data: "...), now), "\n\n"...)
	if now.Finish != "" {
		events = append(events, doneEvent...)
	}
	return events
}

func (r *generateReply) appendObject(out []byte, now Progress) []byte {
	for ; r.idCount < len(now.Tokens); r.idCount++ {
		if r.idCount > 0 {
			r.ids = append(r.ids, ',')
		}
		r.ids = strconv.AppendUint(r.ids, uint64(now.Tokens[r.idCount]), 10)
	}
	reason, latency := "null", ""
	if now.Finish != "" {
		reason = fmt.Sprintf(`{"type":%q,"length":%d}`, now.Finish, len(now.Tokens))
		latency = fmt.Sprintf(`,"e2e_latency":%.6f`, now.Latency.Seconds())
	}
	if now.Finish == "abort" {
		reason = `{"type":"abort","message":"Aborted","status_code":null,"err_type":null}`
	}
	return fmt.Appendf(out, `{"text":"%s","output_ids":[%s],"meta_info":{"id":%s,"finish_reason":%s,"prompt_tokens":%d,`+
		`"weight_version":"default","num_retractions":0,"reasoning_tokens":0,"completion_tokens":%d,"cached_tokens":%d,"dp_rank":null%s}}`,
		now.Text, r.ids, r.id, reason, now.PromptTokens, len(now.Tokens), now.CachedTokens, latency)
}
