package holding

import (
	"context"
	"fmt"
	"math"
	"slices"

	"github.com/warmpath/warmpath/bench/harness"
	"github.com/warmpath/warmpath/internal/cli/flags"
	"github.com/warmpath/warmpath/internal/dispatch"
	"github.com/warmpath/warmpath/internal/lab/replay"
	"github.com/warmpath/warmpath/internal/lab/simulate"
	"github.com/warmpath/warmpath/internal/lab/worker"
)

// tolerance is how far the router may be from the simulator.
const tolerance = 0.1

// A script is how a workload is played, in about a minute on two cores.
type script struct {
	workers, clients, requests int
	// rate is for an open loop, whose router is told the limits. It is above the goodput with holding off.
	rate  float64
	speed float64
}

var scripts = map[string]script{
	"swe": {workers: 4, clients: 64, requests: 4500, speed: 30},
	conv:  {workers: 8, requests: 3000, rate: 5, speed: 10},
}

type httpSuite struct {
	harness.Header
	Rows []httpRow `json:"rows"`

	workloads   harness.WorkloadFlags
	speedFactor float64
}

// An httpRow's PerSecond is a closed loop's answers, or an open loop's answers on time.
type httpRow struct {
	Workload      string  `json:"workload"`
	Speed         float64 `json:"speed"`
	LagP95Seconds float64 `json:"lag_p95_seconds"`
	Simulator     figures `json:"simulator"`
	Router        figures `json:"router"`
}

// NewOverHTTP returns the suite that checks the simulator against the router.
func NewOverHTTP() harness.Suite {
	return &httpSuite{Header: harness.Simulated, workloads: harness.WorkloadFlags{Names: []string{"swe", conv}}, speedFactor: 1}
}

func (s *httpSuite) Declare(fs *flags.Set) {
	s.workloads.Declare(fs, s.workloads.Names)
	fs.Float(&s.speedFactor, "speed-factor", "Multiplies the workers' speed; lower it if the machine cannot keep up").Range(0.01, 10)
}

func (s *httpSuite) Selectors() []string { return []string{"workloads", "trace"} }

func (s *httpSuite) Measure(ctx context.Context, file *harness.File) error {
	workloads, err := s.workloads.Load(ctx, nil)
	if err != nil {
		return err
	}
	if err := harness.Install(harness.Warmpath); err != nil {
		return err
	}
	for _, w := range workloads {
		play := scripts[w.Name]
		play.speed *= s.speedFactor
		harness.Logf("Playing %s at %g times real speed", w.Name, play.speed)
		r, err := play.compare(ctx, w)
		if err != nil {
			return fmt.Errorf("%s: %w", w.Name, err)
		}
		s.Rows = append(slices.DeleteFunc(s.Rows, func(old httpRow) bool { return old.Workload == w.Name }), r)
		if err := file.Save(); err != nil {
			return err
		}
	}
	return nil
}

func (p script) compare(ctx context.Context, w harness.Workload) (httpRow, error) {
	fleet := w.Fleet(harness.HeldOutSeed)
	fleet.Workers, fleet.Clients = p.workers, p.clients
	var sessions []replay.Session
	if p.clients > 0 {
		sessions = w.Traffic(p.requests)(1, p.workers, fleet.Seed)
	} else {
		defaults.told(w.Limits).apply(&fleet)
		sessions = w.Sessions(p.rate, p.workers, fleet.Seed)
		sessions = sessions[:min(len(sessions), p.requests)]
	}
	simulated, err := simulate.Run(ctx, sessions, fleet)
	if err != nil {
		return httpRow{}, err
	}
	var replayed []replay.Result
	err = overHTTP(ctx, fleet, p.speed, func(driver replay.Driver) (err error) {
		replayed, err = driver.Run(ctx, sessions)
		return err
	})
	measure := func(results []replay.Result) figures {
		if p.clients > 0 {
			return measureClosed(results, p.clients).rounded()
		}
		return measureOpen(results, sessions, w.Limits).rounded()
	}
	lag := replay.Summarize(replayed).Lag.Percentile(95)
	return httpRow{w.Name, p.speed, harness.Rounded(lag.Seconds()), measure(simulated), measure(replayed)}, err
}

// overHTTP starts simulated workers and a router, and gives play a driver for them.
func overHTTP(ctx context.Context, fleet simulate.Fleet, speed float64, play func(replay.Driver) error) error {
	vocabulary, err := worker.BuiltinVocabulary()
	if err != nil {
		return err
	}
	defer vocabulary.Close()
	workers := make([]harness.Worker, fleet.Workers)
	for i := range workers {
		// The simulator has no bound on a context. A longer interval would hide the answers' progress from the router.
		workers[i], err = worker.New(worker.Options{Vocabulary: vocabulary, Speed: speed, StreamInterval: 16, ContextTokens: 1 << 20})
		if err != nil {
			return err
		}
	}
	urls, stop, err := harness.ServeWorkers(ctx, workers)
	if err != nil {
		return err
	}
	defer stop()

	// The router's clock is the real one, so its times shrink with the workers'.
	args := []string{"--debug-headers", "--max-hold-secs", fmt.Sprint(fleet.MaxHold().Seconds() / speed)}
	if slo := fleet.Holding.SLO; slo != (dispatch.SLO{}) {
		args = append(args, "--ttft-slo-secs", fmt.Sprint(slo.FirstToken.Seconds()/speed), "--tpot-slo-ms", fmt.Sprint(1000*slo.PerToken.Seconds()/speed))
	}
	router, err := harness.Warmpath.Start(ctx, urls, args...)
	if err != nil {
		return err
	}
	defer router.Stop()
	err = play(replay.Driver{URL: router.URL, Model: worker.DefaultModelName, Speed: speed, Clients: fleet.Clients})
	if err == nil && !router.Running() {
		err = router.Explain(harness.ErrExited)
	}
	return err
}

func (s *httpSuite) Print(p *harness.Page) {
	p.Linef("Simulated workers. For `swe`, a closed loop's answers count; for `conv`, with limits, the answers on time. Times are on the workers' clock.\n")
	p.Table("Workload", "Through", right("Answers/s"), right("Hits"), right("Held"), right("Failed"), right("p95 first token, s"), right("Longest, s"),
		fmt.Sprintf("÷ simulator, within %.0f%%", 100*tolerance))
	for _, r := range s.Rows {
		line := func(through string, f figures, verdict string) {
			p.Row(r.Workload, through, number(f.PerSecond), percent(f.HitRate), percent(f.Held), percent(f.Refused), number(f.P95Seconds), number(f.LongestSeconds), verdict)
		}
		agreement := r.Router.PerSecond / r.Simulator.PerSecond
		line("the simulator", r.Simulator, "")
		line(fmt.Sprintf("HTTP at %g×, p95 send %.2g s late", r.Speed, r.LagP95Seconds), r.Router,
			number(agreement)+" "+harness.Verdict(math.Abs(agreement-1) <= tolerance))
	}
}
