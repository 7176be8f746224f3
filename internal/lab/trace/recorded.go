package trace

import (
	"encoding/base64"
	"encoding/binary"
	"encoding/json"
	"errors"
	"fmt"
	"time"

	"github.com/warmpath/warmpath/internal/prompt"
)

const (
	recordedFormat  = "warmpath-trace"
	recordedVersion = 1
	blockIDBytes    = 8
)

// header is the first line of a recorded trace.
type header struct {
	Format  string    `json:"format"`
	Version int       `json:"version"`
	Started time.Time `json:"started"`
}

// entry is any later line. Lines are in the order in which requests ended.
type entry struct {
	// AtMillis is the arrival, from the header's Started.
	AtMillis       float64 `json:"at_ms"`
	DurationMillis float64 `json:"duration_ms"`
	PromptTokens   int     `json:"prompt_tokens"`
	OutputTokens   int     `json:"output_tokens"`
	CachedTokens   *int    `json:"cached_tokens,omitempty"`
	QuotesAnswer   bool    `json:"quotes_answer,omitempty"`
	// ByteBlocks says that the router had no tokenizer, and hashed bytes.
	ByteBlocks bool `json:"byte_blocks,omitempty"`
	// Blocks is blockIDBytes for each block, in base64.
	Blocks []byte `json:"blocks"`
}

// gap is a line that stands for requests which the recorder had to drop.
type gap struct {
	Dropped int64 `json:"dropped"`
}

type recordedParser struct {
	started                    time.Duration
	dropped                    int64
	promptTokens, cachedTokens int64
}

func (p *recordedParser) parse(line string, f fields) (*request, error) {
	switch {
	case f.has("format"): // Files that were joined have one each.
		return nil, p.parseHeader(line)
	case f.has("dropped"):
		var g gap
		err := decode(line, &g)
		p.dropped += g.Dropped
		return nil, err
	}
	var e entry
	if err := decode(line, &e); err != nil {
		return nil, err
	}
	within := func(value, limit float64) bool { return value >= 0 && value <= limit }
	switch maxMillis := float64(maxSpan.Milliseconds()); {
	case !f.has("at_ms") || !within(e.AtMillis, maxMillis) || !within(e.DurationMillis, maxMillis):
		return nil, errors.New("at_ms and duration_ms must be milliseconds, from 0 to a year's")
	case !f.has("prompt_tokens") || !within(float64(e.PromptTokens), maxTokens) || !within(float64(e.OutputTokens), maxTokens):
		return nil, fmt.Errorf("prompt_tokens and output_tokens must be whole numbers from 0 to %d", maxTokens)
	case len(e.Blocks)%blockIDBytes != 0:
		return nil, fmt.Errorf("blocks must hold %d bytes for each block", blockIDBytes)
	}

	r := &request{
		at: p.started + fromMillis(e.AtMillis), duration: fromMillis(e.DurationMillis),
		promptTokens: e.PromptTokens, outputTokens: e.OutputTokens, quotesAnswer: e.QuotesAnswer,
		blocks: make([]uint64, len(e.Blocks)/blockIDBytes),
	}
	for i := range r.blocks {
		r.blocks[i] = binary.LittleEndian.Uint64(e.Blocks[i*blockIDBytes:])
	}
	if !e.ByteBlocks {
		r.blockTokens = prompt.BlockTokens
	}
	if e.CachedTokens != nil {
		p.promptTokens += int64(e.PromptTokens)
		p.cachedTokens += int64(min(max(0, *e.CachedTokens), e.PromptTokens))
	}
	return r, nil
}

func (p *recordedParser) parseHeader(line string) error {
	var h header
	err := decode(line, &h)
	switch {
	case h.Version > recordedVersion:
		return fmt.Errorf("the trace has version %d, and this warmpath reads version %d; use a newer warmpath", h.Version, recordedVersion)
	case err != nil || h.Format != recordedFormat || h.Version < 1 || !plausible(h.Started):
		return fmt.Errorf(`a recorded trace starts with {"format":%q,"version":%d,"started":DATE}`, recordedFormat, recordedVersion)
	}
	p.started = time.Duration(h.Started.UnixNano())
	return nil
}

func (p *recordedParser) notes() (notes []string) {
	if p.dropped > 0 {
		notes = append(notes, fmt.Sprintf("Requests that the router dropped while recording are missing: %d.", p.dropped))
	}
	if p.promptTokens > 0 {
		notes = append(notes, fmt.Sprintf("The hit rate while recording was %.1f%%.", 100*float64(p.cachedTokens)/float64(p.promptTokens)))
	}
	return notes
}

// decode says what is wrong in the file's terms, not Go's.
func decode(line string, into any) error {
	err := json.Unmarshal([]byte(line), into)
	if _, ok := errors.AsType[base64.CorruptInputError](err); ok {
		return errors.New("blocks is not base64")
	}
	if mismatch, ok := errors.AsType[*json.UnmarshalTypeError](err); ok {
		return fmt.Errorf("%s is not as the router writes it; was the file edited?", mismatch.Field)
	}
	return err
}

func fromMillis(millis float64) time.Duration {
	return time.Duration(millis * float64(time.Millisecond))
}

func toMillis(d time.Duration) float64 { return float64(d.Microseconds()) / 1000 }
