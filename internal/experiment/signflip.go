package experiment

import (
	"math"
	"math/bits"
	"math/rand/v2"
	"slices"
)

// A coin chose each pair's order. If the policies do the same, each pair's
// difference was therefore as likely to have had the other sign, whatever the
// load did meanwhile. The test and the intervals assume nothing else.

const (
	// alpha is the chance of naming a winner between equal policies.
	alpha = 0.05
	// minPairs is the fewest that can reach alpha: 2/2^6.
	minPairs = 6
	// Up to 2^flipBits ways to flip the signs are all tried; of more, that many are drawn.
	flipBits = 12
)

// subsetSums sums subsets of the values, the empty one first. The subsets
// depend only on the seed and on how many values there are.
func subsetSums(values []float64, seed uint64) []float64 {
	sums := make([]float64, 1<<min(len(values), flipBits))
	random := rand.NewPCG(seed, 0)
	for i := 1; i < len(sums); i++ {
		for chunk := range slices.Chunk(values, 64) {
			members := uint64(i)
			if len(values) > flipBits {
				members = random.Uint64() >> (64 - len(chunk))
			}
			for ; members != 0; members &= members - 1 {
				sums[i] += chunk[bits.TrailingZeros64(members)]
			}
		}
	}
	return sums
}

// pValues tests several measures of the same pairs at once, two-sided. Each is
// ranked against the most extreme of all the measures under each flip
// (Westfall and Young's max-T), so together they have one chance alpha of error.
func pValues(seed uint64, measures ...[]float64) []float64 {
	observed := make([]float64, len(measures))
	extremes := make([]float64, 1<<min(len(measures[0]), flipBits))
	for m, differences := range measures {
		total, squares := 0.0, 0.0
		for _, d := range differences {
			total, squares = total+d, squares+d*d
		}
		if squares == 0 {
			continue
		}
		observed[m] = math.Abs(total) / math.Sqrt(squares)
		for i, flipped := range subsetSums(differences, seed) {
			extremes[i] = max(extremes[i], math.Abs(total-2*flipped)/math.Sqrt(squares))
		}
	}
	p := make([]float64, len(measures))
	for m := range measures {
		for _, extreme := range extremes {
			// Rounding must not break a tie.
			if extreme >= observed[m]-1e-9 {
				p[m]++
			}
		}
		p[m] /= float64(len(extremes))
	}
	return p
}

// interval holds every shift of the differences that the test would not
// reject. Its ends are quantiles of the subsets' means.
func interval(differences []float64, seed uint64) (low, high float64, ok bool) {
	if len(differences) < minPairs {
		return 0, 0, false
	}
	sums, sizes := subsetSums(differences, seed), subsetSums(slices.Repeat([]float64{1}, len(differences)), seed)
	means := make([]float64, 0, len(sums))
	for i, size := range sizes {
		if size > 0 {
			means = append(means, sums[i]/size)
		}
	}
	slices.Sort(means)
	tail := int(alpha / 2 * float64(len(sums)))
	return means[tail-1], means[len(means)-tail], true
}
