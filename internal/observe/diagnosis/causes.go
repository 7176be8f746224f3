package diagnosis

import (
	"math"
	"time"

	"github.com/warmpath/warmpath/internal/index"
	"github.com/warmpath/warmpath/internal/observe/diagnosis/history"
	"github.com/warmpath/warmpath/internal/observe/record"
)

const (
	// maxPromptTokens keeps a worker's absurd count from swamping the sums.
	maxPromptTokens = 1 << 26
	// Without a tokenizer, a prediction in even text is off by up to this part of itself (TestEachTokenGetsItsCause).
	estimateError = 1.0 / 8
	// A block of text has 256 bytes, and even plain prose makes this many tokens of them (the same test).
	textBlockBytes, minTextBlockTokens = 256, 44
	// maxPageTokens is the largest of the engine's pages.
	maxPageTokens = 256
)

// A miss accounts for one request's prompt, in the worker's tokens if it gave a count.
type miss struct {
	prompt, predicted, cached int64
	causes                    Causes
	reported, compared        bool
	// position and part are those of the cause in the prompt, if there is one.
	position int
	part     history.Part
	// measured is the position by the worker's count, if position is only scaled from bytes. Otherwise it is zero.
	measured int
	// detour explains a RoutedAway, and holder is the worker that had those tokens or a LostWorker's.
	detour detour
	holder string
}

// changed reports whether the miss has a position.
func (m *miss) changed() bool { return m.causes.inPrompts() > 0 }

// A split divides the uncached tokens of one model's requests among the causes.
type split struct {
	// lastStale is when a worker last lacked what the index expected.
	lastStale time.Time
	// page divides all the workers' counts of cached tokens. They are whole pages, so it bounds a page.
	page int64
}

func (s *split) staleLately(now time.Time) bool {
	return !s.lastStale.IsZero() && now.Sub(s.lastStale) <= windowLength
}

// explain gives each uncached token its cause. A prompt is cached from its
// start, so the causes are stretches of it, one after another:
//
//	cached | stale_index | routed_away | evicted | a cause in the prompt | first_seen
//	       ^ reported    ^ predicted   ^ longest ^ seen before           ^ seen, were that mended
//
// The two in the middle are lost_worker if the worker that had them is out or has lost its cache.
func (s *split) explain(r *record.Request, c *history.Comparison) miss {
	m := miss{prompt: int64(r.PromptTokens), reported: r.Usage.CacheReported, compared: r.Sketch != nil}
	scale := 1.0
	if r.Usage.PromptTokens > 0 {
		m.prompt = min(int64(r.Usage.PromptTokens), maxPromptTokens)
		// A worker may count more than we know of, such as an image or a batch's other prompts.
		if r.PromptTokens > 0 && !r.Batch && (ofBytes(r) || m.prompt < int64(r.PromptTokens)) {
			scale = float64(m.prompt) / float64(r.PromptTokens)
		}
	}
	at := func(tokens int) int64 { return min(max(0, int64(math.Round(float64(tokens)*scale))), m.prompt) }
	m.predicted = at(r.MatchedTokens)
	m.cached = m.predicted
	if m.reported {
		m.cached = min(max(0, int64(r.Usage.CachedTokens)), m.prompt)
		for rest := m.cached; rest > 0 && s.page != 1; {
			s.page, rest = rest, s.page%rest
		}
	}
	if r.Usage.CacheBypassed {
		m.causes.FirstSeen = m.prompt - m.cached
		return m
	}

	covered := m.cached
	take := func(end int64) int64 {
		tokens := max(0, end-covered)
		covered += tokens
		return tokens
	}
	matched, ended := expectedOfPrompts(r, c), r.Arrived.Add(r.Duration)
	expected := at(matched)
	least := leastCached(r, c, matched, expected, m.prompt)
	// The index counts prompts that still wait. In a burst they share a batch with this one, which then finds
	// nothing cached (TestABurstOnAColdCacheIsNoFault). But soon after a plain loss, it is more of that (TestASilentFlushIsAStaleIndex).
	if unexplained := least - covered; unexplained > int64(float64(chosen(r).QueuedTokens)*scale) {
		m.causes.StaleIndex, s.lastStale = take(expected), ended
	} else if unexplained > 0 && s.staleLately(ended) {
		m.causes.StaleIndex = take(expected)
	}
	// A difference of one token, or of half a block, is rounding (TestEachTokenGetsItsCause).
	if r.LongestMatch > r.MatchedTokens+1 {
		if m.detour, m.holder = detourOf(r); m.detour == byLoss {
			m.causes.LostWorker = take(at(r.LongestMatch))
		} else {
			m.causes.RoutedAway = take(at(r.LongestMatch))
		}
	}
	if c.SeenTokens-r.LongestMatch > index.BlockTokens/2 {
		m.causes.Evicted = take(at(c.SeenTokens))
	}
	answer := min(int64(c.Earlier.OutputTokens), at(c.QuotedTokens))
	if c.Change.EndTokens > 0 {
		*m.causes.of(c.Change.Kind) = take(min(at(c.Change.EndTokens)+answer, m.prompt))
		m.position, m.part = int(at(c.Change.PositionTokens)), c.Change.Part
		if ofBytes(r) && m.reported && m.cached >= max(1, least) && heldUpToChange(r, c) {
			m.measured = s.withinPage(m.cached, m.position)
		}
	} else if start := int64(c.Earlier.PromptTokens); m.reported && s.hitEndsWithin(covered, start, start+answer) {
		// The worker had the earlier prompt, and so its answer too, in other tokens than these.
		m.position = int(covered)
		m.causes.RewrittenHistory = take(min(start+answer, m.prompt))
	}
	m.causes.FirstSeen = take(m.prompt)
	return m
}

// ofBytes reports whether the router's counts of tokens are estimates.
func ofBytes(r *record.Request) bool { return r.Sketch != nil && r.Sketch.OfBytes }

// expectedOfPrompts is the prediction without an answer that is quoted for the
// first time. Many templates quote other tokens than were generated, and that
// is no fault of the index (TestEachTokenGetsItsCause).
func expectedOfPrompts(r *record.Request, c *history.Comparison) int {
	if c.AnswerTokens == 0 {
		return r.MatchedTokens
	}
	return min(r.MatchedTokens, max(c.SeenTokens, c.AnswerTokens))
}

// leastCached is the fewest tokens that a worker reports if it has the matched
// ones, which scale to expected. It allows for the engine's rounding to pages, and ours.
func leastCached(r *record.Request, c *history.Comparison, matched int, expected, prompt int64) int64 {
	if ofBytes(r) {
		expected -= int64(estimateError * float64(expected))
	}
	if ofBytes(r) && c.BlockTokens > 0 {
		// Prose before numbers or JSON has far less than its share of the tokens.
		// But what follows it has at most one for each byte.
		blocks, rest := ratio(float64(matched), float64(c.BlockTokens)), ratio(float64(r.PromptTokens-matched), float64(c.BlockTokens))
		expected = min(expected, max(int64(blocks*minTextBlockTokens), prompt-int64(rest*textBlockBytes)))
	}
	return expected - index.BlockTokens
}

// heldUpToChange reports whether the chosen worker's copy of the prompt should end just where the prompt changes.
func heldUpToChange(r *record.Request, c *history.Comparison) bool {
	half := c.BlockTokens / 2
	return c.Change.PositionTokens >= c.SeenTokens &&
		r.MatchedTokens >= c.SeenTokens-half && r.MatchedTokens <= c.SeenTokens+c.BlockTokens
}

// hitEndsWithin allows for pages, and for the tokens with which a template opens and closes an answer (TestEachTokenGetsItsCause).
func (s *split) hitEndsWithin(hit, start, end int64) bool {
	const framingTokens = 16
	return end > start && hit >= start-s.page-framingTokens && hit < end-s.page-framingTokens
}

// withinPage places a change that ended a worker's hit. The estimate counts only
// where a page is so large that the hit may end over a block before the change (TestWithoutATokenizerTheWorkersHitPlacesAChange).
func (s *split) withinPage(cached int64, estimate int) int {
	page := min(s.page&-s.page, maxPageTokens)
	return int(max(cached, min(int64(estimate), cached+page-index.BlockTokens)))
}

// A CauseTokens is one of Causes.
type CauseTokens struct {
	Cause  Cause
	Tokens int64
}

var allCauses = [...]Cause{FirstSeen, Evicted, RoutedAway, StaleIndex, LostWorker, VolatilePrefix, Reordered, DroppedTurns, RewrittenHistory}

// counts is in the order of allCauses.
func (c *Causes) counts() [len(allCauses)]*int64 {
	return [...]*int64{&c.FirstSeen, &c.Evicted, &c.RoutedAway, &c.StaleIndex, &c.LostWorker, &c.VolatilePrefix, &c.Reordered, &c.DroppedTurns, &c.RewrittenHistory}
}

// List returns the causes in a fixed order.
func (c Causes) List() (list [len(allCauses)]CauseTokens) {
	for i, tokens := range c.counts() {
		list[i] = CauseTokens{allCauses[i], *tokens}
	}
	return list
}

func (c *Causes) add(other *Causes) {
	others := other.counts()
	for i, tokens := range c.counts() {
		*tokens += *others[i]
	}
}

func (c *Causes) of(kind history.Kind) *int64 {
	return [...]*int64{
		history.NoChange: &c.VolatilePrefix, history.Value: &c.VolatilePrefix,
		history.Reordered: &c.Reordered, history.Dropped: &c.DroppedTurns, history.Rewritten: &c.RewrittenHistory,
	}[kind]
}

// inPrompt reports whether the cause lies in how prompts are built, so that no cache would help.
func (c Cause) inPrompt() bool {
	return c == VolatilePrefix || c == Reordered || c == DroppedTurns || c == RewrittenHistory
}

func (c Causes) inPrompts() int64 {
	return c.VolatilePrefix + c.Reordered + c.DroppedTurns + c.RewrittenHistory
}

func (c Causes) avoidable() int64 {
	return c.Evicted + c.RoutedAway + c.StaleIndex + c.LostWorker + c.inPrompts()
}

// largest is empty if no token was missed.
func (c Causes) largest() (largest CauseTokens) {
	for _, cause := range c.List() {
		if cause.Tokens > largest.Tokens {
			largest = cause
		}
	}
	return largest
}

// totals sums misses.
type totals struct {
	requests, reportedRequests, comparedRequests int64
	prompt, predicted                            int64
	causes                                       Causes
}

func (t *totals) count(m *miss) {
	one := totals{requests: 1, prompt: m.prompt, predicted: m.predicted, causes: m.causes}
	if m.reported {
		one.reportedRequests = 1
	}
	if m.compared {
		one.comparedRequests = 1
	}
	t.add(&one)
}

func (t *totals) add(other *totals) {
	t.requests += other.requests
	t.reportedRequests += other.reportedRequests
	t.comparedRequests += other.comparedRequests
	t.prompt += other.prompt
	t.predicted += other.predicted
	t.causes.add(&other.causes)
}

func (t *totals) uncached() int64 { return t.causes.FirstSeen + t.causes.avoidable() }

func (t *totals) account() Account {
	account := Account{
		Requests: t.requests, PromptTokens: t.prompt, UncachedTokens: t.uncached(), Causes: t.causes, Basis: Mixed,
		SampledShare: ratio(t.comparedRequests, t.requests),
	}
	switch t.reportedRequests {
	case 0:
		account.Basis = Predicted
	case t.requests:
		account.Basis = Reported
	}
	if t.prompt > 0 {
		// All three rates cover the same requests, or they could not be compared.
		if t.reportedRequests > 0 {
			account.HitRate.Reported = new(ratio(t.prompt-t.uncached(), t.prompt))
		}
		account.HitRate.Predicted = new(ratio(t.predicted, t.prompt))
		account.HitRate.Attainable = new(ratio(t.prompt-t.causes.FirstSeen-t.causes.inPrompts(), t.prompt))
	}
	return account
}

// ratio is zero if the whole is.
func ratio[T int64 | float64](part, whole T) float64 {
	if whole == 0 {
		return 0
	}
	return float64(part) / float64(whole)
}
