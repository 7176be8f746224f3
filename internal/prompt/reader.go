// Package prompt reads a request body and tells what the engine will cache:
// the token ids that a worker computes for it or, failing that, a
// canonical byte form of the same fields. It judges no request: whatever it
// cannot read is still the worker's to accept or refuse.
//
// A Reader and an Encoder are safe for concurrent use.
package prompt

import (
	"cmp"
	"context"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"github.com/warmpath/warmpath/internal/index"
	"github.com/warmpath/warmpath/internal/observe/record"
	"github.com/warmpath/warmpath/internal/prompt/blockkey"
	"github.com/warmpath/warmpath/internal/prompt/traits"
)

// Basis is what a Request's prompt was hashed from.
type Basis uint8

const (
	// Unread marks a body in which no prompt could be found.
	Unread Basis = iota
	// Bytes is the canonical byte form of the prompt's fields.
	Bytes
	// Tokens is the prompt's token ids.
	Tokens
)

func (b Basis) String() string { return [...]string{"unread", "bytes", "tokens"}[b] }

// A Request is what routing needs to know of a body. It holds no reference to it.
type Request struct {
	// Model is the name that the client sent, cut to 1,024 bytes.
	Model  string
	Stream bool
	Basis  Basis
	// Prompt is zero when Unread. For a batch it is the first prompt.
	Prompt index.Prompt
	// Batch counts the prompts in the body. It is at least 1.
	Batch int
	// Exact says that Prompt.Tokens() should equal the worker's prompt_tokens.
	Exact bool
	// QuotesAnswer marks a later turn: it holds an earlier answer of the model's.
	QuotesAnswer bool
	HasMedia     bool
	// PreviousResponseID is cut to 1,024 bytes.
	PreviousResponseID string
	// Bytes is the size of the canonical byte form, when Basis is Bytes.
	Bytes int
	// UsageEdit is set for a chat or completions stream whose client asked for no usage.
	UsageEdit *Edit
	// Directions is zero for a body that is not valid JSON.
	Directions Directions
	// Blocks is nil unless the Reader keeps them. It has a hash of the prompt
	// as far as the end of each block, a partial last one included.
	Blocks []uint64
	// Visibility is what a worker's cache events can show of the prompt.
	Visibility record.Visibility
	// IDs is nil unless the Reader keeps them and the prompt is Visible. Salt is then its cache_salt.
	IDs  []uint32
	Salt string
	// Sketch is nil unless the Reader makes them.
	Sketch *record.Sketch

	// partial says that the worker counts tokens that the prompt does not hold.
	partial bool
}

// HeldBytes returns about how much memory the Request keeps.
func (r *Request) HeldBytes() int64 {
	const idBytes, keyBytes = 4, 8
	held := idBytes*len(r.IDs) + keyBytes*(len(r.Blocks)+r.Prompt.Tokens()/BlockTokens) + sketchBytes(r.Sketch)
	for _, id := range r.Directions.IDs {
		held += len(id)
	}
	return int64(held)
}

const maxNameBytes = 1024

// A Reader turns bodies into Requests.
type Reader struct {
	encoder       atomic.Pointer[Encoder]
	forVLLM       atomic.Bool
	names         atomic.Pointer[Names]
	keepsBlocks   bool
	idKeepers     atomic.Int32
	makesSketches bool

	mu sync.Mutex
	// Fading sums over the requests passed to Learn.
	learnedBytes, learnedTokens float64
}

// NewReader returns a Reader without an Encoder. Until it gets one, only
// prompts that are sent as token ids have the Tokens basis.
func NewReader() *Reader {
	// English runs near four bytes a token. A few real prompts outweigh this guess.
	return &Reader{learnedBytes: 256, learnedTokens: 64}
}

// SetEncoder takes effect for later calls of Read. Nil goes back to bytes.
func (r *Reader) SetEncoder(e *Encoder) { r.encoder.Store(e) }

// SetTraits says how the workers read chats. It counts while there is no Encoder, which has its own.
func (r *Reader) SetTraits(t traits.Rendering) { r.forVLLM.Store(t.VLLM) }

// KeepIDs makes Read fill in Request.IDs, until every caller has called its release.
func (r *Reader) KeepIDs() (release func()) {
	r.idKeepers.Add(1)
	return sync.OnceFunc(func() { r.idKeepers.Add(-1) })
}

// Read never fails and never changes body. It takes time linear in body's size.
// A prompt that is too long or too slow to tokenize has the Bytes basis.
func (r *Reader) Read(route Route, body []byte) Request {
	return r.ReadContext(context.Background(), route, body)
}

// ReadContext is like Read, but also gives up tokenizing when ctx ends.
func (r *Reader) ReadContext(ctx context.Context, route Route, body []byte) Request {
	w := newWorkspace()
	defer w.release()
	w.limits = limits{textBytes: maxTokenizedBytes, ctx: ctx, deadline: time.Now().Add(maxTokenizingTime)}
	w.allow(withTokens.of(body))
	return r.read(w, r.encoder.Load(), route, body)
}

// ReadBytes is like Read without an Encoder, which is fast on any text.
func (r *Reader) ReadBytes(route Route, body []byte) Request {
	w := newWorkspace()
	defer w.release()
	w.allow(withoutTokens.of(body))
	return r.read(w, nil, route, body)
}

// Skim returns what relaying needs of a body, and leaves the prompt Unread.
// It makes one pass over the body and builds no tree of it.
func Skim(route Route, body []byte) Request {
	w := newWorkspace()
	defer w.release()
	request, _ := w.skim(route, body) // the worker is the judge of what is valid
	return request
}

func (w *workspace) skim(route Route, body []byte) (Request, error) {
	err := w.fields.scan(body)
	request := Request{
		Model:  keep(w.scalar(fieldModel).Str()),
		Stream: route.streams() && isTrue(w.scalar(fieldStream)),
		Batch:  1,
	}
	if route == Responses {
		request.PreviousResponseID = keep(w.scalar(fieldPreviousResponseID).Str())
	}
	if err == nil {
		request.Directions = w.directions(route)
	}
	if err == nil && request.Stream && (route == Chat || route == Completions) {
		request.UsageEdit = w.usageEdit()
	}
	return request, err
}

func (r *Reader) read(w *workspace, encoder *Encoder, route Route, body []byte) Request {
	if names := r.names.Load(); names != nil {
		w.names = *names
	}
	request, err := w.skim(route, body)
	if err != nil {
		return request
	}
	in, err := w.input(route, encoder.chatDialect(r.forVLLM.Load()))
	if err != nil {
		return request
	}
	request.Batch, request.QuotesAnswer = max(1, in.batch), in.quotesAnswer
	request.HasMedia = in.media != 0 || in.chat != nil && in.partial && len(in.chat.media()) > 0
	request.partial = in.partial || in.batch > 1

	parts := w.partition(route)
	partition := parts.key()
	if parts.adapter != "" || parts.extraKey != "" {
		request.Visibility = record.Aliased
	}
	var content []byte
	if err := w.tokenize(encoder, in, withMedia); err == nil && len(w.ids) > 0 {
		request.Basis, request.Exact = Tokens, !request.partial && !in.approximate
		request.Prompt = index.FromTokens(partition, w.ids)
		if request.Visibility != record.Aliased && !in.partial && parts.history == "" {
			request.Visibility = record.Visible
		}
		if request.Visibility == record.Visible && r.idKeepers.Load() > 0 {
			request.IDs, request.Salt = slices.Clone(w.ids), strings.Clone(parts.salt)
		}
		content = blockkey.Bytes(w.ids)
	} else if text, size := w.canonical(in); size > 0 {
		request.Basis, request.Bytes = Bytes, size
		request.Prompt = index.FromBytes(partition, text, cmp.Or(in.idCount, r.estimateTokens(size)))
		content = text
	} else {
		return request
	}
	if r.keepsBlocks {
		request.Blocks = hashBlocks(request.Basis, partition, content)
	}
	if r.makesSketches && route != CountTokens {
		request.Sketch = r.sketch(w, &request, in.chat, partition, content)
	}
	return request
}

// keep copies a name out of the body.
func keep(name string) string { return strings.Clone(name[:min(len(name), maxNameBytes)]) }

// Learn tunes the estimate of bytes per token, from the count that a worker
// reported for a request. It ignores requests that teach nothing.
func (r *Reader) Learn(request Request, reportedPromptTokens int) {
	if request.Basis != Bytes || request.partial || reportedPromptTokens <= 0 {
		return
	}
	// Sums let long prompts count for more than short ones, in which the
	// template's own tokens would skew the ratio.
	const fade = 63.0 / 64
	r.mu.Lock()
	defer r.mu.Unlock()
	r.learnedBytes = r.learnedBytes*fade + float64(request.Bytes)
	r.learnedTokens = r.learnedTokens*fade + float64(reportedPromptTokens)
}

func (r *Reader) estimateTokens(bytes int) int {
	const fewestBytesPerToken, mostBytesPerToken = 1, 16
	r.mu.Lock()
	bytesPerToken := r.learnedBytes / r.learnedTokens
	r.mu.Unlock()
	return max(1, int(0.5+float64(bytes)/min(max(bytesPerToken, fewestBytesPerToken), mostBytesPerToken)))
}
