package experiment

import (
	"errors"
	"maps"
	"math"
	"net/http"
	"strings"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/warmpath/warmpath/internal/observe/record"
)

type fakeSplitter struct {
	mu       sync.Mutex
	workers  map[string]int
	current  Split
	override *Split
	sets     int
	refusal  error
}

func newSplitter(old, candidate int) *fakeSplitter {
	return &fakeSplitter{workers: map[string]int{"old": old, "new": candidate}}
}

func (f *fakeSplitter) Workers(Split) (map[string]int, error) { return f.workers, nil }

func (f *fakeSplitter) Current() Split {
	f.mu.Lock()
	defer f.mu.Unlock()
	return f.current
}

func (f *fakeSplitter) Override(s *Split) {
	f.mu.Lock()
	defer f.mu.Unlock()
	f.override = s
}

func (f *fakeSplitter) Set(s Split) error {
	f.mu.Lock()
	defer f.mu.Unlock()
	if f.refusal == nil {
		f.current, f.sets = s, f.sets+1
	}
	return f.refusal
}

func (f *fakeSplitter) inForce() string {
	synctest.Wait()
	f.mu.Lock()
	defer f.mu.Unlock()
	if f.override != nil {
		return "for now " + string(mustEncode(f.override.Weights))
	}
	return string(mustEncode(f.current.Weights))
}

func groupSettings(share float64) Settings {
	s := shortSettings()
	s.Label, s.CandidateShare, s.Pairs = "version", share, 12
	return s
}

func newGroupTrial(t *testing.T, seed uint64, groups *fakeSplitter) *trial {
	r := newTrial(t, seed)
	r.book.Groups = groups
	return r
}

// divided deals each request, as a session of its own, to a group.
func (r *trial) divided(workers fleet) fleet {
	return func(_ string, s *Sample) {
		s.Group, s.Session = "old", r.random.Uint64()
		if split := r.book.Split(r.now); split != nil && 100*r.random.Float64() < split.Weights["new"] {
			s.Group = "new"
		}
		s.Worker = s.Group + s.Worker
		workers(s.Group, s)
	}
}

func takes(factor float64) func(*Sample) {
	return func(s *Sample) { s.Wait = time.Duration(factor * float64(s.Wait)) }
}

func TestNeitherLoadNorSizeDecidesBetweenGroups(t *testing.T) {
	for _, test := range []struct {
		name     string
		old, new int
		// The candidate's requests take this many times as long.
		share, factor float64
		winner        Arm
		says          string
	}{
		{"equal groups", 2, 2, 0, 1, "", "Chance could explain"},
		{"a faster candidate", 2, 2, 0, 0.8, Candidate, "The candidate, new, had a p95 latency"},
		{"a slower candidate", 2, 2, 0, 1.2, Control, "The control, old, had a p95 latency"},
		{"faster with less load", 2, 2, 0.25, 0.5, "", "has 33% of the load on one of the control's. That alone makes it faster, so it can lose but cannot win. A candidate_share of 0.5"},
		{"slower with less load", 2, 2, 0.25, 1.2, Control, "The control, old,"},
		{"slower with more load", 2, 2, 0.75, 2, "", "Its workers had less load"},
		{"a little slower, and smaller", 3, 1, 0, 1.2, "", "the groups' sizes, 3 and 1 workers, could explain"},
		{"much slower, and smaller", 3, 1, 0, 2, Control, "a larger group takes bursts better"},
		{"much faster, and smaller", 3, 1, 0, 0.5, Candidate, "The candidate, new,"},
	} {
		t.Run(test.name, func(t *testing.T) {
			r := newGroupTrial(t, 1, newSplitter(test.old, test.new)).start(groupSettings(test.share))
			report := r.finish(r.divided(under("new", takes(test.factor))))
			equal(t, "winner", report.WinnerArm, test.winner)
			contains(t, "the reason and warnings", report.Reason+strings.Join(report.Warnings, ""), test.says)
			equal(t, "requests", report.Requests, 12*100)
			equal(t, "the length", report.EndsAt.Sub(report.StartedAt), 12*30*time.Second)
			equal(t, "the split afterwards", r.book.Split(r.now), nil)
			equal(t, "the move", r.book.move, nil)
		})
	}
}

func TestQueuesInTheSmallerGroupDoNotMakeAWinner(t *testing.T) {
	r := newGroupTrial(t, 1, newSplitter(3, 1)).start(groupSettings(0))
	report := r.finish(r.divided(under("new", func(s *Sample) { s.Wait += duration(float64(r.sent % 2)) })))
	contains(t, "the reason", report.Reason, "It has more workers, and its quickest requests were not much quicker")
	equal(t, "winner", report.Winner, nil)
}

func TestLoadThatTheSharesDoNotShowCountsToo(t *testing.T) {
	r := newGroupTrial(t, 1, newSplitter(2, 2)).start(groupSettings(0))
	report := r.finish(r.divided(func(group string, s *Sample) {
		// Stored responses pin some of the candidate's sessions to the control.
		if group == "old" || r.random.IntN(2) == 0 {
			s.Group, s.Wait = "old", 2*s.Wait
		}
	}))
	contains(t, "the reason", report.Reason, "Its workers had less load")
	equal(t, "winner", report.Winner, nil)
}

// Each session has a latency of its own and lasts throughout, so every period shows the same difference.
func TestLongSessionsDoNotMakeAWinner(t *testing.T) {
	const tests, sessions = 100, 60
	winners, judged := 0, 0
	for seed := range uint64(tests) {
		settings := unguarded(groupSettings(0))
		settings.WashoutSecs = 0
		r := newGroupTrial(t, seed, newSplitter(2, 2)).start(settings)
		r.gap = settings.period() / sessions
		var users [sessions]Sample
		for i := range users {
			users[i] = Sample{Session: r.random.Uint64(), Group: []string{"old", "new"}[r.random.IntN(2)], Wait: duration(0.1 * math.Exp(r.random.NormFloat64()/2))}
		}
		report := r.finish(func(_ string, s *Sample) {
			user := &users[r.sent%sessions]
			s.Session, s.Group, s.Wait = user.Session, user.Group, user.Wait
		})
		if report.Winner != nil {
			winners++
		}
		if report.PValue != nil {
			judged++
		}
	}
	if winners > 9 || judged < 90 {
		t.Errorf("%d of %d tests named a winner, and %d had enough sessions", winners, tests, judged)
	}
}

func TestAFewSessionsAreTooFew(t *testing.T) {
	r := newGroupTrial(t, 1, newSplitter(2, 2)).start(groupSettings(0))
	report := r.finish(r.divided(func(group string, s *Sample) {
		s.Session %= 4
		under("new", takes(0.5))(group, s)
	}))
	contains(t, "the reason", report.Reason, "too few sessions")
	equal(t, "winner", report.Winner, nil)
}

func TestGuardrailsWatchBothGroups(t *testing.T) {
	fail := func(s *Sample) { s.Outcome = Failed }
	hang := func(s *Sample) { s.Outcome = Waiting }
	for _, test := range []struct {
		name string
		// before is the candidate's weight, of 100, before the experiment gives it half.
		before    float64
		workers   fleet
		guardrail string
		arm       Arm
	}{
		{"the candidate fails", 10, under("new", fail), "errors", Candidate},
		{"the candidate hangs", 10, under("new", hang), "latency", Candidate},
		{"one of its workers fails", 10, under("new", func(s *Sample) {
			if s.Worker == "neww1" {
				fail(s)
			}
		}), "errors", Candidate},
		{"a control that was given more fails", 90, under("old", fail), "errors", Control},
		{"a control that was relieved fails", 10, under("old", fail), "", ""},
		{"both fail", 90, func(_ string, s *Sample) { fail(s) }, "", ""},
	} {
		t.Run(test.name, func(t *testing.T) {
			groups := newSplitter(2, 2)
			groups.current = Split{Label: "version", Weights: map[string]float64{"old": 100 - test.before, "new": test.before}}
			r := newGroupTrial(t, 1, groups).playFor(time.Minute, healthy).start(groupSettings(0))
			report := r.playFor(time.Minute, r.divided(healthy)).finish(r.divided(test.workers))
			equal(t, report.Reason, report.Guardrail, test.guardrail)
			equal(t, "the arm", report.GuardrailArm, test.arm)
			equal(t, "the candidate loses its traffic", r.book.move != nil, test.arm == Candidate)
			equal(t, "it warns", strings.Contains(strings.Join(report.Warnings, ""), controlBroke), strings.Contains(test.name, "relieved"))
		})
	}
}

func TestAGroupThatLosesItsWorkersIsRolledBack(t *testing.T) {
	groups := newSplitter(3, 1)
	r := newGroupTrial(t, 1, groups).start(groupSettings(0))
	for _, step := range []struct {
		old, new, seconds int
		want              Status
	}{{0, 0, 30, Running}, {3, 0, 5, Running}, {3, 1, 5, Running}, {3, 0, 12, Stopped}} {
		groups.workers["old"], groups.workers["new"] = step.old, step.new
		equal(t, "status", r.playFor(time.Duration(step.seconds)*time.Second, healthy).report().Status, step.want)
	}
	contains(t, "the reason", r.report().Reason, "its group has had no healthy worker for 10 s")
	refused(t, r.book.Promote(r.now, r.id, "candidate"), `no healthy worker has the label "version=new"`)
}

func TestBadGroupSettingsChangeNothing(t *testing.T) {
	const arms = `{"control":"old","candidate":"new"`
	for body, want := range map[string]string{
		arms + `,"candidate_share":0.1}`:                  "candidate_share is for groups",
		arms + `,"label":"v","candidate_share":10}`:       "candidate_share is 10; give a number between 0 and 1",
		arms + `,"label":"v","candidate_share":0}`:        "candidate_share is 0",
		arms + `,"label":"v","alias":"chat"}`:             "both given",
		`{"control":"old","candidate":"old","label":"v"}`: "two different groups",
		`{"control":"old","candidate":"nw","label":"v"}`:  `candidate: no healthy worker has the label "v=nw"`,
		`{"control":"od","candidate":"new","alias":"v"}`:  `control: no healthy worker serves the model "od"`,
	} {
		book := newGroupTrial(t, 1, newSplitter(1, 1)).book
		settings, err := parseSettings([]byte(body))
		if err == nil {
			_, err = book.Start(noon, settings, 1)
		}
		refused(t, err, want)
		equal(t, "experiments", len(book.runs), 0)
	}
	groups := newSplitter(1, 1)
	groups.current = Split{Label: "zone", Weights: map[string]float64{"east": 1}}
	_, err := newGroupTrial(t, 1, groups).book.Start(noon, groupSettings(0), 1)
	refused(t, err, `traffic is split by "zone"`)
}

const groupBody = `{"label":"version","control":"old","candidate":"new","period_secs":10,"washout_secs":2,"pairs":6}`

// serveGroups gives each group on each node five requests a second. The group "old" is slower.
func serveGroups(seconds int, failure record.Failure, nodes ...*node) {
	for range 5 * seconds {
		time.Sleep(time.Second / 10)
		for _, n := range nodes {
			request := record.Request{Arrived: time.Now(), Session: uint64(time.Now().UnixNano()), Stream: true, Group: "old", TimeToFirstToken: time.Second}
			n.manager.Observe(&request)
			request.Group, request.TimeToFirstToken, request.Failure = "new", time.Second/2, failure
			n.manager.Observe(&request)
		}
		time.Sleep(time.Second / 10)
	}
	synctest.Wait()
}

func TestGroupsAreComparedThroughACrashAndAPromotionMovesTheSplit(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		dir, groups := t.TempDir(), newSplitter(2, 2)
		groups.current = Split{Label: "version", Weights: map[string]float64{"old": 8, "other": 2}}
		n := startNode(t, Options{StateDir: dir, Splitter: groups})
		policyID := n.start()
		n.call(http.MethodPost, policyID+"/stop", "", http.StatusOK)
		n.call(http.MethodPost, policyID+"/promote", `{"policy":"new"}`, http.StatusOK)
		id := decoded[Report](n.call(http.MethodPost, "", groupBody, http.StatusCreated)).ID
		serveGroups(20, "", n)

		groups = &fakeSplitter{workers: maps.Clone(groups.workers), current: groups.current}
		n = startNode(t, Options{StateDir: crash(t, dir), Splitter: groups})
		equal(t, "the split after a crash", groups.inForce(), `for now {"new":4,"old":4,"other":2}`)
		equal(t, "the policy meanwhile", n.inForce(), "new")
		serveGroups(41, "", n)
		equal(t, "the split afterwards", groups.inForce(), `{"old":8,"other":2}`)

		groups.refusal = errors.New("no room")
		contains(t, "a failed move", n.call(http.MethodPost, id+"/promote", "", http.StatusOK), "Moving the split to the candidate failed: no room")
		groups.refusal = nil
		n.call(http.MethodPost, id+"/promote", "", http.StatusOK)
		equal(t, "the promoted split", groups.inForce(), `{"new":8,"old":0,"other":2}`)
		equal(t, "the promoted policy", n.inForce(), "new")
	})
}

func TestReplicasShareATestOfGroupsAndItsRollback(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		bus, here, there := newFakeBus(), newSplitter(3, 1), newSplitter(3, 1)
		a, b := bus.join(t, Options{Splitter: here}), bus.join(t, Options{Splitter: there})
		id := decoded[Report](a.call(http.MethodPost, "", groupBody, http.StatusCreated)).ID
		serveGroups(25, "", a, b)
		equal(t, "the other's split", there.inForce(), `for now {"new":25,"old":75}`)
		equal(t, "requests", a.report(id).Requests, 2*2*2*40)
		serveGroups(10, record.FailureStreamCut, b)
		equal(t, "the guardrail", a.report(id).Guardrail, "errors")
		equal(t, "the split where it broke", there.inForce(), `{"new":0,"old":100}`)
		equal(t, "the split elsewhere, until that one arrives", here.inForce(), "null")
		equal(t, "moves", here.sets+there.sets, 1)
	})
}
