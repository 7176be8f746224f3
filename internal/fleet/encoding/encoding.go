// Package encoding keeps the router's token ids equal to its workers'. For each model it
// loads the tokenizer and template that most of the workers name, and it finds the workers
// whose ids differ. All methods are safe for concurrent use.
package encoding

import (
	"cmp"
	"context"
	"encoding/json"
	"strings"

	"github.com/warmpath/warmpath/internal/engine"
	"github.com/warmpath/warmpath/internal/prompt"
	"github.com/warmpath/warmpath/internal/prompt/hub"
	"github.com/warmpath/warmpath/internal/prompt/traits"
)

// An Encoding is everything that decides a worker's token ids. Settings that
// mean the same are spelled the same, so that they do not split the vote.
type Encoding struct {
	Tokenizer, Revision             string
	Traits                          traits.Rendering
	Template, TemplateKwargs        string
	ReasoningParser, ToolCallParser string
	Architecture                    string
}

// Of returns a worker's, with the operator's overrides.
func Of(info *engine.Info, overrides Options) Encoding {
	e := Encoding{
		Tokenizer: strings.TrimRight(info.TokenizerPath, "/"), Revision: info.Revision,
		Traits: info.Traits, Template: cmp.Or(overrides.ChatTemplate, info.ChatTemplate), TemplateKwargs: sortKwargs(info.TemplateKwargs),
		ReasoningParser: info.ReasoningParser, ToolCallParser: prompt.RenderingParser(info.ToolCallParser), Architecture: info.Architecture,
	}
	if e.Revision == hub.DefaultRevision {
		e.Revision = ""
	}
	if overrides.Path != "" {
		e.Tokenizer, e.Revision = overrides.Path, ""
	}
	return e
}

// Load returns the encoder. It gives up when ctx ends, even on a file read that never returns.
func (e Encoding) Load(ctx context.Context) (*prompt.Encoder, error) { return new(Loader).load(ctx, e) }

func (e Encoding) rendering() prompt.Rendering {
	rendering := prompt.Rendering{
		Traits: e.Traits, ChatTemplate: e.Template, Architecture: e.Architecture,
		ReasoningParser: e.ReasoningParser, ToolCallParser: e.ToolCallParser,
	}
	if e.TemplateKwargs != "" {
		rendering.DefaultKwargs = []byte(e.TemplateKwargs)
	}
	return rendering
}

// sortKwargs spells a JSON object with its keys in order, and an empty one as "".
func sortKwargs(text string) string {
	var kwargs map[string]json.RawMessage
	if json.Unmarshal([]byte(text), &kwargs) != nil {
		return text
	}
	if len(kwargs) == 0 {
		return ""
	}
	sorted, _ := json.Marshal(kwargs) // it has just been parsed
	return string(sorted)
}
