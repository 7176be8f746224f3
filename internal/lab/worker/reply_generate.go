package worker

import (
	"fmt"
	"net/http"
	"strconv"
	"time"
)

// generateReply is the reply to /generate, whose every event repeats the text
// and ids so far.
type generateReply struct {
	*call
	answer answer
	// ids spells the first spelt tokens, with commas between.
	ids   []byte
	spelt int
}

func (r *generateReply) refuse(rw http.ResponseWriter, refused *refusal) {
	switch {
	case refused == queueFull && r.stream:
		writeOnlyEvent(rw, object{"text": "", "output_ids": []int{}, "meta_info": object{
			"id":            r.id,
			"finish_reason": object{"type": "abort", "status_code": refused.status, "message": refused.message},
			"prompt_tokens": 0, "completion_tokens": 0,
		}})
	case refused == queueFull:
		refused.writeFlat(rw)
	case r.stream:
		writeOnlyEvent(rw, object{"error": object{
			"message": refused.message, "type": "invalid_request_error", "code": refused.status, "retryable": false,
		}})
	default:
		writeJSON(rw, refused.status, object{"error": object{"message": refused.message}})
	}
}

func (r *generateReply) body(now progress) []byte { return r.appendObject(nil, now) }

func (r *generateReply) appendEvents(events []byte, _ int, now progress) []byte {
	return append(r.appendObject(append(events, "data: "...), now), "\n\n"...)
}

func (r *generateReply) appendObject(out []byte, now progress) []byte {
	for ; r.spelt < now.generated; r.spelt++ {
		if r.spelt > 0 {
			r.ids = append(r.ids, ',')
		}
		r.ids = strconv.AppendUint(r.ids, uint64(r.answer.tokens[r.spelt]), 10)
	}
	reason, latency := "null", ""
	if now.finished {
		reason = fmt.Sprintf(`{"type":"length","length":%d}`, now.generated)
		latency = fmt.Sprintf(`,"e2e_latency":%.6f`, time.Since(r.received).Seconds())
	}
	if now.aborted {
		reason = `{"type":"abort","message":"Aborted","status_code":null,"err_type":null}`
	}
	return fmt.Appendf(out, `{"text":"%s","output_ids":[%s],"meta_info":{"id":%s,"finish_reason":%s,"prompt_tokens":%d,`+
		`"weight_version":"default","num_retractions":0,"reasoning_tokens":0,"completion_tokens":%d,"cached_tokens":%d,"dp_rank":null%s}}`,
		r.answer.between(0, now.generated), r.ids, mustMarshal(r.id), reason, len(r.prompt), now.generated, now.cachedTokens, latency)
}
