package prompt

import (
	"context"
	"errors"
	"time"
)

const (
	// maxTokenizedBytes is what a Reader tokenizes of one request. A context of a
	// million tokens is 4 or 5 MB of text.
	maxTokenizedBytes = 8 << 20
	// That much prose takes a tenth of this time. One endless word would take
	// several times more, and keep other requests from their readers.
	maxTokenizingTime = 2 * time.Second

	// maxTextBytes is some 15 million tokens. It bounds Encode, which has no clock.
	maxTextBytes = 64 << 20
)

var errTooLong = errors.New("the prompt is too long to tokenize")

// limits bound the rendering and tokenizing of one body.
type limits struct {
	textBytes int
	ctx       context.Context // nil if time is no object
	deadline  time.Time
}

func (l *limits) expired() bool {
	return l.ctx != nil && (l.ctx.Err() != nil || time.Now().After(l.deadline))
}

// appendText tokenizes text onto w.ids, within the limits.
func (w *workspace) appendText(e *Encoder, text []byte, addSpecialTokens bool) (err error) {
	w.ids, err = e.tokenizer.EncodeUntil(w.stop, w.ids, text, addSpecialTokens)
	return err
}
