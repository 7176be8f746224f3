package experiment

import (
	"fmt"
	"slices"
	"time"
)

// reconcile restores the rules that news from a file, another router or a reload can break.
func (b *Book) reconcile(now time.Time) {
	b.keepOneRunning(now)
	b.keepOnePromotion()
	for excess := len(b.runs) - maxRuns; excess > 0; excess-- {
		if !b.runs[excess-1].promoted() {
			b.runs = slices.Delete(b.runs, excess-1, excess)
		}
	}
}

// The later of two wins. Were it the earlier, a router that had slept through
// a stop could come back and end the experiment that followed.
func (b *Book) keepOneRunning(now time.Time) {
	for i, r := range b.runs {
		if i+1 < len(b.runs) {
			if next := b.runs[i+1]; next.Start.Before(r.end()) {
				r.stopWith(&stop{At: next.Start, Reason: fmt.Sprintf("Experiment %s was started on another router, and took its place.", next.ID)})
			}
		}
		for _, policy := range []string{r.Settings.Control, r.Settings.Candidate} {
			if !r.over(now) && !r.Settings.ComparesGroups() && !b.policies.has(policy) {
				r.stopWith(&stop{At: now, Reason: fmt.Sprintf("A router does not have the policy %s.", policy)})
			}
		}
	}
}

func (b *Book) keepOnePromotion() {
	var latest *run
	for _, r := range b.runs {
		if r.promotesPolicy() && (latest == nil || !r.Promotion.At.Before(latest.Promotion.At)) {
			latest = r
		}
	}
	for _, r := range b.runs {
		if p := r.Promotion; r.promoted() && (r != latest || p.Replaces != b.policies.Configured || !b.policies.has(p.Policy)) {
			r.promoteWith(&Promotion{Policy: p.Policy, At: p.At, Replaces: p.Replaces, Ended: true})
		}
	}
}
