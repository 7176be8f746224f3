package experiment

import (
	"math/rand/v2"
	"testing"

	"pgregory.net/rapid"
)

// Whatever the sizes of the differences, at most alpha of the orders may name a winner.
func TestTheErrorRateHoldsOverAllOrders(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		pairs := rapid.IntRange(1, 7).Draw(t, "pairs")
		sizes := rapid.SliceOfN(rapid.OneOf(rapid.Just(0.0), rapid.Just(0.1), rapid.Float64Range(-1, 1)), pairs, pairs)
		share, latency := sizes.Draw(t, "share"), sizes.Draw(t, "latency")
		winners := 0
		for order := 1; order <= 1<<pairs; order++ {
			if p := pValues(1, share, latency); min(p[0], p[1]) <= alpha {
				winners++
			}
			// A Gray code visits each order once.
			for pair := range pairs {
				if order&-order == 1<<pair {
					share[pair], latency[pair] = -share[pair], -latency[pair]
				}
			}
		}
		if float64(winners) > alpha*float64(int(1)<<pairs) {
			t.Fatalf("%d of %d orders name a winner", winners, 1<<pairs)
		}
	})
}

func TestAnIntervalEndsWhereTheTestBeginsToReject(t *testing.T) {
	random := rand.New(rand.NewPCG(1, 2))
	for _, pairs := range []int{6, 9, 12, 30, 100} {
		differences := make([]float64, pairs)
		for i := range differences {
			differences[i] = random.ExpFloat64()
		}
		pAt := func(shift float64) float64 {
			shifted := make([]float64, pairs)
			for i, d := range differences {
				shifted[i] = d - shift
			}
			return pValues(7, shifted)[0]
		}
		// Drawn flips agree only as far as their noise.
		low, high, _ := interval(differences, 7)
		margin := 1e-6
		if pairs > flipBits {
			margin = (high - low) / 20
		}
		if pAt(low-margin) > alpha || pAt(high+margin) > alpha || pAt(low+margin) <= alpha || pAt(high-margin) <= alpha {
			t.Errorf("%d pairs: the interval %v to %v is not the test's", pairs, low, high)
		}
	}
}
