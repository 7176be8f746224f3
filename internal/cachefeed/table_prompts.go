package cachefeed

import (
	"slices"
	"sync"
	"time"
)

const (
	// A prompt need only outlast its wait in the worker's queue, and its answer.
	maxPromptTime = 2 * time.Minute
	maxPrompts    = 256
	// With their hashes, these take up to 6 MiB. One prompt is kept however long.
	maxPromptTokens = 1 << 19
	// This many of an orphan's first tokens are looked for before any hashing.
	searchTokens = 32
)

// Prompts holds the ids of the latest prompts sent to one rank, from which a
// Table can tell what came before an orphan. It is safe for concurrent use by
// that one Table and any number of others. The zero value is empty.
type Prompts struct {
	mu sync.Mutex
	// recent is oldest first.
	recent []*sentPrompt
	tokens int
}

type sentPrompt struct {
	salt string
	ids  []uint32
	sent time.Time

	// The chain as far as it has been needed. Only the Table touches these.
	hashes     []int64
	digest     Digest
	pageTokens int
	paired     bool
	// adopted says that an orphan has been taken for this prompt's by its tokens.
	adopted bool
}

// Add keeps ids, which must not change. It does not wait for any hashing.
func (p *Prompts) Add(now time.Time, salt string, ids []uint32) {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.recent, p.tokens = append(p.recent, &sentPrompt{salt: salt, ids: ids, sent: now}), p.tokens+len(ids)
	for len(p.recent) > maxPrompts || len(p.recent) > 1 && p.tokens > maxPromptTokens {
		p.dropOldest()
	}
}

// Expire drops the prompts that are too old to be of use.
func (p *Prompts) Expire(now time.Time) {
	p.mu.Lock()
	defer p.mu.Unlock()
	for len(p.recent) > 0 && now.Sub(p.recent[0].sent) >= maxPromptTime {
		p.dropOldest()
	}
}

// Clear drops all prompts.
func (p *Prompts) Clear() {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.recent, p.tokens = nil, 0
}

func (p *Prompts) dropOldest() {
	p.tokens -= len(p.recent[0].ids)
	p.recent[0], p.recent = nil, p.recent[1:]
}

func (p *Prompts) snapshot() []*sentPrompt {
	p.mu.Lock()
	defer p.mu.Unlock()
	return slices.Clone(p.recent)
}

// ancestorsByTokens finds the prompt that goes on as the orphan does. Of the pages before that only the last has
// a known name, so they become one long page under it, and all go when it does. A wrong guess names a prefix
// that was just sent to this worker, which so holds it anyway.
func (p *Prompts) ancestorsByTokens(orphan *Event) (*Event, bool) {
	for _, sent := range slices.Backward(p.snapshot()) {
		for at := orphan.PageTokens; !sent.adopted && at+orphan.PageTokens <= len(sent.ids); at += orphan.PageTokens {
			if shared := min(len(sent.ids)-at, len(orphan.Tokens)); slices.Equal(sent.ids[at:at+shared], orphan.Tokens[:shared]) {
				sent.adopted = true
				return &Event{Kind: Stored, Hashes: []int64{orphan.Parent}, Tokens: sent.ids[:at], PageTokens: at, Salt: sent.salt}, true
			}
		}
	}
	return nil, false
}

// ancestorsByHash returns the event that would have stored all the pages before an orphan's.
func (p *Prompts) ancestorsByHash(orphan *Event) (*Event, bool) {
	recent := p.snapshot()
	// First try the prompts that contain the orphan's first tokens. Then try
	// each whole prompt, since the orphan may be the start of its answer.
	for _, places := range []func(*sentPrompt, *Event) int{(*sentPrompt).lastPlaceOf, (*sentPrompt).wholePages} {
		for _, sent := range slices.Backward(recent) {
			if sent.salt != orphan.Salt {
				continue
			}
			hashes := sent.chain(places(sent, orphan), orphan)
			if pages := slices.Index(hashes, orphan.Parent) + 1; pages > 0 {
				return &Event{
					Kind: Stored, Hashes: hashes[:pages], Tokens: sent.ids[:pages*orphan.PageTokens], PageTokens: orphan.PageTokens, Salt: sent.salt,
				}, true
			}
		}
	}
	return nil, false
}

// lastPlaceOf returns the last page boundary, in pages, at which the prompt has the orphan's first tokens.
func (s *sentPrompt) lastPlaceOf(orphan *Event) int {
	wanted := orphan.Tokens[:min(len(orphan.Tokens), searchTokens)]
	for pages := (len(s.ids) - 1) / orphan.PageTokens; pages > 0; pages-- {
		rest := s.ids[pages*orphan.PageTokens:]
		if shared := min(len(rest), len(wanted)); rest[0] == wanted[0] && slices.Equal(rest[:shared], wanted[:shared]) {
			return pages
		}
	}
	return 0
}

func (s *sentPrompt) wholePages(orphan *Event) int {
	if orphan.Paired {
		return max(0, len(s.ids)-1) / orphan.PageTokens
	}
	return len(s.ids) / orphan.PageTokens
}

// chain returns the hashes of the first pages, computed as for the given event.
func (s *sentPrompt) chain(pages int, like *Event) []int64 {
	if pages == 0 {
		return nil
	}
	if s.pageTokens != like.PageTokens || s.paired != like.Paired {
		s.hashes, s.digest, s.pageTokens, s.paired = nil, Root(s.salt), like.PageTokens, like.Paired
	}
	var pairs []uint32
	s.hashes = slices.Grow(s.hashes, max(0, pages-len(s.hashes)))
	for len(s.hashes) < pages {
		start := len(s.hashes) * s.pageTokens
		page := s.ids[start : start+s.pageTokens]
		if s.paired {
			pairs = pairs[:0]
			for i, id := range page {
				pairs = append(pairs, id, s.ids[start+i+1])
			}
			page = pairs
		}
		s.digest = s.digest.Next(page)
		s.hashes = append(s.hashes, s.digest.Hash())
	}
	return s.hashes[:pages]
}
