// Package tokenizer turns text into the ids that a worker computes, for any BPE
// tokenizer.json, tiktoken.model or tekken.json. It does not decode, render chat templates or fetch
// files. A Tokenizer is safe for concurrent use.
//
// "The reference" in comments is Hugging Face's tokenizers library, which workers run.
//
// Text passes through these stages:
//
//	added tokens → segment cache → normalizer → pre-tokenizer → word cache → merges
package tokenizer

import (
	"cmp"
	"fmt"
	"maps"
	"slices"
	"sync"
)

const (
	// defaultCacheBytes holds about 16 million tokens.
	defaultCacheBytes = 64 << 20

	// maxPooledBytes keeps one huge text from leaving huge buffers behind.
	maxPooledBytes = 1 << 20
)

// Options configures Load.
type Options struct {
	// CacheBytes bounds the cache of text that was tokenized before.
	// Zero means 64 MiB, and a negative value turns the cache off.
	CacheBytes int64
	// Unrepaired loads it as transformers does, and so vLLM. SGLang puts back what a
	// tokenizer's class drops: the file's own way of splitting, and add_bos_token.
	Unrepaired bool
}

// Tokenizer encodes text for one model.
type Tokenizer struct {
	model          *model
	pipeline       step // from the whole text down to the model
	plain          step // the same, without added tokens
	tekken         *Tekken
	prefix, suffix []uint32
	added          map[string]uint32
	special        map[string]string
	sortsTools     bool
	encodings      sync.Pool

	rewriteBytesPerByte int
}

// A step handles one piece of text: it appends ids, or hands smaller or
// rewritten pieces to the next step. first is set for the piece that starts
// the text. Pieces are never empty, and no step keeps or changes one.
type step interface {
	run(e *encoding, piece []byte, first bool)
}

// encoding is the state of one Encode call.
type encoding struct {
	ids     []uint32
	buffers []*[]byte // spare, for steps that rewrite text
	merger  merger

	limits              Limits
	slowBytes           int // since Stop was last asked
	heldBytes           int
	rewriteBytesPerByte int
}

// borrowBuffer returns an empty buffer, which is the caller's until returnBuffer.
func (e *encoding) borrowBuffer() *[]byte {
	last := len(e.buffers) - 1
	if last < 0 {
		return new([]byte)
	}
	buffer := e.buffers[last]
	e.buffers = e.buffers[:last]
	return buffer
}

func (e *encoding) returnBuffer(buffer *[]byte) {
	if cap(*buffer) <= maxPooledBytes {
		*buffer = (*buffer)[:0]
		e.buffers = append(e.buffers, buffer)
	}
}

// Load reads the tokenizer in dir. Like a worker, it also obeys
// tokenizer_config.json, special_tokens_map.json and config.json, if present.
func Load(dir string, options Options) (*Tokenizer, error) {
	file, config, err := readFolder(dir, options.Unrepaired)
	if err != nil {
		return nil, err
	}
	t, err := build(file, config, cmp.Or(options.CacheBytes, defaultCacheBytes))
	if err != nil {
		return nil, fmt.Errorf("%s: %w", file.path, err)
	}
	return t, nil
}

// Encode appends the ids of text to dst, and may overwrite dst's spare
// capacity. addSpecialTokens adds what the model puts around raw text, such as
// its BOS token. Time is linear in the length of text, which need not be valid
// UTF-8.
func (t *Tokenizer) Encode(dst []uint32, text []byte, addSpecialTokens bool) []uint32 {
	dst, _ = t.EncodeWithin(Limits{}, dst, text, addSpecialTokens) // there is no error without limits
	return dst
}

// EncodeWithin is like Encode, but past the limits it returns an error and no ids.
func (t *Tokenizer) EncodeWithin(limits Limits, dst []uint32, text []byte, addSpecialTokens bool) (ids []uint32, err error) {
	if !addSpecialTokens {
		return t.encode(t.pipeline, limits, dst, text)
	}
	if dst, err = t.encode(t.pipeline, limits, append(dst, t.prefix...), text); err != nil {
		return nil, err
	}
	return append(dst, t.suffix...), nil
}

// EncodePlain is like EncodeWithin, but adds no special token and finds none in the text.
func (t *Tokenizer) EncodePlain(limits Limits, dst []uint32, text []byte) ([]uint32, error) {
	return t.encode(t.plain, limits, dst, text)
}

func (t *Tokenizer) encode(pipeline step, limits Limits, dst []uint32, text []byte) (ids []uint32, err error) {
	defer recoverHalt(&err)
	if len(text) > 0 {
		e, ok := t.encodings.Get().(*encoding)
		if !ok {
			e = &encoding{rewriteBytesPerByte: t.rewriteBytesPerByte}
		}
		e.ids, e.limits, e.slowBytes = dst, limits, 0
		pipeline.run(e, slices.Clip(text), true) // steps may read a piece's spare capacity
		dst, e.ids, e.limits = e.ids, nil, Limits{}
		if cap(e.merger.symbols)*mergeBytesPerByte > maxPooledBytes {
			e.merger = merger{}
		}
		t.encodings.Put(e)
	}
	return dst, nil
}

// SpecialTokens returns the named tokens (bos_token, eos_token and so on) that
// a chat template sees. The map is the caller's.
func (t *Tokenizer) SpecialTokens() map[string]string {
	return maps.Clone(t.special)
}

// TokenID returns the id of a token, spelled as in tokenizer.json.
func (t *Tokenizer) TokenID(token string) (uint32, bool) {
	if id, ok := t.added[token]; ok {
		return id, true
	}
	return t.model.vocabulary.id([]byte(token))
}

// SortsTools reports whether the tokenizer's class sorts the keys of a chat's tools, at every level.
func (t *Tokenizer) SortsTools() bool { return t.sortsTools }
