package simulate

import (
	"testing"
	"time"

	"github.com/warmpath/warmpath/internal/experiment"
	"github.com/warmpath/warmpath/internal/lab/replay"
)

func TestAnExperimentFindsTheBetterPolicy(t *testing.T) {
	settings := experiment.DefaultSettings()
	settings.Control, settings.Candidate = "round_robin", "cache_aware"
	settings.PeriodSecs, settings.WashoutSecs, settings.Pairs, settings.TTFTSLOSecs = 90, 30, 8, 5
	sessions := replay.Agents().Traffic(2400)(1.5, 4, 1)
	test := Experiment{Settings: settings, Start: time.Minute, Seed: 1}
	report, err := RunExperiment(t.Context(), sessions, Fleet{Workers: 4, Stream: true, Seed: 1}, test)
	if err != nil {
		t.Fatal(err)
	}
	if report.Status != experiment.Finished || report.WinnerArm != experiment.Candidate || *report.Differences.HitRate.Low <= 0 {
		t.Errorf("%s: %s The hit rate's difference is %+v.", report.Status, report.Reason, report.Differences.HitRate)
	}
	test.Settings.Candidate = "dynamo"
	if _, err := RunExperiment(t.Context(), sessions, Fleet{}, test); err == nil {
		t.Error("an experiment took a policy that the router does not have")
	}
}

func TestAnExperimentRollsBackAGroupThatFails(t *testing.T) {
	settings := experiment.DefaultSettings()
	settings.Label, settings.Control, settings.Candidate = "version", "old", "new"
	settings.PeriodSecs, settings.WashoutSecs, settings.Pairs, settings.TTFTSLOSecs = 60, 10, 6, 5
	for fails, want := range map[float64]experiment.Status{0: experiment.Finished, 0.5: experiment.Stopped} {
		groups := [2]Group{{Fleet: Fleet{Workers: 3, Stream: true}}, {Fleet: Fleet{Workers: 1, Stream: true}, Fails: fails}}
		test := Experiment{Settings: settings, Start: time.Minute, Seed: 1}
		report, err := RunGroupExperiment(t.Context(), replay.Agents().Traffic(1000)(2, 4, 1), groups, test)
		if err != nil || report.Status != want || report.CandidateShare != 0.25 || report.Winner != nil {
			t.Errorf("with %v failing: got %v, %s at a share of %v: %s", fails, err, report.Status, report.CandidateShare, report.Reason)
		}
	}
}
