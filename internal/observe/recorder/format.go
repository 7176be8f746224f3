package recorder

import "time"

// A recorded trace is one JSON object a line: a Header, and then entries and gaps.
const (
	FormatName = "warmpath-trace"
	Version    = 1
	// BlockIDBytes is the size of one block's id in Entry.Blocks.
	BlockIDBytes = 8
	// MaxTokens bounds the length of one prompt or output.
	MaxTokens = 1 << 24
)

// Header is the first line.
type Header struct {
	Format  string    `json:"format"`
	Version int       `json:"version"`
	Started time.Time `json:"started"`
}

// Entry is one request. Entries are in the order in which requests ended.
type Entry struct {
	// AtMillis is the arrival, from the header's Started.
	AtMillis       float64 `json:"at_ms"`
	DurationMillis float64 `json:"duration_ms"`
	PromptTokens   int     `json:"prompt_tokens"`
	OutputTokens   int     `json:"output_tokens"`
	CachedTokens   *int    `json:"cached_tokens,omitempty"`
	QuotesAnswer   bool    `json:"quotes_answer,omitempty"`
	// ByteBlocks says that the router had no tokenizer, and hashed bytes.
	ByteBlocks bool `json:"byte_blocks,omitempty"`
	// Blocks is BlockIDBytes for each block, in base64.
	Blocks []byte `json:"blocks"`
}

// Gap stands for requests which the recorder had to drop.
type Gap struct {
	Dropped int64 `json:"dropped"`
}

func toMillis(d time.Duration) float64 { return float64(d.Microseconds()) / 1000 }
