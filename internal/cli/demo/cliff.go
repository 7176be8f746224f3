package demo

import (
	"context"
	"errors"
	"fmt"
	"io"
	"text/tabwriter"
	"time"

	"github.com/warmpath/warmpath/internal/lab/enginemodel"
	"github.com/warmpath/warmpath/internal/lab/replay"
	"github.com/warmpath/warmpath/internal/lab/worker"
	"github.com/warmpath/warmpath/router"
)

const (
	// An agent grows to about a fifth of a pool, so that a few fit two workers and all of them do not.
	cliffWorkers, fewAgents, allAgents, agentTurns = 2, 6, 24, 12
	// Its times are whole seconds, which a busy machine hardly moves, so it can run faster.
	cliffSpeedup = 2
)

// agentSessions sizes all of an agent's work by the pool.
func (d demo) agentSessions() []replay.Session {
	pool := float64(d.cliffPoolTokens)
	agents := replay.Workload{
		Name:         "cliff",
		Opening:      replay.Uniform(pool/8, pool/5),
		FollowUp:     replay.Uniform(pool/400, pool/200),
		Output:       replay.Uniform(pool/6000, pool/2000),
		Turns:        replay.Fixed(agentTurns),
		PauseSeconds: replay.Uniform(0, pool/150_000),
	}
	// Far more start than are needed, and the first have time for all their turns.
	return replay.Generate(agents, replay.Schedule{SessionsPerSecond: 1, Duration: 5 * time.Minute, Seed: uint64(d.seed)})[:allAgents]
}

// showCliff plays the same agents a few at a time, all at once, and all at once with holding.
func (d demo) showCliff(ctx context.Context, options worker.Options, stdout, stderr io.Writer) error {
	options.Speed *= cliffSpeedup
	options.Model = enginemodel.DefaultModel()
	options.Model.PoolTokens = d.cliffPoolTokens
	fmt.Fprintf(stdout, "\nNow cache_aware gets %d agents of %d turns, and %d workers with caches cut to %d tokens.\n\n",
		allAgents, agentTurns, cliffWorkers, d.cliffPoolTokens)

	// The router's clock is real, so the default bound on a hold shrinks with the workers' time.
	const defaultMaxHold, noHolding = 300 * time.Second, -1
	atOnce := func(agents int, holding string, maxHold time.Duration) *trial {
		return &trial{name: holding, clients: agents, Fleet: Fleet{Options: router.Options{Policy: "cache_aware", Hold: router.HoldOptions{Max: maxHold}}}}
	}
	trials := []*trial{
		atOnce(fewAgents, "--max-hold-secs 0", noHolding),
		atOnce(allAgents, "--max-hold-secs 0", noHolding),
		atOnce(allAgents, "default flags", time.Duration(float64(defaultMaxHold)/options.Speed)),
	}
	err := errors.Join(compare(ctx, trials, cliffWorkers, options, d.agentSessions(), stderr), stop(trials))
	if err != nil {
		return err
	}
	writeCliffReport(stdout, trials)
	return failures(trials)
}

func writeCliffReport(out io.Writer, trials []*trial) {
	fmt.Fprint(out, "Simulated results\n\n")
	table := tabwriter.NewWriter(out, 0, 0, 3, ' ', 0)
	fmt.Fprintln(table, "Agents at once\tRouter\tHit rate\tAll done in\tTTFT p50\tTTFT max")
	for _, t := range trials {
		var end time.Duration
		for _, result := range t.results {
			end = max(end, result.Due+result.Latency)
		}
		summary := replay.Summarize(t.results)
		hitRate, _ := summary.HitRate() // unknown only if every request failed, which is reported
		fmt.Fprintf(table, "%14d\t%s\t%7.1f%%\t%9.0f s\t%6.1f s\t%6.1f s\n", t.clients, t.name, 100*hitRate, end.Seconds(),
			summary.FirstToken.Percentile(50).Seconds(), summary.FirstToken.Percentile(100).Seconds())
	}
	table.Flush()
	fmt.Fprint(out, "\nToo many agents evict each other's contexts.\nBy default the router holds a new one until there is room for it.\n")
	writeLag(out, trials, 500*time.Millisecond)
}
