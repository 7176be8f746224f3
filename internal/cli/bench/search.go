package bench

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"

	"github.com/warmpath/warmpath/internal/base/text"
	"github.com/warmpath/warmpath/internal/lab/replay"
	"github.com/warmpath/warmpath/internal/lab/report"
	"github.com/warmpath/warmpath/internal/lab/simulate"
	"github.com/warmpath/warmpath/internal/lab/steady"
)

const (
	// slowestRate is the lowest that --rate takes.
	slowestRate = 0.001
	// The size command gives a rival up at this many times the first contender's workers, and this many more.
	rivalFactor, rivalSpare = 4, 8
)

// extended gives the trials of a file a run that is long enough for a search.
func (inv *invocation) extended(trials []trial) []trial {
	one := *trials[0].traffic
	if one.file == nil {
		return trials
	}
	asIs := replay.Scaled(one.file.Sessions)
	if one.file.Repeatable {
		asIs = replay.Repeated(one.file.Sessions, replay.CountRequests(one.file.Sessions))
	}
	one.recording = steady.New(one.file.Sessions, asIs, one.limits)
	one.sessions = inv.traffic.paced(inv.traffic.cut(one.recording.Traffic))
	trials = slices.Clone(trials)
	for i := range trials {
		trials[i].traffic = &one
	}
	return trials
}

// checkRecording refuses, before a long search, a file that could support no answer.
func (t *trial) checkRecording(rate float64) error {
	if t.traffic.recording == nil {
		return nil
	}
	if err := t.traffic.recording.Check(rate, 1, 0); err != nil {
		return t.explain(err)
	}
	return nil
}

// checkAnswer fails if the trial's traffic cannot support a search's answer.
func (inv *invocation) checkAnswer(t *trial, rate float64, workers int) error {
	sizeGiven := inv.traffic.duration > 0
	if recording := t.traffic.recording; recording != nil {
		if err := recording.Check(rate, workers, t.fleet.Model.PoolTokens); err != nil {
			return err
		}
	} else if sizeGiven = sizeGiven || inv.traffic.requests > 0; !sizeGiven {
		return nil
	}
	switch err := steady.CheckRun(inv.sizingSessions(t, rate, workers), t.traffic.limits); {
	case err == nil:
		return nil
	case sizeGiven:
		return fmt.Errorf("%w; raise --requests or --duration-secs, or leave it out", err)
	default:
		return fmt.Errorf("%w; record more of the traffic, at a rate nearer to this one", err)
	}
}

// qualify adds what a reader must know about a search's answer.
func (inv *invocation) qualify(t *trial, rate float64, workers int) {
	one := t.traffic
	if rate == 0 || workers == 0 {
		return
	}
	if one.recording == nil {
		// A workload's length suits its own limit. A looser one hides a backlog for longer.
		if one.limits.FirstToken > one.workload.Limits.FirstToken && steady.CheckRun(inv.sizingSessions(t, rate, workers), one.limits) != nil {
			addOnce(&inv.results.Warnings, "The run of "+one.name+" is too short for so loose a limit on first tokens, so the fleet looks better than it is. "+
				"Give --requests for a run of 20 times that limit.")
		}
		return
	}
	if one.recording.Extends(rate, workers) {
		addOnce(&inv.results.Notes, one.name+" is too short to settle as it is, so it was repeated. "+
			"Copies share only the prefixes that are used throughout it, and a fleet that is sized on them may be 15% off.")
	}
	for _, caution := range one.recording.Cautions(rate) {
		addOnce(&inv.results.Warnings, one.name+" "+caution)
	}
}

func addOnce(lines *[]string, line string) {
	if !slices.Contains(*lines, line) {
		*lines = append(*lines, line)
	}
}

// findGoodputs returns each contender's, as a mean over the seeds. A guess of zero is none.
func (inv *invocation) findGoodputs(ctx context.Context, trials []trial, guess float64) (means []float64, err error) {
	if err := trials[0].checkRecording(slowestRate); err != nil {
		return nil, err
	}
	first := trials[0].setup
	fmt.Fprintf(inv.log, "Searching for goodput on %s...\n", text.Printable(first.Workload))
	found, err := inParallel(ctx, inv.log, trials, func(ctx context.Context, t trial) (report.Goodput, error) {
		rate, err := simulate.Goodput(ctx, t.traffic.sessions, t.fleet, t.traffic.limits, guess)
		if err == nil {
			err = inv.checkAnswer(&t, rate, t.fleet.Workers)
		} else if errors.Is(err, simulate.ErrUnreachable) && t.setup.Name != first.Name {
			rate, err = 0, nil
		}
		return report.NewGoodput(rate, t.setup), err
	})
	if !errors.Is(err, steady.ErrShort) {
		inv.results.Goodputs = append(inv.results.Goodputs, found...)
	}
	if err != nil {
		return nil, err
	}
	for seeds := range slices.Chunk(found, len(trials)/len(firstSeed(trials))) {
		mean := 0.0
		for _, goodput := range seeds {
			mean += goodput.RequestsPerSecond / float64(len(seeds))
			inv.qualify(&trials[0], goodput.RequestsPerSecond, first.Workers)
		}
		means = append(means, mean)
	}
	return means, nil
}

func (inv *invocation) findWorkers(ctx context.Context, trials []trial, rates []float64) error {
	if err := cmp.Or(steady.CheckRate(slices.Max(rates), trials[0].traffic.limits), trials[0].checkRecording(slices.Max(rates))); err != nil {
		return err
	}
	fmt.Fprintf(inv.log, "Searching for the fewest workers for %s...\n", text.Printable(trials[0].setup.Workload))
	if !inv.sizes {
		_, err := inv.searchWorkers(ctx, atRates(trials, rates, false), 0)
		return err
	}
	for _, rate := range rates {
		all := atRates(trials, []float64{rate}, false)
		workers, err := inv.searchWorkers(ctx, all[:1], 0)
		if err == nil {
			_, err = inv.searchWorkers(ctx, all[1:], workers)
		}
		if err == nil && rate == slices.Max(rates) && inv.output.htmlPath+inv.output.svgPath != "" {
			err = inv.playFleet(ctx, firstSeed(all), workers)
		}
		if err != nil {
			return err
		}
	}
	return nil
}

// searchWorkers returns the first trial's answer. A guess of zero is none, and then the first contender must have one.
func (inv *invocation) searchWorkers(ctx context.Context, trials []trial, guess int) (int, error) {
	found, err := inParallel(ctx, inv.log, trials, func(ctx context.Context, t trial) (sizing report.Sizing, err error) {
		sessionsFor := func(workers int) []replay.Session { return inv.sizingSessions(&t, t.setup.Rate, workers) }
		var workers, most int
		if fleet := t.fleet; guess == 0 {
			workers, err = simulate.WorkersNeeded(ctx, sessionsFor, fleet, t.traffic.limits)
		} else {
			fleet.Workers, most = guess, min(rivalFactor*guess+rivalSpare, simulate.MaxWorkers)
			workers, err = simulate.WorkersNear(ctx, sessionsFor, fleet, t.traffic.limits, most)
		}
		if err == nil {
			err = inv.checkAnswer(&t, t.setup.Rate, workers)
		} else if errors.Is(err, simulate.ErrUnreachable) && (guess > 0 || t.setup.Name != trials[0].setup.Name) {
			err = nil
		}
		t.setup.GPUs = t.setup.GPUs / t.fleet.Workers * workers
		sizing = report.NewSizing(workers, t.setup)
		if workers == 0 {
			sizing.MostTried = most
		}
		return sizing, err
	})
	if errors.Is(err, steady.ErrShort) {
		return 0, err
	}
	inv.results.Sizings = append(inv.results.Sizings, found...)
	for _, sizing := range found {
		if one := trials[0].traffic; one.recording == nil {
			inv.warnIfShort(one, inv.sizingSessions(&trials[0], sizing.Rate, sizing.WorkersNeeded))
		}
		inv.qualify(&trials[0], sizing.Rate, sizing.WorkersNeeded)
	}
	if len(found) == 0 {
		return 0, err
	}
	return found[0].WorkersNeeded, err
}

// sizingSessions is a run as long as that many workers need. Its prefixes stay
// as they are. A size that was given cannot grow.
func (inv *invocation) sizingSessions(t *trial, rate float64, workers int) []replay.Session {
	if t.traffic.file != nil {
		return t.traffic.sessions(rate, workers, t.fleet.Seed)
	}
	return inv.traffic.paced(inv.traffic.generate(t.traffic.workload, workers))(rate, t.fleet.Workers, t.fleet.Seed)
}

// playFleet gives a report its plots: every contender on the fleet that the first one needs.
func (inv *invocation) playFleet(ctx context.Context, trials []trial, workers int) error {
	rate, one := trials[0].setup.Rate, *trials[0].traffic
	original := trials[0]
	one.sessions = func(rate float64, _ int, _ uint64) []replay.Session {
		return inv.sizingSessions(&original, rate, workers)
	}
	for i := range trials {
		t := &trials[i]
		t.traffic, t.setup.GPUs = &one, t.setup.GPUs/t.fleet.Workers*workers
		t.fleet.Workers, t.setup.Workers = workers, workers
	}
	goodputs, err := inv.findGoodputs(ctx, trials, rate)
	if errors.Is(err, steady.ErrShort) {
		goodputs, err = []float64{rate}, nil
	}
	if err != nil {
		return err
	}
	return inv.simulateRuns(ctx, append(trials, sweep(trials, slices.Max(goodputs), rate)...))
}
