package bench

import (
	"cmp"
	"context"
	"errors"
	"io"
	"slices"

	"github.com/warmpath/warmpath/internal/cli/flags"
	"github.com/warmpath/warmpath/internal/lab/replay"
	"github.com/warmpath/warmpath/internal/lab/report"
	"github.com/warmpath/warmpath/internal/lab/simulate"
	"github.com/warmpath/warmpath/internal/lab/steady"
	"github.com/warmpath/warmpath/policies"
)

// invocation is one command line of size, simulate, replay or compare. Each declares
// the groups of flags that it has a use for.
type invocation struct {
	flags   *flags.Set
	traffic trafficFlags
	fleet   fleetFlags
	policy  policyFlags
	servers serverFlags
	output  outputFlags

	find string
	// cacheOff adds a contender that finds nothing cached.
	cacheOff bool
	// sweep finds goodput unless rates are given, and adds runs at other loads.
	sweep bool
	// sizes starts every search for workers from the first one's answer, and gives a report plots of that fleet.
	sizes bool

	log     io.Writer
	results report.File
}

const cacheOffName = "cache off"

const simulateSummary = `Play traffic through the router's own scheduler and simulated workers, in virtual time. Goodput is the highest rate at which 90% of requests get their first token and the later ones within the limits.

  warmpath bench simulate --workload rag --rate 20
  warmpath bench simulate --workload rag --find goodput
  warmpath bench simulate --trace day.jsonl --find workers
  warmpath bench simulate --workload swe --clients 128`

func runSimulate(ctx context.Context, args []string, _ io.Reader, stdout, stderr io.Writer) error {
	inv := &invocation{flags: flags.New("warmpath bench simulate", simulateSummary), log: stderr}
	inv.flags.Group("Question")
	inv.flags.String(&inv.find, "find", "Search for the fleet's goodput, or for the fewest workers that meet the limits at the rate").
		OneOf(findGoodput, findWorkers).Placeholder("WHAT").DefaultText("goodput, if there is no rate")
	inv.traffic.declare(inv.flags, "a file's own", "a whole file, or the workload's own", "1")
	inv.policy.declare(inv.flags, policies.Default)
	inv.fleet.declare(inv.flags)
	inv.output.declare(inv.flags)
	if err := inv.flags.Parse(args, stdout); err != nil {
		return err
	}
	return inv.run(ctx, inv.simulate, stdout)
}

const sizeSummary = `Say how many workers your traffic needs with warmpath, how many with sglang_router's rule, and what the difference costs a month. Both are simulated. A short trace is extended to a steady state, or refused with how much to record. If you have tuned sglang_router, give its flags.

  warmpath bench size --trace day.jsonl --rate 40 --gpu-hour-cost 2.50
  warmpath bench size --workload rag --rate 40 --gpu-hour-cost 2.50 --html report.html`

func runSize(ctx context.Context, args []string, _ io.Reader, stdout, stderr io.Writer) error {
	inv := &invocation{flags: flags.New("warmpath bench size", sizeSummary), log: stderr, find: findWorkers, sizes: true}
	inv.traffic.declare(inv.flags, "a file's own", "as many as it takes to settle", "1", "2", "3")
	inv.policy.declare(inv.flags, policies.Default, simulate.SGLangName)
	inv.fleet.declare(inv.flags)
	inv.output.declare(inv.flags)
	if err := inv.flags.Parse(args, stdout); err != nil {
		return err
	}
	if err := refuseFlags(inv.flags, "on the size of a fleet, which needs a rate; give --rate", "clients"); err != nil {
		return err
	}
	return inv.run(ctx, inv.simulate, stdout)
}

const replaySummary = `Send traffic to an OpenAI-compatible router or worker, as streams. Requests leave on schedule however slow the server is, and are timed from when they were due; only a session's next turn waits for its answer. With --clients, a session starts when another ends. Ctrl-C reports what has finished.

  warmpath bench replay --url http://localhost:30000 --workload rag --rate 10
  warmpath bench replay --url http://localhost:30000 --trace day.jsonl --json after.json`

func runReplay(ctx context.Context, args []string, _ io.Reader, stdout, stderr io.Writer) error {
	inv := &invocation{flags: flags.New("warmpath bench replay", replaySummary), log: stderr}
	inv.servers.declare(inv.flags)
	inv.traffic.declare(inv.flags, "a file's own, or else 1", "a whole file, or two minutes of a workload", "1")
	inv.fleet.declare(inv.flags)
	inv.output.declare(inv.flags)
	if err := inv.flags.Parse(args, stdout); err != nil {
		return err
	}
	if len(inv.servers.urls) == 0 {
		return flags.Usagef("no server; write --url http://host:port")
	}
	return inv.run(ctx, inv.replay, stdout)
}

const compareSummary = `Give several contenders the same traffic, rates and seeds: policies in the simulator, or servers by URL, one after another. With --results it runs nothing, and compares saved results.

  warmpath bench compare --workload rag --html report.html
  warmpath bench compare --trace day.jsonl --url old=http://a:30000 new=http://b:30000
  warmpath bench compare --results before.json after.json`

func runCompare(ctx context.Context, args []string, _ io.Reader, stdout, stderr io.Writer) error {
	inv := &invocation{flags: flags.New("warmpath bench compare", compareSummary), log: stderr, sweep: true}
	var saved []string
	inv.flags.Group("Comparison")
	inv.flags.Strings(&saved, "results", "Files that --json saved").Placeholder("FILE")
	inv.flags.Bool(&inv.cacheOff, "cache-off", "Add a baseline in which no request finds anything cached")
	inv.flags.String(&inv.output.options.Baseline, "baseline", "The contender that the others are compared with").Placeholder("NAME").DefaultText("the first")
	inv.traffic.declare(inv.flags, "a file's own; else 80% of the first policy's goodput, or 1 for URLs",
		"a whole file; of a workload, its own number, or two minutes for URLs", "1", "2", "3")
	inv.policy.declare(inv.flags, policies.Default, "cache_threshold", "least_requests", "round_robin")
	inv.servers.declare(inv.flags)
	inv.fleet.declare(inv.flags)
	inv.output.declare(inv.flags)
	if err := inv.flags.Parse(args, stdout); err != nil {
		return err
	}

	switch {
	case inv.flags.Given("results") && len(saved) == 0:
		return flags.Usagef("--results needs a value; write --results before.json after.json")
	case inv.flags.Given("url") && len(inv.servers.urls) == 0:
		return flags.Usagef("--url needs a value; write --url NAME=http://host:port for each server")
	case len(saved) > 0:
		return inv.compareSaved(saved, stdout)
	case len(inv.servers.urls) > 0:
		if err := refuseFlags(inv.flags, "with --url, where the server does the routing; remove one of the two", flagsIn(inv.flags, policyGroup, engineGroup)...); err != nil {
			return err
		}
		return inv.run(ctx, inv.replay, stdout)
	}
	if err := refuseFlags(inv.flags, "in a simulation; add --url, or remove it", flagsIn(inv.flags, serverGroup)...); err != nil {
		return err
	}
	return inv.run(ctx, inv.simulate, stdout)
}

func (inv *invocation) compareSaved(paths []string, stdout io.Writer) error {
	unused := append(flagsIn(inv.flags, trafficGroup, policyGroup, engineGroup, serverGroup, fleetGroup), "cache-off")
	if err := cmp.Or(refuseFlags(inv.flags, "with --results, which runs nothing; save a run with --json, and list that file too", unused...),
		inv.output.check(paths...)); err != nil {
		return err
	}
	results, err := report.ReadAll(paths...)
	if err != nil {
		return err
	}
	return inv.output.write(results, stdout, inv.log)
}

// run writes whatever results there are, even if measure fails or is interrupted.
func (inv *invocation) run(ctx context.Context, measure func(context.Context) error, stdout io.Writer) error {
	if err := cmp.Or(inv.output.check(append([]string{inv.fleet.modelPath}, inv.traffic.traces...)...), inv.fleet.load()); err != nil {
		return err
	}
	err := measure(ctx)
	if len(inv.results.Runs)+len(inv.results.Goodputs)+len(inv.results.Sizings) == 0 {
		return err
	}
	if errors.Is(err, steady.ErrShort) && inv.sizes { // Half of a comparison is no answer.
		return err
	}
	inv.results.Notes = append(inv.results.Notes, inv.traffic.notes...)
	if ctx.Err() != nil && err != nil {
		inv.results.Warnings = append(inv.results.Warnings, "Interrupted: these are only the requests and runs that had finished.")
	}
	if err != nil { // The baseline may not have had its turn.
		inv.output.options.Baseline = ""
	}
	return cmp.Or(inv.output.write(inv.results, stdout, inv.log), err)
}

func (inv *invocation) warnIfShort(one *traffic, sessions []replay.Session) {
	warning := "The run of " + one.name + " is too short to reach its rate, so the fleet looks better than it is: " +
		"over a quarter of the requests end after the last session starts. Use more requests."
	short := replay.TooShort(sessions)
	if clients := inv.traffic.clients; clients > 0 {
		warning = "The run of " + one.name + " has under two sessions for each client, too few to settle. Use more requests."
		short = len(sessions) < 2*clients
	}
	if short {
		addOnce(&inv.results.Warnings, warning)
	}
}

func (inv *invocation) checkBaseline(contenders []string) error {
	if baseline := inv.output.options.Baseline; baseline != "" && !slices.Contains(contenders, baseline) {
		return flags.Usagef("--baseline: %s is not a contender; give one of %q", flags.Quote(baseline), contenders)
	}
	return nil
}
