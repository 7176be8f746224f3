package doctor

import (
	"cmp"
	"context"
	"fmt"
	"path"
	"strings"
	"sync"

	"github.com/warmpath/warmpath/internal/fleet/encoding"
	"github.com/warmpath/warmpath/internal/prompt"
	"github.com/warmpath/warmpath/internal/prompt/hub"
)

// A pool is the workers of one model. The router encodes all their prompts with
// the encoding that most of them have.
type pool struct {
	model   string
	workers []*worker
	// typical is the first worker with that encoding.
	typical *worker

	loading   sync.Once
	encoder   *prompt.Encoder
	loadError error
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
	votes := map[encoding.Encoding]int{}
	for _, w := range workers {
		if choice := w.encoding(); choice.Tokenizer != "" {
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

func (w *worker) encoding() encoding.Encoding {
	return encoding.Of(w.info, encoding.Options{Path: w.TokenizerPath, ChatTemplate: w.ChatTemplate})
}

func (w *worker) checkModel(context.Context) Result {
	switch {
	case w.pool.model == "":
		return failed("the worker names no model", "start the worker with "+w.advice.ServedName+", and let /model_info or /v1/models through to it")
	case w.pool != w.largest:
		return failed(fmt.Sprintf("serves %q, but %s serves %q", w.pool.model, w.largest.typical.client.URL, w.largest.model),
			fmt.Sprintf("start the worker with that model's %s and %s %q; or check each model's workers on their own", w.advice.Model, w.advice.ServedName, w.largest.model))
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
	case w.info.Engine != typical.info.Engine:
		return failed(fmt.Sprintf("differs from %s: %s against %s, which renders some chats otherwise, so its cache events go unused", typical.client.URL, w.release(), typical.release()),
			"run one engine for each model, or accept that this worker's cache is estimated")
	}
	ours, theirs := w.encoding(), typical.encoding()
	// That is not a matter of the release, and checkLimits names it.
	ours.Traits.Multimodal = theirs.Traits.Multimodal
	var differences, fixes []string
	for _, setting := range []struct {
		differs         bool
		difference, fix string
	}{
		{ours.Traits != theirs.Traits, w.release() + " against " + typical.info.Version, w.engine.Names().Engine + " release"},
		{path.Base(w.info.ChatTemplate) != path.Base(typical.info.ChatTemplate),
			fmt.Sprintf("chat template %q against %q", w.info.ChatTemplate, typical.info.ChatTemplate), "--chat-template"},
		// Their values may be part of a prompt.
		{ours.TemplateKwargs != theirs.TemplateKwargs, "other default template kwargs", "--default-chat-template-kwargs"},
		{ours.ReasoningParser != theirs.ReasoningParser,
			fmt.Sprintf("reasoning parser %q against %q", ours.ReasoningParser, theirs.ReasoningParser), "--reasoning-parser"},
		{ours.ToolCallParser != theirs.ToolCallParser,
			fmt.Sprintf("tool call parser %q against %q", w.info.ToolCallParser, typical.info.ToolCallParser), "--tool-call-parser"},
		// Older releases report none.
		{ours.Architecture != theirs.Architecture && ours.Architecture != "" && theirs.Architecture != "",
			fmt.Sprintf("architecture %q against %q", ours.Architecture, theirs.Architecture), w.advice.Model},
		{ours.Revision != theirs.Revision, fmt.Sprintf("revision %q against %q", cmp.Or(ours.Revision, hub.DefaultRevision), cmp.Or(theirs.Revision, hub.DefaultRevision)), "--revision"},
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
