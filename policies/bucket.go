package policies

import (
	"cmp"
	"math/rand/v2"
	"slices"
	"time"
)

// bucket gives each worker a range of prompt lengths, so that short prompts do
// not wait behind long ones. Every interval the ranges are fitted to carry equal
// numbers of tokens. If the tokens sent in the last interval are out of balance,
// the worker that got the fewest is taken instead. It is meant for prefill workers.
type bucket struct {
	options Options

	sent       []sentPrompt   // in the last interval, oldest first
	sentTokens map[uint64]int // their sum, by candidate ID

	lengths  []int // of the latest prompts, however old
	fittedAt time.Time
	// The fit is kept as a distribution, not as a range for each worker, because
	// the candidates change with every retry.
	sorted       []int
	tokensBefore []int // tokensBefore[i] is the sum of sorted[:i]
}

type sentPrompt struct {
	at     time.Time
	worker uint64
	tokens int
}

const (
	// Until the first fit, the ranges split this length evenly. It is about
	// sglang_router's 4,096 characters.
	initialBucketTokens = 1024

	// The ranges are fitted to this many of the latest prompts.
	fittedPrompts = 1024

	// At a higher rate of requests, balance is judged on less than an interval.
	maxSentPrompts = 1 << 16
)

func newBucket(options Options) *bucket {
	return &bucket{options: options, sentTokens: make(map[uint64]int)}
}

func (p *bucket) Pick(r *Request, candidates []Candidate) Choice {
	p.catchUp(r.Now)
	tokens := cmp.Or(r.PromptTokens, unreadPromptTokens)

	lightest, most := lowest{rand: r.Rand}, 0
	for i := range candidates {
		sent := p.sentTokens[candidates[i].ID]
		lightest.offer(i, float64(sent))
		most = max(most, sent)
	}
	chosen := lightest.index
	if !p.options.outOfBalance(int(lightest.cost), most) {
		chosen = min(len(candidates)-1, int(p.position(tokens, r.Rand)*float64(len(candidates))))
	}

	p.sent = append(p.sent, sentPrompt{r.Now, candidates[chosen].ID, tokens})
	p.sentTokens[candidates[chosen].ID] += tokens
	p.lengths = append(p.lengths[max(0, len(p.lengths)+1-fittedPrompts):], tokens)
	return Choice{Index: chosen}
}

// catchUp forgets what was sent over an interval ago, and fits the ranges if that is due.
func (p *bucket) catchUp(now time.Time) {
	interval := p.options.BucketAdjustInterval
	for len(p.sent) >= maxSentPrompts || len(p.sent) > 0 && now.Sub(p.sent[0].at) > interval {
		old := p.sent[0]
		p.sent = p.sent[1:]
		p.sentTokens[old.worker] -= old.tokens
		if p.sentTokens[old.worker] == 0 {
			delete(p.sentTokens, old.worker)
		}
	}
	if len(p.lengths) == 0 {
		p.fittedAt = now
	} else if now.Sub(p.fittedAt) >= interval {
		p.fittedAt = now
		p.fit()
	}
}

func (p *bucket) fit() {
	p.sorted = append(p.sorted[:0], p.lengths...)
	slices.Sort(p.sorted)
	p.tokensBefore = append(p.tokensBefore[:0], 0)
	for i, tokens := range p.sorted {
		p.tokensBefore = append(p.tokensBefore, p.tokensBefore[i]+tokens)
	}
}

// position returns the share of all tokens that come in shorter prompts. A random
// part of those of equal length counts too, so that a common length can span
// several workers.
func (p *bucket) position(tokens int, source *rand.Rand) float64 {
	if len(p.sorted) == 0 {
		return min(1, float64(tokens)/initialBucketTokens)
	}
	first, _ := slices.BinarySearch(p.sorted, tokens)
	end, _ := slices.BinarySearch(p.sorted, tokens+1)
	shorter, equal := p.tokensBefore[first], p.tokensBefore[end]-p.tokensBefore[first]
	return (float64(shorter) + source.Float64()*float64(equal)) / float64(p.tokensBefore[len(p.sorted)])
}
