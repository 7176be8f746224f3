package engine

// Dialect is the shape of a route's replies.
type Dialect uint8

// The dialects. Opaque replies carry nothing that the router reads.
const (
	Opaque Dialect = iota
	Native
	OpenAI
	Anthropic
	Responses
	// Other is for an API that the router does not know. Its replies may stream, and may have OpenAI's usage.
	Other
)

// IsKnown reports whether the dialect's routes generate text, take a rank, and have bodies that the router may add to.
func (d Dialect) IsKnown() bool { return d != Opaque && d != Other }

// EventKind is an event's part in a stream.
type EventKind uint8

const (
	// Comment is an event without data.
	Comment EventKind = iota
	// Opening announces a reply before the engine has accepted the request.
	Opening
	// Output is anything that the engine produced.
	Output
	// UsageOnly is the chunk that stream_options.include_usage asks for.
	UsageOnly
	// DetailsOnly is the chunk that tells the cached tokens to a request that has asked for them.
	DetailsOnly
	// Failure reports an error; see Reply.Error.
	Failure
	// End is the stream's last event.
	End
)

// Usage is a reply's token counts, summed over a batch.
type Usage struct {
	PromptTokens, OutputTokens, CachedTokens int
	// HasCached says that the reply had a field for cached tokens.
	HasCached bool
}

// StreamError is a failure that a worker reported inside a 200 stream.
type StreamError struct {
	Status  int
	Message string
}

// A ReplyReader learns what it can from one reply. Nothing that it is given is an
// error to it: what it cannot read, it passes over. It keeps none of the bytes.
type ReplyReader interface {
	// Reply returns what has been learned. The reader goes on filling it in.
	Reply() *Reply
	// Body reads a whole reply that was not streamed.
	Body(body []byte)
	// Event reads the data of one stream event.
	Event(data []byte) EventKind
	// ErrorMessage returns the message of an error reply, or "" if it has none.
	ErrorMessage(body []byte) string
	// WithoutCacheDetails removes from a reply or an event, in place, what asking for its cached tokens has added.
	WithoutCacheDetails(part []byte) []byte
	// WithoutUsage returns, in place, what a client that has not asked for usage gets of a UsageOnly event: as a rule nothing.
	WithoutUsage(event []byte) []byte
}

// Reply is what is known of a worker's reply.
type Reply struct {
	Dialect Dialect

	Usage Usage
	// DetailedTokens is the first prompt's cached tokens in all tiers, if HasDetails.
	DetailedTokens int
	HasDetails     bool
	// Results is the number of generations that Usage covers, on /generate.
	Results int
	// Outputs counts the Output events.
	Outputs int
	// ResponseID is the id under which the worker stores a /v1/responses reply.
	ResponseID string
	// RequestID is the worker's name for a stream, by which it can be aborted.
	RequestID string
	// Error is the first failure that the stream reported.
	Error *StreamError

	// Opened and Ended say that the stream has had an Opening and an End.
	Opened, Ended bool
}

// Complete reports whether a stream that stopped here would be whole.
func (r *Reply) Complete() bool {
	promisesEnd := r.Dialect == Native || r.Dialect == OpenAI || r.Opened
	return r.Ended || r.Error != nil || (!promisesEnd && r.Outputs > 0)
}

// A Refusal is a worker's error reply.
type Refusal struct {
	Status int
	// Cause says why the refusal is about the worker, and is empty if it may be about
	// the request. It is never the worker's own text, which can quote a prompt.
	Cause string
	// TooLong says that the cause is the request's length.
	TooLong bool
	// NotKept says that the worker has no such stored response or session.
	NotKept bool
	// Unpaired says that half of a pair has not been told of the other.
	Unpaired bool
	// Full says that the engine had no room, and so has not taken the request.
	Full bool
}
