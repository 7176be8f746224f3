package doctor

import (
	"context"
	"encoding/json"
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
	if typical := w.pool.typical; typical.encoding().Tokenizer == "" && !typical.advice.HasNative {
		return skipped("the worker names no tokenizer, so the router will match prompts on bytes; to match on tokens, give one in --tokenizer-path")
	}
	w.pool.loading.Do(func() { w.pool.encoder, w.pool.loadError = w.pool.typical.loadEncoder(ctx) })
	if err := w.pool.loadError; err != nil {
		return failed("the router would match prompts on bytes: "+err.Error(), "give a copy of the model's tokenizer in --tokenizer-path")
	}
	var compared, unencoded []string
	for _, probe := range encoding.BasicProbes {
		if w.info.Embeds && probe.Route == prompt.Chat {
			continue
		}
		body := w.openAIBody(probe.Members)
		theirs, err := w.encode(ctx, probe, body)
		if errors.Is(err, engine.ErrNoTokenIDs) {
			unencoded = append(unencoded, probe.Name)
			continue
		} else if err != nil {
			return w.failedCall(err)
		}
		ours, err := w.pool.encoder.Encode(probe.Route, body)
		if err != nil {
			return failed(fmt.Sprintf("the router would match %s on bytes: %v", probe.Name, err), probe.Fix)
		}
		if difference := theirs.DifferenceFrom(ours); difference != "" {
			return failed(fmt.Sprintf("for %s, %s", probe.Name, difference), probe.Fix)
		}
		if theirs.IDs == nil {
			probe.Name += " (by count only)"
		}
		compared = append(compared, probe.Name)
	}
	switch {
	case len(compared) == 0:
		return skipped("the worker gives neither ids on /tokenize nor a count for a request of its own")
	case len(unencoded) > 0:
		return passed("equal for %s; the worker does not encode %s", strings.Join(compared, ", "), strings.Join(unencoded, ", "))
	}
	return passed("equal for %s", strings.Join(compared, ", "))
}

// encode returns engine.ErrNoTokenIDs if the worker gives neither ids nor a count,
// as for a chat on a model without a template.
func (w *worker) encode(ctx context.Context, probe encoding.Probe, body []byte) (encoding.Encoded, error) {
	ids, err := w.tokenIDs(ctx, body)
	if !errors.Is(err, engine.ErrNoTokenIDs) || w.whyNoTrial() != "" {
		return encoding.Encoded{IDs: ids, Count: len(ids)}, err
	}
	usage, err := w.try(ctx, 0, probe.Route.String(), engine.OpenAI, body)
	if engine.StatusOf(err) == http.StatusBadRequest {
		err = engine.ErrNoTokenIDs
	}
	return encoding.Encoded{Count: usage.PromptTokens}, err
}

func (w *worker) openAIBody(members string) []byte {
	if w.advice.HasNative {
		return encoding.ProbeBody(w.model(), members)
	}
	name, _ := json.Marshal(w.model()) // other engines want the very name, colons and all
	return fmt.Appendf(nil, `{"model":%s,"max_tokens":1,%s}`, name, members)
}

func (w *worker) loadEncoder(ctx context.Context) (*prompt.Encoder, error) {
	ctx, cancel := context.WithTimeout(ctx, w.Timeout)
	defer cancel()
	encoder, err := w.encoding().Load(ctx)
	if err != nil && ctx.Err() != nil {
		return nil, fmt.Errorf("the tokenizer has not loaded after %v; raise --timeout-secs if it is being downloaded", w.Timeout)
	}
	return encoder, err
}
