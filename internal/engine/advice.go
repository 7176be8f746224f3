package engine

// An Adviser is an Engine that says how its workers are examined and mended.
type Adviser interface{ Advice() Advice }

// Advice is in an engine's own terms.
type Advice struct {
	// HasNative says that /generate tells cached tokens whatever the worker's flags.
	HasNative bool
	// CacheOn turns the prefix cache on, and LargerPool gives it more room. Both complete "start the worker ...".
	CacheOn, LargerPool string
	// These are the flags that choose the weights, their served name, embeddings and the longest request.
	Model, ServedName, Embedding, Length string
}
