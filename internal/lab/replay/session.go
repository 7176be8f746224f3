package replay

import (
	"math/rand/v2"
	"time"

	"github.com/warmpath/warmpath/internal/lab/lexicon"

	"github.com/warmpath/warmpath/internal/observe/record"
)

// Session is one user's requests. It starts on schedule whatever the server is
// doing, but each later turn waits for the answer before it.
type Session struct {
	Workload string
	// Start is the time of the first turn, from the start of the run.
	Start time.Duration
	// Prefix opens every prompt of the session.
	Prefix []Segment
	Turns  []Turn
	// Standalone turns do not quote earlier turns and their answers.
	Standalone bool
	Class      record.Class
}

// Turn is one request.
type Turn struct {
	// Pause is the time since the end of the last answer; zero for the first turn.
	Pause        time.Duration
	Input        Segment
	OutputTokens int
	// Took is how long the answer took when it was recorded, if that is known. Playing ignores it.
	Took time.Duration
}

func (t *Turn) expected() time.Duration {
	return t.Pause + expectedFirstToken + time.Duration(t.OutputTokens)*expectedPerToken
}

// Lasts is how long the session takes on a lightly loaded server.
func (s *Session) Lasts() (total time.Duration) {
	for i := range s.Turns {
		total += s.Turns[i].expected()
	}
	return total
}

// Segment stands for a piece of text. Segments with one ID have the same words,
// as far as the shorter goes; others are unrelated.
type Segment struct {
	ID     uint64
	Tokens int
}

// AppendText appends the segment's words, each after a space. They need no
// escaping in JSON.
func (s Segment) AppendText(text []byte) []byte {
	random := rand.NewPCG(s.ID, s.ID)
	for range s.Tokens {
		text = append(text, ' ')
		text = append(text, lexicon.Words[byte(random.Uint64())]...)
	}
	return text
}

// CountRequests is the number of turns in all the sessions.
func CountRequests(sessions []Session) int {
	requests := 0
	for i := range sessions {
		requests += len(sessions[i].Turns)
	}
	return requests
}
