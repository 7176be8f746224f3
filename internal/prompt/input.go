package prompt

import (
	"errors"
	"fmt"
	"strings"

	"github.com/warmpath/warmpath/internal/prompt/pyjson"
)

// An input is a body's first prompt. It is token ids, a chat, or text.
type input struct {
	ids  string // a JSON array
	chat *chat
	text string
	// spelled is the JSON of a chat that is beyond the bounds.
	spelled []string
	// idCount is the length of a prompt of ids, even if text stands in for it.
	idCount int

	// inexact says why text is only a stand-in, not what the worker tokenizes.
	inexact error
	// media is the hash of the media that go with text or ids, or 0.
	media uint64

	batch        int
	partial      bool // the worker's prompt is longer: media, history or items follow
	approximate  bool // the worker may render the chat a little differently
	quotesAnswer bool
}

func (w *workspace) input(route Route, d dialect) (input, error) {
	if d.traits.VLLM {
		switch route {
		case Chat:
			return w.chatInput(fieldMessages, w.vllmChat, d)
		case Messages, CountTokens:
			return w.chatInput(fieldMessages, w.vllmMessages, d)
		case Responses:
			return w.chatInput(fieldInput, w.vllmResponses, d)
		default:
		}
	}
	switch route {
	case Generate:
		return w.generateInput()
	case Completions:
		return w.batchInput(fieldPrompt)
	case Embeddings, Classify:
		return w.batchInput(fieldInput)
	case Rerank:
		return w.rerankInput()
	case Score:
		return w.scoreInput()
	case Chat:
		if w.fields.has(fieldInputIDs) {
			return w.batchInput(fieldInputIDs)
		}
		return w.chatInput(fieldMessages, w.openAIChat, d)
	case Messages, CountTokens:
		return w.chatInput(fieldMessages, w.anthropicChat, d)
	case Responses:
		return w.chatInput(fieldInput, w.responsesChat, d)
	}
	return input{}, errors.New("unknown route")
}

// batchInput reads a field that holds text, token ids, or a list of either.
func (w *workspace) batchInput(name field) (input, error) {
	json := w.fields.raw(name)
	first, length := json, 1
	if inside := strings.TrimLeft(strings.TrimPrefix(json, "["), " \t\r\n"); isArray(json) && (isString(inside) || isArray(inside) || isObject(inside)) {
		first, length = firstElement(json)
	}
	in, err := w.singleInput(name, first)
	in.batch = length
	return in, err
}

func (w *workspace) singleInput(name field, json string) (input, error) {
	switch {
	case isString(json):
		text, err := w.parser.Parse(json)
		if isBeyondBounds(err) {
			return input{text: leftOpen(json), inexact: err, partial: true}, nil
		} else if err != nil {
			return input{}, fmt.Errorf("%s: %w", name, err)
		}
		return input{text: text.Text}, nil
	case isArray(json):
		count := strings.Count(json, ",") + 1
		if count > w.limits.textBytes/textBytesPerID || count+mediaTokens > w.room/bytesPerID {
			return input{text: leftOpen(json), idCount: count, inexact: errTooLong, partial: true}, nil
		}
		return input{ids: json, idCount: count}, nil
	case isObject(json):
		return w.structuredInput(name, json), nil
	}
	return input{}, fmt.Errorf("%s: want text or token ids", name)
}

func isBeyondBounds(err error) bool {
	return errors.Is(err, pyjson.ErrTooComplex) || errors.Is(err, pyjson.ErrNoRoom) || errors.Is(err, errTooManyItems)
}

// leftOpen drops the closing quote or bracket, so that JSON too grows from turn to turn.
func leftOpen(json string) string { return json[:max(0, len(json)-1)] }

// structuredInput stands in for a prompt made of parts, whose layout only the
// model's processor knows.
func (w *workspace) structuredInput(name field, json string) input {
	in := input{text: json, partial: true, inexact: fmt.Errorf("%s: only text and token ids can be tokenized", name)}
	if parts, err := w.parser.Parse(json); err == nil {
		in.text, in.media = parts.Get("text").Str(), hashValue(parts)
	}
	return in
}

func (w *workspace) generateInput() (input, error) {
	name := fieldText
	if w.fields.has(fieldInputIDs) {
		name = fieldInputIDs
	}
	in, err := w.batchInput(name)
	for _, name := range []field{fieldImageData, fieldVideoData, fieldAudioData} {
		json := w.fields.raw(name)
		first, length := firstElement(json)
		if in.batch > 1 && length > 0 {
			json = first
		}
		if json != "" && json != "null" && json != "[]" {
			in.media = hashMore(in.media, json)
		}
	}
	in.quotesAnswer = w.fields.has(fieldSessionParams)
	in.partial = in.partial || in.media != 0 || in.quotesAnswer
	return in, err
}

// rerankInput is what the prompts of all documents share.
func (w *workspace) rerankInput() (input, error) {
	var in input
	if query := w.fields.raw(fieldQuery); isArray(query) {
		in = w.structuredInput(fieldQuery, query)
	} else {
		var err error
		in, err = w.singleInput(fieldQuery, query)
		if err != nil {
			return in, err
		}
	}
	// The worker judges a bad instruction, and one that does not fit is left out.
	if instruct, _ := w.tree(fieldInstruct); instruct.Str() != "" && w.parser.Take(len(instruct.Text)+len(in.text)) == nil {
		in.text = instruct.Text + "\n" + in.text
	}
	_, in.batch = firstElement(w.fields.raw(fieldDocuments))
	in.partial = true
	return in, nil
}

// scoreInput is the query, which the prompts of all items start with. If they
// end with it instead, or it is empty, they share nothing and the first item stands in.
func (w *workspace) scoreInput() (input, error) {
	name, json := fieldQuery, w.fields.raw(fieldQuery)
	item, items := firstElement(w.fields.raw(fieldItems))
	if items == 0 {
		item = w.fields.raw(fieldItems)
	}
	if isTrue(w.scalar(fieldItemFirst)) || json == "" || json == `""` || json == "[]" {
		name, json = fieldItems, item
	}
	in, err := w.singleInput(name, json)
	in.batch, in.partial = items, true
	return in, err
}

// chatInput reads a conversation, which lies mostly in the named field.
func (w *workspace) chatInput(name field, convert func(dialect) (*chat, error), d dialect) (input, error) {
	c, err := convert(d)
	if isBeyondBounds(err) {
		raw := w.fields.raw
		spelled := []string{raw(fieldTools), raw(fieldTemplateKwargs), raw(fieldSystem), raw(fieldInstructions), leftOpen(raw(name))}
		return input{spelled: spelled, inexact: err, partial: true}, nil
	}
	if err != nil {
		return input{}, err
	}
	if len(c.messages) == 0 {
		return input{}, fmt.Errorf("%s: want at least one message", name)
	}
	return input{
		chat:         c,
		partial:      c.continuesHistory || len(c.media()) > 0,
		approximate:  (c.converted || d.format != jinja && d.format != deepSeekV4) && c.traits.ConvertsOtherwise || d.format == deepSeekV4 && c.traits.WritesV4Otherwise,
		quotesAnswer: c.continuesHistory || c.quotesAnswer(),
	}, nil
}
