package prompt

import (
	"errors"
	"fmt"
	"io/fs"
	"maps"
	"path/filepath"
	"slices"
	"strings"

	"github.com/warmpath/warmpath/internal/prompt/chattemplate"
	"github.com/warmpath/warmpath/internal/prompt/pyjson"
	"github.com/warmpath/warmpath/internal/prompt/tokenizer"
	"github.com/warmpath/warmpath/internal/prompt/traits"
)

// Rendering is what decides, besides the tokenizer, how a worker turns a chat
// into text. The zero value is a current engine with no flags.
type Rendering struct {
	Traits traits.Rendering
	// ChatTemplate is the worker's --chat-template: a file's path, a built-in's name or "".
	ChatTemplate string
	// DefaultKwargs is its --default-chat-template-kwargs: a JSON object, or nil.
	DefaultKwargs []byte
	// ReasoningParser is its --reasoning-parser. It decides what becomes of
	// thinking on /v1/messages.
	ReasoningParser string
	// ToolCallParser is its --tool-call-parser. A few replace the chat template.
	ToolCallParser string
	// Architecture is the first that it reports. If empty, config.json tells.
	Architecture string
}

// An Encoder computes the token ids that a worker would.
type Encoder struct {
	tokenizer     *tokenizer.Tokenizer
	specialTokens []pyjson.Value
	bosToken      string
	defaultKwargs pyjson.Value
	dialect

	template    *chattemplate.Template // nil unless the format is jinja and there is no chatError
	takesParts  bool
	retokenizes bool // see traits.Rendering.Multimodal
	chatError   error
}

// A dialect is what reading a chat needs to know of the worker.
type dialect struct {
	traits          traits.Rendering
	inlineSystem    bool
	readsReasoning  bool
	harmony         bool
	format          format
	reasoningParser string
	thinkingSwitch  thinkingSwitch
	// effortWithoutThinking is vLLM's for a request on /v1/messages that disables thinking.
	effortWithoutThinking string
}

func (d dialect) isDeepSeek() bool { return d.format != jinja && d.format != mistral }

// NewEncoder takes a tokenizer and the folder that it came from. A chat
// template that is missing or unusable is not an error here: see ChatError.
func NewEncoder(tok *tokenizer.Tokenizer, dir string, r Rendering) (*Encoder, error) {
	e := &Encoder{tokenizer: tok, dialect: dialect{traits: r.Traits}}
	if len(r.DefaultKwargs) > 0 {
		var err error
		e.defaultKwargs, err = new(pyjson.Parser).Parse(string(r.DefaultKwargs))
		if err != nil || e.defaultKwargs.Kind != pyjson.Object && !e.defaultKwargs.IsNone() {
			return nil, errors.New(`the default chat template kwargs are not a JSON object; write them like {"enable_thinking": false}`)
		}
	}
	special := tok.SpecialTokens()
	e.retokenizes = r.Traits.Multimodal && len(tok.Encode(nil, nil, true)) > 0
	e.bosToken = special["bos_token"]
	for _, name := range slices.Sorted(maps.Keys(special)) {
		e.specialTokens = append(e.specialTokens, pyjson.NewString(special[name]).Named(name))
	}

	e.template, e.format, e.chatError = chooseFormat(dir, r, tok.Tekken())
	e.reasoningParser, e.readsReasoning = r.ReasoningParser, e.isDeepSeek()
	e.thinkingSwitch = findThinkingSwitch(r.ReasoningParser, "")
	if e.format == mistral && e.thinkingSwitch == mistralEffort {
		e.thinkingSwitch = tekkenEffort
	}
	if e.template != nil {
		e.thinkingSwitch = findThinkingSwitch(r.ReasoningParser, e.template.Source)
		e.inlineSystem, e.readsReasoning, e.takesParts = e.template.InlineSystem, e.template.ReadsReasoning, e.template.TakesParts
		_, e.harmony = tok.TokenID("<|constrain|>")
	}
	if e.template != nil && r.Traits.VLLM {
		e.inlineSystem, e.takesParts = e.template.AcceptsInlineSystem, e.template.LoopsOverParts
	}
	if r.Traits.VLLM && e.chatError == nil {
		e.effortWithoutThinking = e.findEffortWithoutThinking()
	}
	return e, nil
}

// loadTemplate reads the file of a --chat-template.
func loadTemplate(r Rendering) (*chattemplate.Template, error) {
	override, load := r.ChatTemplate, chattemplate.Load
	if r.Traits.VLLM {
		load = chattemplate.LoadVerbatim
	}
	template, err := load(override)
	if err == nil {
		return template, nil
	}
	if !errors.Is(err, fs.ErrNotExist) {
		return nil, fmt.Errorf("%w; correct the file, or name another with --chat-template", err)
	}
	if extension := strings.ToLower(filepath.Ext(override)); extension == ".jinja" || extension == ".json" || filepath.Base(override) != override {
		return nil, fmt.Errorf("chat template %s: %w; name a copy on this machine with --chat-template", override, fs.ErrNotExist)
	}
	return nil, fmt.Errorf("chat template %q is not a file, and built-in conversation templates are not supported; name a Jinja file with --chat-template", override)
}

// ChatError says why chats fall back to bytes. It is nil if they do not.
func (e *Encoder) ChatError() error { return e.chatError }

// chatDialect also works on a nil Encoder, for which it needs to be told the engine.
func (e *Encoder) chatDialect(forVLLM bool) dialect {
	if e != nil && e.chatError == nil {
		return e.dialect
	}
	// Keep every message where it is, so that a later turn extends an earlier one.
	return dialect{inlineSystem: true, traits: traits.Rendering{VLLM: forVLLM || e != nil && e.traits.VLLM}}
}

// Encode returns the ids of a body's first prompt, or why they cannot be
// computed. A medium is left as the placeholder that the template writes.
func (e *Encoder) Encode(route Route, body []byte) ([]uint32, error) {
	w := newWorkspace()
	defer w.release()
	if err := w.fields.scan(body); err != nil {
		return nil, err
	}
	in, err := w.input(route, e.chatDialect(false))
	if err != nil {
		return nil, err
	}
	if err := w.tokenize(e, in, withoutMedia); err != nil {
		return nil, err
	}
	return append([]uint32{}, w.ids...), nil
}

// mediaMode says whether ids that stand for media are mixed into a prompt's own.
type mediaMode bool

const (
	withMedia    mediaMode = true
	withoutMedia mediaMode = false
)

var errNoTokenizer = errors.New("no tokenizer")

// tokenize fills w.ids. The encoder may be nil.
func (w *workspace) tokenize(e *Encoder, in input, mode mediaMode) (err error) {
	hasMedia := mode == withMedia && in.media != 0
	switch {
	case in.ids != "":
		if err := w.reserveIDs(in.idCount + mediaTokens); err != nil {
			return err
		}
		if hasMedia {
			w.ids = appendMediaIDs(w.ids, in.media, mediaTokens)
		}
		w.ids, err = pyjson.AppendUint32s(w.ids, in.ids)
		return err
	case e == nil:
		return errNoTokenizer
	case in.inexact != nil:
		return in.inexact
	case in.chat != nil:
		return w.tokenizeChat(e, in.chat, mode)
	case len(in.text) > w.limits.textBytes:
		return errTooLong
	}
	if err := w.reserveIDs(len(in.text) + mediaTokens); err != nil {
		return err
	}
	if !hasMedia {
		return w.appendText(e, view(in.text), true)
	}
	position := mediaPosition(in.text)
	if err := w.appendText(e, view(in.text[:position]), true); err != nil {
		return err
	}
	w.ids = appendMediaIDs(w.ids, in.media, mediaTokens)
	return w.appendText(e, view(in.text[position:]), false)
}
