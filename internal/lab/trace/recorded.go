package trace

import (
	"encoding/base64"
	"encoding/binary"
	"encoding/json"
	"errors"
	"fmt"
	"time"

	"github.com/warmpath/warmpath/internal/observe/recorder"
	"github.com/warmpath/warmpath/internal/prompt"
)

type recordedParser struct {
	started                    time.Duration
	dropped                    int64
	promptTokens, cachedTokens int64
}

func (p *recordedParser) parse(line string) (*request, error) {
	f, err := parseLine(line)
	switch {
	case err != nil:
		return nil, err
	case f.has("format"): // Files that were joined have one each.
		return nil, p.parseHeader(line)
	case f.has("dropped"):
		var g recorder.Gap
		err := decode(line, &g)
		p.dropped += g.Dropped
		return nil, err
	}
	var e recorder.Entry
	if err := decode(line, &e); err != nil {
		return nil, err
	}
	within := func(value, limit float64) bool { return value >= 0 && value <= limit }
	switch maxMillis := float64(maxSpan.Milliseconds()); {
	case !f.has("at_ms") || !within(e.AtMillis, maxMillis) || !within(e.DurationMillis, maxMillis):
		return nil, errors.New("at_ms and duration_ms must be milliseconds, from 0 to a year's")
	case !f.has("prompt_tokens") || !within(float64(e.PromptTokens), maxTokens) || !within(float64(e.OutputTokens), maxTokens):
		return nil, fmt.Errorf("prompt_tokens and output_tokens must be whole numbers from 0 to %d", maxTokens)
	case len(e.Blocks)%recorder.BlockIDBytes != 0:
		return nil, fmt.Errorf("blocks must hold %d bytes for each block", recorder.BlockIDBytes)
	}

	r := &request{
		at: p.started + fromMillis(e.AtMillis), duration: fromMillis(e.DurationMillis),
		promptTokens: e.PromptTokens, outputTokens: e.OutputTokens, quotesAnswer: e.QuotesAnswer,
		blocks: make([]uint64, len(e.Blocks)/recorder.BlockIDBytes),
	}
	for i := range r.blocks {
		r.blocks[i] = binary.LittleEndian.Uint64(e.Blocks[i*recorder.BlockIDBytes:])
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
	var h recorder.Header
	err := decode(line, &h)
	switch {
	case h.Version > recorder.Version:
		return fmt.Errorf("the trace has version %d, and this warmpath reads version %d; use a newer warmpath", h.Version, recorder.Version)
	case err != nil || h.Format != recorder.FormatName || h.Version < 1 || !plausible(h.Started):
		return fmt.Errorf(`a recorded trace starts with {"format":%q,"version":%d,"started":DATE}`, recorder.FormatName, recorder.Version)
	}
	p.started = time.Duration(h.Started.UnixNano())
	return nil
}

func (p *recordedParser) describe(t *Trace) {
	if p.dropped > 0 {
		t.Notes = append(t.Notes, fmt.Sprintf("Requests that the router dropped while recording are missing: %d.", p.dropped))
	}
	if p.promptTokens > 0 {
		t.Notes = append(t.Notes, fmt.Sprintf("The hit rate while recording was %.1f%%.", 100*float64(p.cachedTokens)/float64(p.promptTokens)))
	}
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
