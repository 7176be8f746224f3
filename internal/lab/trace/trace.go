// Package trace reads files of traffic as sessions: the router's own recordings,
// OpenAI request bodies, and the public traces. Pacing and sending are left to
// package replay.
package trace

import (
	"time"

	"github.com/warmpath/warmpath/internal/lab/replay"
	"github.com/warmpath/warmpath/internal/prompt"
)

// Format is a kind of traffic file.
type Format string

// The formats, as messages name them.
const (
	Recorded       Format = "recorded trace"
	Bodies         Format = "request bodies"
	Mooncake       Format = "Mooncake trace"
	Bailian        Format = "Qwen-Bailian trace"
	Azure          Format = "Azure trace"
	BurstGPT       Format = "BurstGPT trace"
	ShareGPT       Format = "ShareGPT conversations"
	CodingSessions Format = "coding sessions"
)

// The flags that set Options, as messages and Trace.Flags name them.
const (
	BlockTokensFlag = "trace-block-tokens"
	TimeUnitFlag    = "trace-time-unit"
	PauseFlag       = "trace-pause-secs"
	TokenizerFlag   = "tokenizer-path"
)

// Options says how to read a file. The zero value works.
type Options struct {
	// Requests stops the reading after that many, or at the end of that conversation or coding session. Zero reads all.
	Requests int
	// BlockTokens is what each of hash_ids covers. Zero means what it does in the published traces of the format.
	BlockTokens int
	// TimeUnit is that of timestamps that are numbers. Zero means the format's own, or that of a Unix time.
	TimeUnit time.Duration
	// Pause is the time from an answer to the next turn of a ShareGPT conversation.
	Pause time.Duration
	// Encoder tokenizes text. Without one, tokens are estimated from bytes.
	Encoder *prompt.Encoder
	// KeepBodies keeps request bodies for sending, beside their lengths and hashes.
	KeepBodies bool
}

func (o *Options) reached(requests int) bool { return o.Requests > 0 && requests >= o.Requests }

// Trace is the traffic of one file.
type Trace struct {
	Format Format
	// Sessions is for replay.Scaled. They are in order of Start, from zero; in
	// a file without times, all start at zero.
	Sessions []replay.Session
	// Repeatable sessions have no starts, and are for replay.Repeated.
	Repeatable bool
	// NoPrefixes says that no request can find another's text in a cache.
	NoPrefixes bool
	// Bodies is for replay.Driver. It is nil unless the file has request bodies
	// and Options.KeepBodies was set.
	Bodies map[uint64]replay.Body
	// Notes says, in whole sentences, what had to be assumed or left out.
	Notes []string
	// Flags are those that have an effect on how this file is read.
	Flags []string
}
