package main

import (
	"encoding/json"
	"fmt"
	"io"
	"math"
	"os"

	"github.com/warmpath/warmpath/internal/experiment"
)

const (
	resultVersion = 1

	falseWinnerRate = 0.05
	leastFound      = 0.9
)

type result struct {
	Version   int      `json:"version"`
	Simulated bool     `json:"simulated"`
	Series    []series `json:"series"`
}

// A series is many tests of one control and candidate. Each ends in one of the four ways.
type series struct {
	Setup     setup  `json:"setup"`
	Control   string `json:"control"`
	Candidate string `json:"candidate"`
	Tests     int    `json:"tests"`
	// Swamped says that the load is beyond the control for hours. Such a series shows the method's limit, and has no target.
	Swamped bool `json:"swamped,omitempty"`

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

func (s *series) add(report *experiment.Report) {
	s.Tests++
	switch {
	case report.Status == experiment.Stopped:
		s.RolledBack++
		s.Guardrails[report.Guardrail]++
		return
	case report.WinnerArm == experiment.Control:
		s.ControlWon++
	case report.WinnerArm == experiment.Candidate:
		s.CandidateWon++
	default:
		s.NoWinner++
	}
	d := report.Differences
	if d.WithinLimit != nil {
		finished := float64(s.Tests - s.RolledBack)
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

// write prints a Markdown table and the targets, and reports whether they are met.
func (r *result) write(w io.Writer) (met bool) {
	fmt.Fprint(w, "| Simulated day | Control | Candidate | Tests | Control won | Candidate won | No winner | Rolled back | Within the limit |\n",
		"|---|---|---|--:|--:|--:|--:|--:|--:|\n")
	for _, s := range r.Series {
		within := ""
		if s.RolledBack < s.Tests {
			within = fmt.Sprintf("%.1f%%, %.1f%%", 100*s.ControlWithin, 100*s.CandidateWithin)
		}
		fmt.Fprintf(w, "| %v | `%s` | `%s` | %d | %d | %d | %d | %d | %s |\n",
			s.Setup, s.Control, s.Candidate, s.Tests, s.ControlWon, s.CandidateWon, s.NoWinner, s.RolledBack, within)
	}
	fmt.Fprintln(w)
	met = true
	for _, s := range r.Series {
		target := func(holds bool, format string, args ...any) {
			met = met && holds
			fmt.Fprintf(w, "- %s (%v): %s\n", map[bool]string{true: "Met", false: "MISSED"}[holds], s.Setup, fmt.Sprintf(format, args...))
		}
		switch {
		case s.Swamped:
			fmt.Fprintf(w, "- No target (%v): with the fleet swamped, `%s` won %d of %d tests.\n", s.Setup, s.Candidate, s.CandidateWon, s.Tests)
		case s.Control == s.Candidate:
			named, most := s.ControlWon+s.CandidateWon, mostByChance(s.Tests)
			target(named <= most, "`%s` against itself named a winner in %d of %d tests; a rate of 5%% allows up to %d.", s.Control, named, s.Tests, most)
		case s.Candidate == better:
			target(float64(s.CandidateWon) >= leastFound*float64(s.Tests), "as the candidate, `%s` won %d of %d tests; the target is 90%%.", better, s.CandidateWon, s.Tests)
		default:
			target(float64(s.ControlWon+s.RolledBack) >= leastFound*float64(s.Tests),
				"as the candidate, `%s` lost %d and was rolled back in %d of %d tests; the target is 90%% together.", s.Candidate, s.ControlWon, s.RolledBack, s.Tests)
		}
	}
	return met
}

func (r *result) store(path string) error {
	text, err := json.MarshalIndent(r, "", " ")
	if err != nil {
		return err
	}
	return os.WriteFile(path, append(text, '\n'), 0o644)
}

func readResult(path string) (*result, error) {
	text, err := os.ReadFile(path)
	if err != nil {
		return nil, err
	}
	r := new(result)
	if err := json.Unmarshal(text, r); err != nil || r.Version != resultVersion {
		return nil, fmt.Errorf("%s is not a result of version %d; measure again", path, resultVersion)
	}
	return r, nil
}
