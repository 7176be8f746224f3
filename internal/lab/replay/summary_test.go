package replay

import (
	"errors"
	"testing"
	"time"
)

func TestSummary(t *testing.T) {
	summary := Summarize([]Result{
		{FirstToken: 4, PromptTokens: 900, CachedTokens: 600, CacheReported: true, Worker: "a"},
		{FirstToken: 1, PromptTokens: 100, CacheReported: true, Worker: "a"},
		{FirstToken: 3, PromptTokens: 500, Worker: "a"},
		{FirstToken: 2, PromptTokens: 500, Worker: "b"},
		{Err: errors.New("refused"), Worker: "b"},
	})
	if rate, known := summary.HitRate(); rate != 0.3 || !known {
		t.Errorf("HitRate = %v, %t; a count that is left out is zero", rate, known)
	}
	if summary.Requests != 5 || summary.Failed != 1 || summary.Errors["refused"] != 1 {
		t.Errorf("summary = %+v", summary)
	}
	if a, idle := summary.Share("a"), summary.Share("c"); a != 0.75 || idle != 0 {
		t.Errorf("shares = %v and %v", a, idle)
	}
	for percent, want := range map[float64]time.Duration{0: 1, 25: 1, 50: 2, 51: 3, 95: 4, 100: 4} {
		if got := summary.FirstToken.Percentile(percent); got != want {
			t.Errorf("Percentile(%v) = %d, want %d", percent, got, want)
		}
	}
}

func TestNoHitRateUnlessTheServerReportsOne(t *testing.T) {
	summary := Summarize([]Result{{PromptTokens: 100}})
	if rate, known := summary.HitRate(); known {
		t.Errorf("HitRate = %v, want none", rate)
	}
}

func TestSummaryOfNothing(t *testing.T) {
	summary := Summarize(nil)
	if _, known := summary.HitRate(); known || summary.FirstToken.Percentile(50) != 0 || summary.Share("a") != 0 {
		t.Errorf("summary = %+v", summary)
	}
}
