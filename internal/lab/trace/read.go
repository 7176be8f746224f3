package trace

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"slices"
	"time"

	"github.com/warmpath/warmpath/internal/lab/replay"
	"github.com/warmpath/warmpath/internal/observe/recorder"
	"github.com/warmpath/warmpath/internal/prompt"
)

// A trace is held in memory. These bounds keep it under about 8 GiB.
const (
	maxRequests  = 5_000_000
	maxBlocks    = 1 << 27
	maxBodyBytes = 4 << 30
	maxTokens    = recorder.MaxTokens
	maxSpan      = 366 * 24 * time.Hour
)

// Options says how to read a file. The zero value works.
type Options struct {
	// Requests stops the reading after that many, or at the end of that coding session. Zero reads all.
	Requests int
	// BlockTokens is what each of a Mooncake trace's hash_ids covers. Zero
	// means MooncakeBlockTokens.
	BlockTokens int
	// Encoder tokenizes request bodies. Without one, tokens are estimated from bytes.
	Encoder *prompt.Encoder
	// KeepBodies keeps request bodies for sending, beside their lengths and hashes.
	KeepBodies bool
}

func (o *Options) reached(requests int) bool { return o.Requests > 0 && requests >= o.Requests }

// request is one line of any format.
type request struct {
	at                         time.Duration
	promptTokens, outputTokens int
	// blocks has an id for each blockTokens of the prompt, the last perhaps
	// for fewer. An id stands for the whole prefix that its block ends.
	blocks []uint64
	// blockTokens is zero for blocks of bytes, until their size is estimated.
	blockTokens int
	body        replay.Body

	// Only a recorded trace knows these.
	duration     time.Duration
	quotesAnswer bool
}

// A parser reads the lines of one format.
type parser interface {
	// parse returns nil for a line that holds no request.
	parse(line string, f fields) (*request, error)
	notes() []string
}

// Read reads the file at path, in whichever format its first line has, or a
// folder of coding sessions. An error names the file, the line and the cause.
func Read(ctx context.Context, path string, options Options) (*Trace, error) {
	file, err := os.Open(path)
	if err != nil {
		return nil, err
	}
	defer file.Close()
	if info, err := file.Stat(); err == nil && info.IsDir() {
		return readFolder(ctx, path, options)
	}
	return read(ctx, file, path, options)
}

func read(ctx context.Context, file io.Reader, path string, options Options) (*Trace, error) {
	lines, err := newLineReader(file)
	if err != nil {
		return nil, fmt.Errorf("%s: %w", path, err)
	}
	r := reading{options: options}
	for !options.reached(len(r.requests) + r.agents.requests) {
		line, err := lines.next()
		if errors.Is(err, io.EOF) {
			break
		}
		if err == nil {
			err = r.add(line)
			if err != nil && lines.unended && r.trace.Format == Recorded {
				r.trace.Notes = append(r.trace.Notes, fmt.Sprintf("Line %d is cut short, as after a crash, and is left out.", lines.number))
				break
			}
		}
		if err := cmp.Or(ctx.Err(), err); err != nil {
			return nil, fmt.Errorf("%s:%d: %w", path, lines.number, err)
		}
	}
	if r.agents.requests > 0 {
		return r.agents.finish(filepath.Base(path)), nil
	}
	if len(r.requests) == 0 {
		return nil, fmt.Errorf("%s holds no requests", path)
	}
	return r.finish(filepath.Base(path)), nil
}

type reading struct {
	options  Options
	trace    Trace
	parser   parser
	requests []request
	agents   agentSessions // in place of the two above

	earliest, latest  time.Duration
	blocks, bodyBytes int64
}

func (r *reading) add(line string) error {
	f, err := parseLine(line)
	if err != nil {
		return err
	}
	if r.trace.Format == "" {
		if err := r.detect(f); err != nil {
			return err
		}
	}
	if r.trace.Format == CodingSessions {
		return r.agents.add(line)
	}
	next, err := r.parser.parse(line, f)
	if err != nil || next == nil {
		return err
	}
	if len(r.requests) == 0 {
		r.earliest = next.at
	}
	r.earliest, r.latest = min(r.earliest, next.at), max(r.latest, next.at)
	r.blocks += int64(len(next.blocks))
	r.bodyBytes += int64(len(next.body.JSON))
	switch {
	case r.latest-r.earliest > maxSpan:
		return errors.New("the timestamp is over a year from another in the file; write all in one unit and from one origin")
	case len(r.requests) == maxRequests, r.blocks > maxBlocks, r.bodyBytes > maxBodyBytes:
		return fmt.Errorf("the file is too large to hold in memory; take its start with --requests %d", len(r.requests))
	}
	r.requests = append(r.requests, *next)
	return nil
}

func (r *reading) detect(first fields) error {
	switch {
	case first.text("format") == recorder.FormatName:
		r.trace.Format, r.parser = Recorded, new(recordedParser)
	case first.has("messages"), first.has("prompt"), first.has("body"):
		r.trace.Format, r.parser = Bodies, newBodiesParser(r.options)
	case first.has("hash_ids"), first.has("input_length"):
		r.trace.Format, r.parser = Mooncake, &mooncakeParser{blockTokens: cmp.Or(r.options.BlockTokens, MooncakeBlockTokens)}
	case first.has("requests"):
		r.trace.Format = CodingSessions
	case first.has("blocks"):
		return errors.New("a recorded trace without its first line, which gives its version; put that line back")
	default:
		return errors.New("not a known format; a line is a request body (with messages or prompt), " +
			"a Mooncake record (timestamp, input_length, output_length, hash_ids), a coding session (block_size, requests), or from --record-trace")
	}
	return nil
}

func (r *reading) finish(name string) *Trace {
	t := r.trace
	t.Notes = append(t.Notes, r.parser.notes()...)
	slices.SortStableFunc(r.requests, func(a, b request) int { return cmp.Compare(a.at, b.at) })
	nextTurn, isLaterTurn := linkTurns(r.requests)
	sizeByteBlocks(r.requests)

	for i := range r.requests {
		if isLaterTurn[i] {
			continue
		}
		first := &r.requests[i]
		session := replay.Session{Workload: name, Start: first.at - r.earliest, Prefix: first.segments(ownID(i))}
		session.Turns = []replay.Turn{{Input: replay.Segment{ID: ownID(i)}, OutputTokens: max(1, first.outputTokens)}}
		for last, j := first, nextTurn[i]; j != 0; last, j = &r.requests[j], nextTurn[j] {
			turn := &r.requests[j]
			session.Turns = append(session.Turns, replay.Turn{
				Pause:        max(0, turn.at-last.at-last.duration),
				Input:        replay.Segment{ID: ownID(j), Tokens: turn.promptTokens - last.promptTokens - last.outputTokens},
				OutputTokens: max(1, turn.outputTokens),
			})
		}
		t.Sessions = append(t.Sessions, session)
		if first.body.JSON != nil {
			if t.Bodies == nil {
				t.Bodies = map[uint64]replay.Body{}
			}
			t.Bodies[ownID(i)] = first.body
		}
	}
	return &t
}

// ownID names the text that only the request at that index has. Ids in files
// are small or random, so none is likely to be here.
func ownID(index int) uint64 { return 0xa5a5_a5a5<<32 | uint64(index) }

// segments gives the prompt's blocks, and then what they leave of it under rest.
func (r *request) segments(rest uint64) []replay.Segment {
	segments := make([]replay.Segment, 0, len(r.blocks)+1)
	left := max(1, r.promptTokens)
	for _, id := range r.blocks {
		if tokens := min(left, r.blockTokens); tokens > 0 {
			segments = append(segments, replay.Segment{ID: id, Tokens: tokens})
			left -= tokens
		}
	}
	if left > 0 {
		segments = append(segments, replay.Segment{ID: rest, Tokens: left})
	}
	return segments
}

// sizeByteBlocks gives every block of bytes the mean of their sizes in tokens.
// One block must have one size, or the prompts that share it would part there.
func sizeByteBlocks(requests []request) {
	var tokens, blocks float64
	for i := range requests {
		if r := &requests[i]; r.blockTokens == 0 && len(r.blocks) > 0 {
			tokens += float64(r.promptTokens)
			blocks += float64(len(r.blocks)) - 0.5
		}
	}
	for i := range requests {
		if r := &requests[i]; r.blockTokens == 0 && len(r.blocks) > 0 {
			r.blockTokens = min(max(1, int(tokens/blocks+0.5)), prompt.BlockBytes)
		}
	}
}
