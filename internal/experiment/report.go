package experiment

import (
	"fmt"
	"math"
	"time"

	"github.com/cespare/xxhash/v2"

	"github.com/warmpath/warmpath/internal/observe/histogram"
)

const (
	// maxShareLoss is how much of the share within the limit a winner on latency may give up.
	maxShareLoss = 0.01
	// Below overloadedShare within the limit in both arms, the fleet probably has a backlog.
	overloadedShare = 0.5
)

// A snapshot is a copy of a run, with all routers' counts summed. Its report needs no lock.
type snapshot struct {
	header
	now    time.Time
	status Status
	// begun has the periods that have begun, and pairsOver counts the pairs that ran to their end.
	begun     []tally
	pairsOver int
	// incomplete says that counts are on their way from another router.
	incomplete, tooManyRouters bool
}

func (r *run) snapshot(now time.Time) *snapshot {
	s := &snapshot{header: r.header, now: now, status: r.status(now), incomplete: len(r.outdated(now)) > 0, tooManyRouters: len(r.byRouter) >= maxRouters}
	until := now
	if r.Stop != nil {
		until = r.Stop.At
	}
	if period, ok := r.periodAt(until); ok {
		s.begun, s.pairsOver = make([]tally, period+1), period/2
	} else if until.After(r.Start) {
		s.begun, s.pairsOver = make([]tally, r.periods()), r.Settings.Pairs
	}
	for _, counts := range r.byRouter {
		for period, t := range counts.Periods {
			if period < len(s.begun) {
				s.begun[period].merge(t)
			}
		}
	}
	return s
}

func (s *snapshot) report() Report {
	report := Report{
		Version: APIVersion, ID: s.ID, Settings: s.Settings, Status: s.status, StartedAt: s.Start, EndsAt: s.end(),
		LatencyOf: "first_token", Promotion: s.Promotion,
	}
	var streamed, whole int64
	for i := range s.begun {
		streamed, whole = streamed+s.begun[i].FirstToken.count(), whole+s.begun[i].WholeReply.count()
	}
	if whole > streamed {
		report.LatencyOf = "whole_reply"
	}
	report.Periods = s.describePeriods(whole <= streamed)
	pairs := s.pair(report.Periods)
	seed := xxhash.Sum64String(s.ID)
	report.PairsMeasured, report.Requests, report.Differences = len(pairs.within), pairs.requests, pairs.differences(seed)
	switch {
	case s.status == Stopped:
		report.EndsAt, report.Reason, report.Guardrail = s.Stop.At, s.Stop.Reason, s.Stop.Guardrail
	case s.status == Running:
		report.Current, report.Reason = s.current(), "No winner is named before the last pair, and the figures so far are provisional."
	case s.incomplete:
		report.Reason = "Some counts are still on their way from another router; ask again in a few seconds."
	case report.PairsMeasured < minPairs:
		report.Reason = fmt.Sprintf("A winner needs %d pairs with requests in both periods, and there were %d.", minPairs, report.PairsMeasured)
	default:
		decide(&report, pairs, seed)
	}
	report.Warnings = s.warnings(&report)
	return report
}

func (s *snapshot) current() *Current {
	if s.now.Before(s.Start) {
		s.now = s.Start
	}
	period, ok := s.periodAt(s.now)
	if !ok {
		return &Current{Phase: "settling"}
	}
	arm := s.armOf(period)
	current := &Current{Phase: "washout", Pair: period/2 + 1, Arm: arm, Policy: s.Settings.policyOf(arm), PeriodEnd: s.startOf(period + 1)}
	if _, ok := s.measuredAt(s.now); ok {
		current.Phase = "measuring"
	}
	return current
}

func (s *snapshot) describePeriods(stream bool) []Period {
	periods := make([]Period, len(s.begun))
	for i := range s.begun {
		t := &s.begun[i]
		periods[i] = Period{
			Pair: i/2 + 1, Arm: s.armOf(i), Requests: t.Requests, Failed: t.Failed,
			WithinLimit: ratio(t.Within, t.Requests), HitRate: ratio(t.CachedTokens, t.PromptTokens),
		}
		if w := t.waitsOf(stream); w.count() > 0 {
			// A request that had no answer counts as the slowest of its pair.
			slowest := max(w.LongestSecs, s.begun[min(i^1, len(s.begun)-1)].waitsOf(stream).LongestSecs) * histogram.Growth
			periods[i].P95LatencySecs = new(w.p95(max(slowest, s.Settings.TTFTSLOSecs)))
		}
	}
	return periods
}

func ratio(part, whole int64) *float64 {
	if whole == 0 {
		return nil
	}
	return new(float64(part) / float64(whole))
}

// decide applies the decision rule: one test of the share within the limit and
// of p95 latency together. The share goes first.
func decide(report *Report, pairs *paired, seed uint64) {
	p := pValues(seed, pairs.within.differences(), pairs.logLatencyOrZero)
	share, latency := report.Differences.WithinLimit, report.Differences.P95LatencyChange
	report.PValue = new(min(p[0], p[1]))
	name := func(candidateWins bool, format string, args ...any) {
		report.WinnerArm = Control
		if candidateWins {
			report.WinnerArm = Candidate
		}
		report.Winner = new(report.policyOf(report.WinnerArm))
		report.Reason = fmt.Sprintf("The %s, %s, ", report.WinnerArm, *report.Winner) + fmt.Sprintf(format, args...)
	}
	switch {
	case p[0] <= alpha:
		name(share.Difference > 0, "kept %.1f%% of requests within the limit, against %.1f%% (p = %.2g).",
			100*max(share.Control, share.Candidate), 100*min(share.Control, share.Candidate), p[0])
	case p[1] > alpha:
		report.Reason = fmt.Sprintf("Chance could explain the differences (p = %.2g); more pairs would show a smaller effect.", *report.PValue)
	case share.Difference*math.Copysign(1, latency.Difference) > maxShareLoss:
		report.Reason = "The policy with the lower p95 latency kept fewer requests within the limit, so neither is better."
	default:
		name(latency.Difference < 0, "had a p95 latency %.1f%% lower (p = %.2g), and the shares within the limit were not told apart.",
			100*(1-min(latency.Control, latency.Candidate)/max(latency.Control, latency.Candidate)), p[1])
	}
}

func (s *snapshot) warnings(report *Report) []string {
	warnings := []string{}
	warnf := func(format string, args ...any) { warnings = append(warnings, fmt.Sprintf(format, args...)) }
	switch washout := s.Settings.WashoutSecs; {
	case s.ReuseSecs == nil:
		warnf("The traffic's cache reuse is not known, as there was too little of it or diagnosis is off, so the washout of %.6g s could not be checked.", washout)
	case washout < *s.ReuseSecs:
		warnf("The washout of %.6g s is shorter than the traffic's cache reuse: a tenth of reused tokens come back after %.4g s or more. "+
			"Each policy then inherits the other's caches, which hides differences; set washout_secs to at least that.", washout, *s.ReuseSecs)
	}
	if s.Settings.Pairs < minPairs {
		warnf("Fewer than %d pairs can give neither a winner nor intervals.", minPairs)
	}
	if empty := s.pairsOver - report.PairsMeasured; empty > 0 {
		warnf("%d of %d pairs are left out, because a period had no requests.", empty, s.pairsOver)
	}
	if share := report.Differences.WithinLimit; share != nil && max(share.Control, share.Candidate) < overloadedShare {
		warnf("Under both policies most requests were outside the limit. If the fleet is overloaded, each policy inherits the other's backlog, " +
			"which hides differences; add workers. Otherwise raise ttft_slo_secs.")
	}
	if report.PairsMeasured > 0 && report.Differences.HitRate == nil {
		warnf("The workers reported no cached tokens, so there is no hit rate; start them with --enable-cache-report.")
	}
	if s.tooManyRouters {
		warnf("Only the counts of %d routers are kept; a replica counts as a new one at each restart.", maxRouters)
	}
	return append(warnings, s.Cautions...)
}
