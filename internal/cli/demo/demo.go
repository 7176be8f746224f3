// Package demo is "warmpath demo", which compares two policies on simulated workers.
package demo

import (
	"context"
	"errors"
	"fmt"
	"io"
	"log/slog"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/warmpath/warmpath/internal/cli/command"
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

const requestTimeout = 2 * time.Minute

type demo struct {
	workers int
	// speed is low enough that a millisecond's delay on a busy machine does
	// not show in the results.
	speed    float64
	duration time.Duration // of the run, in real time
	seed     int64
	keep     bool
}

// Run is the subcommand, as a [command.Func].
func Run(ctx context.Context, args []string, _ io.Reader, stdout, stderr io.Writer) error {
	d := demo{workers: replay.ReferenceWorkers, speed: 5, duration: 25 * time.Second, seed: 1}
	fs := flags.New("warmpath demo", "Compare round_robin with cache_aware on simulated workers, with no GPU and no download. "+
		"Each policy gets the real router and its own workers on loopback, and both get the same RAG and multi-turn traffic.")
	fs.Group("Demo")
	fs.Bool(&d.keep, "keep", "Leave the cache_aware router serving afterwards, with traffic flowing, and print its dashboard's address")
	fs.Seconds(&d.duration, "duration-secs", "How long to send traffic").Range(2, 3600)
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

	sessions := d.sessions()
	requests := replay.CountRequests(sessions)
	fmt.Fprintf(stdout, "Each policy gets the real router, %d simulated workers and the same %d requests.\n"+
		"%.0f simulated seconds take about %.0f real ones.\n\n", d.workers, requests, d.duration.Seconds()*d.speed, d.duration.Seconds())
	progress := command.NewProgress(stderr, requests*len(comparedPolicies))
	logger := slog.New(slog.NewTextHandler(progress, &slog.HandlerOptions{Level: slog.LevelWarn}))

	var fleets []*Fleet
	for _, policy := range comparedPolicies {
		fleet := &Fleet{Options: router.Options{Policy: policy}}
		defer func() { err = errors.Join(err, fleet.Stop()) }()
		if err := fleet.Start(ctx, d.workers, d.workerOptions(vocabulary), logger); err != nil {
			return err
		}
		fleets = append(fleets, fleet)
	}
	runs, err := d.play(ctx, fleets, sessions, progress)
	if err != nil {
		return err
	}
	writeReport(stdout, runs)
	if err := failures(runs); err != nil || !d.keep {
		return err
	}

	for _, fleet := range fleets[:len(fleets)-1] {
		if err := fleet.Stop(); err != nil {
			return err
		}
	}
	kept := fleets[len(fleets)-1]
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

func (d demo) driver(url string) replay.Driver {
	return replay.Driver{URL: url, Model: worker.DefaultModelName, Speed: d.speed, Timeout: requestTimeout}
}

// play drives all the fleets at once, so that whatever else the machine does
// falls on every policy alike.
func (d demo) play(ctx context.Context, fleets []*Fleet, sessions []replay.Session, progress *command.Progress) ([]policyRun, error) {
	progress.Begin()
	defer progress.End()
	runs := make([]policyRun, len(fleets))
	var playing errgroup.Group
	for i, fleet := range fleets {
		runs[i] = policyRun{policy: fleet.Options.Policy, workerURLs: fleet.Options.WorkerURLs}
		driver := d.driver(fleet.URL)
		driver.OnResult = func(replay.Result) { progress.Step() }
		playing.Go(func() (err error) {
			runs[i].results, err = driver.Run(ctx, sessions)
			return err
		})
	}
	return runs, playing.Wait()
}
