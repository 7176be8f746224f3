package doctor

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"strconv"
	"strings"

	"github.com/warmpath/warmpath/internal/engine"
)

// A limit is a setting under which a worker refuses requests that another may take.
type limit struct {
	// key is its name in /model_info or /server_info.
	key string
	// ability is empty for a number of tokens, and else says what the setting allows.
	ability string
	flags   string
}

// promptLimit stands in for the settings of a worker that reports none. Its engine names the flag.
const promptLimit = "the limit on a prompt"

var limits = []limit{
	// SGLang derives it from the context length or the KV pool, whichever is less.
	{key: "max_req_input_len", flags: "--context-length and size of KV pool (--max-total-tokens, --mem-fraction-static)"},
	{key: "context_length", flags: "--context-length"},
	{key: promptLimit},
	{key: "has_image_understanding", ability: "images", flags: "--model-path and multimodal flags"},
	{key: "has_audio_understanding", ability: "audio", flags: "--model-path and multimodal flags"},
	{key: "enable_response_store", ability: "stored responses", flags: "--enable-response-store"},
	{key: "enable_lora", ability: "LoRA adapters", flags: "--enable-lora"},
}

// limitsOf has the limits that a worker reports, by key. An ability is 0 or 1.
func limitsOf(info *engine.Info) map[string]int {
	values := map[string]int{}
	if info.ServerInfo == "" && info.PromptLimit > 0 {
		values[promptLimit] = info.PromptLimit
	}
	info.Settings(func(name, value string) {
		at := slices.IndexFunc(limits, func(l limit) bool { return l.key == name })
		switch {
		case at < 0:
		case limits[at].ability == "":
			// A null length is the model's own, which is not reported.
			if tokens, _ := strconv.Atoi(value); tokens > 0 {
				values[name] = tokens
			}
		case value == "true":
			values[name] = 1
		default:
			values[name] = 0
		}
	})
	return values
}

// checkLimits fails a worker with lower limits than a peer, even if most workers are like it,
// since it refuses requests. Roles are sized separately, so only workers of one role are compared.
func (w *worker) checkLimits(context.Context) Result {
	if w.info.Withheld != nil {
		return skipped("needs the worker's /server_info")
	}
	var alike, unlike []*worker
	for _, other := range w.pool.workers {
		switch {
		case other.info.Withheld != nil || other.info.PairRole != w.info.PairRole:
		case other.info.Embeds == w.info.Embeds:
			alike = append(alike, other)
		default:
			unlike = append(unlike, other)
		}
	}
	switch {
	case len(alike)+len(unlike) == 1:
		return skipped("no other worker of this model and role to compare with")
	case w.pool.outvotes(unlike, alike):
		return failed(fmt.Sprintf("serves %s, but %s serves %s", w.task(), unlike[0].client.URL, unlike[0].task()),
			"start both workers with "+w.advice.Embedding+" or both without it; or serve this one under another name")
	}
	return w.compareLimits(alike)
}

// outvotes gives a tie to the side with the worker that is listed first.
func (p *pool) outvotes(these, those []*worker) bool {
	if len(these) != len(those) {
		return len(these) > len(those)
	}
	return slices.Index(p.workers, these[0]) < slices.Index(p.workers, those[0])
}

func (w *worker) task() string {
	if w.info.Embeds {
		return "embeddings"
	}
	return "generation"
}

func (w *worker) compareLimits(peers []*worker) Result {
	var shortfalls, fixes []string
	for _, l := range limits {
		own, reported := w.limits[l.key]
		best := slices.MaxFunc(peers, func(a, b *worker) int { return a.limits[l.key] - b.limits[l.key] })
		if !reported || own == best.limits[l.key] {
			continue
		}
		l.flags = cmp.Or(l.flags, w.advice.Length)
		shortfalls = append(shortfalls, l.shortfall(own, best))
		if !slices.ContainsFunc(fixes, func(fix string) bool { return strings.HasPrefix(fix, l.flags) }) {
			fixes = append(fixes, l.flags)
		}
	}
	if len(shortfalls) > 0 {
		return failed(strings.Join(shortfalls, "; "), "start the workers with the same "+strings.Join(fixes, "; the same "))
	}
	return passed("takes every request that its peers take")
}

func (l limit) shortfall(own int, best *worker) string {
	if l.ability != "" {
		return fmt.Sprintf("takes no %s, but %s does", l.ability, best.client.URL)
	}
	return fmt.Sprintf("%s is %d, but %d on %s", l.key, own, best.limits[l.key], best.client.URL)
}
