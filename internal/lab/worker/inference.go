package worker

import (
	"cmp"
	"context"
	"encoding/json"
	"fmt"
	"math/rand/v2"
	"net/http"
	"strconv"
	"time"

	"github.com/warmpath/warmpath/internal/lab/enginemodel"
	"github.com/warmpath/warmpath/internal/prompt"
)

// A simulated model never ends an answer itself, so a request with no limit
// gets one. These are SGLang's defaults; its chats have none.
const (
	defaultOutputTokens     = 128
	defaultCompletionTokens = 16
)

// call is an inference request to the simulated engine.
type call struct {
	Request
	Samples             int              `json:"n"`
	MaxTokens           *json.RawMessage `json:"max_tokens"`
	MaxCompletionTokens *json.RawMessage `json:"max_completion_tokens"`
	Sampling            struct {
		Samples   int              `json:"n"`
		MaxTokens *json.RawMessage `json:"max_new_tokens"`
	} `json:"sampling_params"`
	// Where these members are arrays, their first elements are enough to recognize a batch.
	Text     [1]any    `json:"text"`
	InputIDs [1][1]any `json:"input_ids"`
	Prompt   [2]any    `json:"prompt"`

	route    prompt.Route
	received time.Time
	tokens   []uint32
	// outputTokens is the client's limit if limited, else a default.
	outputTokens int
	limited      bool
}

func (w *Worker) inference(route prompt.Route) http.HandlerFunc {
	return func(rw http.ResponseWriter, r *http.Request) {
		c, refused := w.readCall(rw, r, route)
		if refused != nil {
			refused.write(rw)
			return
		}
		reply := NewReply(route, &c.Request, c.received, !w.options.NoCacheReport)
		if refused := w.fit(c); refused != nil {
			c.refuse(rw, reply, refused)
			return
		}
		output := w.options.Vocabulary.answerTo(c.tokens, c.outputTokens, route == prompt.Chat)
		j, err := w.engine.submit(c.ID, enginemodel.Request{Partition: c.Partition(), Prompt: c.tokens, Output: output.tokens}, c.Stream)
		if err != nil { // every other cause has been checked
			c.refuse(rw, reply, queueFull)
			return
		}
		if c.Stream {
			startStream(rw)
		}
		// The OpenAI routes hold their headers until the first token; /generate does not.
		if c.Stream && route == prompt.Generate {
			_ = http.NewResponseController(rw).Flush() // a lost client ends the context
		}
		if !deliver(r.Context(), rw, j, reply, func() Progress { return c.progress(output, w.engine.status(j)) }) {
			w.engine.abort(j)
			// Returning would end the response as if it were whole.
			panic(http.ErrAbortHandler)
		}
	}
}

func (w *Worker) readCall(rw http.ResponseWriter, r *http.Request, route prompt.Route) (*call, *Refusal) {
	c := &call{route: route}
	body, refused := readBody(rw, r, c)
	if refused != nil {
		return nil, refused
	}
	c.ID, c.received = cmp.Or(c.ID, fmt.Sprintf("%016x%016x", rand.Uint64(), rand.Uint64())), time.Now()
	if c.wantsSeveralAnswers() {
		return nil, invalid("a simulated worker gives one answer a request; send batches and n > 1 as separate requests")
	}
	if refused := c.readLimit(); refused != nil {
		return nil, refused
	}
	c.tokens, refused = w.options.Vocabulary.encode(route, body)
	if refused == nil && len(c.tokens) == 0 {
		refused = invalid("the prompt is empty")
	}
	return c, refused
}

func (c *call) wantsSeveralAnswers() bool {
	if c.route == prompt.Generate {
		return c.Sampling.Samples > 1 || c.Text[0] != nil || c.InputIDs[0][0] != nil
	}
	_, isIDs := c.Prompt[0].(float64)
	return c.Samples > 1 || c.route == prompt.Completions && c.Prompt[1] != nil && !isIDs
}

func (c *call) readLimit() *Refusal {
	name, limit, least := "max_tokens", c.MaxTokens, 0
	switch {
	case c.route == prompt.Generate:
		name, limit = "max_new_tokens", c.Sampling.MaxTokens
	case c.MaxCompletionTokens != nil:
		name, limit = "max_completion_tokens", c.MaxCompletionTokens
	}
	c.outputTokens = defaultOutputTokens
	if c.route == prompt.Completions {
		least, c.outputTokens = 1, defaultCompletionTokens
	}
	if limit == nil {
		return nil
	}
	// Python takes 100.0 for a whole number.
	tokens, err := strconv.ParseFloat(string(*limit), 64)
	if err != nil || tokens != float64(int32(tokens)) || int(tokens) < least {
		return invalid(fmt.Sprintf("%s must be a whole number, at least %d and within the context length", name, least))
	}
	c.outputTokens, c.limited = int(tokens), true
	return nil
}

// fit checks c against the worker's limits, in the words that clients match on.
func (w *Worker) fit(c *call) *Refusal {
	const contextIs = "This model's maximum context length is %d tokens on this server."
	tooLong := func(format string, args ...any) *Refusal {
		return &Refusal{http.StatusBadRequest, "BadRequest", fmt.Sprintf(format, args...)}
	}
	room := w.options.maxRequestTokens() - len(c.tokens)
	switch most := w.options.maxPromptTokens(); {
	case len(c.tokens) > most:
		return tooLong("Input length (%d tokens) exceeds the maximum allowed length (%d tokens). "+contextIs, len(c.tokens), most, most)
	case c.limited && c.outputTokens > room:
		return tooLong("Requested token count exceeds the model's maximum context length. "+contextIs+
			" The prompt has %d tokens and the limit on the output is %d.", w.options.maxRequestTokens(), len(c.tokens), c.outputTokens)
	}
	c.outputTokens = min(c.outputTokens, room)
	return nil
}

// refuse answers a call that the engine did not take. As in SGLang, the form depends on the route and the cause.
func (c *call) refuse(rw http.ResponseWriter, reply Reply, refused *Refusal) {
	switch {
	case c.Stream && (c.route == prompt.Generate || refused == queueFull):
		startStream(rw)
		_, _ = rw.Write(reply.Failure(refused)) // a client that has left needs no reply
	case c.route == prompt.Generate && refused != queueFull:
		writeEncoded(rw, refused.Status, mustMarshal(object{"error": object{"message": refused.Message}}))
	default:
		refused.write(rw)
	}
}

func (c *call) progress(output answer, status jobStatus) Progress {
	now := Progress{
		PromptTokens: len(c.tokens), CachedTokens: status.cachedTokens, Latency: time.Since(c.received),
		Tokens: output.tokens[:status.generated], Text: output.text[:output.starts[status.generated]],
	}
	switch {
	case status.aborted:
		now.Finish = "abort"
	case status.finished && c.route == prompt.Chat && !c.limited:
		now.Finish = "stop"
	case status.finished:
		now.Finish = "length"
	}
	return now
}

// deliver writes the reply as the job progresses. It returns false if the
// client left or the worker stopped first.
func deliver(ctx context.Context, rw http.ResponseWriter, j *job, reply Reply, progress func() Progress) bool {
	stream := http.NewResponseController(rw)
	var events []byte
	for sent := 0; ; {
		select {
		case <-ctx.Done():
			return false
		case <-j.changed:
		}
		switch now := progress(); {
		case !j.stream:
			writeEncoded(rw, http.StatusOK, reply.Whole(now))
			return true
		case now.Finish != "":
			_, err := rw.Write(reply.AppendEvents(events[:0], now))
			return err == nil
		case len(now.Tokens) > sent:
			events, sent = reply.AppendEvents(events[:0], now), len(now.Tokens)
			if _, err := rw.Write(events); err != nil || stream.Flush() != nil {
				return false
			}
		}
	}
}

func startStream(rw http.ResponseWriter) {
	rw.Header().Set("Content-Type", EventStream)
	// Without this, a stream that fits one write would get a Content-Length.
	rw.Header().Set("Transfer-Encoding", "chunked")
}
