package contest

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strconv"
	"time"

	"github.com/warmpath/warmpath/bench/harness"
	"github.com/warmpath/warmpath/internal/lab/replay"
	"github.com/warmpath/warmpath/internal/lab/report"
	"github.com/warmpath/warmpath/internal/lab/simulate"
	"github.com/warmpath/warmpath/internal/lab/worker"
)

const (
	// simulatedName is warmpath in virtual time, on the same requests.
	simulatedName = "warmpath simulated"
	// streamInterval saves most of the CPU that a run would take. First and
	// last tokens never wait for it, so it changes no figure.
	streamInterval = 64
	// grace is ample for the longest answer of a fleet that is not overloaded.
	grace        = 200 * time.Second
	slotsPerCore = 2
)

// A job is one run: a contender on a workload with one seed.
type job struct {
	*workload
	contender *contender
	seed      uint64
}

func (j job) String() string {
	return fmt.Sprintf("%s on %s, seed %d", j.contender.name, j.Name, j.seed)
}

// costly is true of the router that has every worker tokenize every prompt. It gets twice the slots, or else half the speed.
func (j job) costly() bool { return j.contender.router == harness.VLLMRouter }

func (j job) slots() int {
	if j.light && !j.costly() {
		return 1
	}
	return slotsPerCore
}

func (j job) workerSpeed() float64 {
	if !j.light && j.costly() {
		return j.speed / 2
	}
	return j.speed
}

// realTime is how long a run usually takes, with its start and its last answers.
func (j job) realTime() time.Duration {
	return 2*time.Second + time.Duration(float64(j.length()+30*time.Second)/j.workerSpeed())
}

// run starts a router and workers of its own, so no cache outlives it.
func (j job) run(ctx context.Context) (run report.Run, err error) {
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	vocabulary, err := worker.BuiltinVocabulary()
	if err != nil {
		return run, err
	}
	defer vocabulary.Close()
	args := j.contender.arguments(j.Name, j.workerSpeed(), vocabulary.Dir())
	urls, eventFlags, stop, err := startWorkers(ctx, vocabulary, j.workerSpeed(), slices.Contains(args, "kv_aware"))
	if err != nil {
		return run, err
	}
	defer stop()
	started := time.Now()
	router, err := j.contender.router.Start(ctx, urls, append(args, eventFlags...)...)
	if err != nil {
		return run, err
	}
	defer router.Stop()

	driver := replay.Driver{URL: router.URL, Model: worker.DefaultModelName, Speed: j.workerSpeed()}
	results, err := playUntil(ctx, driver, j.excerpt(j.seed), j.length(), grace)
	if err != nil {
		return run, err
	}
	if !router.Running() {
		return run, router.Explain(harness.ErrExited)
	}
	results = j.afterWarmUp(results)
	if err := checkReplies(results); err != nil {
		return run, router.Explain(err)
	}
	run = j.measure(results, j.contender.name, report.SimulatedWorkers)
	run.Behind = float64(run.LagP95Seconds) > j.maxLag.Seconds()
	cpu, _ := router.CPU() // it is only logged
	harness.Logf("%v: %s within the limits, p95 %s, hit rate %s, %d failed (router %.2f cores, sends %s late)%s", j,
		percent(float64(run.WithinLimits)), seconds(float64(run.FirstToken.P95)), percent(float64(run.HitRate)), run.Failed,
		cpu.Seconds()/time.Since(started).Seconds(), seconds(float64(run.LagP95Seconds)), harness.Choose(run.Behind, "; did not keep up", ""))
	return run, nil
}

// startWorkers also returns the flags that tell vllm-router where the cache events are, if there are any.
func startWorkers(ctx context.Context, vocabulary *worker.Vocabulary, speed float64, withEvents bool) (urls, eventFlags []string, stop func(), err error) {
	fleet := make([]harness.Worker, workers)
	var eventAddresses []string
	for i := range fleet {
		options := worker.Options{Vocabulary: vocabulary, Speed: speed, StreamInterval: streamInterval}
		if withEvents {
			p, err := newPublisher(ctx)
			if err != nil {
				return nil, nil, nil, err
			}
			eventAddresses, options.OnCacheChange = append(eventAddresses, p.address), inBlocks(p.publish)
		}
		fleet[i], err = worker.New(options)
		if err != nil {
			return nil, nil, nil, err
		}
	}
	urls, stop, err = harness.ServeWorkers(ctx, fleet)
	if err != nil || !withEvents {
		return urls, nil, stop, err
	}
	eventFlags = []string{"--kv-event-model", worker.DefaultModelName, "--kv-event-block-size", strconv.Itoa(eventBlockTokens)}
	for i, address := range eventAddresses {
		eventFlags = append(eventFlags, "--kv-event-source", urls[i]+"=tcp://"+address)
	}
	return urls, eventFlags, stop, nil
}

// checkReplies finds a router that is set up wrong, whose figures would mean nothing.
func checkReplies(results []replay.Result) error {
	failure := errors.New("no request was due after the warm-up")
	for _, result := range results {
		switch {
		case result.Err != nil:
			failure = fmt.Errorf("every request failed, the last with %w", result.Err)
		case result.PromptTokens == 0:
			return errors.New("the router dropped a reply's usage")
		default:
			return nil
		}
	}
	return failure
}

// simulate plays the same requests through warmpath's scheduler in virtual time.
func (j job) simulate(ctx context.Context) (report.Run, error) {
	results, err := simulate.Run(ctx, j.excerpt(j.seed), j.Fleet(j.seed))
	return j.measure(j.afterWarmUp(results), simulatedName, report.Simulated), err
}

func (j job) afterWarmUp(results []replay.Result) []replay.Result {
	return slices.DeleteFunc(results, func(r replay.Result) bool { return r.Due < j.warmUp || r.Due >= j.length() })
}

func (j job) measure(results []replay.Result, name string, kind report.Kind) report.Run {
	return report.Measure(results, report.Setup{Name: name, Workload: j.Name, Kind: kind, Workers: workers, Rate: j.rate, Seed: j.seed, Limits: j.Limits})
}
