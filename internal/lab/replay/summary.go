package replay

import (
	"math"
	"slices"
	"strconv"
	"time"
)

// Summary sums up a run. Failed requests count in Requests, Failed, Held, Errors
// and Lag only.
type Summary struct {
	Requests, Failed int
	// Held counts those that a router held, failed ones too.
	Held int
	// Errors counts the failures by message.
	Errors map[string]int

	// PromptTokens and CachedTokens are zero unless some reply had a count of
	// cached tokens. A reply without one is then a miss: SGLang may leave out a zero.
	PromptTokens, CachedTokens int
	FirstToken                 Samples
	// Lag tells whether the driver kept up with its schedule.
	Lag Samples
	// Served counts the requests of each worker that a reply named.
	Served map[string]int
}

// Summarize sums up results.
func Summarize(results []Result) Summary {
	s := Summary{Requests: len(results), Errors: map[string]int{}, Served: map[string]int{}}
	cacheReported := false
	for i := range results {
		result := &results[i]
		s.Lag = append(s.Lag, result.Lag)
		if result.Held > 0 {
			s.Held++
		}
		if result.Err != nil {
			s.Failed++
			s.Errors[result.Err.Error()]++
			continue
		}
		s.FirstToken = append(s.FirstToken, result.FirstToken)
		s.PromptTokens += result.PromptTokens
		s.CachedTokens += result.CachedTokens
		cacheReported = cacheReported || result.CacheReported
		if result.Worker != "" {
			s.Served[result.Worker]++
		}
	}
	if !cacheReported {
		s.PromptTokens, s.CachedTokens = 0, 0
	}
	slices.Sort(s.FirstToken)
	slices.Sort(s.Lag)
	return s
}

// HitRate is the share of prompt tokens that came from a cache. It returns
// false if the server never reported any count.
func (s *Summary) HitRate() (float64, bool) {
	if s.PromptTokens == 0 {
		return 0, false
	}
	return float64(s.CachedTokens) / float64(s.PromptTokens), true
}

// Share is the part of the successful requests that worker served.
func (s *Summary) Share(worker string) float64 {
	return float64(s.Served[worker]) / float64(max(1, s.Requests-s.Failed))
}

// Samples is measured times in ascending order.
type Samples []time.Duration

// Percentile is the least sample that is no less than that percentage of them,
// or 0 if there are none.
func (s Samples) Percentile(percent float64) time.Duration {
	if len(s) == 0 {
		return 0
	}
	rank := int(math.Ceil(percent * float64(len(s)) / 100))
	return s[min(max(rank, 1), len(s))-1]
}

// Significant rounds a figure to that many significant digits.
func Significant(value float64, digits int) float64 {
	rounded, _ := strconv.ParseFloat(strconv.FormatFloat(value, 'g', digits, 64), 64) // FormatFloat's output always parses
	return rounded
}
