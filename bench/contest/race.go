package contest

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/warmpath/warmpath/bench/harness"
	"github.com/warmpath/warmpath/internal/cli/flags"
	"github.com/warmpath/warmpath/internal/lab/replay"
	"github.com/warmpath/warmpath/internal/lab/report"
)

const (
	race = "race"
	// Twice as many agents as two workers have room for.
	raceAgents, raceWorkers = 12, 2
	raceAnswerTokens        = 2
	// A contender is run again only if it comes within this factor of the fastest.
	closeFactor = 1.6
	// Without holding, about a tenth of the tokens are cached.
	leastRaceHitRate = 0.5
)

// A course is a race on one engine. An agent ends with a third of a pool.
type course struct {
	engine, script, flushPath                        string
	poolTokens, turns, openingTokens, followUpTokens int
	// mostOfBaseline, unless zero, bounds our time over sglang_router's.
	mostOfBaseline float64
}

var notStreamed = &contender{name: "warmpath, not streamed", router: harness.Warmpath}

// raceSuite times agents that outgrow the caches of real workers. Its seeds are rounds, in which the contenders take turns.
type raceSuite struct {
	results
	course
	fleet          fleet
	rounds, agents int
	quick          bool
	tries          []*contender
}

// NewRaceOnSGLang returns the suite that e2e/agents runs.
func NewRaceOnSGLang() harness.Suite {
	return &raceSuite{rounds: 2, course: course{"SGLang", "e2e/agents", sglangFlush, 2560, 8, 515, 28, 0.5}}
}

// NewRaceOnVLLM returns the suite that e2e/vllm-agents runs.
func NewRaceOnVLLM() harness.Suite {
	return &raceSuite{rounds: 2, course: course{"vLLM", "e2e/vllm-agents", "/reset_prefix_cache", 1280, 5, 245, 28, 0}}
}

func (s *raceSuite) Declare(fs *flags.Set) {
	fs.Strings(&s.fleet.urls, "worker-urls", fmt.Sprintf("Two %s workers with pools of %d tokens. Their caches are flushed", s.engine, s.poolTokens)).Placeholder("URL")
	fs.String(&s.fleet.tokenizerDir, "tokenizer-path", "The folder of their model, for the peers").Placeholder("DIR")
	fs.Int(&s.rounds, "rounds", "Runs of each contender that comes close to the fastest").Range(1, 100)
	fs.Bool(&s.quick, "quick", "Run two agents of two turns once, to check the set-up")
	declareTries(fs, &s.tries)
	s.declare(fs)
}

func (s *raceSuite) Measure(ctx context.Context, file *harness.File) error {
	if len(s.fleet.urls) != raceWorkers || s.fleet.tokenizerDir == "" {
		return fmt.Errorf("two --worker-urls and --tokenizer-path are needed; %s starts the workers and gives both", s.script)
	}
	model, err := replay.Driver{URL: s.fleet.urls[0]}.FirstModel(ctx)
	if err != nil {
		return fmt.Errorf("%s/v1/models: %w; give the URLs of running %s workers", s.fleet.urls[0], err, s.engine)
	}
	s.agents = raceAgents
	if s.quick {
		s.agents, s.turns, s.rounds = 2, 2, 1
	}
	s.fleet.model, s.fleet.poolTokens, s.fleet.speed = model.ID, s.poolTokens, 1
	// warmpath goes first, so whatever a worker's first requests cost counts against it.
	contenders, firstSeed := slices.Concat([]*contender{ours}, racePeers(s.poolTokens), []*contender{notStreamed}), harness.HeldOutSeed
	if len(s.tries) > 0 {
		contenders, firstSeed = s.tries, harness.TuningSeed
	}
	err = s.open(file, "Agents on real "+s.engine+" workers")
	for _, c := range contenders {
		err = cmp.Or(err, harness.Install(c.router))
	}
	if err != nil {
		return err
	}
	s.note("Race", fmt.Sprintf("%d agents of %d turns, on %d workers of %s with pools of %d tokens. Each run has a new router and flushed caches.",
		s.agents, s.turns, raceWorkers, model.ID, s.poolTokens))
	for round := range s.rounds {
		for _, c := range contenders {
			setup := report.Setup{Name: c.name, Workload: race, Kind: report.Real, Workers: raceWorkers, Seed: uint64(firstSeed + round)}
			if !s.lacks(setup.Case) || round > 0 && (c == notStreamed || !s.isClose(c)) {
				continue
			}
			if failure := s.runOne(ctx, c, setup); ctx.Err() != nil {
				return ctx.Err()
			} else if failure != nil { // one peer must not spoil the rest
				harness.Logf("%v", failure)
				err = errors.Join(err, failure)
			}
		}
	}
	return err
}

func wallClock(r *report.Run) report.Figure { return r.Seconds }

func (s *raceSuite) isClose(c *contender) bool {
	own := s.series(c.name, race)
	return len(own) > 0 && !slices.ContainsFunc(s.Runs, func(run report.Run) bool {
		return run.Workload == race && own.mean(wallClock) > closeFactor*float64(run.Seconds)
	})
}

func (s *raceSuite) runOne(ctx context.Context, c *contender, setup report.Setup) error {
	if err := flush(ctx, s.flushPath, s.fleet.urls...); err != nil {
		return err
	}
	router, err := c.router.Start(ctx, s.fleet.urls, c.arguments(race, s.fleet)...)
	if err != nil {
		return err
	}
	defer router.Stop()
	// An agent takes its next turn as soon as it has an answer.
	sessions := replay.Workload{
		Name: race, Opening: replay.Fixed(float64(s.openingTokens)), FollowUp: replay.Fixed(float64(s.followUpTokens)),
		Output: replay.Fixed(raceAnswerTokens), Turns: replay.Fixed(float64(s.turns)),
	}.Traffic(s.agents*s.turns)(1, raceWorkers, setup.Seed)
	play := playStreamed
	if c == notStreamed {
		play = playWhole
	}
	runs, err := play(ctx, c.client(race, router.URL, s.fleet), sessions, setup)
	if err != nil {
		return router.Explain(err)
	}
	harness.Logf("%s: %s, hit rate %s", c.name, seconds(float64(runs[0].Seconds)), percent(float64(runs[0].HitRate)))
	if settings := c.settings(race); settings != "" && len(s.tries) == 0 {
		s.note(c.name, settings)
	}
	return s.add(runs...)
}

// playStreamed fails if any request does, since an agent that stops early would shorten the race.
func playStreamed(ctx context.Context, c client, sessions []replay.Session, setup report.Setup) ([]report.Run, error) {
	c.Clients = len(sessions)
	results, err := c.run(ctx, sessions)
	for _, result := range results {
		err = cmp.Or(err, result.Err)
	}
	setup.Sweep = true // there is no use for the curves
	all := report.Measure(results, setup)
	setup.Workload += firstTurnsPart
	runs := []report.Run{all, report.Measure(slices.DeleteFunc(results, func(r replay.Result) bool { return !r.Opens }), setup)}
	for i := range runs {
		runs[i].Sweep, runs[i].Behind, runs[i].Overloaded = false, false, false // the workers' use of the CPU is what is measured
	}
	return runs, err
}

func playWhole(ctx context.Context, c client, sessions []replay.Session, setup report.Setup) ([]report.Run, error) {
	group, ctx := errgroup.WithContext(ctx)
	replies, began := make([][]replay.Result, len(sessions)), time.Now()
	for i, session := range sessions {
		group.Go(func() error {
			var messages []message
			for _, turn := range session.Turns {
				messages = append(messages, message{"user", words(turn.Input)})
				answer, result, err := ask(ctx, c.URL, c.Model, messages, turn.OutputTokens)
				if err != nil {
					return err
				}
				messages, replies[i] = append(messages, answer), append(replies[i], result)
			}
			return nil
		})
	}
	err := group.Wait()
	run := cachedTokensOf(slices.Concat(replies...), setup.Name, race, setup.Kind, setup.Workers)
	run.Seed, run.Seconds = setup.Seed, report.Figure(replay.Significant(time.Since(began).Seconds(), 5))
	return []report.Run{run}, err
}

func (s *raceSuite) Print(page *harness.Page) {
	page.Linef("Real %s workers. Each figure is the mean over runs, with its range. TTFT is the time to first token.\n", s.engine)
	page.Table("Router", "Runs", "Wall-clock time", "warmpath's ÷ it", "Hit rate", "TTFT p50", "TTFT p95", "TTFT p99", "New sessions' TTFT p50", "Their longest")
	var names []string
	for _, run := range s.Runs {
		if !slices.Contains(names, run.Name) {
			names = append(names, run.Name)
		}
	}
	timeOf := func(name string) float64 { return s.series(name, race).mean(wallClock) }
	for _, name := range names {
		runs, first := s.series(name, race), s.series(name, race+firstTurnsPart)
		page.Row(name, len(runs), spread(runs.values(wallClock), seconds), ratio(timeOf(ours.name)/timeOf(name)), percent(runs.mean(hitRate)),
			seconds(runs.mean(p50)), seconds(runs.mean(p95)), seconds(runs.mean(p99)), seconds(first.mean(p50)), seconds(first.mean(longest)))
	}
	page.Linef("")
	check := func(what string, met bool) {
		page.Linef("%s: %s.", what, harness.Verdict(met))
		page.Missed = page.Missed || !met
	}
	sglang := slices.IndexFunc(names, func(name string) bool { return strings.HasPrefix(name, baseline.name) })
	for _, name := range names {
		if s.quick || name != ours.name && name != notStreamed.name {
			continue
		}
		check(name+" finds over half of the tokens cached", s.series(name, race).mean(hitRate) > leastRaceHitRate)
		if s.mostOfBaseline > 0 && sglang >= 0 {
			check(fmt.Sprintf("%s takes at most %g of %s's time", name, s.mostOfBaseline, baseline.name), timeOf(name) <= s.mostOfBaseline*timeOf(names[sglang]))
		}
	}
	s.printNotes(page)
}
