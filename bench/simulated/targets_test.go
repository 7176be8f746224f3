package simulated

import (
	"strings"
	"testing"

	"github.com/warmpath/warmpath/bench/harness"
	"github.com/warmpath/warmpath/internal/lab/replay"
)

func TestTargetsAreJudgedOnTheirOwnRows(t *testing.T) {
	row := func(workload, set string, workers int, streamed, whole, rival, tuned float64) goodputRow {
		return goodputRow{
			setup:    setup{workload, set, workers, harness.HeldOutSeed},
			Streamed: streamed, NotStreamed: whole, BestRival: rival, TunedThreshold: tuned, RoundRobin: 2, DefaultThreshold: 3,
		}
	}
	measured := result{Goodputs: []goodputRow{
		row("conv", mainSet, 8, 4, 4, 3.2, 1),
		row("conv", mainSet, 64, 10, 9.4, 10, 0),
		row("hot", mainSet, 8, 9.4, 10, 10, 9.4),
		row("docqa", extraSet, 8, 5, 5, 5, 50),
		row("coder", heldOutSet, 8, 1, 1, 2, 2),
	}}
	var tables strings.Builder
	(&suite{result: measured}).Print(&harness.Page{Writer: &tables})
	for _, want := range []string{
		"| 1.90 |  | 2.000 met |  |",
		"| 1.50 |  | 1.333 **missed** |  |",
		"| 1.10 |  | 1.250 met |  |",
		"| 1.07 |  | 2.000 met (2 workloads) | 0.500 **missed** (1 workloads) |",
		"| 0.95 |  | 0.940 **missed** (conv, 64 workers, not streamed) | 0.500 **missed** (coder, 8 workers) |",
		"| 0.93 |  | 0.940 met (hot, 8 workers) |  |",
	} {
		if !strings.Contains(tables.String(), want) {
			t.Errorf("no %q in\n%s", want, &tables)
		}
	}
}

func TestTheBestRivalIsAtLeastAsGoodAsAnyNamedOne(t *testing.T) {
	workload := replay.RAG()
	workload.Name, workload.Requests = harness.Conversation, 400
	row, _, err := newTrial(harness.Generated(workload), replay.ReferenceWorkers, harness.TuningSeed).goodputs(t.Context(), thresholdGrid()[:2], 0)
	if err != nil {
		t.Fatal(err)
	}
	if row.Streamed <= 0 || row.NotStreamed <= 0 || row.RoundRobin <= 0 || row.BestRival < max(row.TunedThreshold, row.RoundRobin) {
		t.Errorf("got %+v", row)
	}
}
