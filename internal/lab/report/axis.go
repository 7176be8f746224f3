package report

import (
	"math"
	"slices"
)

// axis maps values to a share of its length, from 0 to 1.
type axis struct {
	place  func(float64) float64
	ticks  []float64
	format func(float64) string
}

// linearAxis runs from zero to a round number at or above high.
func linearAxis(high float64, format func(float64) string) axis {
	const maxSteps = 5
	if high < smallestPlotted {
		high = 1
	}
	decade := math.Pow(10, math.Floor(math.Log10(high/maxSteps)))
	step := 10 * decade
	for _, multiple := range []float64{5, 2.5, 2, 1} {
		if multiple*decade*maxSteps >= high*almostOne {
			step = multiple * decade
		}
	}
	a := axis{format: format}
	for i := range int(math.Ceil(high*almostOne/step)) + 1 {
		a.ticks = append(a.ticks, float64(i)*step)
	}
	end := a.ticks[len(a.ticks)-1]
	a.place = func(value float64) float64 { return value / end }
	return a
}

const (
	// almostOne keeps a rounding error from adding a tick.
	almostOne       = 1 - 1e-9
	smallestPlotted = 1e-4
)

// timeAxis is logarithmic: contenders under load differ by orders of magnitude.
func timeAxis(seconds []float64) axis {
	low, high := 0.1, 1.0
	if len(seconds) > 0 {
		low = max(slices.Min(seconds), smallestPlotted)
		high = max(slices.Max(seconds), 1.1*low)
	}
	multiples := []float64{1}
	switch span := high / low; {
	case span < 5:
		multiples = []float64{1, 1.5, 2, 3, 5, 7}
	case span < 100:
		multiples = []float64{1, 2, 5}
	case span < 1000:
		multiples = []float64{1, 3}
	}
	a := axis{format: duration}
	for power := math.Floor(math.Log10(low)); len(a.ticks) == 0 || a.ticks[len(a.ticks)-1] < high*almostOne; power++ {
		for _, multiple := range multiples {
			switch tick := multiple * math.Pow(10, power); {
			case tick*almostOne <= low:
				a.ticks = []float64{tick}
			case len(a.ticks) == 0 || a.ticks[len(a.ticks)-1] < high*almostOne:
				a.ticks = append(a.ticks, tick)
			}
		}
	}
	start, end := a.ticks[0], a.ticks[len(a.ticks)-1]
	a.place = func(value float64) float64 { return math.Log(max(value, start)/start) / math.Log(end/start) }
	return a
}

// percentileAxis gives each nine of the tail the same room.
func percentileAxis() axis {
	return axis{
		place:  func(percent float64) float64 { return -math.Log10(1-percent/100) / 3 },
		ticks:  []float64{0, 50, 80, 95, 99, 99.9},
		format: func(percent float64) string { return "p" + short(percent) },
	}
}

func shareAxis(high float64) axis {
	return linearAxis(high, func(share float64) string { return short(100*share) + "%" })
}

// rankAxis runs from the first worker to the last.
func rankAxis(workers int) axis {
	a := axis{ticks: []float64{1}, format: short}
	step := 1
	if workers > 8 {
		step = (workers + 3) / 4
	}
	for rank := max(step, 2); rank <= workers-step; rank += step {
		a.ticks = append(a.ticks, float64(rank))
	}
	a.ticks = distinct(append(a.ticks, float64(max(workers, 1))))
	a.place = func(rank float64) float64 { return (rank - 1) / float64(max(workers-1, 1)) }
	return a
}
