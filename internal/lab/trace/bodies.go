package trace

import (
	"errors"
	"fmt"
	"strings"
	"time"

	"github.com/warmpath/warmpath/internal/lab/replay"
	"github.com/warmpath/warmpath/internal/prompt"
)

const assumedOutputTokens = 256

// bodiesParser reads OpenAI request bodies, bare or under "body" as in a file
// for OpenAI's Batch API.
type bodiesParser struct {
	reader     *prompt.Reader
	keepBodies bool
	clock      clock

	requests                     int
	timed                        bool
	estimated, capped, unlimited int
}

func newBodiesParser(options Options) *bodiesParser {
	reader := prompt.NewReader()
	reader.SetEncoder(options.Encoder)
	reader.KeepBlocks()
	return &bodiesParser{reader: reader, keepBodies: options.KeepBodies, clock: newClock(options, time.Millisecond)}
}

func (p *bodiesParser) parse(line string) (*request, error) {
	f, err := parseLine(line)
	if err != nil {
		return nil, err
	}
	body, bodyFields, route, err := findBody(line, f)
	if err != nil {
		return nil, err
	}
	read := p.reader.Read(route, body.JSON)
	if read.Basis == prompt.Unread {
		return nil, errors.New("the prompt is empty or malformed; messages is an array of objects with role and content, and prompt a string or token ids")
	}
	if read.Prompt.Tokens() > maxTokens {
		return nil, fmt.Errorf("the prompt is over %d tokens", maxTokens)
	}
	r := &request{promptTokens: read.Prompt.Tokens(), blocks: read.Blocks, blockTokens: prompt.BlockTokens}
	if read.Basis == prompt.Bytes {
		p.estimated++
	}
	if p.keepBodies {
		r.body = &body
	}
	r.outputTokens, err = p.outputTokens(f, bodyFields)
	if err != nil {
		return nil, err
	}

	p.requests++
	if p.requests == 1 {
		p.timed = f.has("timestamp")
	}
	if p.timed {
		r.at, err = p.clock.read(f["timestamp"])
	} else if f.has("timestamp") {
		err = errors.New("this line has a timestamp and the first has none; give one on every line, or on none")
	}
	return r, err
}

func findBody(line string, f fields) (body replay.Body, bodyFields fields, route prompt.Route, err error) {
	body, bodyFields = replay.Body{JSON: []byte(line)}, f
	switch {
	case f.has("body"):
		body.JSON = []byte(f["body"])
		bodyFields, err = parseObject(f["body"])
		if err != nil {
			return body, nil, 0, errors.New("body must be a JSON object, not a string or an array")
		}
	case f.has("timestamp"), f.has("output_length"):
		body = body.Without("timestamp", "output_length")
	}
	switch {
	case bodyFields.has("messages"):
		body.Path, route = replay.ChatPath, prompt.Chat
	case bodyFields.has("prompt"):
		body.Path, route = replay.CompletionsPath, prompt.Completions
	default:
		return body, nil, 0, errors.New("the body has neither messages nor prompt; only chats and completions are replayed")
	}
	if url := f.text("url"); url != "" && !strings.HasSuffix(url, strings.TrimPrefix(body.Path, "/v1")) {
		return body, nil, 0, fmt.Errorf("url is not %s; only chats and completions are replayed", body.Path)
	}
	return body, bodyFields, route, nil
}

func (p *bodiesParser) outputTokens(line, body fields) (int, error) {
	if line.has("output_length") {
		return line.tokens("output_length")
	}
	for _, limit := range []string{"max_completion_tokens", "max_tokens"} {
		// Whether a body is valid is the server's to say, and some take -1 for no limit.
		if tokens, err := body.tokens(limit); err == nil {
			p.capped++
			return tokens, nil
		}
	}
	p.unlimited++
	return assumedOutputTokens, nil
}

func (p *bodiesParser) describe(t *Trace) {
	p.clock.describe(t)
	t.Flags = append(t.Flags, TokenizerFlag)
	if p.keepBodies { // A server counts tokens and ends answers itself.
		return
	}
	note := func(count int, text string) {
		if count > 0 {
			t.Notes = append(t.Notes, fmt.Sprintf("For %d of %d requests, %s.", count, p.requests, text))
		}
	}
	note(p.estimated, "tokens are estimated at 4 bytes each; --tokenizer-path counts them")
	note(p.capped, "the answer is taken to reach its max_tokens; output_length gives the real length")
	note(p.unlimited, fmt.Sprintf("the answer is taken to be %d tokens; output_length gives the real length", assumedOutputTokens))
}
