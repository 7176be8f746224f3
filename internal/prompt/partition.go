package prompt

import (
	"cmp"
	"encoding/binary"
	"strings"

	"github.com/cespare/xxhash/v2"

	"github.com/warmpath/warmpath/internal/prompt/pyjson"
)

// A partition is what splits a worker's cache besides the prompt. A prompt that
// continues a history on the worker matches no other that merely starts with the same words.
type partition struct{ adapter, salt, extraKey, history string }

// SaltPartition returns the partition of the prompts that have this cache_salt, or "", and nothing else.
func SaltPartition(salt string) []byte { return partition{salt: salt}.key() }

func (p partition) key() []byte {
	parts := [...]string{p.adapter, p.salt, p.extraKey, p.history}
	key := make([]byte, 0, 8*len(parts))
	for _, part := range parts {
		key = binary.LittleEndian.AppendUint64(key, xxhash.Sum64String(part))
	}
	return key
}

// partition counts a field only on the routes where the worker reads it, and
// the model's name not at all: a worker answers to any.
func (w *workspace) partition(route Route) partition {
	salt, extraKey := w.firstString(fieldCacheSalt), w.firstString(fieldExtraKey)
	switch route {
	case Generate:
		return partition{w.firstString(fieldLoRAPath), salt, extraKey, w.fields.raw(fieldSessionParams)}
	case Chat, Completions:
		return partition{adapter: w.adapter(), salt: salt, extraKey: extraKey}
	case Embeddings:
		return partition{adapter: w.adapter()}
	case Messages, CountTokens:
		return partition{adapter: w.adapterInModel(), salt: salt}
	case Responses:
		return partition{salt: salt, extraKey: extraKey, history: w.firstString(fieldPreviousResponseID)}
	}
	return partition{}
}

func (w *workspace) adapter() string { return cmp.Or(w.adapterInModel(), w.firstString(fieldLoRAPath)) }

// adapterInModel reads a model named "base:adapter".
func (w *workspace) adapterInModel() string {
	_, name, _ := strings.Cut(w.scalar(fieldModel).Str(), ":")
	return strings.TrimSpace(name)
}

// firstString reads a field that holds a string, or one for each prompt of a batch.
func (w *workspace) firstString(name field) string {
	if first, length := firstElement(w.fields.raw(name)); length > 0 {
		return pyjson.Scalar(first).Str()
	}
	return w.scalar(name).Str()
}
