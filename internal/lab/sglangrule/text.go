package sglangrule

import (
	"encoding/binary"
	"slices"
	"strings"

	"github.com/warmpath/warmpath/internal/lab/replay"
)

// Chat is the content of each message, as a replay would write it. The router joins them with
// spaces, and sees no roles, template or tools.
type Chat [][]replay.Segment

const (
	// spelledWords of a segment are kept letter by letter. Unrelated texts often share their first
	// few letters, and the router then follows whichever earlier text shares the most.
	spelledWords = 4
	// charsPerWord is the mean of a replay's words, with their space.
	charsPerWord = 5
)

// AppendText appends a text that is as long as the rule takes the segment to be. A replay's
// own words are so only on average, which can tip a match that is right at the threshold.
func AppendText(text []byte, segment replay.Segment) []byte {
	text = replay.Segment{ID: segment.ID, Tokens: min(segment.Tokens, spelledWords)}.AppendText(text)
	return append(text, strings.Repeat(".", charsPerWord*max(0, segment.Tokens-spelledWords))...)
}

// abridged is a chat's text, in which a short mark stands for the rest of each segment.
type abridged struct {
	bytes []byte
	// Up to each of markEnds, the text has that entry of hidden more characters than bytes.
	markEnds, hidden []int
}

func (a *abridged) set(chat Chat) {
	a.bytes, a.markEnds, a.hidden = a.bytes[:0], append(a.markEnds[:0], 0), append(a.hidden[:0], 0)
	for _, message := range chat {
		if len(a.bytes) > 0 && slices.ContainsFunc(message, func(s replay.Segment) bool { return s.Tokens > 0 }) {
			a.bytes = append(a.bytes, ' ')
		}
		for _, segment := range message {
			a.bytes = replay.Segment{ID: segment.ID, Tokens: min(segment.Tokens, spelledWords)}.AppendText(a.bytes)
			if rest, start := segment.Tokens-spelledWords, len(a.bytes); rest > 0 {
				a.bytes = binary.AppendUvarint(append(a.bytes, 0), uint64(rest))
				a.markEnds = append(a.markEnds, len(a.bytes))
				a.hidden = append(a.hidden, a.hidden[len(a.hidden)-1]+rest*charsPerWord-(len(a.bytes)-start))
			}
		}
	}
}

// charsTo is the length of the text that the first bytes stand for.
func (a *abridged) charsTo(bytes int) int {
	next, _ := slices.BinarySearch(a.markEnds, bytes+1)
	return bytes + a.hidden[next-1]
}
