package worker

import (
	"net/http"
	"strconv"
	"sync"

	"github.com/cespare/xxhash/v2"

	"github.com/warmpath/warmpath/internal/prompt"
)

// render is vLLM's route for a chat's tokens. vllm-router calls it on every
// worker for every request, and only then tries /tokenize. A real fleet does
// that work on many machines at once, so here the workers share one result.
func (w *Worker) render(rw http.ResponseWriter, r *http.Request) {
	parser := parsers.Get()
	defer parsers.Put(parser)
	body, _, refused := readBody(rw, r, parser)
	if refused != nil {
		refused.writeFlat(rw)
		return
	}
	rendering := w.options.Vocabulary.rendered.of(body)
	rendering.once.Do(func() {
		var tokens []uint32
		tokens, rendering.refused = w.encode(prompt.Chat, body)
		reply := append(make([]byte, 0, 32+5*len(tokens)), `{"token_ids":[`...)
		for i, token := range tokens {
			if i > 0 {
				reply = append(reply, ',')
			}
			reply = strconv.AppendUint(reply, uint64(token), 10)
		}
		reply = append(reply, "]}"...)
		rendering.reply = reply
	})
	if rendering.refused != nil {
		rendering.refused.writeFlat(rw)
		return
	}
	writeEncoded(rw, http.StatusOK, rendering.reply)
}

// renderings holds the replies to the last few bodies.
type renderings struct {
	mu     sync.Mutex
	recent [16]*rendering
	next   int
}

type rendering struct {
	bodyHash uint64
	once     sync.Once
	reply    []byte
	refused  *refusal
}

func (r *renderings) of(body []byte) *rendering {
	hash := xxhash.Sum64(body)
	r.mu.Lock()
	defer r.mu.Unlock()
	for _, known := range r.recent {
		if known != nil && known.bodyHash == hash {
			return known
		}
	}
	added := &rendering{bodyHash: hash}
	r.recent[r.next], r.next = added, (r.next+1)%len(r.recent)
	return added
}
