package dispatch

import (
	"github.com/warmpath/warmpath/internal/dispatch/scheduler"
	"github.com/warmpath/warmpath/internal/engine"
	"github.com/warmpath/warmpath/internal/observe/record"
)

// A ReplyForm is a kind of reply. Whether a worker counts cached tokens differs from one to the next.
type ReplyForm struct {
	Route  string
	Stream bool
	// Detailed says that the request asked for its cached tokens.
	Detailed bool
}

// ReplyCounts counts a server's replies, for the checks that run in the background.
type ReplyCounts struct {
	// Compared replies were to prompts that the router had counted exactly.
	// Miscounted ones among them gave another count.
	Compared, Miscounted uint64
	// Unreported replies did not tell their cached tokens.
	Unreported uint64
}

// reporting is what a server's replies have shown of how it tells its cached tokens.
type reporting struct {
	// reportsHits says that any reply without a count had no hit.
	reportsHits bool
	// countedForms holds the forms in which a hit has been told, so that one without a count is a miss.
	countedForms map[ReplyForm]bool
	replies      ReplyCounts
}

// Replies returns the server's counts so far.
func (d *Dispatcher) Replies(s *Server) ReplyCounts { return s.replies }

// trustedUsage returns the reply's counts, as far as this worker's can be trusted.
func (d *Dispatcher) trustedUsage(w *Worker, outcome *Outcome) record.Usage {
	reply, counts := outcome.Reply, &w.Server.replies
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
	usage.CachedTokens, usage.CacheReported = d.cachedTokens(w, outcome)
	if !usage.CacheReported {
		counts.Unreported++
	}
	if outcome.ExactTokens > 0 && !outcome.Batch && outcome.Result == scheduler.Served {
		counts.Compared++
		if usage.PromptTokens != outcome.ExactTokens {
			counts.Miscounted++
		}
	}
	return usage
}

// cachedTokens decides whether a missing or zero count means no hit.
func (d *Dispatcher) cachedTokens(w *Worker, outcome *Outcome) (tokens int, known bool) {
	s, reply, form := w.Server, outcome.Reply, outcome.Form
	if reply.Dialect == engine.Native {
		return reply.Usage.CachedTokens, reply.Usage.HasCached
	}
	if s.info.CacheReport != nil {
		s.reportsHits = *s.info.CacheReport
	} else if reply.Usage.HasCached && reply.Dialect != engine.Responses { // vLLM tells it there whatever its flags
		s.reportsHits = true
	}
	tokens = reply.Usage.CachedTokens
	// The details cover only a batch's first prompt, and come at a stream's very end.
	form.Detailed = form.Detailed && !outcome.Batch && outcome.Result == scheduler.Served
	switch {
	case s.reportsHits && (reply.Dialect == engine.OpenAI || !s.info.OmitsSomeHits):
		return tokens, true
	case form.Detailed && reply.HasDetails:
		tokens = reply.DetailedTokens
	case tokens == 0:
		known = s.countedForms[form]
		// /v1/responses does not depend on the worker's flags.
		if !known && !s.reportsHits && !form.Detailed && reply.Dialect != engine.Responses && outcome.Result == scheduler.Served {
			d.noteUnreportedHits(w)
		}
		return 0, known
	}
	if s.countedForms == nil {
		s.countedForms = make(map[ReplyForm]bool)
	}
	s.countedForms[form] = true
	return tokens, true
}

func (d *Dispatcher) noteUnreportedHits(w *Worker) {
	if !w.Model.toldOfUnreportedHits {
		w.Model.toldOfUnreportedHits = true
		d.notify(HitsUnreported{w.Server})
	}
}
