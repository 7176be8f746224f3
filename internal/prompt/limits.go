package prompt

import (
	"context"
	"errors"
	"time"

	"github.com/warmpath/warmpath/internal/prompt/tokenizer"
)

const (
	// maxTokenizedBytes is what a Reader tokenizes of one request. A context of a
	// million tokens is 4 or 5 MB of text.
	maxTokenizedBytes = 8 << 20
	// A prompt that is sent as ids may have as many as that text would.
	textBytesPerID = 4
	// Tokenizing maxTokenizedBytes of prose takes a tenth of this time. One endless word would take
	// several times more, and keep other requests from their readers.
	maxTokenizingTime = 2 * time.Second

	// maxTextBytes is some 15 million tokens. It bounds Encode, which has no clock.
	maxTextBytes = 64 << 20
)

// The memory that tokenizing takes.
const (
	// An id lies in the workspace and in the Request, and has a share of the keys.
	bytesPerID = 10
	// A template's text lies in a buffer that may move, and in the values that it was made from.
	copiesOfRenderedText = 4
	bytesPerRenderedByte = copiesOfRenderedText + bytesPerID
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

// mostRenderedBytes leaves room to tokenize the text at one id a byte.
func (w *workspace) mostRenderedBytes() int {
	return max(1, min(w.limits.textBytes, w.room/bytesPerRenderedByte))
}

// reserveIDs empties w.ids and makes room in it, so that it need not grow by copying.
func (w *workspace) reserveIDs(count int) error {
	const specialTokens = 16
	if err := w.parser.Take(count * bytesPerID); err != nil {
		return err
	}
	w.ids = emptied(w.ids, count+specialTokens)
	return nil
}

// appendText tokenizes text onto w.ids, within the limits.
func (w *workspace) appendText(e *Encoder, text []byte, addSpecialTokens bool) (err error) {
	w.ids, err = e.tokenizer.EncodeWithin(w.tokenizerLimits(), w.ids, text, addSpecialTokens)
	return err
}

func (w *workspace) tokenizerLimits() tokenizer.Limits {
	// Only a normalizer that lengthens the text can give more ids than bytes.
	spare := w.room / 4
	return tokenizer.Limits{Stop: w.stop, IDs: cap(w.ids) + spare/(2*bytesPerID), WorkingBytes: max(1, w.room-spare)}
}
