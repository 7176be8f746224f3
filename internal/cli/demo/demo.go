// Package demo is "warmpath demo", which compares two policies on simulated workers,
// and then shows agents that outgrow their caches, with holding and without.
package demo

import (
	"context"
	"errors"
	"fmt"
	"io"
	"time"

	"github.com/warmpath/warmpath/internal/cli/flags"
	"github.com/warmpath/warmpath/internal/lab/replay"
	"github.com/warmpath/warmpath/internal/lab/worker"
	"github.com/warmpath/warmpath/router"
)

// comparedPolicies ends with the one that --keep leaves serving.
var comparedPolicies = []string{"round_robin", "cache_aware"}

// trafficMix is sent together, as one mix. The rates are for each worker, and
// low enough that round robin keeps up with them.
var trafficMix = []struct {
	label, client     string
	workload          replay.Workload
	sessionsPerSecond float64
}{
	{"RAG", "document-search", replay.RAG(), 0.6},
	{"multi-turn", "coding-agent", replay.Agents(), 0.03},
}

type demo struct {
	workers int
	// speed is low enough that a millisecond's delay on a busy machine does
	// not show in the results.
	speed    float64
	duration time.Duration // of the policies' comparison, in real time
	seed     int64
	keep     bool
	// cliffPoolTokens is small, so that agents outgrow it in seconds.
	cliffPoolTokens int
}

// Run is the subcommand, as a command.Func.
func Run(ctx context.Context, args []string, _ io.Reader, stdout, stderr io.Writer) error {
	d := demo{workers: replay.ReferenceWorkers, speed: 5, duration: 25 * time.Second, seed: 1, cliffPoolTokens: 60_000}
	fs := flags.New("warmpath demo", "Compare round_robin with cache_aware on simulated workers, with no GPU and no download. "+
		"Each policy gets the real router and its own workers on loopback, and both get the same RAG and multi-turn traffic. "+
		"Then show agents that outgrow the workers' caches, with holding and without.")
	fs.Group("Demo")
	fs.Bool(&d.keep, "keep", "Leave the cache_aware router serving afterwards, with traffic flowing, and print its dashboard's address")
	fs.Seconds(&d.duration, "duration-secs", "How long to compare the policies").Range(2, 3600)
	fs.Int64(&d.seed, "seed", "Seed of the traffic").Min(0)
	if err := fs.Parse(args, stdout); err != nil {
		return err
	}
	return d.run(ctx, stdout, stderr)
}

func (d demo) run(ctx context.Context, stdout, stderr io.Writer) (err error) {
	vocabulary, err := worker.BuiltinVocabulary()
	if err != nil {
		return err
	}
	defer func() { err = errors.Join(err, vocabulary.Close()) }()

	sessions, options := d.sessions(), d.workerOptions(vocabulary)
	fmt.Fprintf(stdout, "Each policy gets the real router, %d simulated workers and the same %d requests.\n"+
		"%.0f simulated seconds take about %.0f real ones.\n\n", d.workers, replay.CountRequests(sessions), d.duration.Seconds()*d.speed, d.duration.Seconds())

	var trials []*trial
	for _, policy := range comparedPolicies {
		trials = append(trials, &trial{name: policy, Fleet: Fleet{Options: router.Options{Policy: policy}}})
	}
	defer func() { err = errors.Join(err, stop(trials)) }()
	if err := compare(ctx, trials, d.workers, options, sessions, stderr); err != nil {
		return err
	}
	writeReport(stdout, trials)
	if err := errors.Join(failures(trials), stop(trials[:len(trials)-1])); err != nil {
		return err
	}
	if err := d.showCliff(ctx, options, stdout, stderr); err != nil || !d.keep {
		return err
	}

	kept := &trials[len(trials)-1].Fleet
	writeKeepInstructions(stdout, kept, d.speed)
	d.keepBusy(ctx, kept.URL)
	return nil
}

func (d demo) workerOptions(vocabulary *worker.Vocabulary) worker.Options {
	// Nearly all of the demo's CPU time would otherwise go to relaying single tokens.
	const streamInterval = 32
	return worker.Options{Vocabulary: vocabulary, Speed: d.speed, StreamInterval: streamInterval}
}

func (d demo) sessions() (sessions []replay.Session) {
	for _, traffic := range trafficMix {
		sessions = append(sessions, replay.Generate(traffic.workload, d.schedule(traffic.sessionsPerSecond))...)
	}
	return sessions
}

func (d demo) schedule(sessionsPerWorkerSecond float64) replay.Schedule {
	return replay.Schedule{
		SessionsPerSecond: sessionsPerWorkerSecond * float64(d.workers),
		Duration:          time.Duration(float64(d.duration) * d.speed),
		Workers:           d.workers,
		Seed:              uint64(d.seed),
	}
}
