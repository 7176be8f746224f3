package main

import (
	"encoding/json"
	"fmt"
	"math"
	"os"
	"path/filepath"
)

const resultVersion = 1

type result struct {
	Version   int      `json:"version"`
	Simulated bool     `json:"simulated"`
	FirstSeed uint64   `json:"first_seed"`
	Seeds     int      `json:"seeds"`
	Figures   []figure `json:"figures"`
}

// A figure is the mean of a cell's samples, one for each seed.
type figure struct {
	cell
	Mean          float64 `json:"mean"`
	StandardError float64 `json:"standard_error,omitempty"`
}

type cell struct {
	Table    string `json:"table"`
	Row      string `json:"row"`
	Column   string `json:"column"`
	Decimals int    `json:"decimals"`
	Target   target `json:"target,omitzero"`
}

// The zero target marks a figure that is given for information.
type target struct {
	Relation string  `json:"relation"`
	Bound    float64 `json:"bound"`
}

const atLeast, atMost, under = "at least", "at most", "under"

func (f *figure) met() bool {
	switch f.Target.Relation {
	case atLeast:
		return f.Mean >= f.Target.Bound
	case atMost:
		return f.Mean <= f.Target.Bound
	default:
		return f.Mean < f.Target.Bound
	}
}

type samples struct {
	cells  []cell // in order of their first sample
	values map[cell][]float64
}

func (s *samples) add(c cell, value float64) {
	if s.values == nil {
		s.values = map[cell][]float64{}
	}
	if s.values[c] == nil {
		s.cells = append(s.cells, c)
	}
	s.values[c] = append(s.values[c], value)
}

func (s *samples) figures() (figures []figure) {
	rounded := func(x float64) float64 { return math.Round(x*1e4) / 1e4 }
	for _, c := range s.cells {
		n := float64(len(s.values[c]))
		var sum, squares float64
		for _, value := range s.values[c] {
			sum += value
		}
		for _, value := range s.values[c] {
			squares += (value - sum/n) * (value - sum/n)
		}
		figures = append(figures, figure{c, rounded(sum / n), rounded(math.Sqrt(squares / max(1, n-1) / n))})
	}
	return figures
}

func (r *result) write(path string) error {
	encoded, err := json.MarshalIndent(r, "", " ")
	if err != nil {
		return err
	}
	if err := os.MkdirAll(filepath.Dir(path), 0o755); err != nil {
		return err
	}
	return os.WriteFile(path, append(encoded, '\n'), 0o644)
}

func readResult(path string) (*result, error) {
	encoded, err := os.ReadFile(path)
	if err != nil {
		return nil, err
	}
	var r result
	if err := json.Unmarshal(encoded, &r); err != nil {
		return nil, fmt.Errorf("%s is not a stored result: %w", path, err)
	}
	if r.Version != resultVersion || len(r.Figures) == 0 {
		return nil, fmt.Errorf("%s is not a result of version %d from this command; measure again", path, resultVersion)
	}
	return &r, nil
}
