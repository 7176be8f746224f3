package accuracy

import (
	"errors"
	"math"
	"slices"
	"strings"
	"testing"

	"github.com/warmpath/warmpath/bench/harness"
	"github.com/warmpath/warmpath/internal/lab/replay"
	"github.com/warmpath/warmpath/internal/lab/simulate"
)

func TestCrossingResolvesLessThanItsBracket(t *testing.T) {
	for _, want := range []float64{0.7, 8, 8.04, 90} {
		got, err := crossing(8, func(rate float64) (float64, error) { return math.Pow(simulate.GoalShare, math.Pow(rate/want, 8)), nil })
		if err != nil || math.Abs(got/want-1) > 0.002 {
			t.Errorf("got %v, %v; want %v", got, err, want)
		}
	}
	for share, want := range map[float64]error{0: simulate.ErrUnreachable, 1: simulate.ErrTooShort} {
		if _, err := crossing(8, func(float64) (float64, error) { return share, nil }); !errors.Is(err, want) {
			t.Errorf("with a share of %v: got %v, want %v", share, err, want)
		}
	}
}

func TestFiguresAreJudgedOnTheirTargets(t *testing.T) {
	var s samples
	s.add(cell{capacityTable, "rag", "Half", 3, target{atLeast, 0.98}}, 0.96)
	s.add(cell{capacityTable, "rag", "Half", 3, target{atLeast, 0.98}}, 0.98)
	s.add(cell{capacityTable, "rag", "Other", 0, target{}}, 7)
	s.add(cell{idleFlushTable, "500", "Newest", 0, target{atMost, 3}}, 3)
	s.add(cell{restartTable, "rag", "Run", 1, target{under, 2}}, 2)
	var text strings.Builder
	(&suite{Figures: s.figures()}).Print(&harness.Page{Writer: &text})
	for _, want := range []string{"| Half (at least 0.98) | Other |", "| rag | 0.970 ± 0.010 **missed** | 7 |", "| 500 | 3 met |", "| rag | 2.0 **missed** |"} {
		if !strings.Contains(text.String(), want) {
			t.Errorf("no %q in\n%s", want, &text)
		}
	}
}

func TestEverySectionFillsItsTable(t *testing.T) {
	s := &suite{FirstSeed: 1, Seeds: 1, sections: sectionNames, workers: 2}
	figures, err := s.measureWorkload(t.Context(), harness.Workload{Workload: replay.RAG(), Sessions: replay.RAG().Traffic(120)})
	if err != nil {
		t.Fatal(err)
	}
	idle, err := s.measureIdleFlush(t.Context())
	if err != nil {
		t.Fatal(err)
	}
	figures = append(figures, idle...)
	for _, table := range tables {
		if !slices.ContainsFunc(figures, func(f figure) bool { return f.Table == table.name && f.Mean > 0 }) {
			t.Errorf("nothing was measured for %s", table.name)
		}
	}
}
