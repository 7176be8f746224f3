package experiment

import (
	"math/rand/v2"
	"slices"
	"strconv"
	"strings"
	"testing"
	"time"

	"go.uber.org/goleak"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

var (
	noon         = time.Date(2026, 1, 5, 12, 0, 0, 0, time.UTC)
	testPolicies = Policies{Configured: "usual", Known: []string{"usual", "old", "new"}}
)

func shortSettings() Settings {
	s := DefaultSettings()
	s.Control, s.Candidate, s.PeriodSecs, s.WashoutSecs, s.Pairs = "old", "new", 30, 10, 8
	return s
}

// A fleet decides what becomes of a request, which starts as a stream answered
// in 100 to 200 ms. One that it leaves Waiting never ends.
type fleet func(policy string, s *Sample)

func healthy(string, *Sample) {}

// A trial plays traffic through a book in virtual time.
type trial struct {
	t        *testing.T
	book     *Book
	id       string
	now      time.Time
	gap      time.Duration
	random   *rand.Rand
	open     []Sample
	sent     int
	nextStep time.Time
}

func newTrial(t *testing.T, seed uint64) *trial {
	return &trial{t: t, book: NewBook("self", testPolicies), now: noon, gap: 200 * time.Millisecond, random: rand.New(rand.NewPCG(seed, 1))}
}

func (r *trial) start(settings Settings) *trial {
	r.t.Helper()
	var err error
	r.id, err = r.book.Start(r.now, settings, r.random.Uint64())
	if err != nil {
		r.t.Fatal(err)
	}
	r.nextStep = r.now
	return r
}

// startWith draws orders until this arm goes first.
func (r *trial) startWith(first Arm, settings Settings) *trial {
	for r.start(settings).book.latest().armOf(0) != first {
		r.book.runs = nil
	}
	return r
}

func (r *trial) send(workers fleet) {
	if !r.now.Before(r.nextStep) {
		r.nextStep = r.book.Step(r.now, r.inFlight)
	}
	s := Sample{
		Arrived: r.now, Worker: "w" + strconv.Itoa(r.sent%4), Stream: true, Wait: duration(0.1 + 0.1*r.random.Float64()),
		PromptTokens: 1000, CachedTokens: 500,
	}
	workers(r.book.Policy(r.now), &s)
	r.open = append(r.open, s)
	if s.Outcome == Failed {
		r.open[len(r.open)-1].Wait = time.Millisecond
	}
	r.sent, r.now = r.sent+1, r.now.Add(r.gap)
	r.open = slices.DeleteFunc(r.open, func(s Sample) bool {
		done := s.Outcome != Waiting && !s.Arrived.Add(s.Wait).After(r.now)
		if done {
			r.book.Observe(&s)
		}
		return done
	})
}

func (r *trial) inFlight() []Sample {
	open := slices.Clone(r.open)
	for i := range open {
		open[i].Outcome, open[i].Wait = Waiting, r.now.Sub(open[i].Arrived)
	}
	return open
}

func (r *trial) playFor(length time.Duration, workers fleet) *trial {
	for until := r.now.Add(length); r.now.Before(until); {
		r.send(workers)
	}
	return r
}

func (r *trial) finish(workers fleet) Report {
	for r.book.Running(r.now) {
		r.send(workers)
	}
	return r.report()
}

func (r *trial) report() Report {
	r.t.Helper()
	report, err := r.book.Report(r.now, r.id)
	if err != nil {
		r.t.Fatal(err)
	}
	return report
}

// under changes only one policy's requests.
func under(policy string, change func(*Sample)) fleet {
	return func(inForce string, s *Sample) {
		if inForce == policy {
			change(s)
		}
	}
}

func equal[T comparable](t *testing.T, what string, got, want T) {
	t.Helper()
	if got != want {
		t.Errorf("%s: got %v, want %v", what, got, want)
	}
}

func contains(t *testing.T, what, text, part string) {
	t.Helper()
	if !strings.Contains(text, part) {
		t.Errorf("%s: %q lacks %q", what, text, part)
	}
}

func refused(t *testing.T, err error, part string) {
	t.Helper()
	if err == nil {
		t.Fatalf("got no error, want one with %q", part)
	}
	contains(t, "the error", err.Error(), part)
}

func must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}
