package prompt

import (
	"cmp"
	"encoding/binary"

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
// the model's name only as far as it names an adapter.
func (w *workspace) partition(route Route) partition {
	salt, extraKey := w.firstString(fieldCacheSalt), w.firstString(fieldExtraKey)
	afterBase, bare := w.adaptersInModel()
	adapter := cmp.Or(afterBase, w.firstString(fieldLoRAPath), bare)
	switch route {
	case Generate:
		return partition{cmp.Or(w.firstString(fieldLoRAPath), bare), salt, extraKey, w.fields.raw(fieldSessionParams)}
	case Chat, Completions:
		return partition{adapter: adapter, salt: salt, extraKey: extraKey}
	case Embeddings:
		return partition{adapter: adapter}
	case Messages, CountTokens:
		return partition{adapter: cmp.Or(afterBase, bare), salt: salt}
	case Responses:
		return partition{adapter: bare, salt: salt, extraKey: extraKey, history: w.firstString(fieldPreviousResponseID)}
	}
	return partition{}
}

// adapter goes by "base:adapter", then by lora_path, and then by a model that is an adapter's own name.
func (w *workspace) adapter() (name string, isBare bool) {
	inModel, bare := w.adaptersInModel()
	if name = cmp.Or(inModel, w.firstString(fieldLoRAPath)); name != "" {
		return name, false
	}
	return bare, bare != ""
}

func (w *workspace) adaptersInModel() (afterBase, bare string) {
	model := w.scalar(fieldModel).Str()
	_, afterBase = w.names.Split(model)
	return afterBase, w.names[model]
}

// firstString reads a field that holds a string, or one for each prompt of a batch.
func (w *workspace) firstString(name field) string {
	if first, length := firstElement(w.fields.raw(name)); length > 0 {
		return pyjson.Scalar(first).Str()
	}
	return w.scalar(name).Str()
}
