package doctor

import (
	"context"
	"fmt"
	"math/rand/v2"
	"net/http"
	"strconv"
	"strings"

	"github.com/warmpath/warmpath/internal/engine"
)

const (
	// A trial prompt fills several pages, so that over half of it hits after rounding to pages.
	trialPages     = 4
	minTrialTokens = 256
	maxTrialTokens = 4096
)

func (w *worker) fixCacheDisabled() string {
	return "start the worker " + w.advice.CacheOn + "; if it is started so, its log says why the engine turned the cache off"
}

func (w *worker) fixCacheReport() string {
	return "start the worker with " + w.engine.Names().CacheReportFlag
}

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

func (w *worker) checkCacheHit(ctx context.Context) Result {
	switch why := w.whyNoTrial(); {
	case w.info.PairRole == "prefill" && w.info.CacheDisabled:
		return failed("the worker's prefix cache is off", w.fixCacheDisabled())
	case why != "":
		return skipped("%s", why)
	}
	var usage, miss engine.Usage
	var missed []int
	for rank := range w.info.Ranks {
		text := w.freshText()
		for range 2 {
			var err error
			usage, err = w.generate(ctx, text, rank)
			if engine.StatusOf(err) == http.StatusNotFound {
				return skipped("the worker has no %s", w.trialPath())
			} else if err != nil {
				return w.failedCall(err)
			}
		}
		w.untold = !usage.HasCached && !w.advice.HasNative && !w.info.CacheDisabled
		if w.untold {
			return skipped("the worker's replies do not tell their cached tokens")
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
		return failed(detail, w.fixCacheDisabled())
	}
	return failed(detail, "if this URL balances over several workers, list each in --worker-urls; "+
		"else start the worker "+w.advice.CacheOn+", or "+w.advice.LargerPool)
}

// checkCacheReport looks at an OpenAI route, which reports cached tokens only with a flag.
func (w *worker) checkCacheReport(ctx context.Context) Result {
	flagKnown := w.info.CacheReport != nil
	switch why := w.whyNoTrial(); {
	// A pair's reply is the decode worker's.
	case w.info.PairRole == "decode" && flagKnown && *w.info.CacheReport:
		return passed("the worker has --enable-cache-report; no request was tried")
	case w.info.PairRole == "decode" && flagKnown:
		return failed("the worker leaves cached tokens out of a pair's replies", w.fixCacheReport())
	case why != "":
		return skipped("%s", why)
	case w.untold, w.cachedText == "" && flagKnown && !*w.info.CacheReport && !w.info.GivesCacheDetails:
		return failed("the worker leaves cached tokens out of its OpenAI replies", w.fixCacheReport())
	case w.cachedText == "":
		return skipped("no cache hit was seen, so there is none to report")
	}
	members := fmt.Sprintf(`"prompt":%q%s`, w.cachedText, w.rankMembers(0))
	usage, err := w.try(ctx, 0, completionsPath, engine.OpenAI, w.openAIBody(members))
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
	return failed(completionsPath+" reports no cached tokens for a prompt that is cached", w.fixCacheReport())
}

func (w *worker) reportsWhenAsked(ctx context.Context, members string) bool {
	reply, err := w.post(ctx, 0, completionsPath, engine.OpenAI, w.openAIBody(members+`,"return_cached_tokens_details":true`))
	return err == nil && reply.DetailedTokens > 0 && isHit(engine.Usage{PromptTokens: reply.Usage.PromptTokens, CachedTokens: reply.DetailedTokens})
}

// try runs one request that does not stream, and returns its token counts.
func (w *worker) try(ctx context.Context, rank int, path string, dialect engine.Dialect, body []byte) (engine.Usage, error) {
	reply, err := w.post(ctx, rank, path, dialect, body)
	if err == nil && reply.Usage.PromptTokens == 0 {
		err = fmt.Errorf("POST %s: the reply holds no count of prompt tokens", path)
	}
	return reply.Usage, err
}

func (w *worker) post(ctx context.Context, rank int, path string, dialect engine.Dialect, body []byte) (*engine.Reply, error) {
	ctx, cancel := context.WithTimeout(ctx, w.Timeout)
	defer cancel()
	reply, err := w.clientOf(rank).Call(ctx, http.MethodPost, path, body)
	reader := w.engine.NewReplyReader(dialect)
	reader.Body(reply)
	return reader.Reply(), err
}

// trialPath prefers the route that reports cached tokens with any flags.
func (w *worker) trialPath() string {
	if w.advice.HasNative {
		return "/generate"
	}
	return completionsPath
}

// generate has one rank answer a text with one token.
func (w *worker) generate(ctx context.Context, text string, rank int) (engine.Usage, error) {
	dialect, body := engine.OpenAI, w.openAIBody(fmt.Sprintf(`"prompt":%q%s`, text, w.rankMembers(rank)))
	if w.advice.HasNative {
		dialect, body = engine.Native, fmt.Appendf(nil, `{"text":%q,"sampling_params":{"max_new_tokens":1}%s}`, text, w.rankMembers(rank))
	}
	return w.try(ctx, rank, w.trialPath(), dialect, body)
}

// clientOf chooses a rank by the engine's header, as the router does.
func (w *worker) clientOf(rank int) engine.Endpoint {
	client := w.client
	if w.info.Ranks > 1 {
		client.Transport = withHeader{&http.Transport{TLSClientConfig: w.TLS.Clone(), DisableKeepAlives: true}, w.engine.Names().RankHeader, strconv.Itoa(rank)}
	}
	return client
}

type withHeader struct {
	next        http.RoundTripper
	name, value string
}

func (t withHeader) RoundTrip(request *http.Request) (*http.Response, error) {
	request = request.Clone(request.Context())
	request.Header.Set(t.name, t.value)
	return t.next.RoundTrip(request)
}

func (w *worker) rankMembers(rank int) []byte {
	if w.info.Ranks == 1 {
		return nil
	}
	return w.engine.RankMembers(rank)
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
