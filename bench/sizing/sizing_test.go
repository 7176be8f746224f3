package sizing

import (
	"math"
	"strings"
	"testing"

	"github.com/warmpath/warmpath/bench/harness"
	"github.com/warmpath/warmpath/internal/lab/replay"
	"github.com/warmpath/warmpath/internal/lab/simulate"
)

func TestTenMinutesGiveTheWorkloadsOwnFleet(t *testing.T) {
	// As recorded, these minutes would ask for too few: they hold only part of most sessions.
	w := replay.Agents()
	w.Requests = 8000
	r, err := measure(t.Context(), w, simulate.Fleet{Workers: 4, Stream: true, Policy: "cache_threshold", Seed: harness.TuningSeed}.For(w), 6, takes)
	if err != nil {
		t.Fatal(err)
	}
	if busy := r.Answers[0]; busy.Refusal != "" || math.Abs(float64(busy.Workers-r.Workers)) > 1 {
		t.Errorf("the workload needs %d workers, and its recording gives %+v", r.Workers, busy)
	}
	if quiet := r.Answers[1]; quiet.Refusal == "" {
		t.Errorf("a few sessions gave %+v", quiet)
	}
}

func TestEveryWorkloadHasARate(t *testing.T) {
	for _, name := range replay.WorkloadNames() {
		if rates[name] == 0 {
			t.Errorf("%s has none", name)
		}
	}
}

func TestTheTargetIsMissedJustBeyondItsBounds(t *testing.T) {
	for a, missed := range map[answer]bool{{Workers: 86}: false, {Workers: 114}: false, {Workers: 84}: true, {Workers: 116}: true, {Refusal: "short"}: false} {
		page := &harness.Page{Writer: new(strings.Builder)}
		if (&suite{Results: []result{{Workers: 100, Answers: []answer{a, a}}}}).Print(page); page.Missed != missed {
			t.Errorf("%+v beside 100: missed is %t", a, page.Missed)
		}
	}
}
