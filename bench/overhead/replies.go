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
	// reply has the marks below where the prompt's counts go.
	reply string
}

const (
	promptMark, cachedMark = "<prompt>", "<cached>"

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
