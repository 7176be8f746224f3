package simulate

import (
	"cmp"
	"context"
	"time"

	"github.com/warmpath/warmpath/internal/experiment"
	"github.com/warmpath/warmpath/internal/lab/replay"
	"github.com/warmpath/warmpath/policies"
)

// An Experiment is an A/B test to run in the simulator.
type Experiment struct {
	Settings experiment.Settings
	// Start is its time in the run. Until then the fleet has its own policy.
	Start time.Duration
	// Seed gives the order within each pair.
	Seed uint64
}

// RunExperiment plays sessions until the router's own experiment code has
// ended the test, and returns its report.
func RunExperiment(ctx context.Context, sessions []replay.Session, fleet Fleet, test Experiment) (experiment.Report, error) {
	s, err := newSimulation(fleet)
	if err != nil {
		return experiment.Report{}, err
	}
	w := &switching{simulation: s, test: test, configured: s.fleet.Policy, open: make(map[*call]struct{}), nextStep: test.Start}
	w.book = experiment.NewBook("simulator", experiment.Policies{Configured: w.configured, Known: policies.Names()})
	s.onSend = func(c *call) {
		w.catchUp(s.now)
		w.open[c] = struct{}{}
	}
	s.onResult = func(c *call) {
		w.catchUp(s.now)
		delete(w.open, c)
		w.book.Observe(new(w.finished(c)))
	}
	if err := s.play(ctx, sessions); err != nil {
		return experiment.Report{}, err
	}
	// The traffic may end before the experiment does.
	w.catchUp(never)
	if s.err != nil {
		return experiment.Report{}, s.err
	}
	return w.book.Report(epoch.Add(w.nextStep), w.id)
}

// switching drives an experiment's book in virtual time.
type switching struct {
	*simulation
	test       Experiment
	configured string
	book       *experiment.Book
	id         string
	open       map[*call]struct{}
	nextStep   time.Duration
}

func (w *switching) catchUp(until time.Duration) {
	for w.nextStep <= until && !w.stopped {
		w.err = w.step(epoch.Add(w.nextStep))
		w.stopped = w.err != nil || !w.book.Running(epoch.Add(w.nextStep))
	}
}

func (w *switching) step(now time.Time) (err error) {
	if w.id == "" {
		w.id, err = w.book.Start(now, w.test.Settings, w.test.Seed)
		if err != nil {
			return err
		}
	}
	w.nextStep = w.book.Step(now, func() []experiment.Sample { return w.inFlight(now) }).Sub(epoch)
	if policy := cmp.Or(w.book.Policy(now), w.configured); policy != w.fleet.Policy {
		return w.setPolicy(policy)
	}
	return nil
}

func (w *switching) inFlight(now time.Time) []experiment.Sample {
	samples := make([]experiment.Sample, 0, len(w.open))
	for c := range w.open {
		var firstToken time.Duration
		if w.fleet.Stream {
			firstToken = c.result.FirstToken
		}
		sample, _ := experiment.InFlight(now, epoch.Add(c.result.Due), "/generate", c.result.Worker, w.fleet.Stream, firstToken)
		samples = append(samples, sample)
	}
	return samples
}

func (s *simulation) finished(c *call) experiment.Sample {
	r := &c.result
	sample := experiment.Sample{
		Arrived: epoch.Add(r.Due), Worker: r.Worker, Stream: s.fleet.Stream, Wait: r.Latency,
		OutputTokens: r.OutputTokens, PromptTokens: r.PromptTokens, CachedTokens: r.CachedTokens,
	}
	if sample.Stream {
		sample.Wait = r.FirstToken
	}
	if r.Err != nil {
		sample.Outcome = experiment.Failed
	}
	return sample
}
