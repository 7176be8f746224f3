package policies

import "math/rand/v2"

// lowest finds the cheapest of the candidates offered to it. Ties are broken
// at random: always taking the first would send light traffic to one worker.
type lowest struct {
	rand  *rand.Rand
	index int
	cost  float64
	ties  int
}

func (l *lowest) offer(index int, cost float64) {
	switch {
	case l.ties == 0 || cost < l.cost:
		l.index, l.cost, l.ties = index, cost, 1
	case cost == l.cost:
		l.ties++
		if l.rand.IntN(l.ties) == 0 {
			l.index = index
		}
	}
}

func longestMatch(candidates []Candidate) int {
	longest := 0
	for i := range candidates {
		longest = max(longest, candidates[i].MatchedTokens)
	}
	return longest
}

// countOpen sums up the candidates' requests in flight.
func countOpen(candidates []Candidate) (least, most, total int) {
	least = candidates[0].Open
	for i := range candidates {
		open := candidates[i].Open
		least, most, total = min(least, open), max(most, open), total+open
	}
	return least, most, total
}

// costs is embedded by the policies that weigh candidates in seconds.
type costs struct{ seconds []float64 }

// Costs returns what each candidate of the last Pick cost.
func (c *costs) Costs() []float64 { return c.seconds }
