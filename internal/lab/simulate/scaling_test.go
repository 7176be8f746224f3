package simulate_test

import (
	"slices"
	"testing"
	"time"

	"github.com/warmpath/warmpath/internal/dispatch"
	"github.com/warmpath/warmpath/internal/lab/enginemodel"
	"github.com/warmpath/warmpath/internal/lab/replay"
	"github.com/warmpath/warmpath/internal/lab/simulate"
)

// playScaled plays a steady rate for this many minutes, and returns the share of requests within limits.
func playScaled(t *testing.T, name string, rate, minutes float64, fleet simulate.Fleet, scaler simulate.Scaler) (onTime float64, steps []simulate.ScalerStep) {
	t.Helper()
	workload, err := replay.Lookup(name)
	if err != nil {
		t.Fatal(err)
	}
	fleet.DefaultHold, fleet.Holding.SLO = true, dispatch.SLO{FirstToken: workload.Limits.FirstToken, PerToken: workload.Limits.PerToken}
	requests := int(rate * minutes * 60)
	steps, err = simulate.RunScaled(t.Context(), workload.Traffic(requests)(rate, replay.ReferenceWorkers, 1), fleet, scaler, func(r *replay.Result) {
		if requests--; workload.Limits.Met(r) {
			onTime += 1 / (rate * minutes * 60)
		}
	})
	if err != nil || requests != 0 {
		t.Fatalf("%d requests have no result: %v", requests, err)
	}
	return onTime, steps
}

// Each rate is about the most that four workers serve within limits. Six serve it
// with ease, and from there the figure must not let a scaler go below four.
func TestTheNeed(t *testing.T) {
	for name, test := range map[string]struct {
		workload string
		rate     float64
		fleet    simulate.Fleet
	}{
		"rag":          {"rag", 14, simulate.Fleet{Stream: true}},
		"not streamed": {"rag", 14, simulate.Fleet{}},
		"fast prefill": {"rag", 27, simulate.Fleet{Model: enginemodel.FastModel()}},
		"chat":         {"chat", 27, simulate.Fleet{Stream: true}},
		"reason":       {"reason", 2.3, simulate.Fleet{Stream: true}},
		"swe":          {"swe", 2.7, simulate.Fleet{Stream: true}},
	} {
		t.Run(name, func(t *testing.T) {
			test.fleet.Workers = 6
			onTime, steps := playScaled(t, test.workload, test.rate, 15, test.fleet, simulate.Scaler{Threshold: 1, Min: 6, Max: 6})
			var needed float64
			for _, step := range steps[40:56] {
				needed += step.Demand.Workers / 16
			}
			if t.Logf("%.2f workers", needed); onTime < 0.99 || needed < 3.7 || needed > 4.7 {
				t.Errorf("%.3f of requests are on time, and %.2f workers are needed; want 0.99 and about 4", onTime, needed)
			}
		})
	}
}

func TestAScalerPaysForWorkersThatStartAndLosesNoRequest(t *testing.T) {
	scaler := simulate.Scaler{Threshold: 1, Min: 1, Max: 8, ScaleDownWindow: time.Minute, Startup: 3 * time.Minute}
	_, steps := playScaled(t, "rag", 4, 8, simulate.Fleet{Workers: 1, Stream: true}, scaler)
	asked := slices.IndexFunc(steps, func(s simulate.ScalerStep) bool { return s.Paid > 1 })
	serving := slices.IndexFunc(steps, func(s simulate.ScalerStep) bool { return s.Serving > 1 })
	if asked < 0 || serving < 0 || steps[serving].At-steps[asked].At != scaler.Startup {
		t.Errorf("a second worker is paid from step %d, and serves from step %d", asked, serving)
	}

	onTime, steps := playScaled(t, "rag", 4, 8, simulate.Fleet{Workers: 8, Stream: true}, scaler)
	if last := steps[len(steps)-1]; steps[3].Paid != 8 || last.Paid != 2 || onTime < 0.95 {
		t.Errorf("from 8 workers, %d are paid within the window and %d at the end, with %.3f on time", steps[3].Paid, last.Paid, onTime)
	}
}
