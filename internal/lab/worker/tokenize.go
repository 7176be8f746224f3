package worker

import (
	"net/http"
	"sync"

	"github.com/cespare/xxhash/v2"

	"github.com/warmpath/warmpath/internal/prompt"
)

func (v *Vocabulary) encode(route prompt.Route, body []byte) ([]uint32, *Refusal) {
	tokens, err := v.encoder.Encode(route, body)
	if err != nil {
		return nil, invalid(err.Error())
	}
	return tokens, nil
}

func (w *Worker) tokenize(rw http.ResponseWriter, r *http.Request) {
	var fields struct {
		Messages         *struct{} `json:"messages"` // only whether it is present
		Prompt           any       `json:"prompt"`
		AddSpecialTokens any       `json:"add_special_tokens"`
	}
	body, refused := readBody(rw, r, &fields)
	var tokens []uint32
	switch text, isText := fields.Prompt.(string); {
	case refused != nil:
	case fields.Messages != nil:
		tokens, refused = w.options.Vocabulary.encode(prompt.Chat, body)
	case isText:
		tokens = w.options.Vocabulary.tokenizer.Encode([]uint32{}, []byte(text), fields.AddSpecialTokens == nil || fields.AddSpecialTokens == true)
	default:
		refused = invalid("give messages, or a prompt that is one string")
	}
	if refused != nil {
		refused.write(rw)
		return
	}
	writeJSON(rw, object{"tokens": tokens, "count": len(tokens), "max_model_len": w.options.ContextTokens})
}

// A rendering gives the status and the body of the reply to one chat.
type rendering func() (int, []byte)

// render is vLLM's route for a chat's tokens. vllm-router calls it on every
// worker for every request, and only then tries /tokenize. A real fleet does
// that work on many machines at once, so here the workers share one result.
func (v *Vocabulary) render(rw http.ResponseWriter, r *http.Request) {
	body, refused := readBody(rw, r, new(struct{}))
	if refused != nil {
		refused.write(rw)
		return
	}
	result := sync.OnceValues(func() (int, []byte) {
		tokens, refused := v.encode(prompt.Chat, body)
		if refused != nil {
			return refused.Status, refused.Body()
		}
		return http.StatusOK, mustMarshal(object{"token_ids": tokens})
	})
	if earlier, found, _ := v.renderings.PeekOrAdd(xxhash.Sum64(body), result); found {
		result = earlier
	}
	status, reply := result()
	writeEncoded(rw, status, reply)
}
