package doctor

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"strings"

	"github.com/warmpath/warmpath/internal/engine"
	"github.com/warmpath/warmpath/internal/fleet/encoding"
	"github.com/warmpath/warmpath/internal/prompt"
)

const completionsPath = "/v1/completions"

func (w *worker) checkTokenIDs(ctx context.Context) Result {
	w.pool.loading.Do(func() { w.pool.encoder, w.pool.loadError = w.pool.typical.loadEncoder(ctx) })
	if err := w.pool.loadError; err != nil {
		return failed("the router would match prompts on bytes: "+err.Error(), "give a copy of the model's tokenizer in --tokenizer-path")
	}
	var compared, left []string
	for _, s := range encoding.BasicProbes {
		if w.info.Embeds && s.Route == prompt.Chat {
			continue
		}
		body := w.openAIBody(s.Members)
		theirs, err := w.encode(ctx, s, body)
		if errors.Is(err, engine.ErrNoTokenIDs) {
			left = append(left, s.Name)
			continue
		} else if err != nil {
			return w.failedCall(err)
		}
		ours, err := w.pool.encoder.Encode(s.Route, body)
		if err != nil {
			return failed(fmt.Sprintf("the router would match %s on bytes: %v", s.Name, err), s.Fix)
		}
		if difference := theirs.DifferenceFrom(ours); difference != "" {
			return failed(fmt.Sprintf("for %s, %s", s.Name, difference), s.Fix)
		}
		if theirs.IDs == nil {
			s.Name += " (by count only)"
		}
		compared = append(compared, s.Name)
	}
	switch {
	case len(compared) == 0:
		return skipped("the worker gives neither ids on /tokenize nor a count for a request of its own")
	case len(left) > 0:
		return passed("equal for %s; the worker does not encode %s", strings.Join(compared, ", "), strings.Join(left, ", "))
	}
	return passed("equal for %s", strings.Join(compared, ", "))
}

// encode returns engine.ErrNoTokenIDs if the worker will not say, as a model
// without a template does for a chat.
func (w *worker) encode(ctx context.Context, s encoding.Probe, body []byte) (encoding.Encoded, error) {
	tokenizing, cancel := w.bounded(ctx)
	defer cancel()
	ids, err := w.engine.TokenIDs(tokenizing, w.client, body)
	if !errors.Is(err, engine.ErrNoTokenIDs) || w.whyNoTrial() != "" {
		return encoding.Encoded{IDs: ids, Count: len(ids)}, err
	}
	usage, err := w.try(ctx, s.Route.String(), engine.OpenAI, body)
	if engine.StatusOf(err) == http.StatusBadRequest {
		err = engine.ErrNoTokenIDs
	}
	return encoding.Encoded{Count: usage.PromptTokens}, err
}

func (w *worker) openAIBody(members string) []byte { return encoding.ProbeBody(w.model(), members) }

func (w *worker) loadEncoder(ctx context.Context) (*prompt.Encoder, error) {
	ctx, cancel := w.bounded(ctx)
	defer cancel()
	encoder, err := w.encoding().Load(ctx)
	if err != nil && ctx.Err() != nil {
		return nil, fmt.Errorf("the tokenizer has not loaded after %v; raise --timeout-secs if it is being downloaded", w.options.Timeout)
	}
	return encoder, err
}
