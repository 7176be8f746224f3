// Package chattemplate finds a model's Jinja chat template and renders it as
// transformers does, within a budget of work that is linear in its input.
//
// The Jinja library runs a rewritten copy of the template. The rewrite meters
// loops and macros, and swaps in Python's behaviour where the library's differs.
// A Template is safe for concurrent use.
package chattemplate

import (
	"fmt"
	"maps"
	"slices"
	"strings"
	"sync"

	"github.com/ardanlabs/jinja"

	"github.com/warmpath/warmpath/internal/prompt/pyjson"
)

// A Template is a compiled chat template.
type Template struct {
	compiled *jinja.Template
	// names are the variables that the rewritten template mentions.
	names map[string]bool
	// renderings are those not in use.
	renderings sync.Pool

	Source string
	// TakesParts says that the template gets a message's content as a list of
	// parts. SGLang calls this the "openai" format, and the other one "string".
	TakesParts bool
	// ReadsReasoning says that it looks at a message's reasoning_content.
	ReadsReasoning bool
	// InlineSystem says that it shows a system message in the middle of a chat.
	InlineSystem bool

	// These are vLLM's tests. LoopsOverParts stands for TakesParts, and AcceptsInlineSystem
	// for InlineSystem. NamesDeveloper says that the template knows that role.
	LoopsOverParts, AcceptsInlineSystem, NamesDeveloper bool
}

// Compile prepares a template's source for rendering.
func Compile(source string) (t *Template, err error) {
	defer recoverTo(&err)
	blocks, err := split(source)
	if err != nil {
		return nil, err
	}
	r := rewrite(blocks)
	compiled, err := jinja.Compile(r.out.String())
	if err != nil {
		return nil, err
	}
	t = &Template{
		compiled:       compiled,
		names:          r.names,
		Source:         source,
		TakesParts:     r.loopsOverContent,
		ReadsReasoning: r.keys["reasoning_content"],
		LoopsOverParts: loopsOverParts(blocks),
		NamesDeveloper: strings.Contains(source, `"developer"`) || strings.Contains(source, `'developer'`),
	}
	t.renderings.New = func() any { return newRendering(t.names) }
	for _, word := range []string{"image", "audio", "video", "vision"} {
		t.TakesParts = t.TakesParts || strings.Contains(source, word)
	}
	if !slices.ContainsFunc(blocks, isGenerationTag) {
		t.AcceptsInlineSystem, t.InlineSystem = t.tryInlineSystem()
	}
	return t, nil
}

// Mentions reports whether the template has a variable of the given name.
func (t *Template) Mentions(name string) bool { return t.names[name] }

// Render appends the template's output to dst. The variables are the members of
// an object; of two with one name, the later counts. On an error, dst comes back
// with its old length. Past the limits, the error is ErrTooMuchWork.
func (t *Template) Render(limits Limits, dst []byte, variables pyjson.Value) (out []byte, err error) {
	defer recoverTo(&err)
	out = dst // the result after a panic
	r := t.renderings.Get().(*rendering)
	defer t.renderings.Put(r)
	defer r.reset()
	r.out, r.start, r.meter = dst, len(dst), meter{limits: limits}
	isInput := func(v *pyjson.Value) bool { return t.names[v.Key] && !strings.HasPrefix(v.Key, helperPrefix) }
	members := variables.Members()
	for i := range members {
		if isInput(&members[i]) {
			r.meter.measure(&members[i])
		}
	}
	if err := r.meter.start(); err != nil {
		return dst, err
	}
	maps.Copy(r.scope, r.helpers)
	for i := range members {
		if isInput(&members[i]) {
			r.scope[members[i].Key] = r.copier.convert(&members[i])
		}
	}
	rest, err := t.compiled.RenderValues(r.scope)
	if err != nil {
		return dst, err
	}
	return append(r.out, rest...), nil
}

// tryInlineSystem renders a test chat as the engines do: without special tokens,
// and without the strftime_now and the generation tag that transformers adds.
func (t *Template) tryInlineSystem() (accepted, shown bool) {
	const probe = "warmpath inline system probe"
	message := func(role, content string) pyjson.Value {
		return pyjson.NewObject(pyjson.NewString(role).Named("role"), pyjson.NewString(content).Named("content"))
	}
	messages := pyjson.NewArray(message("system", "t"), message("user", "t"), message("system", probe), message("user", "t"))
	text, err := t.Render(Limits{}, nil, pyjson.Value{Kind: pyjson.Object, Items: []pyjson.Value{
		messages.Named("messages"),
		pyjson.NewBool(false).Named("add_generation_prompt"),
		{Key: "strftime_now", Kind: pyjson.Absent},
	}})
	return err == nil, err == nil && strings.Contains(string(text), probe)
}

func isGenerationTag(b block) bool { return b.keyword() == "generation" }

// recoverTo turns a panic into an error. The library panics on some operands
// of the wrong type, and a request chooses the operands.
func recoverTo(err *error) {
	if cause := recover(); cause != nil {
		*err = fmt.Errorf("the template failed: %v", cause)
	}
}
