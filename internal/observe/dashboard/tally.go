package dashboard

import (
	"math"
	"time"

	"github.com/warmpath/warmpath/internal/observe/histogram"
	"github.com/warmpath/warmpath/internal/observe/record"
)

type ratio struct{ part, whole float64 }

func (r *ratio) add(other ratio) { r.part, r.whole = r.part+other.part, r.whole+other.whole }

// value is nil if there is nothing to divide by.
func (r ratio) value() *float64 {
	if r.whole <= 0 {
		return nil
	}
	return new(rounded(r.part / r.whole))
}

func tokenShare(part, whole int) ratio {
	whole = max(0, whole)
	return ratio{float64(min(max(0, part), whole)), float64(whole)}
}

// hits counts cached tokens. Predictions that a worker's report could check are
// kept apart from those that stand in for a report.
type hits struct{ reported, checked, unchecked ratio }

func hitsOf(request *record.Request) hits {
	usage, predicted := request.Usage, tokenShare(request.MatchedTokens, request.PromptTokens)
	switch {
	case usage.PromptTokens <= 0:
		return hits{}
	case !usage.CacheReported:
		return hits{unchecked: predicted}
	}
	reported := tokenShare(usage.CachedTokens, usage.PromptTokens)
	if request.Batch { // only its first prompt has a prediction, which would read as an error
		predicted = reported
	}
	return hits{reported: reported, checked: predicted}
}

func (h *hits) add(other hits) {
	h.reported.add(other.reported)
	h.checked.add(other.checked)
	h.unchecked.add(other.unchecked)
}

func (h *hits) rates() hitRates {
	if h.reported.whole == 0 {
		return hitRates{Predicted: h.unchecked.value()}
	}
	// Both rates cover all the requests, as diagnosis's do.
	reported, predicted := h.reported, h.checked
	reported.add(h.unchecked)
	predicted.add(h.unchecked)
	return hitRates{Reported: reported.value(), Predicted: predicted.value()}
}

// rounded drops the digits that would only lengthen the JSON.
func rounded(value float64) float64 { return math.Round(value*1e6) / 1e6 }

// durations is a histogram of microseconds.
type durations struct{ histogram.Histogram }

func (d *durations) add(duration time.Duration) { d.Add(float64(duration.Microseconds()), 1) }

// percentiles is nil if the histogram is empty.
func (d *durations) percentiles() *percentiles {
	if d.Count() == 0 {
		return nil
	}
	seconds := func(share float64) float64 { return rounded(d.Quantile(share) / 1e6) }
	return &percentiles{P50: seconds(0.5), P95: seconds(0.95), P99: seconds(0.99)}
}

// outcomes counts requests by how they ended.
type outcomes struct {
	// The limited were over their tenant's limit, which is no failure of the fleet's.
	requests, failed, limited int
	hits                      hits
}

func (o *outcomes) observe(request *record.Request) {
	o.requests++
	o.hits.add(hitsOf(request))
	switch request.Failure {
	case "", record.FailureClientGone, record.FailureAborted: // the client changed its mind
	case record.FailureTenantLimit:
		o.limited++
	default:
		o.failed++
	}
}

func (o *outcomes) merge(other *outcomes) {
	o.requests, o.failed, o.limited = o.requests+other.requests, o.failed+other.failed, o.limited+other.limited
	o.hits.add(other.hits)
}

// A tally sums the requests that ended in some span of time, and the first tokens that came in it.
type tally struct {
	outcomes
	// Bulk has no latency limit, so it has no part in the fields below.
	bulk                      int
	forced, late              int
	firstToken, latency, hold durations
}

func (t *tally) observe(request *record.Request) {
	t.outcomes.observe(request)
	if request.Class == record.ClassBulk {
		t.bulk++
		return
	}
	if request.Hold.Duration > 0 {
		t.hold.add(request.Hold.Duration)
	}
	if request.Hold.Forced {
		t.forced++
	}
	if request.Failure == record.FailureLate {
		t.late++
	}
	if request.Failure == "" {
		t.latency.add(request.Duration)
	}
}

func (t *tally) merge(other *tally) {
	t.outcomes.merge(&other.outcomes)
	t.firstToken.Merge(&other.firstToken.Histogram)
	t.latency.Merge(&other.latency.Histogram)
	t.hold.Merge(&other.hold.Histogram)
	t.bulk, t.forced, t.late = t.bulk+other.bulk, t.forced+other.forced, t.late+other.late
}

// A workerTally sums one worker's attempts.
type workerTally struct {
	attempts, faults int
	hits             hits
	// firstToken is seconds over streams.
	firstToken ratio
}

func (t *workerTally) merge(other *workerTally) {
	t.attempts, t.faults = t.attempts+other.attempts, t.faults+other.faults
	t.hits.add(other.hits)
	t.firstToken.add(other.firstToken)
}
