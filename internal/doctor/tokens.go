package doctor

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"net/http"
	"slices"
	"strings"

	"github.com/warmpath/warmpath/internal/fleet"
	"github.com/warmpath/warmpath/internal/prompt"
	"github.com/warmpath/warmpath/internal/sglang"
	"github.com/warmpath/warmpath/internal/tokenizer"
	"github.com/warmpath/warmpath/internal/tokenizer/hub"
)

const (
	chatPath        = "/v1/chat/completions"
	completionsPath = "/v1/completions"

	fixTokenizer = "give the router a copy of the worker's tokenizer in --tokenizer-path, or start the worker with the others' --tokenizer-path"
	fixTemplate  = "give the router a copy of the worker's template in --chat-template, or start the worker with the others' --chat-template"
)

// A sample is a prompt that both sides encode.
type sample struct {
	name, path string
	route      prompt.Route
	// members are the body's, less the model and the length of the answer.
	members string
	fix     string
}

// The text comes first, so that a wrong tokenizer is not blamed on the template.
var samples = []sample{
	{"text", completionsPath, prompt.Completions, `"prompt":"Ferry 12 left at 09:45,  didn't it?\n\tGrüße, 你好 🙂"`, fixTokenizer},
	{"a chat", chatPath, prompt.Chat, `"messages":[{"role":"system","content":"Answer briefly."},` +
		`{"role":"user","content":"When is the next ferry?"},{"role":"assistant","content":"At 09:45."},` +
		`{"role":"user","content":"And the one after it?"}]`, fixTemplate},
	// /tokenize rebuilds a tool before it renders it. This one is spelled as it would be rebuilt.
	{"a chat with tools", chatPath, prompt.Chat, `"messages":[{"role":"user","content":"When is high tide in Brest?"}],` +
		`"tools":[{"type":"function","function":{"description":"Look up the tides.","name":"tides",` +
		`"parameters":{"type":"object","properties":{"port":{"type":"string"}},"required":["port"]},"strict":false}}]`, fixTemplate},
}

func (w *worker) checkTokenIDs(ctx context.Context) Result {
	w.pool.loading.Do(func() { w.pool.encoder, w.pool.loadError = w.pool.typical.loadEncoder(ctx) })
	if err := w.pool.loadError; err != nil {
		return failed("the router would match prompts on bytes: "+err.Error(), "give a copy of the model's tokenizer in --tokenizer-path")
	}
	var compared, left []string
	for _, s := range samples {
		if w.traits.Embeds && s.route == prompt.Chat {
			continue
		}
		body := w.openAIBody(s.members)
		theirs, err := w.encode(ctx, s, body)
		if errors.Is(err, sglang.ErrNoTokenIDs) {
			left = append(left, s.name)
			continue
		} else if err != nil {
			return w.failedCall(err)
		}
		ours, err := w.pool.encoder.Encode(s.route, body)
		if err != nil {
			return failed(fmt.Sprintf("the router would match %s on bytes: %v", s.name, err), s.fix)
		}
		if difference := theirs.differenceFrom(ours); difference != "" {
			return failed(fmt.Sprintf("for %s, %s", s.name, difference), s.fix)
		}
		if theirs.ids == nil {
			s.name += " (by count only)"
		}
		compared = append(compared, s.name)
	}
	switch {
	case len(compared) == 0:
		return skipped("the worker gives neither ids on /tokenize nor a count for a request of its own")
	case len(left) > 0:
		return passed("equal for %s; the worker does not encode %s", strings.Join(compared, ", "), strings.Join(left, ", "))
	}
	return passed("equal for %s", strings.Join(compared, ", "))
}

// encoded is a prompt by the worker's account. It has no ids if only their count is known.
type encoded struct {
	ids   []uint32
	count int
}

func (e encoded) differenceFrom(ours []uint32) string {
	counts := fmt.Sprintf("the router computes %d tokens and the worker %d", len(ours), e.count)
	if e.ids != nil && !slices.Equal(ours, e.ids) {
		shared := 0
		for shared < min(len(ours), len(e.ids)) && ours[shared] == e.ids[shared] {
			shared++
		}
		return fmt.Sprintf("%s; they differ from token %d on", counts, shared+1)
	}
	if len(ours) != e.count {
		return counts
	}
	return ""
}

// encode returns sglang.ErrNoTokenIDs if the worker will not say, as a model
// without a template does for a chat.
func (w *worker) encode(ctx context.Context, s sample, body []byte) (encoded, error) {
	tokenizing, cancel := w.bounded(ctx)
	defer cancel()
	ids, err := w.client.TokenIDs(tokenizing, body)
	if !errors.Is(err, sglang.ErrNoTokenIDs) || w.whyNoTrial() != "" {
		return encoded{ids: ids, count: len(ids)}, err
	}
	usage, err := w.try(ctx, s.path, sglang.OpenAI, body)
	if statusOf(err) == http.StatusBadRequest {
		err = sglang.ErrNoTokenIDs
	}
	return encoded{count: usage.PromptTokens}, err
}

func (w *worker) openAIBody(members string) []byte {
	model := w.model()
	// SGLang takes what follows a colon for an adapter, and accepts any name.
	if model == "" || strings.Contains(model, ":") {
		model = "default"
	}
	name, _ := json.Marshal(model) // every string can be encoded
	return fmt.Appendf(nil, `{"model":%s,"max_tokens":1,%s}`, name, members)
}

// loadEncoder gives up in time even on a file read that never returns.
func (w *worker) loadEncoder(ctx context.Context) (*prompt.Encoder, error) {
	ctx, cancel := w.bounded(ctx)
	defer cancel()
	type outcome struct {
		encoder *prompt.Encoder
		err     error
	}
	done := make(chan outcome, 1)
	go func(e fleet.Encoding) {
		encoder, err := load(ctx, e)
		done <- outcome{encoder, err}
	}(w.encoding())
	select {
	case o := <-done:
		return o.encoder, o.err
	case <-ctx.Done():
		return nil, fmt.Errorf("the tokenizer has not loaded after %v; raise --timeout-secs if it is being downloaded", w.options.Timeout)
	}
}

func load(ctx context.Context, e fleet.Encoding) (*prompt.Encoder, error) {
	if e.Tokenizer == "" {
		return nil, errors.New("no worker names its tokenizer")
	}
	dir, err := hub.Find(ctx, e.Tokenizer, hub.Options{Revision: e.Revision})
	if err != nil {
		return nil, err
	}
	loaded, err := tokenizer.Load(dir, tokenizer.Options{})
	if err != nil {
		return nil, err
	}
	return prompt.NewEncoder(loaded, dir, e.Rendering())
}
