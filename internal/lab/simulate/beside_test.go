package simulate_test

import (
	"slices"
	"testing"
	"time"

	"github.com/warmpath/warmpath/internal/lab/replay"
	"github.com/warmpath/warmpath/internal/lab/simulate"
	"github.com/warmpath/warmpath/internal/observe/record"
)

// Each scenario justifies a rule for bulk, as those of TestHolding do for the gates.
func TestPriority(t *testing.T) {
	const workers, duration = 3, 150 * time.Second
	longPrompts := replay.Workload{Opening: replay.LogNormal(30_000, 0.7, 70_000), Output: replay.Fixed(100)}
	longPauses := replay.Workload{
		Opening: replay.Fixed(8000), FollowUp: replay.Fixed(100), Output: replay.Fixed(10), Turns: replay.Fixed(12), PauseSeconds: replay.Uniform(25, 30),
	}
	tests := []struct {
		name     string
		workload replay.Workload
		rate     float64
		job      record.Class
		measure  measure
		ofJob    bool
		least    float64
	}{
		{"short_chats", named(t, "chat"), 4, record.ClassBulk, shareOnTime, false, 0.95},
		{"long_prompts", longPrompts, 0.25, record.ClassBulk, negativeWait(90), false, -6.5},
		{"long_pauses", longPauses, 0.5, record.ClassBulk, hitRate, false, 0.85},
		{"shared_documents", named(t, "unique"), 0.2, record.ClassBulk, hitRate, true, 0.78},
		{"a_job_with_no_class", named(t, "chat"), 4, record.ClassDefault, negativeWait(95), false, -1},
	}
	for _, test := range tests {
		t.Run(test.name, func(t *testing.T) {
			job := named(t, "batch").Traffic(6000)(1, workers, 2)
			for i := range job {
				job[i].Class = test.job
			}
			sessions := test.workload.Traffic(int(test.rate*duration.Seconds()))(test.rate, workers, 1)
			for i := range sessions {
				sessions[i].Class = record.ClassInteractive
			}
			fleet := simulate.Fleet{Workers: workers, Stream: true, DefaultHold: true, Seed: 1}
			results, jobResults, err := simulate.RunBeside(t.Context(), sessions, job, 768, fleet)
			if err != nil {
				t.Fatal(err)
			}
			if test.ofJob {
				results = jobResults
			}
			// A job with no class has its first requests on the workers before any other class is seen.
			results = slices.DeleteFunc(results, func(r replay.Result) bool { return r.Due < duration/4 })
			if got := test.measure(results, &test.workload, &fleet); got < test.least {
				t.Errorf("got %.3f, want at least %v", got, test.least)
			}
		})
	}
}
