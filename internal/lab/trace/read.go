package trace

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"strings"
	"time"
	"unicode/utf8"

	"github.com/warmpath/warmpath/internal/base/records"
	"github.com/warmpath/warmpath/internal/lab/replay"
	"github.com/warmpath/warmpath/internal/observe/recorder"
)

// A file is read as a stream, and its sessions are held in memory. These bounds keep them under about 8 GiB.
const (
	maxRequests  = 5_000_000
	maxBlocks    = 1 << 27
	maxBodyBytes = 4 << 30
	maxTokens    = recorder.MaxTokens
	maxSpan      = 366 * 24 * time.Hour
	// Not every record holds a request.
	maxRecords = 4 * maxRequests
)

// A builder makes sessions of the records of one format.
type builder interface {
	add(record string) error
	// count is the number of requests so far.
	count() int
	finish(t *Trace)
}

// Read reads the file at path, in whichever format its first record has, or a
// folder of coding sessions. An error names the file, the place and the cause.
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
	in, err := records.NewReader(file)
	if err != nil {
		return nil, fmt.Errorf("%s: %w", path, err)
	}
	t := new(Trace)
	var b builder
	for b == nil || !options.reached(b.count()) {
		record, err := in.Next()
		if errors.Is(err, io.EOF) {
			break
		}
		if err == nil && b == nil {
			t.Format, b, err = detect(string(record), options)
		}
		if err == nil {
			err = add(b, string(record))
			if err != nil && in.Unended && t.Format == Recorded {
				t.Notes = append(t.Notes, fmt.Sprintf("Line %d is cut short, as after a crash, and is left out.", in.Number))
				break
			}
		}
		if in.Number > maxRecords {
			err = fmt.Errorf("the file has over %d records; split it", maxRecords)
		}
		if err := cmp.Or(ctx.Err(), err); err != nil {
			if in.ByLine() {
				return nil, fmt.Errorf("%s:%d: %w", path, in.Number, err)
			}
			return nil, fmt.Errorf("%s: object %d: %w", path, in.Number, err)
		}
	}
	if b == nil || b.count() == 0 {
		return nil, fmt.Errorf("%s holds no requests%s", path, leftOut[t.Format])
	}
	return finish(b, t, path), nil
}

// leftOut says why a file that is not empty can hold no requests.
var leftOut = map[Format]string{
	BurstGPT: "; rows with 0 response tokens failed, and are left out",
	ShareGPT: `; a request is a message from "human" with an answer from "gpt"`,
}

func add(b builder, record string) error {
	before := b.count()
	err := b.add(record)
	if b.count() > maxRequests {
		return tooLarge(before)
	}
	return err
}

func tooLarge(fits int) error {
	return fmt.Errorf("the file is too large to hold in memory; take its start with --requests, which can be up to %d", fits)
}

func detect(first string, options Options) (Format, builder, error) {
	switch {
	case strings.HasPrefix(first, "version https://git-lfs"):
		return "", nil, errors.New("a Git LFS pointer, not the data; run git lfs pull where you cloned it")
	case first[0] != '{' && utf8.ValidString(first):
		format, p, err := newTableParser(first, options)
		return format, &timeline{parser: p}, err
	}
	switch f, err := parseLine(first); {
	case err != nil:
		return "", nil, err
	case f.text("format") == recorder.FormatName:
		return Recorded, &timeline{parser: new(recordedParser)}, nil
	case f.has("messages"), f.has("prompt"), f.has("body"):
		return Bodies, &timeline{parser: newBodiesParser(options)}, nil
	case f.has("chat_id") && f.has("parent_chat_id"):
		return Bailian, &timeline{parser: newHashIDsParser(options, bailianBlockTokens, time.Second)}, nil
	case f.has("hash_ids"), f.has("input_length"):
		return Mooncake, &timeline{parser: newHashIDsParser(options, mooncakeBlockTokens, time.Millisecond)}, nil
	case f.has("conversations"), f.has("conversation"):
		return ShareGPT, &conversations{options: options}, nil
	case f.has("requests"):
		return CodingSessions, new(agentSessions), nil
	case f.has("blocks"):
		return "", nil, errors.New("a recorded trace without its first line, which gives its version; put that line back")
	}
	return "", nil, errors.New("not a known format; an object is a request body (with messages or prompt), " +
		"a Mooncake or Qwen-Bailian record (timestamp, input_length, output_length, hash_ids), a ShareGPT conversation (conversations), " +
		"a coding session (block_size, requests), or from --record-trace")
}

func finish(b builder, t *Trace, path string) *Trace {
	b.finish(t)
	name := filepath.Base(path)
	for i := range t.Sessions {
		t.Sessions[i].Workload = name
	}
	if t.NoPrefixes = !sharePrefixes(t.Sessions); t.NoPrefixes {
		t.Notes = append(t.Notes, "It shows no prefixes that requests share, so it cannot compare caches, only how load is spread.")
	}
	return t
}

func sharePrefixes(sessions []replay.Session) bool {
	openings := map[uint64]bool{}
	for i := range sessions {
		switch s := &sessions[i]; {
		case len(s.Turns) > 1:
			return true
		case len(s.Prefix) == 0 || s.Prefix[0].ID>>32 == ownIDs:
		case openings[s.Prefix[0].ID]:
			return true
		default:
			openings[s.Prefix[0].ID] = true
		}
	}
	return false
}
