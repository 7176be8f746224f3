// Package prefixindex estimates which prompt prefixes each worker has cached.
// It keeps hashes, never text or tokens, and leaves the choice of a worker to
// its caller.
//
// Prompts may be built and shared by any goroutine. Callers serialize all calls
// on one index.
package prefixindex
