// Package replay generates LLM traffic, sends it to an OpenAI-compatible server
// and sums up the results.
//
// A Workload describes traffic, and Generate turns it into sessions. Those are
// plain data with no text in them, so one seed gives the same traffic to every
// policy and to every way of playing it.
package replay

import (
	"math"
	"math/rand/v2"
)

// Workload describes a kind of traffic. Sizes are in tokens.
type Workload struct {
	Name string
	// Summary is one line for a list of workloads.
	Summary string
	// Prefixes open every prompt of a session, in this order.
	Prefixes []Prefix
	// Opening is the first turn's own text, and FollowUp each later turn's.
	Opening, FollowUp Distribution
	Output            Distribution
	// Turns is a session's length. Zero means one turn.
	Turns Distribution
	// PauseSeconds is the time from the end of an answer to the next turn.
	PauseSeconds Distribution
	// Standalone turns repeat the prefixes but do not quote earlier turns.
	Standalone bool

	// Limits is what a request must meet to count towards goodput.
	Limits Limits
	// Requests is the length of a run on ReferenceWorkers.
	Requests int
	// PoolTokens, unless zero, is the pool that each worker is meant to have.
	PoolTokens int
	// MixedSpeeds means that every second worker is meant to run at half speed.
	MixedSpeeds bool
}

// Prefix is a set of texts, such as system prompts or documents, of which each
// session takes one.
type Prefix struct {
	// Count is the size of the set for a fleet of ReferenceWorkers. Zero means
	// a new text for every session.
	Count int
	// GrowsWithFleet scales Count with the number of workers.
	GrowsWithFleet bool
	// Zipf skews the choice: the nth text has weight 1/n^Zipf. Zero is uniform.
	Zipf   float64
	Tokens Distribution
}

// ReferenceWorkers is the size of fleet that workloads are written for.
const ReferenceWorkers = 8

// Distribution is a random quantity. The zero value is always 0.
type Distribution struct {
	low, high   float64
	mean, sigma float64 // of a log-normal; mean is 0 for a uniform one
}

// Fixed is always value.
func Fixed(value float64) Distribution { return Uniform(value, value) }

// Uniform is spread evenly from low to high.
func Uniform(low, high float64) Distribution { return Distribution{low: low, high: high} }

// LogNormal has the given mean before it is cut off at high, and its logarithm
// has the standard deviation sigma.
func LogNormal(mean, sigma, high float64) Distribution {
	return Distribution{high: high, mean: mean, sigma: sigma}
}

func (d Distribution) draw(random *rand.Rand) float64 {
	if d.mean == 0 {
		return d.low + (d.high-d.low)*random.Float64()
	}
	return min(d.high, d.mean*math.Exp(d.sigma*random.NormFloat64()-d.sigma*d.sigma/2))
}

// average ignores a log-normal's cut-off.
func (d Distribution) average() float64 {
	if d.mean == 0 {
		return (d.low + d.high) / 2
	}
	return d.mean
}

// drawCount draws a whole number of at least 1.
func (d Distribution) drawCount(random *rand.Rand) int {
	if d.mean == 0 {
		// Rounding a draw would give the two ends half their share.
		return max(1, int(d.low)+random.IntN(int(d.high)-int(d.low)+1))
	}
	return max(1, int(math.Round(d.draw(random))))
}
