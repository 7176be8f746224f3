package doctor

import (
	"cmp"
	"context"
	"encoding/json"
	"fmt"
	"path"
	"strings"
	"sync"

	"github.com/warmpath/warmpath/internal/prompt"
	"github.com/warmpath/warmpath/internal/tokenizer/hub"
)

// A pool is the workers of one model. The router encodes all their prompts in
// one way, that of most of them.
type pool struct {
	model   string
	workers []*worker
	// typical is the first of those that encode in that way.
	typical *worker

	loading   sync.Once
	encoder   *prompt.Encoder
	loadError error
}

// An encoding is everything that decides a worker's token ids, spelled so that equal settings are equal.
type encoding struct {
	tokenizer, revision               string
	version, template, templateKwargs string
	reasoningParser, toolCallParser   string
	architecture                      string
}

func formPools(workers []*worker) {
	var pools []*pool
	byModel := map[string]*pool{}
	for _, w := range workers {
		if w.info == nil {
			continue
		}
		model := w.model()
		if byModel[model] == nil {
			byModel[model] = &pool{model: model}
			pools = append(pools, byModel[model])
		}
		w.pool = byModel[model]
		w.pool.workers = append(w.pool.workers, w)
	}
	largest := new(pool)
	for _, p := range pools {
		p.typical = mostTypical(p.workers)
		if p.model != "" && len(p.workers) > len(largest.workers) {
			largest = p
		}
	}
	for _, w := range workers {
		w.largest = largest
	}
}

// mostTypical lets only the workers that name a tokenizer vote. A tie goes to the first.
func mostTypical(workers []*worker) *worker {
	votes := map[encoding]int{}
	for _, w := range workers {
		if choice := w.encoding(); choice.tokenizer != "" {
			votes[choice]++
		}
	}
	winner, most := workers[0], 0
	for _, w := range workers {
		if count := votes[w.encoding()]; count > most {
			winner, most = w, count
		}
	}
	return winner
}

func (w *worker) model() string {
	if len(w.info.Models) == 0 {
		return ""
	}
	return w.info.Models[0]
}

func (w *worker) encoding() encoding {
	version, _ := prompt.RenderingVersion(w.info.Version) // like the router, take an unknown one for the newest
	e := encoding{
		tokenizer: strings.TrimRight(w.info.TokenizerPath, "/"), revision: cmp.Or(w.info.Revision, hub.DefaultRevision),
		version: version, template: cmp.Or(w.options.ChatTemplate, w.info.ChatTemplate), templateKwargs: sortedKwargs(w.info.TemplateKwargs),
		reasoningParser: w.info.ReasoningParser, toolCallParser: prompt.RenderingParser(w.info.ToolCallParser), architecture: w.info.Architecture,
	}
	if w.options.TokenizerPath != "" {
		e.tokenizer, e.revision = w.options.TokenizerPath, hub.DefaultRevision
	}
	return e
}

// sortedKwargs spells a JSON object with its keys in order, and an empty one as "".
func sortedKwargs(text string) string {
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

func (w *worker) checkModel(context.Context) Result {
	switch {
	case w.pool.model == "":
		return failed("the worker names no model", "start the worker with --served-model-name, and let /model_info or /v1/models through to it")
	case w.pool != w.largest:
		return failed(fmt.Sprintf("serves %q, but %s serves %q", w.pool.model, w.largest.typical.client.URL, w.largest.model),
			fmt.Sprintf("start the worker with that model's --model-path and --served-model-name %q; or check each model's workers on their own", w.largest.model))
	}
	return passed("serves %q", w.pool.model)
}

// checkRendering compares settings. Folders may differ between machines, so
// whether the files in them are equal is left to checkTokenIDs.
func (w *worker) checkRendering(context.Context) Result {
	typical := w.pool.typical
	switch {
	case len(w.pool.workers) == 1:
		return skipped("no other worker of this model to compare with")
	case w.info.Withheld != nil || typical.info.Withheld != nil:
		return skipped("needs the /server_info of this worker and of %s", typical.client.URL)
	}
	ours, theirs := w.encoding(), typical.encoding()
	var differences, fixes []string
	for _, setting := range []struct {
		differs         bool
		difference, fix string
	}{
		{ours.version != theirs.version, fmt.Sprintf("SGLang %s against %s", w.info.Version, typical.info.Version), "SGLang release"},
		{path.Base(w.info.ChatTemplate) != path.Base(typical.info.ChatTemplate),
			fmt.Sprintf("chat template %q against %q", w.info.ChatTemplate, typical.info.ChatTemplate), "--chat-template"},
		// Their values may be part of a prompt.
		{ours.templateKwargs != theirs.templateKwargs, "other default template kwargs", "--default-chat-template-kwargs"},
		{ours.reasoningParser != theirs.reasoningParser,
			fmt.Sprintf("reasoning parser %q against %q", ours.reasoningParser, theirs.reasoningParser), "--reasoning-parser"},
		{ours.toolCallParser != theirs.toolCallParser,
			fmt.Sprintf("tool call parser %q against %q", w.info.ToolCallParser, typical.info.ToolCallParser), "--tool-call-parser"},
		// Older releases report none.
		{ours.architecture != theirs.architecture && ours.architecture != "" && theirs.architecture != "",
			fmt.Sprintf("architecture %q against %q", ours.architecture, theirs.architecture), "--model-path"},
		{ours.revision != theirs.revision, fmt.Sprintf("revision %q against %q", ours.revision, theirs.revision), "--revision"},
	} {
		if setting.differs {
			differences, fixes = append(differences, setting.difference), append(fixes, setting.fix)
		}
	}
	if len(differences) > 0 {
		return failed(fmt.Sprintf("differs from %s: %s", typical.client.URL, strings.Join(differences, "; ")),
			"start both workers with the same "+strings.Join(fixes, " and "))
	}
	return passed("has the settings that the router will render chats with")
}
