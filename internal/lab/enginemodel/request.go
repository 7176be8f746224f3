package enginemodel

import "time"

// Request is one generation. The caller fills the exported fields, submits it
// once, and leaves them alone from then on.
type Request struct {
	// Partition keeps cached tokens apart, as an adapter or a cache salt does.
	Partition string
	// Prompt holds at least one token.
	Prompt []uint32
	// Output is the answer that the engine will produce. It may be empty.
	Output []uint32
	// PromptRuns and OutputRuns may stand in for Prompt and Output. The cache
	// keeps them. All requests to one engine must use the same form.
	PromptRuns, OutputRuns []Run
	// Tag is the caller's own, to find its way back from an Event.
	Tag any

	// A retraction moves the output so far to the end of the prompt, and counts it in resumedAt.
	prompt, output text
	resumedAt      int
	matched        int // while it waits, as of the last sorting of the queue

	state     state
	aborted   bool  // to be released when the step in progress ends
	held      *node // the end of the path that it locks in the cache
	cached    int   // prompt tokens found in the cache on admission
	computed  int   // tokens it has memory for: its path, then private ones
	generated int
}

type state uint8

const (
	outside state = iota // not yet submitted, refused, or over
	waiting
	running
)

// CachedTokens is the part of the prompt that did not have to be computed. It
// is known by the request's first event.
func (r *Request) CachedTokens() int { return r.cached }

// Generated is the length of the output as of the engine's clock.
func (r *Request) Generated() int { return r.resumedAt + r.generated }

// peakTokens is the memory that r needs by its end. The last token of an
// output is never fed back to the model, so it takes none.
func (r *Request) peakTokens() int { return r.prompt.length + max(r.output.length-1, 0) }

// Event is a milestone of one request.
type Event struct {
	Kind    EventKind
	At      time.Duration
	Request *Request
}

// EventKind says which milestone an Event is.
type EventKind uint8

// A request that is not aborted has one event of each kind, in this order.
const (
	// FirstToken is the end of prefill, even when the output is empty.
	FirstToken EventKind = iota
	// Finished is the last token of the output.
	Finished
)
