package diagnosis

import (
	"cmp"
	"fmt"
	"slices"
	"strings"

	"github.com/warmpath/warmpath/internal/observe/record"
)

// A Setup is what could still be changed on a model's workers, in their engine's terms.
// Advice names no flag of theirs but these, so the zero value gives advice that suits any engine.
type Setup struct {
	// MemoryFlag sizes the KV pool, and BatchFlag caps the requests that run at once.
	MemoryFlag, BatchFlag string
	// These are empty unless they are off, and would be of use.
	CompactFlag, HostTierFlag, EventsFlag string
	// CacheOn completes "start the workers ..." if their prefix cache is off.
	CacheOn string
	// CanPair says that they could serve as prefill/decode pairs, and do not.
	CanPair bool
}

// cacheAware is the policy to advise.
const cacheAware = "cache_aware"

// A step is a clause of advice. It is empty if its flag is.
func step(format, flag string) string {
	if flag == "" {
		return ""
	}
	return fmt.Sprintf(format, flag)
}

// oneOf makes a sentence of the steps that are not empty.
func oneOf(steps ...string) string {
	text := inWords(slices.DeleteFunc(steps, func(s string) bool { return s == "" }), "or")
	return strings.ToUpper(text[:1]) + text[1:] + "."
}

func (v *view) moreWorkers() string {
	if v.workersFail {
		return "bring back the workers that are in trouble"
	}
	return "add workers"
}

func (v *view) moreMemory() string {
	return cmp.Or(step("raise %s", v.setup.MemoryFlag), "give the workers' KV pools more memory")
}

func (v *view) moreCache() string {
	return oneOf(v.moreWorkers(), v.moreMemory(), step("try %s", v.setup.CompactFlag), step("try %s", v.setup.HostTierFlag))
}

func (v *view) pairs() string {
	if !v.setup.CanPair {
		return ""
	}
	return "give prefill workers of its own with --pd-disaggregation"
}

func (v *view) batchCap() string { return cmp.Or(v.setup.BatchFlag, "the cap on running requests") }

func (v *view) adviceFor(cause Cause) string {
	switch {
	case (cause == Evicted || cause == StaleIndex) && v.setup.CacheOn != "":
		return "The workers' prefix cache is off: start them " + v.setup.CacheOn + "."
	case cause == Evicted && v.size.workers > 1 && v.policy != "" && v.policy != cacheAware:
		return "Use --policy cache_aware, so that each prompt takes room on fewer workers. If that is not enough, give the pool more cache. " + v.moreCache()
	case cause == Evicted:
		return "Give the pool more cache. " + v.moreCache()
	case cause == StaleIndex:
		return "Look for flushes, restarts and traffic that bypasses the router." + step(" With %s on the workers, the router would see their caches.", v.setup.EventsFlag)
	case cause == RoutedAway:
		return v.detourAdvice()
	}
	return causeWords[cause].advice
}

// A detour is why a request did not go to the worker that held its prompt.
type detour uint8

const (
	unexplained detour = iota
	byPolicy
	byLoad
	byTie
	// byLoss makes the miss a LostWorker.
	byLoss
	detours
)

// detourOf also returns the worker that held the most, if the record has it.
func detourOf(r *record.Request) (_ detour, holder string) {
	var held record.Candidate
	for i := range r.Candidates {
		if c := &r.Candidates[i]; c.MatchedTokens > held.MatchedTokens || c.MatchedTokens == held.MatchedTokens && c.LeftOut == record.NotExcluded {
			held = *c
		}
	}
	if why, leftOut := exclusionDetours[held.LeftOut]; leftOut {
		return why, held.Worker
	}
	switch attempt := computing(r); {
	case attempt.Affinity == record.AffinityKept:
		return byTie, held.Worker
	case cmp.Or(attempt.Policy, r.Policy) != cacheAware:
		return byPolicy, held.Worker
	case held.Open > 0:
		return byLoad, held.Worker
	}
	return unexplained, held.Worker
}

var exclusionDetours = map[record.Exclusion]detour{
	record.ExcludedTried: byLoss, record.ExcludedDraining: byLoss, record.ExcludedCordoned: byLoss, record.ExcludedDown: byLoss, record.ExcludedPaused: byLoss,
	record.ExcludedBreaker: byLoss, record.ExcludedSilent: byLoss, record.ExcludedUnproven: byLoss, record.ExcludedSibling: byLoss, record.ExcludedRefusing: byLoss,
	record.ExcludedPinned: byTie, record.ExcludedGroup: byTie, record.ExcludedUnable: unexplained, record.ExcludedIsolation: unexplained, record.ExcludedBusy: byLoad,
}

func (v *view) detourAdvice() string {
	var tokens [detours]int64
	for who, lost := range v.whole.sources {
		if who.cause == RoutedAway {
			tokens[who.detour] += lost.tokens
		}
	}
	switch main := detour(slices.Index(tokens[:], slices.Max(tokens[:]))); {
	case main == byPolicy && v.policy != cacheAware:
		return "Use --policy cache_aware, which sends a prompt to the worker that has it."
	case main == byPolicy:
		return "Most of them were placed by an earlier policy. The present one follows the caches."
	case main == byTie:
		return "A routing key, a session or a split tied them to another worker. Give requests that share a prompt the same key."
	case main == byLoad:
		return "The workers that held them were busy, so computing them again was judged quicker. If latency is too high, " + v.moreWorkers() + "."
	}
	return "The cause is not clear; warmpath diagnose --request ID shows how one request was placed."
}
