package experiment

import (
	"fmt"
	"math"
)

// Two groups of equal workers still differ if one has less load on each worker,
// or has more workers to even out its bursts and share its caching. Neither may decide the verdict.

const (
	// Loads on a worker that differ by less than this factor are equal.
	loadTolerance = 1.05
	// Sizes closer than this in unevenness are equal.
	sizeTolerance = 0.01
)

// sizes has the mean number of healthy workers that each group's requests found. Those of policies are zero.
type sizes [2]float64

func (s *snapshot) sizes() (mean sizes) {
	var requests [2]int64
	for i := range s.begun {
		arm := s.armOf(i).index()
		mean[arm], requests[arm] = mean[arm]+float64(s.begun[i].Workers), requests[arm]+s.begun[i].Requests
	}
	if mean[0] == 0 || mean[1] == 0 {
		return sizes{}
	}
	return sizes{mean[0] / float64(requests[0]), mean[1] / float64(requests[1])}
}

// unevenness is 0.21 for one worker beside three. Chance swings a group's load less with the root of its size.
func (s sizes) unevenness() float64 {
	if s == (sizes{}) {
		return 0
	}
	if gap := math.Abs(1/math.Sqrt(s[0])-1/math.Sqrt(s[1])) / 2; gap >= sizeTolerance {
		return gap
	}
	return 0
}

// margins are the differences, in the share and in log latency, that count for nothing between
// groups of these sizes. A small group often misses the rare slow requests that a large one always has.
func (s sizes) margins(share *Difference) [2]float64 {
	gap := s.unevenness()
	return [2]float64{gap * (0.04 + 1 - min(share.Control, share.Candidate)), math.Log1p(gap)}
}

// excuse says what, other than better workers, could have put a group ahead. It is empty if nothing could.
func (s *snapshot) excuse(ahead Arm, report *Report, pairs *paired, seed uint64) string {
	if lighter, _ := s.lighter(report); lighter == ahead {
		return "Its workers had less load"
	}
	size := s.sizes()
	if size.unevenness() == 0 || size[ahead.index()] < size[ahead.other().index()] {
		return ""
	}
	// In a busy fleet no margin covers what size does to the tail. It does less for the requests that met no queue.
	low, high, ok := interval(pairs.logQuickest.differences(), seed)
	if margin := math.Log1p(2 * size.unevenness()); ok && (ahead == Control && low > margin || ahead == Candidate && high < -margin) {
		return ""
	}
	return "It has more workers, and its quickest requests were not much quicker"
}

// lighter returns the group with less load on each worker, if any, and its load as a part of the other's.
// It goes by the shares, and by the traffic itself where that shows more than chance.
func (s *snapshot) lighter(report *Report) (arm Arm, part float64) {
	size := s.sizes()
	if size == (sizes{}) {
		return "", 1
	}
	ratio := s.Settings.CandidateShare / size[1] / ((1 - s.Settings.CandidateShare) / size[0])
	even := func() bool { return max(ratio, 1/ratio) < loadTolerance }
	if d := report.Differences.Throughput; even() && d != nil && d.Low != nil && (*d.Low > 0 || *d.High < 0) {
		ratio = d.Candidate / d.Control
	}
	switch {
	case even():
		return "", 1
	case ratio < 1:
		return Candidate, ratio
	}
	return Control, 1 / ratio
}

func (s *snapshot) fairnessWarnings(report *Report) (warnings []string) {
	size := s.sizes()
	if arm, part := s.lighter(report); arm != "" {
		warnings = append(warnings, fmt.Sprintf("Each of the %s's workers has %.0f%% of the load on one of the %s's. That alone makes it faster, "+
			"so it can lose but cannot win. A candidate_share of %.3g divides the sessions evenly.", arm, 100*part, arm.other(), size[1]/(size[0]+size[1])))
	}
	if gap := size.unevenness(); gap > 0 {
		warnings = append(warnings, fmt.Sprintf("The groups have %.3g and %.3g workers, and a larger group takes bursts better. "+
			"A latency less than %.0f%% lower counts for nothing, and the larger wins only if its quickest tenth of requests took %.0f%% less time too.",
			size[0], size[1], 100*(1-1/(1+gap)), 100*(1-1/(1+2*gap))))
	}
	return warnings
}
