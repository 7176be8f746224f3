package accuracy

import (
	"math"

	"github.com/warmpath/warmpath/bench/harness"
)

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

func (t target) metBy(value float64) bool {
	return map[string]bool{atLeast: value >= t.Bound, atMost: value <= t.Bound, under: value < t.Bound}[t.Relation]
}

type samples struct {
	cells  []cell // in order of their first sample
	values map[cell][]float64
}

func (s *samples) add(c cell, value float64) {
	if s.values == nil {
		s.values = map[cell][]float64{}
	}
	s.cells, s.values[c] = appendOnce(s.cells, c), append(s.values[c], value)
}

func (s *samples) figures() (figures []figure) {
	for _, c := range s.cells {
		n, mean, squares := float64(len(s.values[c])), harness.Mean(s.values[c]), 0.0
		for _, value := range s.values[c] {
			squares += (value - mean) * (value - mean)
		}
		figures = append(figures, figure{c, harness.Rounded(mean), harness.Rounded(math.Sqrt(squares / max(1, n-1) / n))})
	}
	return figures
}
