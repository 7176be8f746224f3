// Package prefixindex estimates which prompt prefixes each worker has cached,
// as the router does. It keeps hashes, never text or tokens, and leaves the
// choice of a worker to its caller.
//
// Prompts may be built and shared by any goroutine. Callers serialize all calls
// on one index.
package prefixindex

import "github.com/warmpath/warmpath/internal/index"

// BlockTokens is the length of a block, the unit in which prompts are matched.
const BlockTokens = index.BlockTokens

// A Prompt is an immutable prompt, reduced to hashes. Its method Tokens returns
// its length, and PrefixKey(n) a hash of its first n tokens. The zero value
// matches nothing.
type Prompt = index.Prompt

// FromTokens hashes a prompt's token ids. The partition names whatever else
// separates the engine's caches, such as the adapter: prompts of different
// partitions never match. Neither slice is kept.
func FromTokens(partition []byte, tokens []uint32) Prompt { return index.FromTokens(partition, tokens) }

// FromBytes is FromTokens for a prompt whose token ids are not known.
func FromBytes(partition, text []byte, estimatedTokens int) Prompt {
	return index.FromBytes(partition, text, estimatedTokens)
}

// A Request is a prompt, and how it relates to earlier ones.
type Request struct {
	Prompt Prompt

	// QuotesAnswer says that the prompt is a later turn of a chat: an earlier
	// prompt, the model's answer to it, and more.
	QuotesAnswer bool
}

// A Match is how much of a prompt one worker holds: the prefix that it shares
// with earlier prompts, and then the answer that it quotes.
type Match struct{ PromptTokens, AnswerTokens int }

// Matches has a match for each worker number.
type Matches struct{ ByWorker []Match }

// A Claim is a request in flight. Its prompt matches on its worker, and cannot
// be evicted until the claim is released or withdrawn.
type Claim struct{ claim index.Claim }

// An Index shadows the prefix caches of a set of workers. Passing it a number
// that is not a worker's panics.
type Index struct{ index *index.Index }

// New returns an index with no workers.
func New() *Index { return &Index{index.New()} }

// AddWorker adds a worker with an empty cache and returns its number, which is
// the lowest not in use. A capacity of zero means 524,288.
func (x *Index) AddWorker(capacityTokens int) int { return x.index.AddWorker(capacityTokens) }

// RemoveWorker forgets a worker.
func (x *Index) RemoveWorker(worker int) { x.index.RemoveWorker(worker) }

// Clear empties a worker's cache, as after a flush or a restart.
func (x *Index) Clear(worker int) { x.index.Clear(worker) }

// Match returns how much of the prompt each worker holds.
func (x *Index) Match(r Request) (matches Matches) {
	for _, m := range x.index.Match(index.Request{Prompt: r.Prompt, QuotesAnswer: r.QuotesAnswer}).ByWorker {
		matches.ByWorker = append(matches.ByWorker, Match(m))
	}
	return matches
}

// Claim adds a prompt to a worker's cache, and evicts to make room.
func (x *Index) Claim(worker int, r Request) Claim {
	return Claim{x.index.Claim(worker, index.Request{Prompt: r.Prompt, QuotesAnswer: r.QuotesAnswer})}
}

// Release ends the claim of a request that the worker ran. The prompt stays
// cached, followed by the answer. Do not end two copies of one claim.
func (x *Index) Release(c *Claim, answerTokens int) { x.index.Release(&c.claim, answerTokens) }

// Withdraw ends the claim of a request that the worker did not run, and takes
// out what that claim alone added.
func (x *Index) Withdraw(c *Claim) { x.index.Withdraw(&c.claim) }
