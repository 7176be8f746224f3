package experiment

import (
	"strings"
	"testing"
	"time"
)

func longPeriods() Settings {
	s := shortSettings()
	s.PeriodSecs, s.WashoutSecs, s.Pairs = 300, 200, 2
	return s
}

func TestABadCandidateIsRolledBackInItsWashout(t *testing.T) {
	unstreamed := func(_ string, s *Sample) { s.Stream, s.OutputTokens, s.Wait = false, 200, 20*s.Wait }
	hang := func(s *Sample) { s.Outcome = Waiting }
	for _, test := range []struct {
		name      string
		usual     fleet
		change    func(*Sample)
		warmUp    time.Duration
		guardrail string
		within    time.Duration
	}{
		{"it fails", healthy, func(s *Sample) { s.Outcome = Failed }, time.Minute, "errors", 6 * time.Second},
		{"it is late", healthy, func(s *Sample) { s.Wait += 2 * time.Second }, time.Minute, "within_limit", 6 * time.Second},
		{"streams hang", healthy, hang, time.Minute, "within_limit", 6 * time.Second},
		{"unstreamed requests hang", unstreamed, hang, time.Minute, "latency", 25 * time.Second},
		{"it fails, with no traffic before", healthy, func(s *Sample) { s.Outcome = Failed }, 0, "errors", 6 * time.Second},
		{"it hangs, with no traffic before", healthy, hang, 0, "latency", 25 * time.Second},
		{"it swamps one worker", healthy, func(s *Sample) { s.Worker, s.Wait = "w0", time.Minute }, time.Minute, "within_limit", 6 * time.Second},
		{"it uses a worker that the control shuns", func(_ string, s *Sample) { s.Worker = "w" + string(s.Worker[1]&^1) }, func(s *Sample) {
			if s.Worker == "w0" {
				s.Worker, s.Outcome = "bad", Failed
			}
		}, time.Minute, "errors", 6 * time.Second},
	} {
		t.Run(test.name, func(t *testing.T) {
			r := newTrial(t, 1).playFor(test.warmUp, test.usual).startWith(Candidate, longPeriods())
			report := r.finish(func(policy string, s *Sample) {
				test.usual(policy, s)
				under("new", test.change)(policy, s)
			})
			equal(t, "status", report.Status, Stopped)
			equal(t, "guardrail", report.Guardrail, test.guardrail)
			equal(t, "winner", report.Winner, nil)
			equal(t, "the override", r.book.Policy(r.now), "")
			if took := report.EndsAt.Sub(report.StartedAt); took > test.within {
				t.Errorf("the rollback took %v, want at most %v", took, test.within)
			}
		})
	}
}

func TestACandidateThatGoesBadLateInAPeriodIsRolledBackThen(t *testing.T) {
	r := newTrial(t, 1).startWith(Control, longPeriods()).playFor(550*time.Second, healthy)
	began := r.now
	report := r.finish(func(_ string, s *Sample) { s.Outcome = Failed })
	contains(t, "reason", report.Reason, "failed, against 0% of the control's")
	if took := report.EndsAt.Sub(began); took > 10*time.Second {
		t.Errorf("the rollback took %v", took)
	}
}

func TestTroubleThatIsNotTheCandidatesTripsNothing(t *testing.T) {
	for _, test := range []struct {
		name string
		// The trouble lasts from and until these seconds into the experiment, whose second period is the candidate's.
		from, until float64
		change      func(*trial, *Sample)
	}{
		{"one worker fails from then on", 400, 9999, func(_ *trial, s *Sample) {
			if s.Worker == "w1" {
				s.Outcome = Failed
			}
		}},
		{"one worker freezes", 310, 370, func(_ *trial, s *Sample) {
			if s.Worker == "w1" {
				s.Wait = 30 * time.Second
			}
		}},
		{"there is no worker", 400, 430, func(_ *trial, s *Sample) { s.Outcome = Unserved }},
		{"a tenth always fails", 0, 9999, func(r *trial, s *Sample) {
			if r.random.IntN(10) == 0 {
				s.Outcome = Failed
			}
		}},
		{"the limit is never met", 0, 9999, func(_ *trial, s *Sample) { s.Wait += 3 * time.Second }},
		{"the load rises past the limit", 0, 9999, func(r *trial, s *Sample) {
			s.Wait = duration(r.random.ExpFloat64() * (0.3 + s.Arrived.Sub(noon).Minutes()/10))
		}},
	} {
		t.Run(test.name, func(t *testing.T) {
			r := newTrial(t, 1).startWith(Control, longPeriods())
			report := r.finish(func(_ string, s *Sample) {
				if at := s.Arrived.Sub(noon).Seconds(); at >= test.from && at < test.until {
					test.change(r, s)
				}
			})
			equal(t, report.Reason, report.Status, Finished)
		})
	}
}

func TestAGuardrailWatchesTheControl(t *testing.T) {
	for _, first := range arms {
		r := newTrial(t, 1).playFor(time.Minute, healthy).startWith(first, longPeriods())
		report := r.finish(under("old", func(s *Sample) { s.Wait += 2 * time.Second }))
		contains(t, "the reason", report.Reason, `The control broke the guardrail on the share within the limit and was rolled back`)
		equal(t, "the arm", report.GuardrailArm, Control)
		equal(t, "the override", r.book.Policy(r.now), "")
	}

	// A stop would only return to this control, and lose the better candidate.
	settings := shortSettings()
	settings.Control = "usual"
	report := newTrial(t, 1).start(settings).finish(under("usual", func(s *Sample) { s.Outcome = Failed }))
	equal(t, "the winner", report.WinnerArm, Candidate)
	contains(t, "warnings", strings.Join(report.Warnings, ""), `The control broke the guardrail on errors. The experiment was not stopped`)
}

func TestAFewClientsThatAllHangAreEnough(t *testing.T) {
	for name, test := range map[string]struct {
		workers []string
		want    Status
	}{
		"on several workers":          {[]string{"w0", "w1", "w1"}, Stopped},
		"on one the control shuns":    {[]string{"bad", "bad", "bad"}, Stopped},
		"on one that has just frozen": {[]string{"w1", "w1", "w1"}, Running},
		"but two long waits are not":  {[]string{"w0", "w1"}, Running},
	} {
		r := newTrial(t, 1).startWith(Control, longPeriods()).playFor(400*time.Second, healthy)
		for _, worker := range test.workers {
			r.send(func(_ string, s *Sample) { s.Worker, s.Outcome = worker, Waiting })
		}
		r.now = r.now.Add(4 * time.Second)
		r.book.Step(r.now, r.inFlight)
		equal(t, name, r.report().Status, test.want)
	}
}
