package sglang

import "github.com/warmpath/warmpath/internal/engine"

// Advice implements engine.Adviser.
func (Engine) Advice() engine.Advice {
	return engine.Advice{
		HasNative: true, CacheOn: "without --disable-radix-cache", LargerPool: "with a larger --max-total-tokens",
		Model: "--model-path", ServedName: "--served-model-name", Embedding: "--is-embedding", Length: "--context-length",
	}
}
