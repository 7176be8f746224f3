package policies

import "math"

const (
	// In a burst, no worker gets more than this multiple of a fair share of the
	// requests in flight. Scenario: TestABurstDoesNotPileUpOnAWarmWorker.
	fairShareLimit = 1.25

	// It is a burst only if the prefix is this share of the prompt.
	// Scenario: TestScenarios/mixed_speeds.
	burstPrefixShare = 0.75

	// This share of the pool's requests in flight must also have that prefix.
	// Scenario: TestScenarios/many_prefixes.
	burstRequestShare = 0.5

	// For fewer requests than this, a copy of the prefix does not pay.
	// Scenario: TestAFewQuestionsAtOnceStayWithTheirDocument.
	minOpenLimit = 8
)

// openLimit is the number of requests in flight at which a worker is passed
// over. It applies only in a burst of nearly equal prompts. Request counts
// then measure load well, and the holder of the prefix would otherwise
// take the whole burst while the others compute their copies.
func openLimit(r *Request, candidates []Candidate, longestMatch int) int {
	if r.PrefixOpen < minOpenLimit || float64(longestMatch) < burstPrefixShare*float64(r.PromptTokens) {
		return math.MaxInt
	}
	_, _, open := countOpen(candidates)
	if float64(r.PrefixOpen) < burstRequestShare*float64(open) {
		return math.MaxInt
	}
	return max(minOpenLimit, int(math.Ceil(fairShareLimit*float64(open+1)/float64(len(candidates)))))
}
