// Package experiments runs many A/B tests in the simulator under a daily load
// curve, and counts how they end. The figures do not depend on how fast the machine is.
package experiments

import (
	"context"
	"errors"
	"slices"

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

	only harness.Pattern
	day  setup
	// The numbers of tests in the series.
	same, different, realDay int
}

// New returns the suite with its default settings.
func New() harness.Suite {
	return &suite{Header: harness.Simulated, day: shortDay(), same: 400, different: 100, realDay: 40}
}

func (s *suite) Declare(fs *flags.Set) {
	s.only.Declare(fs, "only", "Measure the series whose name matches, such as ^groups or ^policies, and keep the other stored ones")
	fs.Int(&s.same, "same", "Tests of "+better+" against itself, and of equal groups").Range(0, maxTests)
	fs.Int(&s.different, "different", "Tests in each series with "+worse+"; one of different groups has half as many").Range(0, maxTests)
	fs.Int(&s.realDay, "real-day", "Tests in a series with the default settings, on a day of 24 hours").Range(0, maxTests)
	fs.Float(&s.day.TroughRate, "trough", "Requests a second at night").Positive()
	fs.Float(&s.day.PeakRate, "peak", "Requests a second at the day's peak").Max(100)
}

func (*suite) Selectors() []string { return []string{"only"} }

func (s *suite) Measure(ctx context.Context, file *harness.File) error {
	if s.day.PeakRate < s.day.TroughRate {
		return errors.New("--peak is below --trough")
	}
	realDay := s.day.onRealDay()
	all := append([]series{
		{Setup: s.day, Control: better, Candidate: better, Tests: s.same},
		{Setup: s.day, Control: worse, Candidate: worse, Tests: s.different},
		{Setup: s.day, Control: worse, Candidate: better, Tests: s.different},
		{Setup: s.day, Control: better, Candidate: worse, Tests: s.different},
		{Setup: s.day.halved(), Control: worse, Candidate: better, Tests: s.different},
		{Setup: realDay, Control: better, Candidate: better, Tests: s.realDay},
		{Setup: realDay.halved(), Control: worse, Candidate: better, Tests: s.realDay},
		// A backlog of hours is slow to simulate.
		{Setup: realDay, Control: worse, Candidate: better, Tests: s.realDay / 8, Overloaded: true},
	}, s.groupSeries()...)
	place := func(of series) int {
		return slices.IndexFunc(all, func(planned series) bool { return planned.Tests > 0 && planned.name() == of.name() })
	}
	s.Series = slices.DeleteFunc(s.Series, func(stored series) bool { return place(stored) < 0 })
	for i, planned := range all {
		if planned.Tests == 0 || !s.only.Matches(planned.name()) {
			continue
		}
		reports, err := harness.Simulations(ctx, planned.Tests, func(ctx context.Context, test int) (experiment.Report, error) {
			return planned.runTest(ctx, uint64(i*maxTests+test+1))
		})
		if err != nil {
			return err
		}
		planned.count(reports)
		s.Series = append(slices.DeleteFunc(s.Series, func(stored series) bool { return place(stored) == i }), planned)
		slices.SortFunc(s.Series, func(a, b series) int { return place(a) - place(b) })
		if err := file.Save(); err != nil {
			return err
		}
		harness.Logf("measured %s", planned.name())
	}
	return nil
}

// runTest takes the traffic, the time of day and the order of periods from the seed.
func (s *series) runTest(ctx context.Context, seed uint64) (experiment.Report, error) {
	fleet := simulate.Fleet{Workers: s.Setup.Workers, Policy: s.Control, Stream: true, DefaultHold: true, Seed: seed}
	test := simulate.Experiment{Settings: s.Setup.settings(s.Control, s.Candidate), Start: s.Setup.start(), Seed: seed}
	if s.Groups != nil {
		return s.Groups.run(ctx, &s.Setup, test)
	}
	return simulate.RunExperiment(ctx, s.Setup.sessions(seed, 2*s.Setup.Pairs), fleet, test)
}
