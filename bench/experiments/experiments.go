// Package experiments runs many A/B tests in the simulator under a daily load
// curve, and counts how they end. The figures do not depend on how fast the machine is.
package experiments

import (
	"context"
	"errors"

	"github.com/warmpath/warmpath/bench/harness"
	"github.com/warmpath/warmpath/internal/cli/flags"
	"github.com/warmpath/warmpath/internal/experiment"
	"github.com/warmpath/warmpath/internal/lab/simulate"
)

const (
	better = "cache_aware"
	worse  = "round_robin"

	maxTests = 10_000
)

type suite struct {
	harness.Header
	Series []series `json:"series"`

	day setup
	// The numbers of tests in the series.
	same, different, realDay int
}

// New returns the suite with its default settings.
func New() harness.Suite {
	return &suite{Header: harness.Simulated, day: shortDay(), same: 400, different: 100, realDay: 40}
}

func (s *suite) Declare(fs *flags.Set) {
	fs.Int(&s.same, "same", "Tests of "+better+" against itself").Range(0, maxTests)
	fs.Int(&s.different, "different", "Tests in each series with "+worse).Range(0, maxTests)
	fs.Int(&s.realDay, "real-day", "Tests in a series with the default settings, on a day of 24 hours").Range(0, maxTests)
	fs.Float(&s.day.TroughRate, "trough", "Requests a second at night").Positive()
	fs.Float(&s.day.PeakRate, "peak", "Requests a second at the day's peak").Max(100)
}

func (s *suite) Measure(ctx context.Context, _ *harness.File) error {
	if s.day.PeakRate < s.day.TroughRate {
		return errors.New("--peak is below --trough")
	}
	realDay := s.day.onRealDay()
	for i, planned := range []series{
		{Setup: s.day, Control: better, Candidate: better, Tests: s.same},
		{Setup: s.day, Control: worse, Candidate: worse, Tests: s.different},
		{Setup: s.day, Control: worse, Candidate: better, Tests: s.different},
		{Setup: s.day, Control: better, Candidate: worse, Tests: s.different},
		{Setup: s.day.halved(), Control: worse, Candidate: better, Tests: s.different},
		{Setup: realDay, Control: better, Candidate: better, Tests: s.realDay},
		{Setup: realDay.halved(), Control: worse, Candidate: better, Tests: s.realDay},
		// A backlog of hours is slow to simulate.
		{Setup: realDay, Control: worse, Candidate: better, Tests: s.realDay / 8, Overloaded: true},
	} {
		if planned.Tests == 0 {
			continue
		}
		reports, err := harness.Simulations(ctx, planned.Tests, func(ctx context.Context, test int) (experiment.Report, error) {
			return planned.runTest(ctx, uint64(i*maxTests+test+1))
		})
		if err != nil {
			return err
		}
		planned.count(reports)
		s.Series = append(s.Series, planned)
		harness.Logf("measured %s against %s (%v)", planned.Control, planned.Candidate, planned.Setup)
	}
	return nil
}

// runTest takes the traffic, the time of day and the order of periods from the seed.
func (s *series) runTest(ctx context.Context, seed uint64) (experiment.Report, error) {
	fleet := simulate.Fleet{Workers: s.Setup.Workers, Policy: s.Control, Stream: true, DefaultHold: true, Seed: seed}
	test := simulate.Experiment{Settings: s.Setup.settings(s.Control, s.Candidate), Start: s.Setup.start(), Seed: seed}
	return simulate.RunExperiment(ctx, s.Setup.sessions(seed), fleet, test)
}
