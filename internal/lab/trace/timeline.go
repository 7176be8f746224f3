package trace

import (
	"cmp"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/warmpath/warmpath/internal/lab/replay"
	"github.com/warmpath/warmpath/internal/prompt"
)

// request is one record of a format that lists requests.
type request struct {
	at                         time.Duration
	promptTokens, outputTokens int
	// blocks has an id for each blockTokens of the prompt, the last perhaps
	// for fewer. An id stands for the whole prefix that its block ends.
	blocks []uint64
	// blockTokens is zero for blocks of bytes, until their size is estimated.
	blockTokens int
	body        *replay.Body

	// These are zero where the format does not tell.
	duration     time.Duration
	chat         uint64
	quotesAnswer bool
}

// A parser reads the records of a format that lists requests.
type parser interface {
	// parse returns nil for a record that holds no request.
	parse(record string) (*request, error)
	// describe adds the notes and flags to a trace that has its sessions.
	describe(t *Trace)
}

// timeline builds sessions from requests that come in any order.
type timeline struct {
	parser   parser
	requests []request

	earliest, latest  time.Duration
	blocks, bodyBytes int64
}

func (l *timeline) count() int { return len(l.requests) }

func (l *timeline) add(record string) error {
	next, err := l.parser.parse(record)
	if err != nil || next == nil {
		return err
	}
	if len(l.requests) == 0 {
		l.earliest = next.at
	}
	l.earliest, l.latest = min(l.earliest, next.at), max(l.latest, next.at)
	l.blocks += int64(len(next.blocks))
	if next.body != nil {
		l.bodyBytes += int64(len(next.body.JSON))
	}
	switch {
	case l.latest-l.earliest > maxSpan:
		return errors.New("the timestamp is over a year from another in the file; write all from one origin and in one unit, and name that with --" + TimeUnitFlag)
	case l.blocks > maxBlocks, l.bodyBytes > maxBodyBytes:
		return tooLarge(len(l.requests))
	}
	l.requests = append(l.requests, *next)
	return nil
}

func (l *timeline) finish(t *Trace) {
	slices.SortStableFunc(l.requests, func(a, b request) int { return cmp.Compare(a.at, b.at) })
	nextTurn, isLaterTurn := linkTurns(l.requests)
	linkChats(l.requests, nextTurn, isLaterTurn)
	if tokens := sizeByteBlocks(l.requests); tokens > 0 {
		t.Notes = append(t.Notes, fmt.Sprintf("It was recorded without a tokenizer, so each block of %d bytes is taken to be the mean, %d tokens.", prompt.BlockBytes, tokens))
	}

	t.Sessions = make([]replay.Session, 0, len(l.requests))
	for i := range l.requests {
		if isLaterTurn[i] {
			continue
		}
		first := &l.requests[i]
		session := replay.Session{Start: first.at - l.earliest, Prefix: first.segments(ownID(i))}
		session.Turns = []replay.Turn{{Input: replay.Segment{ID: ownID(i)}, OutputTokens: max(1, first.outputTokens), Took: first.duration}}
		for last, j := first, nextTurn[i]; j != 0; last, j = &l.requests[j], nextTurn[j] {
			turn := &l.requests[j]
			session.Turns = append(session.Turns, replay.Turn{
				Pause:        max(0, turn.at-last.at-last.duration),
				Input:        replay.Segment{ID: ownID(j), Tokens: turn.promptTokens - last.promptTokens - last.outputTokens},
				OutputTokens: max(1, turn.outputTokens),
				Took:         turn.duration,
			})
		}
		t.Sessions = append(t.Sessions, session)
		if first.body != nil {
			if t.Bodies == nil {
				t.Bodies = map[uint64]replay.Body{}
			}
			t.Bodies[ownID(i)] = *first.body
		}
	}
	l.parser.describe(t)
}

const ownIDs = 0xa5a5_a5a5

// ownID names the text that only the request at that index has. Ids in files
// are small or random, so none is likely to be here.
func ownID(index int) uint64 { return ownIDs<<32 | uint64(index) }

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
func sizeByteBlocks(requests []request) (blockTokens int) {
	var tokens, blocks float64
	for i := range requests {
		if r := &requests[i]; r.blockTokens == 0 && len(r.blocks) > 0 {
			tokens += float64(r.promptTokens)
			blocks += float64(len(r.blocks)) - 0.5
		}
	}
	for i := range requests {
		if r := &requests[i]; r.blockTokens == 0 && len(r.blocks) > 0 {
			blockTokens = min(max(1, int(tokens/blocks+0.5)), prompt.BlockBytes)
			r.blockTokens = blockTokens
		}
	}
	return blockTokens
}
