package experiments

import (
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/warmpath/warmpath/bench/harness"
)

func TestTargetsAreMissedJustBeyondTheirBounds(t *testing.T) {
	for _, test := range []struct {
		series
		met bool
	}{
		{series{Control: better, Candidate: better, Tests: 400, ControlWon: 14, CandidateWon: 13}, true},
		{series{Control: better, Candidate: better, Tests: 400, ControlWon: 14, CandidateWon: 14}, false},
		{series{Control: worse, Candidate: better, Tests: 100, CandidateWon: 90}, true},
		{series{Control: worse, Candidate: better, Tests: 100, CandidateWon: 89, RolledBack: 11}, false},
		{series{Control: better, Candidate: worse, Tests: 100, ControlWon: 40, RolledBack: 50}, true},
		{series{Control: better, Candidate: worse, Tests: 100, ControlWon: 40, RolledBack: 49}, false},
		{series{Groups: &groups{}, Tests: 400, ControlWon: 14, CandidateWon: 13}, true},
		{series{Groups: &groups{}, Tests: 400, ControlWon: 14, CandidateWon: 14}, false},
		{series{Groups: &groups{Slowness: 0.5}, Tests: 50, ControlWon: 45}, false},
		{series{Groups: &groups{Slowness: 2}, Tests: 50, ControlWon: 40, RolledBack: 5}, true},
	} {
		var printed strings.Builder
		page := &harness.Page{Writer: &printed}
		(&suite{Series: []series{test.series}}).Print(page)
		if page.Missed == test.met {
			t.Errorf("want met to be %t:\n%s", test.met, &printed)
		}
	}
}

func TestTheLoadFollowsTheDay(t *testing.T) {
	s := shortDay()
	s.TroughRate, s.PeakRate = 10, 30
	var requests [12]float64
	part := time.Duration(s.DaySecs) * time.Second / time.Duration(len(requests))
	for _, session := range s.sessions(1, 2*s.Pairs) {
		if i := int(session.Start / part); i < len(requests) {
			requests[i] += float64(len(session.Turns)) / part.Seconds()
		}
	}
	if low, high := slices.Min(requests[:]), slices.Max(requests[:]); low < 7 || low > 13 || high < 25 || high > 35 {
		t.Errorf("the rates are %.1f, want them to run from about 10 to about 30", requests)
	}
}
