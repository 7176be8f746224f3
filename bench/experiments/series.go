package experiments

import (
	"fmt"
	"math"

	"github.com/warmpath/warmpath/bench/harness"
	"github.com/warmpath/warmpath/internal/experiment"
)

const (
	falseWinnerRate = 0.05
	leastFound      = 0.9
)

// A series is many tests of one control and candidate. Each ends in one of the four ways.
type series struct {
	Setup     setup  `json:"setup"`
	Control   string `json:"control"`
	Candidate string `json:"candidate"`
	Tests     int    `json:"tests"`
	// Groups is nil if the arms are policies.
	Groups *groups `json:"groups,omitempty"`
	// Overloaded says that the load is beyond the control for hours. Such a series shows the method's limit, and has no target.
	Overloaded bool `json:"swamped,omitempty"`

	ControlWon   int `json:"control_won"`
	CandidateWon int `json:"candidate_won"`
	NoWinner     int `json:"no_winner"`
	RolledBack   int `json:"rolled_back"`

	// The arms' mean shares within the limit, over the finished tests.
	ControlWithin   float64 `json:"control_within_limit"`
	CandidateWithin float64 `json:"candidate_within_limit"`

	Guardrails map[string]int `json:"guardrails,omitempty"`
	// ExcludesZero counts, by measure, the finished tests whose interval left out zero.
	ExcludesZero map[string]int `json:"intervals_excluding_zero"`
}

func (s *series) arms() (control, candidate string) {
	if s.Groups != nil {
		return s.Groups.describe(s.Setup.Workers)
	}
	return "`" + s.Control + "`", "`" + s.Candidate + "`"
}

func (s *series) name() string {
	control, candidate := s.arms()
	return fmt.Sprintf("%s: %s against %s (%v)", harness.Choose(s.Groups == nil, "policies", "groups"), control, candidate, s.Setup)
}

func (s *series) count(reports []experiment.Report) {
	s.Guardrails, s.ExcludesZero = map[string]int{}, map[string]int{}
	for i, report := range reports {
		switch {
		case report.Status == experiment.Stopped:
			s.RolledBack++
			s.Guardrails[report.Guardrail]++
			continue
		case report.WinnerArm == experiment.Control:
			s.ControlWon++
		case report.WinnerArm == experiment.Candidate:
			s.CandidateWon++
		default:
			s.NoWinner++
		}
		d := report.Differences
		if d.WithinLimit != nil {
			finished := float64(i + 1 - s.RolledBack)
			s.ControlWithin += (d.WithinLimit.Control - s.ControlWithin) / finished
			s.CandidateWithin += (d.WithinLimit.Candidate - s.CandidateWithin) / finished
		}
		for name, difference := range map[string]*experiment.Difference{
			"within_limit": d.WithinLimit, "p95_latency_secs": d.P95LatencySecs, "hit_rate": d.HitRate, "throughput": d.Throughput,
		} {
			if difference != nil && difference.Low != nil && (*difference.Low > 0 || *difference.High < 0) {
				s.ExcludesZero[name]++
			}
		}
	}
}

// mostByChance is the count that tests with the stated rate exceed less than one time in twenty.
func mostByChance(tests int) int {
	chance := math.Pow(1-falseWinnerRate, float64(tests))
	count := 0
	for atMost := chance; atMost < 0.95 && count < tests; count++ {
		chance *= float64(tests-count) / float64(count+1) * falseWinnerRate / (1 - falseWinnerRate)
		atMost += chance
	}
	return count
}

func (s *suite) Print(page *harness.Page) {
	page.Table("Simulated day", "Control", "Candidate", harness.Right("Tests"), harness.Right("Control won"), harness.Right("Candidate won"),
		harness.Right("No winner"), harness.Right("Rolled back"), harness.Right("Within the limit"))
	for _, s := range s.Series {
		within := harness.Choose(s.RolledBack == s.Tests, "", fmt.Sprintf("%.1f%%, %.1f%%", 100*s.ControlWithin, 100*s.CandidateWithin))
		control, candidate := s.arms()
		page.Row(s.Setup, control, candidate, s.Tests, s.ControlWon, s.CandidateWon, s.NoWinner, s.RolledBack, within)
	}
	page.Linef("")
	for _, s := range s.Series {
		target := func(met bool, format string, args ...any) {
			page.Missed = page.Missed || !met
			page.Linef("- %s (%v): %s", harness.Choose(met, "Met", "MISSED"), s.Setup, fmt.Sprintf(format, args...))
		}
		control, candidate := s.arms()
		switch g := s.Groups; {
		case s.Overloaded:
			page.Linef("- No target (%v): with the fleet swamped, %s won %d of %d tests.", s.Setup, candidate, s.CandidateWon, s.Tests)
		case g != nil && g.Share > 0 && g.Slowness > 0:
			page.Linef("- No target (%v): a light load hides slowness, so %s was found in %d of %d tests.", s.Setup, candidate, s.ControlWon+s.RolledBack, s.Tests)
		case g == nil && s.Control == s.Candidate, g != nil && g.equal():
			named, most := s.ControlWon+s.CandidateWon, mostByChance(s.Tests)
			target(named <= most, "%s against %s named a winner in %d of %d tests; a rate of 5%% allows up to %d.", control, candidate, named, s.Tests, most)
		case s.Candidate == better, g != nil && g.Slowness > 0 && g.Slowness < 1:
			target(float64(s.CandidateWon) >= leastFound*float64(s.Tests), "as the candidate, %s won %d of %d tests; the target is 90%%.", candidate, s.CandidateWon, s.Tests)
		default:
			target(float64(s.ControlWon+s.RolledBack) >= leastFound*float64(s.Tests),
				"as the candidate, %s lost %d and was rolled back in %d of %d tests; the target is 90%% together.", candidate, s.ControlWon, s.RolledBack, s.Tests)
		}
	}
}
