package calibrate

import (
	"math"
	"time"
)

const terms = 3

// Point is one measured time, beside the fitted model's.
type Point struct {
	// Requests ran together, with PromptTokens each.
	Requests, PromptTokens int
	Measured, Fitted       time.Duration

	// factors multiply the three costs that the time is made of.
	factors [terms]float64
}

// Error is the fitted time's, as a share of the measured one.
func (p Point) Error() float64 { return float64(p.Fitted-p.Measured) / float64(p.Measured) }

// Errors returns the mean and the largest size of the points' errors.
func Errors(points []Point) (mean, worst float64) {
	for _, p := range points {
		mean += math.Abs(p.Error()) / float64(len(points))
		worst = max(worst, math.Abs(p.Error()))
	}
	return mean, worst
}

// fit finds the costs, none negative, with the least sum of squared relative
// errors, and sets each point's Fitted. With three costs it can try every
// choice of those that are zero.
func fit(points []Point) (costs [terms]float64) {
	least := math.Inf(1)
	for used := 1; used < 1<<terms; used++ {
		candidate, ok := leastSquares(points, used)
		squares := 0.0
		for i := range points {
			squares += math.Pow(dot(candidate, points[i].factors)/float64(points[i].Measured)-1, 2)
		}
		if ok && squares < least {
			costs, least = candidate, squares
		}
	}
	for i := range points {
		points[i].Fitted = time.Duration(dot(costs, points[i].factors))
	}
	return costs
}

// leastSquares solves for the costs whose bits are set in used. It fails if one
// is negative, or if the points cannot tell them apart.
func leastSquares(points []Point, used int) (costs [terms]float64, ok bool) {
	var normal [terms][terms + 1]float64
	for _, p := range points {
		var row [terms + 1]float64
		for i := range terms {
			row[i] = float64(used>>i&1) * p.factors[i] / float64(p.Measured)
		}
		row[terms] = 1
		for i := range terms {
			for j := range row {
				normal[i][j] += row[i] * row[j]
			}
		}
	}
	// The matrix is symmetric and positive, so elimination needs no pivoting.
	original := normal
	for i := range terms {
		if used>>i&1 == 0 {
			normal[i][i] = 1
		}
		if !(normal[i][i] > 1e-9*original[i][i]) {
			return costs, false
		}
		for other := range terms {
			if factor := normal[other][i] / normal[i][i]; other != i {
				for j := range normal[other] {
					normal[other][j] -= factor * normal[i][j]
				}
			}
		}
	}
	for i := range costs {
		costs[i] = normal[i][terms] / normal[i][i]
	}
	return costs, min(costs[0], costs[1], costs[2]) >= 0
}

func dot(a, b [terms]float64) float64 { return a[0]*b[0] + a[1]*b[1] + a[2]*b[2] }
