package experiment

import (
	"fmt"
	"math"
	"strings"
	"testing"
	"time"

	"github.com/warmpath/warmpath/internal/observe/record"
)

func unguarded(s Settings) Settings {
	s.MaxErrorRise, s.MaxShareDrop, s.MaxLatencyRatio = 1, 1, 100_000
	return s
}

func TestTheDecisionRule(t *testing.T) {
	sent := 0
	oneIn := func(n int, change func(*Sample)) func(*Sample) {
		return func(s *Sample) {
			sent++
			if sent%n == 0 {
				change(s)
			}
		}
	}
	tooLate := func(s *Sample) { s.Wait = 3 * time.Second }
	for _, test := range []struct {
		name    string
		workers fleet
		winner  Arm
		reason  string
	}{
		{"equal policies", healthy, "", "Chance could explain"},
		{"more of the candidate's are in time", under("old", oneIn(5, tooLate)), Candidate, "within the limit, against 80.0%"},
		{"more of the control's are in time", under("new", oneIn(5, tooLate)), Control, "The control, old, kept 100.0%"},
		{"all are in time, so latency decides", under("old", func(s *Sample) { s.Wait *= 2 }), Candidate, "p95 latency"},
		{"failing fast is not speed", under("new", oneIn(5, func(s *Sample) { s.Outcome = Failed })), Control, "against 80.0%"},
		{"requests that never end count", under("new", oneIn(20, func(s *Sample) { s.Outcome = Waiting })), Control, "against 95.0%"},
		{"the share goes before latency", func(policy string, s *Sample) {
			if policy == "new" {
				s.Wait /= 4
				oneIn(25, tooLate)(s)
			}
		}, Control, "against 96.0%"},
		{"a long unstreamed answer is in time", func(policy string, s *Sample) {
			s.Stream, s.OutputTokens, s.Wait = false, 100, 6*time.Second
			if policy == "old" {
				s.Wait = 8 * time.Second
			}
		}, Candidate, "kept 100.0% of requests within the limit, against 0.0%"},
		{"the washout is not counted", under("old", func(s *Sample) {
			if s.Arrived.Sub(noon)%(30*time.Second) < 10*time.Second {
				tooLate(s)
			}
		}), "", "Chance could explain"},
	} {
		t.Run(test.name, func(t *testing.T) {
			r := newTrial(t, 1).start(unguarded(shortSettings()))
			report := r.finish(test.workers)
			equal(t, "status", report.Status, Finished)
			equal(t, "winner", report.WinnerArm, test.winner)
			equal(t, "a policy is named", report.Winner != nil, test.winner != "")
			contains(t, "reason", report.Reason, test.reason)
			equal(t, "requests", report.Requests, 16*100)
			equal(t, "the policy afterwards", r.book.Policy(r.now), "")
		})
	}
}

func TestDifferencesHoldThePlantedEffects(t *testing.T) {
	r := newTrial(t, 2).start(shortSettings())
	d := r.finish(under("new", func(s *Sample) { s.Wait, s.CachedTokens = s.Wait/2, 800 })).Differences
	for name, test := range map[string]struct {
		got       *Difference
		want, off float64
	}{
		"share": {d.WithinLimit, 0, 0}, "p95": {d.P95LatencySecs, -0.0975, 0.005}, "p95's change": {d.P95LatencyChange, -0.5, 0.02},
		"hit rate": {d.HitRate, 0.3, 1e-9}, "throughput": {d.Throughput, 0, 0},
	} {
		for _, value := range []float64{*test.got.Low, test.got.Difference, *test.got.High} {
			if math.Abs(value-test.want) > test.off {
				t.Errorf("%s: got %v in %+v, want %v", name, value, test.got, test.want)
			}
		}
	}
	equal(t, "the control's throughput", d.Throughput.Control, 5)
}

func TestAReasonQuotesTheReportsOwnFigures(t *testing.T) {
	for seed := range 6 {
		// Latency differs in every pair, and the share only in some, so each has a p-value of its own.
		late := func(s *Sample) {
			if s.Wait *= 2; s.Arrived.Unix()/60%8 < int64(2*seed) && s.Arrived.Unix()%5 == 0 {
				s.Wait = 3 * time.Second
			}
		}
		report := newTrial(t, uint64(seed)).start(unguarded(shortSettings())).finish(under("old", late))
		contains(t, "reason", report.Reason, fmt.Sprintf("(p = %.2g)", *report.PValue))
		if p95 := report.Differences.P95LatencyChange; seed == 0 {
			contains(t, "reason", report.Reason, fmt.Sprintf("of %.0f ms, against %.0f ms", 1000*p95.Candidate, 1000*p95.Control))
		}
	}
}

func TestNoWinnerIsNamedEarlyOrFromTooLittle(t *testing.T) {
	plainlyBetter := under("old", func(s *Sample) { s.Wait = 3 * time.Second })
	r := newTrial(t, 3).start(unguarded(shortSettings())).playFor(15*30*time.Second+time.Second, plainlyBetter)
	report := r.report()
	equal(t, "pairs so far", report.PairsMeasured, 7)
	equal(t, "the phase", report.Current.Phase, "washout")
	equal(t, "the winner while running", report.Winner, nil)
	refused(t, r.book.Promote(r.now, r.id, ""), "is running")
	equal(t, "Stop", r.book.Stop(r.now, r.id), nil)
	equal(t, "the winner after a stop", r.report().Winner, nil)
	refused(t, r.book.Promote(r.now, r.id, ""), "has no winner")

	r.start(unguarded(shortSettings()))
	r.now = r.now.Add(5 * 30 * time.Second)
	report = r.finish(plainlyBetter)
	equal(t, "the winner of five pairs", report.Winner, nil)
	equal(t, "their interval", report.Differences.WithinLimit.Low, nil)
	contains(t, "warnings", strings.Join(report.Warnings, "\n"), "3 of 8 pairs are left out")
}

// The load drifts, and each period inherits from the one before. Only the order is random.
func TestEqualPoliciesRarelyHaveAWinner(t *testing.T) {
	const tests = 400
	settings := unguarded(shortSettings())
	settings.WashoutSecs, settings.Pairs = 0, 7
	winners := 0
	for seed := range uint64(tests) {
		r, backlog := newTrial(t, seed).start(settings), 0.0
		r.gap = 10 * time.Second
		report := r.finish(func(_ string, s *Sample) {
			backlog = 0.8*backlog + 0.2*r.random.ExpFloat64()
			s.Wait = duration(backlog * s.Arrived.Sub(noon).Minutes() / 2)
		})
		if report.Winner != nil {
			winners++
		}
	}
	// At 5%, the count is in this range 99 times in 100.
	if winners < 8 || winners > 31 {
		t.Errorf("%d of %d tests named a winner", winners, tests)
	}
}

func TestAPromotionLastsUntilAnotherPolicyIsChosen(t *testing.T) {
	r := newTrial(t, 4).start(shortSettings())
	r.finish(under("old", func(s *Sample) { s.Wait *= 2 }))
	promoted := r.id
	refused(t, r.book.Stop(r.now, promoted), "has finished")
	refused(t, r.book.Promote(r.now, promoted, "usual"), "give one of old, new, control, candidate")
	for _, step := range [][2]string{{"", "new"}, {"control", "old"}, {"NEW", "new"}} {
		equal(t, "Promote", r.book.Promote(r.now, promoted, step[0]), nil)
		equal(t, "the policy", r.book.Policy(r.now), step[1])
	}
	for range 2 * maxRuns {
		r.now = r.now.Add(time.Second)
		equal(t, "Stop", r.book.Stop(r.now, r.start(shortSettings()).id), nil)
	}
	equal(t, "experiments kept", len(r.book.runs), maxRuns+1)
	equal(t, "the policy after later experiments", r.book.Policy(r.now), "new")
	for _, configured := range []string{"old", "usual"} {
		r.book.policies.Configured = configured
		r.book.Step(r.now, func() []Sample { return nil })
		equal(t, "the override with "+configured+" configured", r.book.Policy(r.now), "")
	}
}

func TestWarningsOfAMisleadingSetUp(t *testing.T) {
	warnings := func(r *trial, workers fleet) string { return strings.Join(r.finish(workers).Warnings, "\n") }
	const swamped = "most requests were outside the limit"
	r := newTrial(t, 5).start(shortSettings())
	got := warnings(r, func(_ string, s *Sample) { s.Wait += 3 * time.Second })
	contains(t, "warnings", got, swamped)

	equal(t, "Promote", r.book.Promote(r.now, r.id, "control"), nil)
	got = warnings(r.start(shortSettings()), under("old", func(s *Sample) { s.Wait += 3 * time.Second }))
	equal(t, got, strings.Contains(got, swamped), false)
}

func TestAnExperimentFollowsOneFromAClockThatIsAhead(t *testing.T) {
	r := newTrial(t, 6).start(shortSettings())
	equal(t, "Stop", r.book.Stop(r.now, r.id), nil)
	_, err := r.book.Start(noon.Add(-time.Hour), shortSettings(), 1)
	refused(t, err, "set the clock right")
	r.now = noon.Add(-time.Second)
	equal(t, "pairs measured after a small lead", r.start(shortSettings()).finish(healthy).PairsMeasured, 8)
}

func TestSettings(t *testing.T) {
	start := func(body string) (Settings, error) {
		settings, err := parseSettings([]byte(body))
		if err != nil {
			return settings, err
		}
		book := NewBook("self", testPolicies)
		if _, err := book.Start(noon, settings, 1); err != nil {
			return settings, err
		}
		return book.latest().Settings, nil
	}
	const arms = `{"control":"old","candidate":" New"`
	for members, want := range map[string][2]float64{
		``: {1800, 600}, `,"period_secs":0.75`: {0.75, 0.25}, `,"washout_secs":0`: {1800, 0},
		`,"washout_secs":2000`: {6000, 2000}, `,"period_secs":null,"pairs":null`: {1800, 600},
	} {
		got := must(start("\ufeff" + arms + members + "}\r\n"))
		equal(t, members, [2]float64{got.PeriodSecs, got.WashoutSecs}, want)
		equal(t, "the candidate", got.Candidate, "new")
	}
	for body, want := range map[string]string{
		``: "not a JSON object", `[]`: "not a JSON object", arms: "not a JSON object", arms + `} {}`: "more after",
		`null`:                                      "control is missing; give one of usual, old, new",
		`{"control":"old","candidate":"usul"}`:      "did you mean usual?",
		arms + `,"period":5}`:                       `no field "period"; the fields are control, candidate, period_secs`,
		arms + `,"pairs":2.5}`:                      "give a whole number",
		arms + `,"period_secs":"60"}`:               "give a number",
		arms + `,"pairs":0}`:                        "pairs is 0; give a number from 1 to 1000",
		arms + `,"period_secs":-3}`:                 "period_secs is -3",
		arms + `,"period_secs":1e300}`:              "period_secs is 1e+300",
		arms + `,"ttft_slo_secs":0}`:                "ttft_slo_secs is 0",
		arms + `,"max_share_drop":25}`:              "from 0 to 1",
		arms + `,"period_secs":5,"washout_secs":5}`: "leaves under 0.01 s of period_secs",
	} {
		_, err := start(body)
		refused(t, err, want)
	}
}

func TestWhichRequestsCount(t *testing.T) {
	const leftOut = Outcome(99)
	for _, test := range []struct {
		name    string
		request record.Request
		want    Outcome
	}{
		{"an answer", record.Request{}, Answered},
		{"tokenizing", record.Request{Route: "/v1/tokenize"}, leftOut},
		{"a bad prompt", record.Request{Failure: record.FailureRejected, Status: 400}, leftOut},
		{"a wrong key", record.Request{Failure: record.FailureUnauthorized}, leftOut},
		{"a worker's 429", record.Request{Failure: record.FailureRejected, Status: 429}, Failed},
		{"a tenant over its limit", record.Request{Failure: record.FailureTenantLimit}, leftOut},
		{"bulk", record.Request{Class: record.ClassBulk}, leftOut},
		{"a full queue", record.Request{Failure: record.FailureQueueFull}, Failed},
		{"a cut stream", record.Request{Failure: record.FailureStreamCut, TimeToFirstToken: 1}, Failed},
		{"no worker", record.Request{Failure: record.FailureNoWorkers}, Unserved},
		{"a client that had enough", record.Request{Failure: record.FailureClientGone, TimeToFirstToken: 1}, Answered},
		{"a client that changed its mind", record.Request{Failure: record.FailureClientGone, Receiving: 1, Duration: time.Millisecond}, leftOut},
		{"a client that left its upload", record.Request{Failure: record.FailureClientGone, Duration: time.Minute}, leftOut},
		{"a client that gave up", record.Request{Failure: record.FailureClientGone, Receiving: 1, Duration: time.Minute}, Abandoned},
	} {
		sample, counts := sampleOf(&test.request)
		if !counts {
			sample.Outcome = leftOut
		}
		equal(t, test.name, sample.Outcome, test.want)
	}
}
