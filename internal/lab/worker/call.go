package worker

import (
	"bytes"
	"errors"
	"fmt"
	"math/rand/v2"
	"mime"
	"net/http"
	"strings"
	"time"

	"github.com/valyala/fastjson"

	"github.com/warmpath/warmpath/internal/prompt"
)

const (
	maxBodyBytes = 64 << 20
	// A simulated model never ends an answer itself, so a request with no limit
	// gets one. These are SGLang's defaults; its chats have none.
	defaultOutputTokens     = 128
	defaultCompletionTokens = 16
)

var parsers fastjson.ParserPool

// call is an inference request, as far as the simulation cares.
type call struct {
	route        prompt.Route
	id, model    string
	received     time.Time
	stream       bool
	includeUsage bool
	// cacheDetails is return_cached_tokens_details.
	cacheDetails bool
	partition    string
	prompt       []uint32
	// outputTokens is the client's limit if limited, else a default.
	outputTokens int
	limited      bool
}

// readBody returns a request's JSON object, raw and parsed. The fields belong
// to parser.
func readBody(rw http.ResponseWriter, r *http.Request, parser *fastjson.Parser) ([]byte, *fastjson.Value, *refusal) {
	if mediaType, _, _ := mime.ParseMediaType(r.Header.Get("Content-Type")); mediaType != "application/json" {
		return nil, nil, invalid("Unsupported Media Type: send Content-Type: application/json")
	}
	tooLarge := &refusal{http.StatusRequestEntityTooLarge, "Bad Request", fmt.Sprintf("the body is over %d MiB", maxBodyBytes>>20)}
	if r.ContentLength > maxBodyBytes {
		return nil, nil, tooLarge
	}
	body := bytes.NewBuffer(make([]byte, 0, r.ContentLength+bytes.MinRead+1))
	if _, err := body.ReadFrom(http.MaxBytesReader(rw, r.Body, maxBodyBytes)); err != nil {
		if errors.As(err, new(*http.MaxBytesError)) {
			return nil, nil, tooLarge
		}
		return nil, nil, invalid("the body was cut short")
	}
	fields, err := parser.ParseBytes(body.Bytes())
	if err != nil || fields.Type() != fastjson.TypeObject {
		return nil, nil, invalid("the body is not a JSON object")
	}
	return body.Bytes(), fields, nil
}

func (w *Worker) readCall(rw http.ResponseWriter, r *http.Request, route prompt.Route) (*call, *refusal) {
	parser := parsers.Get()
	defer parsers.Put(parser)
	body, fields, refused := readBody(rw, r, parser)
	if refused != nil {
		return nil, refused
	}
	c := &call{
		route:        route,
		id:           string(fields.GetStringBytes("rid")),
		model:        string(fields.GetStringBytes("model")),
		received:     time.Now(),
		stream:       fields.GetBool("stream"),
		includeUsage: fields.GetBool("stream_options", "include_usage"),
		cacheDetails: fields.GetBool("return_cached_tokens_details"),
	}
	if c.id == "" {
		c.id = fmt.Sprintf("%016x%016x", rand.Uint64(), rand.Uint64())
	}
	if c.model == "" {
		c.model = "default"
	}
	_, adapter, inModel := strings.Cut(c.model, ":")
	if !inModel {
		adapter = string(fields.GetStringBytes("lora_path"))
	}
	c.partition = partition{adapter, string(fields.GetStringBytes("extra_key")), string(fields.GetStringBytes("cache_salt"))}.String()

	if refused := checkSingle(route, fields); refused != nil {
		return nil, refused
	}
	if refused := c.readLimit(fields); refused != nil {
		return nil, refused
	}
	if c.prompt, refused = w.encode(route, body); refused != nil {
		return nil, refused
	}
	if len(c.prompt) == 0 {
		return nil, invalid("the prompt is empty")
	}
	return c, nil
}

func (w *Worker) encode(route prompt.Route, body []byte) ([]uint32, *refusal) {
	tokens, err := w.options.Vocabulary.encoder.Encode(route, body)
	if err != nil {
		return nil, invalid(err.Error())
	}
	return tokens, nil
}

// checkSingle refuses what would need more than one answer.
func checkSingle(route prompt.Route, fields *fastjson.Value) *refusal {
	samples, batch := fields.GetInt("n"), false
	switch route {
	case prompt.Generate:
		samples = fields.GetInt("sampling_params", "n")
		batch = fields.Exists("text", "0") || fields.Exists("input_ids", "0", "0")
	case prompt.Completions:
		prompts := fields.GetArray("prompt")
		batch = len(prompts) > 1 && prompts[0].Type() != fastjson.TypeNumber
	}
	if batch || samples > 1 {
		return invalid("a simulated worker gives one answer a request; send batches and n > 1 as separate requests")
	}
	return nil
}

func (c *call) readLimit(fields *fastjson.Value) *refusal {
	name, least := "max_tokens", 0
	c.outputTokens = defaultOutputTokens
	switch {
	case c.route == prompt.Generate:
		name, fields = "max_new_tokens", fields.Get("sampling_params")
	case present(fields, "max_completion_tokens") != nil:
		name = "max_completion_tokens"
	}
	if c.route == prompt.Completions {
		least, c.outputTokens = 1, defaultCompletionTokens
	}
	limit := present(fields, name)
	if limit == nil {
		return nil
	}
	// Python takes 100.0 for a whole number.
	tokens, err := limit.Float64()
	if err != nil || tokens != float64(int32(tokens)) || int(tokens) < least {
		return invalid(fmt.Sprintf("%s must be a whole number, at least %d and within the context length", name, least))
	}
	c.outputTokens, c.limited = int(tokens), true
	return nil
}

// fit checks c against the worker's limits, in the words that clients match on.
func (w *Worker) fit(c *call) *refusal {
	const contextIs = "This model's maximum context length is %d tokens on this server."
	room := w.maxRequestTokens() - len(c.prompt)
	switch {
	case len(c.prompt) > w.maxPromptTokens():
		return tooLong("Input length (%d tokens) exceeds the maximum allowed length (%d tokens). "+contextIs,
			len(c.prompt), w.maxPromptTokens(), w.maxPromptTokens())
	case c.limited && c.outputTokens > room:
		return tooLong("Requested token count exceeds the model's maximum context length. "+contextIs+
			" The prompt has %d tokens and the limit on the output is %d.", w.maxRequestTokens(), len(c.prompt), c.outputTokens)
	}
	c.outputTokens = min(c.outputTokens, room)
	return nil
}

// present returns a field, or nil if it is missing or null.
func present(fields *fastjson.Value, name string) *fastjson.Value {
	if value := fields.Get(name); value != nil && value.Type() != fastjson.TypeNull {
		return value
	}
	return nil
}
