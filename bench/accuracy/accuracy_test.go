package main

import (
	"errors"
	"math"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/warmpath/warmpath/internal/lab/replay"
	"github.com/warmpath/warmpath/internal/lab/simulate"
)

func TestCrossingResolvesLessThanItsBracket(t *testing.T) {
	for _, want := range []float64{0.7, 8, 8.04, 90} {
		got, err := crossing(8, func(rate float64) (float64, error) { return math.Pow(goalShare, math.Pow(rate/want, 8)), nil })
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

func TestStoredFiguresAreJudgedOnTheirTargets(t *testing.T) {
	var s samples
	s.add(cell{capacityTable, "rag", "Half", 3, target{atLeast, 0.98}}, 0.96)
	s.add(cell{capacityTable, "rag", "Half", 3, target{atLeast, 0.98}}, 0.98)
	s.add(cell{capacityTable, "rag", "Other", 0, target{}}, 7)
	s.add(cell{idleFlushTable, "500", "Newest", 0, target{atMost, 3}}, 3)
	s.add(cell{restartTable, "rag", "Run", 1, target{under, 2}}, 2)
	path := filepath.Join(t.TempDir(), "accuracy.json")
	if err := (&result{Version: resultVersion, Figures: s.figures()}).write(path); err != nil {
		t.Fatal(err)
	}
	stored, err := readResult(path)
	if err != nil {
		t.Fatal(err)
	}
	var text strings.Builder
	writeTables(&text, stored)
	for _, want := range []string{"| Half (at least 0.98) | Other |", "| rag | 0.970 ± 0.010 **missed** | 7 |", "| 500 | 3 met |", "| rag | 2.0 **missed** |"} {
		if !strings.Contains(text.String(), want) {
			t.Errorf("no %q in\n%s", want, &text)
		}
	}
}

func TestEverySectionFillsItsTable(t *testing.T) {
	o := options{seed: 1, seeds: 1}
	s, err := newSubject(t.Context(), "rag", o)
	if err != nil {
		t.Fatal(err)
	}
	s.traffic, s.fleet.Workers = replay.RAG().Traffic(120), 2
	if err := s.measure(t.Context(), sectionNames); err != nil {
		t.Fatal(err)
	}
	figures, err := measureIdleFlush(t.Context(), o)
	if err != nil {
		t.Fatal(err)
	}
	figures = append(figures, s.figures()...)
	for _, table := range tables {
		if !slices.ContainsFunc(figures, func(f figure) bool { return f.Table == table.name && f.Mean > 0 }) {
			t.Errorf("nothing was measured for %s", table.name)
		}
	}
}
