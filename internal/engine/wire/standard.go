package wire

import "github.com/warmpath/warmpath/internal/engine"

// Standard is most of the engine.Protocol of an engine that has no members of its own in
// a request or a reply. Such an engine sets Info.NoPairs, so its workers are never paired.
type Standard struct{}

// NewReplyReader implements engine.Protocol.
func (Standard) NewReplyReader(dialect engine.Dialect) engine.ReplyReader {
	return new(ReaderOf(dialect))
}

// RankMembers implements engine.Protocol.
func (Standard) RankMembers(int) []byte { return nil }

// PairMembers implements engine.Protocol.
func (Standard) PairMembers(engine.Pair) []byte { return nil }

// PairHeaders implements engine.Protocol.
func (Standard) PairHeaders(engine.Pair) []engine.Header { return nil }

// AdapterMembers implements engine.Protocol.
func (Standard) AdapterMembers(string) []byte { return nil }

// MergePrefill implements engine.Protocol.
func (Standard) MergePrefill([]byte) func([]byte) []byte {
	return func(reply []byte) []byte { return reply }
}
