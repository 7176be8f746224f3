package doctor

import (
	"context"
	"fmt"
	"math/rand/v2"
	"net/http"
	"strings"

	"github.com/warmpath/warmpath/internal/engine"
)

const (
	// A trial prompt fills several pages, so that over half of it hits after rounding to pages.
	trialPages     = 4
	minTrialTokens = 256
	maxTrialTokens = 4096

	fixCacheDisabled = "start the worker without --disable-radix-cache; if it never had that flag, its log says why SGLang turned the cache off"
	fixCacheReport   = "start the worker with --enable-cache-report"
)

// whyNoTrial is "" if the worker can be asked to generate.
func (w *worker) whyNoTrial() string {
	switch {
	case w.info.PairRole != "":
		return "a " + w.info.PairRole + " worker serves no request without its peer"
	case w.info.Embeds:
		return "an embedding worker generates nothing"
	}
	return ""
}

// checkCacheHit uses /generate, which reports cached tokens with any flags.
func (w *worker) checkCacheHit(ctx context.Context) Result {
	switch why := w.whyNoTrial(); {
	case w.info.PairRole == "prefill" && w.info.CacheDisabled:
		return failed("the worker's prefix cache is off", fixCacheDisabled)
	case why != "":
		return skipped("%s", why)
	}
	var usage, miss engine.Usage
	var missed []int
	for rank := range w.info.Ranks {
		text := w.freshText()
		body := w.generateBody(text, rank)
		for range 2 {
			var err error
			usage, err = w.try(ctx, "/generate", engine.Native, body)
			if engine.StatusOf(err) == http.StatusNotFound {
				return skipped("the worker has no /generate")
			} else if err != nil {
				return w.failedCall(err)
			}
		}
		if !isHit(usage) {
			missed, miss = append(missed, rank), usage
		} else if rank == 0 {
			w.cachedText = text
		}
	}
	switch {
	case len(missed) > 0:
		return w.explainMiss(missed, miss)
	case w.info.Ranks > 1:
		return passed("a repeated prompt hits on each of %d ranks; the router needs --dp-aware to choose among them", w.info.Ranks)
	}
	return passed("a repeated prompt finds %d of its %d tokens cached", usage.CachedTokens, usage.PromptTokens)
}

func isHit(usage engine.Usage) bool { return 2*usage.CachedTokens >= usage.PromptTokens }

func (w *worker) explainMiss(ranks []int, usage engine.Usage) Result {
	detail := fmt.Sprintf("a repeated prompt finds %d of its %d tokens cached", usage.CachedTokens, usage.PromptTokens)
	if w.info.Ranks > 1 {
		detail += fmt.Sprintf(", on ranks %v of %d", ranks, w.info.Ranks)
	}
	if w.info.CacheDisabled {
		return failed(detail, fixCacheDisabled)
	}
	return failed(detail, "if this URL balances over several workers, list each in --worker-urls; "+
		"else start the worker without --disable-radix-cache, or with a larger --max-total-tokens")
}

// checkCacheReport looks at an OpenAI route, which reports cached tokens only with a flag.
func (w *worker) checkCacheReport(ctx context.Context) Result {
	flagKnown := w.info.CacheReport != nil
	switch why := w.whyNoTrial(); {
	// A pair's reply is the decode worker's.
	case w.info.PairRole == "decode" && flagKnown && *w.info.CacheReport:
		return passed("the worker has --enable-cache-report; no request was tried")
	case w.info.PairRole == "decode" && flagKnown:
		return failed("the worker leaves cached tokens out of a pair's replies", fixCacheReport)
	case why != "":
		return skipped("%s", why)
	case w.cachedText == "" && flagKnown && !*w.info.CacheReport && !w.info.GivesCacheDetails:
		return failed("the worker leaves cached tokens out of its OpenAI replies", fixCacheReport)
	case w.cachedText == "":
		return skipped("no cache hit was seen, so there is none to report")
	}
	members := fmt.Sprintf(`"prompt":%q%s`, w.cachedText, w.rankMembers(0))
	usage, err := w.try(ctx, completionsPath, engine.OpenAI, w.openAIBody(members))
	switch {
	case err != nil:
		return w.failedCall(err)
	case isHit(usage):
		return passed("%s reports %d cached tokens", completionsPath, usage.CachedTokens)
	case flagKnown && *w.info.CacheReport:
		return failed(fmt.Sprintf("%s reports %d cached tokens of a cached prompt's %d, though the worker has --enable-cache-report",
			completionsPath, usage.CachedTokens, usage.PromptTokens), "put the worker's own address in --worker-urls, not that of a proxy")
	case flagKnown && w.info.GivesCacheDetails && w.reportsWhenAsked(ctx, members):
		return passed("chats and completions tell their cached tokens when the router asks; --enable-cache-report would add the other routes")
	}
	return failed(completionsPath+" reports no cached tokens for a prompt that is cached", fixCacheReport)
}

func (w *worker) reportsWhenAsked(ctx context.Context, members string) bool {
	reply, err := w.post(ctx, completionsPath, engine.OpenAI, w.openAIBody(members+`,"return_cached_tokens_details":true`))
	return err == nil && reply.DetailedTokens > 0 && isHit(engine.Usage{PromptTokens: reply.Usage.PromptTokens, CachedTokens: reply.DetailedTokens})
}

// try runs one request that does not stream, and returns its token counts.
func (w *worker) try(ctx context.Context, path string, dialect engine.Dialect, body []byte) (engine.Usage, error) {
	reply, err := w.post(ctx, path, dialect, body)
	if err == nil && reply.Usage.PromptTokens == 0 {
		err = fmt.Errorf("POST %s: the reply holds no count of prompt tokens", path)
	}
	return reply.Usage, err
}

func (w *worker) post(ctx context.Context, path string, dialect engine.Dialect, body []byte) (*engine.Reply, error) {
	ctx, cancel := context.WithTimeout(ctx, w.Timeout)
	defer cancel()
	reply, err := w.client.Call(ctx, http.MethodPost, path, body)
	reader := w.Engine.NewReplyReader(dialect)
	reader.Body(reply)
	return reader.Reply(), err
}

func (w *worker) generateBody(text string, rank int) []byte {
	return fmt.Appendf(nil, `{"text":%q,"sampling_params":{"max_new_tokens":1}%s}`, text, w.rankMembers(rank))
}

func (w *worker) rankMembers(rank int) []byte {
	if w.info.Ranks == 1 {
		return nil
	}
	return w.Engine.RankMembers(rank)
}

// freshText returns random letters with spaces between: a token each in a real
// vocabulary, and two at the most.
func (w *worker) freshText() string {
	tokens := max(minTrialTokens, trialPages*min(w.info.PageTokens, maxTrialTokens/trialPages))
	if w.info.PromptLimit > 0 {
		tokens = min(tokens, max(1, w.info.PromptLimit/3))
	}
	letters := make([]string, tokens)
	for i := range letters {
		letters[i] = string('a' + rand.Int32N(26))
	}
	return strings.Join(letters, " ")
}
