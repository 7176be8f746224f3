package pool

import (
	"sync/atomic"

	"github.com/warmpath/warmpath/internal/dispatch/scheduler"
	"github.com/warmpath/warmpath/internal/engine"
	"github.com/warmpath/warmpath/internal/observe/record"
)

// A ReplyForm is a kind of reply. Whether a worker counts cached tokens differs from one to the next.
type ReplyForm struct {
	Route  string
	Stream bool
	// Detailed says that the request had return_cached_tokens_details.
	Detailed bool
}

// ReplyCounts counts a server's replies, for the checks that run in the background.
type ReplyCounts struct {
	// Compared replies were to prompts that the router had counted exactly.
	// Miscounted ones among them gave another count.
	Compared, Miscounted atomic.Uint64
	// Unreported replies did not tell their cached tokens.
	Unreported atomic.Uint64
}

// reporting is what is known of how a worker tells its cached tokens.
type reporting struct {
	// reportsCache says that any reply without a count had no hit.
	reportsCache bool
	// countedForms holds the forms for which a count has shown that to be so.
	countedForms map[ReplyForm]bool
	needsAsking  atomic.Bool
}

// NeedsAsking reports whether the worker tells a chat's or a completion's cached
// tokens only for return_cached_tokens_details. It takes no lock.
func (w *Worker) NeedsAsking() bool { return w.needsAsking.Load() }

func (w *Worker) setReporting(info *engine.Info) {
	if info.CacheReport != nil {
		w.reportsCache = *info.CacheReport
	}
	lacksFlag := info.CacheReport != nil && !*info.CacheReport
	if w.needsAsking.Store(lacksFlag && info.GivesCacheDetails); lacksFlag && !info.GivesCacheDetails {
		w.pool.warnOfCacheReport(w)
	}
}

// trustedUsage returns the reply's counts, as far as this worker's can be trusted.
func (w *Worker) trustedUsage(outcome *Outcome) record.Usage {
	reply := outcome.Reply
	if reply == nil {
		return record.Usage{}
	}
	usage := record.Usage{PromptTokens: reply.Usage.PromptTokens, OutputTokens: reply.Usage.OutputTokens, CacheBypassed: outcome.CacheBypassed}
	if usage.OutputTokens == 0 {
		usage.OutputTokens = reply.Outputs
	}
	if usage.PromptTokens == 0 {
		return usage
	}
	counts := &w.Server.Replies
	if usage.CachedTokens, usage.CacheReported = w.cachedTokens(outcome); !usage.CacheReported {
		counts.Unreported.Add(1)
	}
	if outcome.ExactTokens > 0 && !outcome.Batch && outcome.Result == scheduler.Served {
		counts.Compared.Add(1)
		if usage.PromptTokens != outcome.ExactTokens {
			counts.Miscounted.Add(1)
		}
	}
	return usage
}

// cachedTokens decides whether a missing or zero count means no hit.
func (w *Worker) cachedTokens(outcome *Outcome) (tokens int, known bool) {
	reply, form := outcome.Reply, outcome.Form
	if reply.Dialect == engine.Native {
		return reply.Usage.CachedTokens, reply.Usage.HasCached
	}
	w.reportsCache = w.reportsCache || reply.Usage.HasCached && w.info.CacheReport == nil
	tokens = reply.Usage.CachedTokens
	// The details cover only a batch's first prompt, and come at a stream's very end.
	form.Detailed = form.Detailed && !outcome.Batch && outcome.Result == scheduler.Served
	switch {
	case w.reportsCache && (reply.Dialect == engine.OpenAI || !w.info.OmitsSomeHits):
		return tokens, true
	case form.Detailed && reply.HasDetails:
		tokens = reply.DetailedTokens
	case tokens == 0:
		// /v1/responses does not depend on the flag.
		needsFlag := !w.reportsCache && !form.Detailed && reply.Dialect != engine.Responses
		if known = w.countedForms[form]; !known && needsFlag && outcome.Result == scheduler.Served {
			w.pool.warnOfCacheReport(w)
		}
		return 0, known
	}
	w.countedForms[form] = true
	return tokens, true
}

func (p *Pool) warnOfCacheReport(worker *Worker) {
	if !p.warnedOfCacheReport {
		p.warnedOfCacheReport = true
		p.options.Logger.Warn("a worker does not tell the cached tokens of some requests, which then neither count in the hit rate nor correct the index; "+
			"start every worker with --enable-cache-report", "worker", worker.URL)
	}
}
