package overhead

import (
	"fmt"
	"math"
	"strings"

	"github.com/warmpath/warmpath/internal/prompt"
)

// An api is a route, and SGLang's reply on it.
type api struct {
	path  string
	route prompt.Route
	// reply has <prompt>, <cached> and <uncached> where those counts of tokens go.
	reply string
}

const (
	chatUsage = `"usage":{"prompt_tokens":<prompt>,"total_tokens":<prompt>,"completion_tokens":1,"prompt_tokens_details":{"cached_tokens":<cached>},"reasoning_tokens":0}`
	chunkHead = `data: {"id":"28a487d1a0054e3c99ed396f70713090","object":"chat.completion.chunk","created":1798194062,"model":"m",`
	event     = chunkHead + `"choices":[{"index":0,"delta":{"reasoning_content":null,"content":" word"},"logprobs":null,"finish_reason":null,"matched_stop":null}]}` + "\n\n"
	streamEnd = chunkHead + `"choices":[],` + chatUsage + "}\n\ndata: [DONE]\n\n"
)

var chatAPI = api{"/v1/chat/completions", prompt.Chat, `{"id":"7013737d295b422388de92b03ee7c36a","object":"chat.completion","created":1798194062,"model":"m",` +
	`"choices":[{"index":0,"message":{"role":"assistant","content":"Yes","reasoning_content":null,"tool_calls":null},"logprobs":null,"finish_reason":"length","matched_stop":null}],` +
	chatUsage + `,"metadata":{"weight_version":"default"}}`}

func generateAPI(outputTokens int) api {
	w := newWriter(0)
	ids := strings.Split(list(outputTokens, func(int) string { return fmt.Sprint(w.tokenID()) }), ",")
	logprobs := list(outputTokens, func(i int) string {
		return fmt.Sprintf("[%v,%s,null]", float64(float32(math.Log(1-w.random.Float64()))), ids[i])
	})
	return api{"/generate", prompt.Generate, fmt.Sprintf(`{"text":%s,"output_ids":[%s],"meta_info":{"id":"7013737d295b422388de92b03ee7c36a",`+
		`"finish_reason":{"type":"length","length":%[4]d},"prompt_tokens":<prompt>,"weight_version":"default","num_retractions":0,`+
		`"input_token_logprobs":[[null,13,null]],"output_token_logprobs":[%[3]s],"output_token_logprobs_length":%[4]d,"reasoning_tokens":0,`+
		`"completion_tokens":%[4]d,"cached_tokens":<cached>,"cached_tokens_details":null,"dp_rank":null,"e2e_latency":20.41263771057129}}`,
		w.text(outputTokens*bytesPerToken), strings.Join(ids, ","), logprobs, outputTokens)}
}

var messagesAPI = api{"/v1/messages", prompt.Messages, `{"id":"msg_7013737d295b422388de92b03ee7c36a","type":"message","role":"assistant",` +
	`"content":[{"type":"text","text":"Yes"}],"model":"m","stop_reason":"max_tokens",` +
	`"usage":{"input_tokens":<uncached>,"output_tokens":1,"cache_read_input_tokens":<cached>}}`}

var responsesAPI = api{"/v1/responses", prompt.Responses, `{"id":"resp_7013737d295b422388de92b03ee7c36a","object":"response","created_at":1798194062,"model":"m",` +
	`"output":[{"id":"msg_28a487d1a0054e3c99ed396f70713090","content":[{"annotations":[],"text":"Yes","type":"output_text","logprobs":null}],` +
	`"role":"assistant","status":"completed","type":"message"}],"status":"completed","usage":{"input_tokens":<prompt>,` +
	`"input_tokens_details":{"cached_tokens":<cached>,"cache_write_tokens":0},"output_tokens":1,"output_tokens_details":{"reasoning_tokens":0},"total_tokens":<prompt>},` +
	`"parallel_tool_calls":true,"tool_choice":"auto","tools":[],"error":null,"incomplete_details":null,"instructions":null,"max_output_tokens":256,` +
	`"previous_response_id":null,"reasoning":null,"store":true,"temperature":null,"text":null,"top_p":null,"truncation":"disabled","user":null,"metadata":{}}`}

func embeddingsAPI(texts int) api {
	const dimensions = 1024
	w := newWriter(0)
	data := list(texts, func(i int) string {
		vector := list(dimensions, func(int) string { return fmt.Sprint(float64(float32(w.random.NormFloat64() / 32))) })
		return fmt.Sprintf(`{"embedding":[%s],"index":%d,"object":"embedding"}`, vector, i)
	})
	return api{"/v1/embeddings", prompt.Embeddings, `{"data":[` + data + `],"model":"m","object":"list",` +
		`"usage":{"prompt_tokens":<prompt>,"total_tokens":<prompt>,"completion_tokens":0,"prompt_tokens_details":null,"reasoning_tokens":0}}`}
}
