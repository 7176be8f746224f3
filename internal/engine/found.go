package engine

import (
	"context"
	"sync/atomic"
)

// A Finder describes a worker, and returns the engine that it turns out to run.
// The worker was last taken to run the one that is given.
type Finder func(ctx context.Context, worker Endpoint, last Engine) (Engine, *Info, error)

// Found is the Engine of one worker. It acts as the one that its latest Describe
// has found, since the process behind a URL can be replaced by any other.
type Found struct {
	find    Finder
	current atomic.Pointer[Engine]
}

// NewFound takes a worker to run first until it has been described, or for good if find is nil.
func NewFound(first Engine, find Finder) *Found {
	f := &Found{find: find}
	f.current.Store(&first)
	return f
}

// Current returns the engine itself, which may have optional interfaces.
func (f *Found) Current() Engine { return *f.current.Load() }

// Describe implements Control.
func (f *Found) Describe(ctx context.Context, worker Endpoint) (*Info, error) {
	if f.find == nil {
		return f.Current().Describe(ctx, worker)
	}
	found, info, err := f.find(ctx, worker, f.Current())
	if err == nil {
		f.current.Store(&found)
	}
	return info, err
}

// Loads implements Control.
func (f *Found) Loads(ctx context.Context, worker Endpoint) (LoadReport, error) {
	return f.Current().Loads(ctx, worker)
}

// TokenCounters implements Control.
func (f *Found) TokenCounters(ctx context.Context, worker Endpoint) (TokenCounters, error) {
	return f.Current().TokenCounters(ctx, worker)
}

// TokenIDs implements Control.
func (f *Found) TokenIDs(ctx context.Context, worker Endpoint, body []byte) ([]uint32, error) {
	return f.Current().TokenIDs(ctx, worker, body)
}

// Flush implements Control.
func (f *Found) Flush(ctx context.Context, worker Endpoint, waitSeconds string) error {
	return f.Current().Flush(ctx, worker, waitSeconds)
}

// Abort implements Control.
func (f *Found) Abort(ctx context.Context, worker Endpoint, body []byte) error {
	return f.Current().Abort(ctx, worker, body)
}

// EventSource implements Control.
func (f *Found) EventSource(workerURL string, info *Info) (EventSource, error) {
	return f.Current().EventSource(workerURL, info)
}

// Names implements Protocol.
func (f *Found) Names() Names { return f.Current().Names() }

// RankMembers implements Protocol.
func (f *Found) RankMembers(rank int) []byte { return f.Current().RankMembers(rank) }

// PairMembers implements Protocol.
func (f *Found) PairMembers(pair Pair) []byte { return f.Current().PairMembers(pair) }

// PairHeaders implements Protocol.
func (f *Found) PairHeaders(pair Pair) []Header { return f.Current().PairHeaders(pair) }

// AdapterMembers implements Protocol.
func (f *Found) AdapterMembers(name string) []byte { return f.Current().AdapterMembers(name) }

// MergePrefill implements Protocol.
func (f *Found) MergePrefill(prefillReply []byte) func([]byte) []byte {
	return f.Current().MergePrefill(prefillReply)
}

// NewReplyReader implements Protocol.
func (f *Found) NewReplyReader(dialect Dialect) ReplyReader {
	return f.Current().NewReplyReader(dialect)
}

// Refusal implements Protocol.
func (f *Found) Refusal(status int, message string) Refusal {
	return f.Current().Refusal(status, message)
}
