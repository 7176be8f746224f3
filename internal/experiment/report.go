package experiment

import (
	"fmt"
	"time"

	"github.com/cespare/xxhash/v2"

	"github.com/warmpath/warmpath/internal/observe/histogram"
)

// Below overloadedShare within the limit in both arms, the fleet probably has a backlog.
const overloadedShare = 0.5

// A snapshot is a copy of a run, with all routers' counts summed. Its report needs no lock.
type snapshot struct {
	header
	now    time.Time
	status Status
	// begun has the tallies of the periods that have begun, and pairsOver counts the pairs that ran to their end.
	begun, cohorts []tally
	pairsOver      int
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
		s.begun, s.pairsOver = make([]tally, (period+1)*2/r.periodsPerPair()), period/r.periodsPerPair()
	} else if until.After(r.Start) {
		s.begun, s.pairsOver = make([]tally, 2*r.Settings.Pairs), r.Settings.Pairs
	}
	s.cohorts = make([]tally, r.slots()-2*r.Settings.Pairs)
	for _, counts := range r.byRouter {
		for slot, t := range counts.Periods {
			if cohort := slot - 2*r.Settings.Pairs; cohort >= 0 {
				s.cohorts[cohort].merge(t)
			} else if slot < len(s.begun) {
				s.begun[slot].merge(t)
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
	report.Periods = s.describe(s.begun, report.LatencyOf)
	pairs := s.pair(s.begun, s.pairsOver, report.LatencyOf)
	seed := xxhash.Sum64String(s.ID)
	report.PairsMeasured, report.Requests, report.Differences = len(pairs.within), pairs.requests, pairs.differences(seed)
	switch {
	case s.status == Stopped:
		report.EndsAt, report.Reason, report.Guardrail = s.Stop.At, s.Stop.Reason, s.Stop.Guardrail
		if s.Stop.ByControl {
			report.GuardrailArm = Control
		} else if report.Guardrail != "" {
			report.GuardrailArm = Candidate
		}
	case s.status == Running:
		report.Current, report.Reason = s.current(), "No winner is named before the last pair, and the figures so far are provisional."
	case s.incomplete:
		report.Reason = "Some counts are still on their way from another router; ask again in a few seconds."
	case report.PairsMeasured < minPairs:
		report.Reason = fmt.Sprintf("A winner needs %d pairs with requests in both arms, and there were %d.", minPairs, report.PairsMeasured)
	default:
		s.decide(&report, pairs, seed)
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
	current := &Current{Phase: "washout", Pair: period/s.periodsPerPair() + 1, PeriodEnd: s.startOf(period + 1)}
	if !s.Settings.ComparesGroups() {
		current.Arm, current.Policy = s.armOf(period), s.Settings.nameOf(s.armOf(period))
	}
	if _, ok := s.measuredAt(s.now); ok {
		current.Phase = "measuring"
	}
	return current
}

func (s *snapshot) describe(tallies []tally, latencyOf string) []Period {
	periods, stream := make([]Period, len(tallies)), latencyOf == "first_token"
	for i := range tallies {
		t := &tallies[i]
		periods[i] = Period{
			Pair: i/2 + 1, Arm: s.armOf(i), Requests: t.Requests, Failed: t.Failed,
			WithinLimit: ratio(t.Within, t.Requests), HitRate: ratio(t.CachedTokens, t.PromptTokens),
		}
		if w := t.waitsOf(stream); w.count() > 0 {
			// A request that had no answer counts as the slowest of its pair.
			slowest := max(w.LongestSecs, tallies[min(i^1, len(tallies)-1)].waitsOf(stream).LongestSecs) * histogram.Growth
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

func (s *snapshot) warnings(report *Report) []string {
	warnings := []string{}
	warnf := func(format string, args ...any) { warnings = append(warnings, fmt.Sprintf(format, args...)) }
	switch washout := s.Settings.WashoutSecs; {
	case s.Settings.ComparesGroups():
		// Each keeps its own caches throughout.
		warnings = append(warnings, s.fairnessWarnings(report)...)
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
		warnf("%d of %d pairs are left out, because an arm had no requests.", empty, s.pairsOver)
	}
	if share := report.Differences.WithinLimit; share != nil && max(share.Control, share.Candidate) < overloadedShare {
		warnf("In both arms most requests were outside the limit. If the fleet is overloaded, each period inherits a backlog, " +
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
