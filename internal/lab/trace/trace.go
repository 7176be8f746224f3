// Package trace reads files of traffic as sessions. It reads four formats, all
// one JSON object a line: Mooncake's, OpenAI request bodies, coding sessions, and
// the router's own recordings. Pacing and sending are left to package replay.
package trace

import "github.com/warmpath/warmpath/internal/lab/replay"

// Format is a kind of traffic file.
type Format string

// The formats, as messages name them.
const (
	Mooncake Format = "Mooncake trace"
	Bodies   Format = "request bodies"
	Recorded Format = "recorded trace"
	// CodingSessions have no starts, and are for replay.Repeated.
	CodingSessions Format = "coding sessions"
)

// Trace is the traffic of one file.
type Trace struct {
	Format Format
	// Sessions is for replay.Scaled. They are in order of Start, from zero; in
	// a file without times, all start at zero.
	Sessions []replay.Session
	// Bodies is for replay.Driver. It is nil unless the file has request bodies
	// and Options.KeepBodies was set.
	Bodies map[uint64]replay.Body
	// Notes says, in whole sentences, what had to be assumed or left out.
	Notes []string
}
