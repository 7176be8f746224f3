package prompt

import (
	"bytes"
	"cmp"
	"fmt"
	"slices"
	"strings"

	"github.com/warmpath/warmpath/internal/prompt/chattemplate"
	"github.com/warmpath/warmpath/internal/prompt/pyjson"
	"github.com/warmpath/warmpath/internal/prompt/tokenizer"
)

// A pieceWriter fills w.ids for the formats that are made of ids, not of one text. There, a client's text never
// becomes a special token, whatever it spells. Text gathers in w.text until a token or a cut ends the piece.
type pieceWriter struct {
	w       *workspace
	e       *Encoder
	style   chattemplate.JSONStyle
	written int   // bytes of text in all pieces
	err     error // the first, after which nothing is written

	tokensPerMedium int // zero unless the text has media markers
}

func (w *workspace) newPieceWriter(e *Encoder, style chattemplate.JSONStyle) *pieceWriter {
	const framingIDs = 16 // what a format puts around an item, about
	p := &pieceWriter{w: w, e: e, style: style}
	w.text = w.text[:0]
	p.err = w.reserveIDs(min(w.weight.textBytes, w.limits.textBytes) + w.weight.items*framingIDs)
	return p
}

func (p *pieceWriter) fail(err error) { p.err = cmp.Or(p.err, err) }

// grow takes the memory for more text, and reports whether to write it.
func (p *pieceWriter) grow(bytes int) bool {
	if p.written += bytes; p.written > p.w.limits.textBytes {
		p.fail(errTooLong)
	}
	if p.err == nil {
		p.err = p.w.parser.Take(bytes * copiesOfRenderedText)
	}
	return p.err == nil
}

func (p *pieceWriter) text(texts ...string) {
	for _, text := range texts {
		if p.grow(len(text)) {
			p.w.text = append(p.w.text, text...)
		}
	}
}

func (p *pieceWriter) json(v pyjson.Value) { p.jsonIn(p.style, v) }

func (p *pieceWriter) jsonIn(style chattemplate.JSONStyle, v pyjson.Value) {
	if before := len(p.w.text); p.err == nil {
		p.w.text, p.err = style.Append(p.w.text, v, before+p.w.mostRenderedBytes())
		p.grow(len(p.w.text) - before)
	}
}

// cut ends a piece, so that no token reaches across.
func (p *pieceWriter) cut() {
	text := p.w.text
	p.w.text = text[:0]
	if p.err == nil && p.w.stop() { // each piece may be too short for the tokenizer to look at the clock
		p.err = tokenizer.ErrStopped
	}
	for p.err == nil && len(text) > 0 {
		before, hash, after, found := text, uint64(0), []byte(nil), false
		if p.tokensPerMedium > 0 && bytes.Contains(text, []byte(markerStart)) {
			if before, hash, after, found = cutMediaMarker(text); !found {
				before = text
			}
		}
		p.w.ids, p.err = p.e.tokenizer.EncodePlain(p.w.tokenizerLimits(), p.w.ids, before)
		if !found {
			return
		}
		p.fail(p.w.parser.Take(p.tokensPerMedium * bytesPerID))
		p.w.ids, text = appendMediaIDs(p.w.ids, hash, p.tokensPerMedium), after
	}
}

func (p *pieceWriter) token(name string) {
	p.cut()
	id, ok := p.e.tokenizer.TokenID(name)
	if !ok {
		p.fail(fmt.Errorf("the tokenizer has no token %s", name))
	}
	p.w.ids = append(p.w.ids, id)
}

// markup writes a text in which these tokens stand for themselves.
func (p *pieceWriter) markup(text string, tokens ...string) {
	written := 0
	for i := 0; i < len(text) && p.err == nil; i++ {
		if text[i] != '<' && text[i] != dsml[0] { // every token starts with one of these
			continue
		}
		if k := slices.IndexFunc(tokens, func(token string) bool { return strings.HasPrefix(text[i:], token) }); k >= 0 {
			p.text(text[written:i])
			p.token(tokens[k])
			written = i + len(tokens[k])
			i = written - 1
		}
	}
	p.text(text[written:])
}

func (p *pieceWriter) finish() error {
	p.cut()
	return p.err
}

// effortOf is the reasoning effort that a worker gives the library of such a format.
func (e *Encoder) effortOf(c *chat) pyjson.Value {
	return c.kwargs.Get("reasoning_effort").Or(c.effort).Or(e.defaultKwargs.Get("reasoning_effort"))
}
