package sizing

import (
	"context"
	"fmt"
	"math"
	"strconv"
	"time"

	"github.com/warmpath/warmpath/bench/harness"
	"github.com/warmpath/warmpath/internal/cli/flags"
	"github.com/warmpath/warmpath/internal/lab/replay"
	"github.com/warmpath/warmpath/internal/lab/report"
	"github.com/warmpath/warmpath/internal/lab/sglangrule"
	"github.com/warmpath/warmpath/internal/lab/simulate"
	"github.com/warmpath/warmpath/internal/lab/worker"
)

const (
	ruleWorkers = 4
	// The targets for a timed run: points of hit rate, and points of requests within the limits.
	hitRateTolerance, withinTolerance = 0.05, 0.1
)

// A ruleCase is traffic, and the router's settings.
type ruleCase struct {
	workload string
	tuned    bool
	// inFlight is the most open requests in the stepped run, and rate is that of the timed one.
	inFlight int
	rate     float64
}

var ruleCases = []ruleCase{
	{"agents", false, 400, 3}, {"agents", true, 100, 4}, {"rag", false, 400, 10}, {"sys8k", false, 400, 6},
}

type ruleSuite struct {
	harness.Header
	Seed    int          `json:"seed"`
	Speed   float64      `json:"speed"`
	Seconds int          `json:"seconds"`
	Steps   int          `json:"steps"`
	Results []ruleResult `json:"results"`

	only harness.Pattern
}

type ruleResult struct {
	Case       string     `json:"case"`
	Placements placements `json:"placements"`
	Rate       float64    `json:"rate"`
	Real       figures    `json:"real"`
	Rule       figures    `json:"rule"`
	// Threshold is the cache_threshold policy: the same thresholds, on warmpath's index and with random ties.
	Threshold figures `json:"cache_threshold"`
}

type figures struct {
	HitRate report.Figure `json:"hit_rate"`
	Within  report.Figure `json:"within_limits"`
	P50     report.Figure `json:"p50_first_token_seconds"`
	P95     report.Figure `json:"p95_first_token_seconds"`
	Token   report.Figure `json:"p95_per_token_seconds"`
	Behind  bool          `json:"behind,omitempty"`
}

// NewRule returns the suite that sets the simulator's sglang_router beside the real one.
func NewRule() harness.Suite {
	return &ruleSuite{Header: harness.Measured, Seed: harness.HeldOutSeed, Speed: 10, Seconds: 400, Steps: 800}
}

func (s *ruleSuite) Declare(fs *flags.Set) {
	s.only.Declare(fs, "only", `Cases to run, such as "agents tuned"`)
	fs.Int(&s.Seed, "seed", "Fixes the traffic").Range(0, 1<<30)
	fs.Float(&s.Speed, "speed", "How many times faster than real time the workers run").Range(1, 60)
	fs.Int(&s.Seconds, "length-secs", "Of each timed run, on the workers' clock").Range(60, 3600)
	fs.Int(&s.Steps, "steps", "Requests in each stepped run").Range(1, 20_000)
}

func (s *ruleSuite) Measure(ctx context.Context, file *harness.File) error {
	if err := harness.Install(harness.SGLangRouter); err != nil {
		return err
	}
	vocabulary, err := worker.BuiltinVocabulary()
	if err != nil {
		return err
	}
	defer vocabulary.Close()
	for _, c := range ruleCases {
		name := c.workload + harness.Choose(c.tuned, " tuned", " default")
		if !s.only.Matches(name) {
			continue
		}
		r, err := s.measure(ctx, c, vocabulary)
		if err != nil {
			return fmt.Errorf("%s: %w", name, err)
		}
		r.Case = name
		harness.Logf("measured %s", name)
		s.Results = append(s.Results, r)
		if err := file.Save(); err != nil {
			return err
		}
	}
	return nil
}

func (s *ruleSuite) measure(ctx context.Context, c ruleCase, vocabulary *worker.Vocabulary) (r ruleResult, err error) {
	w, err := replay.Lookup(c.workload)
	if err != nil {
		return r, err
	}
	fleet := simulate.Fleet{Workers: ruleWorkers, Policy: simulate.SGLangName, SGLang: sglangrule.DefaultOptions(), Stream: true, Seed: uint64(s.Seed)}.For(w)
	if c.tuned {
		fleet.SGLang = sglangrule.TunedOptions(fleet.Model.PoolTokens)
		// The real router takes whole seconds, and its clock is not sped up.
		fleet.SGLang.EvictionInterval = time.Duration(s.Speed * float64(time.Second))
	}
	if r.Placements, err = step(ctx, w.Traffic(s.Steps)(1, ruleWorkers, fleet.Seed), c.inFlight, fleet, vocabulary); err != nil {
		return r, err
	}

	sessions := replay.Generate(w, replay.Schedule{
		SessionsPerSecond: c.rate / w.MeanTurns(), Duration: time.Duration(s.Seconds) * time.Second, Workers: ruleWorkers, Seed: fleet.Seed,
	})
	sum := func(results []replay.Result) figures {
		run := report.Measure(results, report.Setup{Limits: w.Limits, Sessions: sessions})
		return figures{run.HitRate, run.WithinLimits, run.FirstToken.P50, run.FirstToken.P95, run.PerToken.P95, run.LagP95Seconds > 0.25}
	}
	results, err := s.replay(ctx, sessions, fleet, vocabulary)
	if err != nil {
		return r, err
	}
	r.Rate, r.Real = c.rate, sum(results)
	if results, err = simulate.Run(ctx, sessions, fleet); err != nil {
		return r, err
	}
	r.Rule = sum(results)
	o, rule := &fleet.PolicyOptions, fleet.SGLang
	fleet.Policy, o.CacheThreshold, o.BalanceAbsThreshold, o.BalanceRelThreshold = "cache_threshold", rule.CacheThreshold, rule.BalanceAbsThreshold, rule.BalanceRelThreshold
	results, err = simulate.Run(ctx, sessions, fleet)
	r.Threshold = sum(results)
	return r, err
}

// replay plays the sessions through the real router, to simulated workers.
func (s *ruleSuite) replay(ctx context.Context, sessions []replay.Session, fleet simulate.Fleet, vocabulary *worker.Vocabulary) (results []replay.Result, err error) {
	workers := make([]harness.Worker, fleet.Workers)
	for i := range workers {
		if workers[i], err = worker.New(worker.Options{Vocabulary: vocabulary, Speed: s.Speed, StreamInterval: 200}); err != nil {
			return nil, err
		}
	}
	fleet.SGLang.EvictionInterval = time.Duration(float64(fleet.SGLang.EvictionInterval) / s.Speed)
	err = withRouter(ctx, workers, fleet.SGLang, vocabulary, func(url string) error {
		results, err = replay.Driver{URL: url, Model: worker.DefaultModelName, Speed: s.Speed}.Run(ctx, sessions)
		return err
	})
	return results, err
}

// withRouter runs sglang_router in front of the workers while use does.
func withRouter(ctx context.Context, workers []harness.Worker, o sglangrule.Options, vocabulary *worker.Vocabulary, use func(url string) error) error {
	urls, stop, err := harness.ServeWorkers(ctx, workers)
	if err != nil {
		return err
	}
	defer stop()
	router, err := harness.SGLangRouter.Start(ctx, urls,
		"--tokenizer-path", vocabulary.Dir(), // It would ask the Hugging Face hub for one, though it routes on characters.
		"--cache-threshold", fmt.Sprint(o.CacheThreshold), "--balance-abs-threshold", strconv.Itoa(o.BalanceAbsThreshold),
		"--balance-rel-threshold", fmt.Sprint(o.BalanceRelThreshold), "--max-tree-size", strconv.Itoa(o.MaxTreeSize),
		"--eviction-interval-secs", fmt.Sprint(max(1, math.Round(o.EvictionInterval.Seconds()))))
	if err != nil {
		return err
	}
	defer router.Stop()
	if err := use(router.URL); err != nil {
		return router.Explain(err)
	}
	return nil
}

func (s *ruleSuite) Print(page *harness.Page) {
	page.Table("Stepped", harness.Right("Placed alike"), harness.Right("By a match"), harness.Right("By a miss"), harness.Right("By imbalance"), "Target")
	for _, r := range s.Results {
		p := r.Placements
		page.Missed = page.Missed || p.Alike < p.Requests
		page.Row(r.Case, fmt.Sprintf("%d of %d", p.Alike, p.Requests), p.ByReason[sglangrule.Match], p.ByReason[sglangrule.Miss], p.ByReason[sglangrule.Imbalance],
			harness.Verdict(p.Alike == p.Requests))
	}
	page.Linef("")
	page.Table("Timed: real, the rule, `cache_threshold`", harness.Right("Hit rate, %"), harness.Right("Within limits, %"),
		harness.Right("First token p50, s"), harness.Right("p95"), harness.Right("Per token p95, ms"), "Target")
	for _, r := range s.Results {
		three := func(format string, scale report.Figure, get func(*figures) report.Figure) string {
			return fmt.Sprintf(format+", "+format+", "+format, scale*get(&r.Real), scale*get(&r.Rule), scale*get(&r.Threshold))
		}
		met := math.Abs(float64(r.Real.HitRate-r.Rule.HitRate)) <= hitRateTolerance && math.Abs(float64(r.Real.Within-r.Rule.Within)) <= withinTolerance
		page.Row(fmt.Sprintf("%s at %g/s", r.Case, r.Rate),
			three("%.1f", 100, func(f *figures) report.Figure { return f.HitRate }), three("%.0f", 100, func(f *figures) report.Figure { return f.Within }),
			three("%.2f", 1, func(f *figures) report.Figure { return f.P50 }), three("%.2f", 1, func(f *figures) report.Figure { return f.P95 }),
			three("%.0f", 1000, func(f *figures) report.Figure { return f.Token }), harness.Verdict(met)+harness.Choose(r.Real.Behind, ", but the rig fell behind", ""))
	}
	page.Linef("\nsglang_router 0.3.2 over HTTP, on %d simulated workers, seed %d. A timed run lasts %d s at %g times real speed. "+
		"The targets are every placement, %g points of hit rate and %g points within the limits.", ruleWorkers, s.Seed, s.Seconds, s.Speed, 100*hitRateTolerance, 100*withinTolerance)
}
