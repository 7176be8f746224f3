package contest

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"runtime"
	"slices"
	"time"

	"github.com/warmpath/warmpath/bench/harness"
	"github.com/warmpath/warmpath/internal/lab/enginemodel"
	"github.com/warmpath/warmpath/internal/lab/replay"
	"github.com/warmpath/warmpath/internal/lab/report"
	"github.com/warmpath/warmpath/internal/lab/simulate"
	"github.com/warmpath/warmpath/internal/lab/worker"
	"github.com/warmpath/warmpath/internal/observe/record"
)

const (
	// simulatedName is warmpath in virtual time, on the same requests.
	simulatedName = "warmpath simulated"
	// Parts of a run are stored as runs of their own, with these after the workload's name.
	firstTurnsPart, jobPart = ", first turns", ", the job"

	// streamInterval saves most of the CPU that a run would take. First and last tokens never wait for it.
	streamInterval = 64
	// defaultGrace is ample for the longest answer of a fleet that is not overloaded.
	defaultGrace = 200 * time.Second
	slotsPerCore = 2
	// slowerSpeed is the share of the speed for a run that is made again, and for Dynamo on long contexts.
	slowerSpeed = 0.6

	// Beyond these, requests wait for a CPU and not for the workers.
	maxRouterCores, maxMachineBusy = 0.85, 0.9
)

// A job is one run: a contender on a workload with one seed.
type job struct {
	*workload
	contender *contender
	seed      uint64
	// part is added to the workload's name in the results.
	part string
	// again is set if the run has fallen behind once.
	again bool
}

func (j job) String() string {
	return fmt.Sprintf("%s on %v, seed %d", j.contender.name, j.workload, j.seed)
}

// costly is true of the routers that pass every prompt's token ids between processes. They get twice the slots, or else half the speed.
func (j job) costly() bool {
	return j.contender.router == harness.VLLMRouter || j.contender.router == harness.Dynamo
}

func (j job) slots() int {
	if j.light && !j.costly() {
		return 1
	}
	return slotsPerCore
}

func (j job) workerSpeed() float64 {
	speed := j.speed
	if !j.light && j.costly() {
		speed /= 2
	} else if j.clients > 0 && j.contender.router == harness.Dynamo {
		speed *= slowerSpeed
	}
	if j.again {
		speed *= slowerSpeed
	}
	return speed
}

// realTime is how long a run usually takes, with its start and its last answers.
func (j job) realTime() time.Duration {
	return 3*time.Second + time.Duration(float64(j.length()+30*time.Second)/j.workerSpeed())
}

// run starts a router and workers of its own, so no cache outlives it. It returns the run, and then its parts.
func (j job) run(ctx context.Context) (runs []report.Run, err error) {
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	vocabulary, err := worker.BuiltinVocabulary()
	if err != nil {
		return nil, err
	}
	defer vocabulary.Close()
	f, stop, err := j.startWorkers(ctx, vocabulary)
	if err != nil {
		return nil, err
	}
	defer stop()
	router, err := j.contender.router.Start(ctx, f.urls, j.contender.arguments(j.name, f)...)
	if err != nil {
		return nil, err
	}
	defer router.Stop()

	play := j.playOpen
	if j.clients > 0 {
		play = j.playAgents
	} else if j.name == priority {
		play = j.playBesideJob
	}
	usage := watchCPU(router)
	runs, err = play(ctx, j.contender.client(j.name, router.URL, f))
	routerCores, machineBusy := usage()
	if !router.Running() {
		err = harness.ErrExited
	}
	if err := cmp.Or(ctx.Err(), err); err != nil {
		return nil, router.Explain(err)
	}
	run := &runs[0]
	behind := float64(run.LagP95Seconds) > j.maxLag.Seconds() || routerCores > maxRouterCores || machineBusy > maxMachineBusy
	for i := range runs {
		runs[i].Behind = behind
	}
	harness.Logf("%v: %.3g answers a second, %s within the limits, p95 %s, hit rate %s, %d failed (router %.2f cores, machine %.0f%% busy, sends %s late)%s", j,
		run.RequestsPerSecond, percent(float64(run.WithinLimits)), seconds(float64(run.FirstToken.P95)), percent(float64(run.HitRate)), run.Failed,
		routerCores, 100*machineBusy, seconds(float64(run.LagP95Seconds)), harness.Choose(behind, "; did not keep up", ""))
	return runs, nil
}

// watchCPU gives what has been used since it was called. Off Linux that is zero, and only late sends show a run that fell behind.
func watchCPU(router *harness.Process) func() (routerCores, machineBusy float64) {
	read := func() (cpu, idle time.Duration, known bool) {
		cpu, _ = router.CPU() // it may have exited
		idle, err := harness.MachineIdle()
		return cpu + router.ChildrenCPU(), idle, err == nil
	}
	started := time.Now()
	cpuBefore, idleBefore, _ := read()
	return func() (float64, float64) {
		cpu, idle, known := read()
		if !known {
			return 0, 0
		}
		elapsed := time.Since(started).Seconds()
		return (cpu - cpuBefore).Seconds() / elapsed, 1 - (idle-idleBefore).Seconds()/elapsed/float64(runtime.NumCPU())
	}
}

func (j job) startWorkers(ctx context.Context, vocabulary *worker.Vocabulary) (f fleet, stop func(), err error) {
	f = fleet{model: worker.DefaultModelName, tokenizerDir: vocabulary.Dir(), poolTokens: enginemodel.DefaultModel().PoolTokens, speed: j.workerSpeed()}
	servers := make([]harness.Worker, j.workers)
	for i := range servers {
		options := worker.Options{
			Vocabulary: vocabulary, Speed: f.speed, StreamInterval: streamInterval, ContextTokens: f.poolTokens, VLLMGauges: j.contender.router == harness.VLLMRouter,
		}
		if j.contender.readsEvents(j.name) {
			p, err := newPublisher(ctx)
			if err != nil {
				return f, nil, err
			}
			f.events, options.OnCacheChange = append(f.events, p.address), inBlocks(p.publish)
		}
		servers[i], err = worker.New(options)
		if err != nil {
			return f, nil, err
		}
	}
	f.urls, stop, err = harness.ServeWorkers(ctx, servers)
	return f, stop, err
}

func (j job) playOpen(ctx context.Context, c client) ([]report.Run, error) {
	return j.playSessions(ctx, c, j.excerpt(j.seed))
}

func (j job) playSessions(ctx context.Context, c client, sessions []replay.Session) ([]report.Run, error) {
	results, err := playUntil(ctx, c, sessions, j.length(), cmp.Or(j.grace, defaultGrace))
	results = j.afterWarmUp(results)
	return []report.Run{report.Measure(results, j.setup(""))}, cmp.Or(err, checkReplies(results))
}

func (j job) playAgents(ctx context.Context, c client) ([]report.Run, error) {
	ctx, stop := context.WithTimeout(ctx, time.Duration(float64(j.length())/c.Speed))
	defer stop()
	l, err := playLoop(ctx, c, j.clients, j.excerpt(j.seed))
	return []report.Run{
		l.measure(j.warmUp, j.length(), everyTurn, j.setup("")), l.measure(j.warmUp, j.length(), firstTurn, j.setup(firstTurnsPart)),
	}, err
}

func (j job) playBesideJob(ctx context.Context, c client) ([]report.Run, error) {
	const jobRequests = 40_000
	batch, err := replay.Lookup(jobWorkload)
	if err != nil {
		return nil, err
	}
	jobSessions, chats := inClass(batch.Traffic(jobRequests)(1, j.workers, j.seed), record.ClassBulk), inClass(j.excerpt(j.seed), record.ClassInteractive)
	jobClient, chatClient := c, c.inClass(record.ClassInteractive)
	jobClient.Client = "job"
	// These schedulers have no classes, but hold only the requests that name a session. So chats pass the job if they name none.
	if c.endsSessions || j.contender.router == harness.VLLMRouter {
		chatClient.SessionHeaders = nil
	}
	working, stop := context.WithCancel(ctx)
	var l loop
	failure := make(chan error)
	go func() {
		var err error
		l, err = playLoop(working, jobClient, jobClients, jobSessions)
		failure <- err
	}()
	runs, err := j.playSessions(ctx, chatClient, chats)
	stop()
	err = cmp.Or(<-failure, err)
	return append(runs, l.measure(j.warmUp, j.length(), everyTurn, j.setup(jobPart))), err
}

func inClass(sessions []replay.Session, class record.Class) []replay.Session {
	for i := range sessions {
		sessions[i].Class = class
	}
	return sessions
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
	simulated, setup := j.Fleet(j.seed), j.setup("")
	simulated.Workers, simulated.Clients = j.workers, j.clients
	setup.Name, setup.Kind = simulatedName, report.Simulated
	results, err := simulate.Run(ctx, j.excerpt(j.seed), simulated)
	if j.clients == 0 {
		return report.Measure(j.afterWarmUp(results), setup), err
	}
	results = slices.DeleteFunc(results, func(r replay.Result) bool { return r.Due >= j.length() })
	return loop{ended: results}.measure(j.warmUp, j.length(), everyTurn, setup), err
}

func (j job) afterWarmUp(results []replay.Result) []replay.Result {
	return slices.DeleteFunc(results, func(r replay.Result) bool { return r.Due < j.warmUp || r.Due >= j.length() })
}

func (j job) setup(part string) report.Setup {
	return report.Setup{
		Name: j.contender.name, Workload: j.name + j.part + part, Kind: report.SimulatedWorkers, Workers: j.workers, Rate: j.rate, Clients: j.clients, Seed: j.seed, Limits: j.Limits,
	}
}
