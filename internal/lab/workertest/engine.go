package workertest

import (
	"strings"
	"time"

	"github.com/warmpath/warmpath/internal/lab/enginemodel"
	"github.com/warmpath/warmpath/internal/lab/worker"
)

// pageTokens is above 1, so that a router has to round its predictions.
const pageTokens = 16

// engine shows a Worker to the routes of package worker.
type engine struct{ *Worker }

func (e engine) Describe() worker.Description {
	options := e.options.Load()
	e.mu.Lock()
	defer e.mu.Unlock()
	return worker.Description{
		Model: options.Model, TokenizerPath: options.Tokenizer, WeightVersion: options.WeightVersion, Adapters: options.Adapters,
		Ranks: options.Ranks, PageTokens: pageTokens, PoolTokens: options.CapacityTokens, CacheReport: !options.NoCacheReport,
		RandomSeed: int32(e.starts), Started: time.Unix(int64(e.starts), 0), ServerInfo: options.Info, ModelInfo: options.ModelInfo,
	}
}

// Loads grows by a token at each reading of a rank that is busy, as if it were decoding.
func (e engine) Loads() []worker.Load {
	options := e.options.Load()
	e.mu.Lock()
	defer e.mu.Unlock()
	loads := make([]worker.Load, options.Ranks)
	for call := range e.open {
		if options.ReportsLoad && call.Rank < len(loads) {
			loads[call.Rank].Running++
			loads[call.Rank].UsedTokens += len(call.Body) + e.asked["/v1/loads"]
		}
	}
	return loads
}

func (e engine) Flush() bool {
	e.mu.Lock()
	defer e.mu.Unlock()
	if len(e.open) == 0 {
		clear(e.caches)
	}
	return len(e.open) == 0
}

func (e engine) Abort(prefix string, all bool) {
	e.mu.Lock()
	defer e.mu.Unlock()
	e.aborts = append(e.aborts, prefix)
	for call := range e.open {
		if all || prefix != "" && strings.HasPrefix(call.ID, prefix) {
			call.aborted.Send()
		}
	}
}

// prefill runs a prompt through a rank's engine model at once, and returns how many tokens were cached.
func (w *Worker) prefill(rank int, partition, text string) (cachedTokens int) {
	model := enginemodel.DefaultModel()
	model.PoolTokens = w.options.Load().CapacityTokens
	request := enginemodel.Request{Partition: partition, Prompt: tokensOf(text[:min(len(text), model.PoolTokens)])}
	w.mu.Lock()
	defer w.mu.Unlock()
	if w.caches[rank] == nil {
		w.caches[rank] = must(enginemodel.New(model))
	}
	cache := w.caches[rank]
	if cache.Submit(&request) != nil {
		return 0 // the prompt is empty
	}
	for next, busy := cache.Next(); busy; next, busy = cache.Next() {
		cache.Advance(next, nil)
	}
	return request.CachedTokens() / pageTokens * pageTokens
}
