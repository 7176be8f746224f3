package experiment

import (
	"fmt"
	"math"
)

// maxShareLoss is how much of the share within the limit a winner on latency may give up.
const maxShareLoss = 0.01

// decide applies the decision rule: one test of the share within the limit and
// of p95 latency together. The share goes first.
func (s *snapshot) decide(report *Report, pairs *paired, seed uint64) {
	share, latency := report.Differences.WithinLimit, report.Differences.P95LatencyChange
	pairings, sizes := []*paired{pairs}, s.sizes()
	if s.Settings.ComparesGroups() {
		// A session stays in its group, so a few long ones tilt every period the same way.
		// Cohorts share no session, but do share the queues. A winner must show in both.
		cohorts := s.pair(s.cohorts, len(s.cohorts)/2, report.LatencyOf)
		if len(cohorts.within) < minPairs {
			report.Reason = fmt.Sprintf("There were too few sessions to tell the groups from their users: a winner needs %d of the %d cohorts "+
				"to have requests in both groups, and %d had.", minPairs, cohortCount, len(cohorts.within))
			return
		}
		pairings = append(pairings, cohorts)
	}
	margins := sizes.margins(share)
	p := testAll(seed, pairings, margins)
	report.PValue = new(min(p[0], p[1]))

	var candidateWins bool
	var evidence string
	switch {
	case p[0] <= alpha:
		candidateWins, report.PValue = share.Difference > 0, &p[0]
		evidence = fmt.Sprintf("kept %s of requests within the limit, against %s (p = %.2g)",
			FormatShare(max(share.Control, share.Candidate)), FormatShare(min(share.Control, share.Candidate)), *report.PValue)
	case p[1] > alpha && margins != [2]float64{}:
		report.Reason = fmt.Sprintf("Chance and the groups' sizes, %.3g and %.3g workers, could explain the differences (p = %.2g); "+
			"groups of one size would show a smaller effect.", sizes[0], sizes[1], *report.PValue)
		return
	case p[1] > alpha:
		report.Reason = fmt.Sprintf("Chance could explain the differences (p = %.2g); more pairs would show a smaller effect.", *report.PValue)
		return
	case share.Difference*math.Copysign(1, latency.Difference) > maxShareLoss:
		report.Reason = fmt.Sprintf("The arm with the lower p95 latency (p = %.2g) kept fewer requests within the limit, so neither is better.", *report.PValue)
		return
	default:
		candidateWins = latency.Difference < 0
		evidence = fmt.Sprintf("had a p95 latency of %s, against %s (p = %.2g), and the shares within the limit were not told apart",
			FormatLatency(min(latency.Control, latency.Candidate)), FormatLatency(max(latency.Control, latency.Candidate)), *report.PValue)
	}
	ahead := Control
	if candidateWins {
		ahead = Candidate
	}
	report.Reason = fmt.Sprintf("The %s, %s, %s.", ahead, report.nameOf(ahead), evidence)
	if excuse := s.excuse(ahead, report, pairs, seed); excuse != "" {
		report.Reason += " " + excuse + ", so it is not named the winner."
		return
	}
	report.WinnerArm, report.Winner = ahead, new(report.nameOf(ahead))
}

// testAll gives each measure its worst p-value over the pairings, for a
// difference that goes the first pairing's way by more than the margin.
func testAll(seed uint64, pairings []*paired, margins [2]float64) (worst [2]float64) {
	var signs [2]float64
	for i, pairs := range pairings {
		measures := [][]float64{pairs.within.differences(), pairs.logLatencyOrZero}
		for m, differences := range measures {
			if i == 0 {
				signs[m] = math.Copysign(1, sum(differences))
			}
			beyond := make([]float64, len(differences))
			for pair, d := range differences {
				beyond[pair] = d - signs[m]*margins[m]
			}
			if signs[m]*sum(beyond) <= 0 {
				clear(beyond)
			}
			measures[m] = beyond
		}
		for m, p := range pValues(seed, measures...) {
			worst[m] = max(worst[m], p)
		}
	}
	return worst
}

func sum(values []float64) (total float64) {
	for _, value := range values {
		total += value
	}
	return total
}
