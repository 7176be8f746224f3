// Command simulated measures cache_aware's goodput, hit rate and tail latency
// against every rival in the simulator, stores the figures, and prints them as
// Markdown tables with each target met or missed. The figures depend only on the
// code and the trace, not on how fast the machine is.
package main

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"os"
	"os/signal"
	"runtime"
	"runtime/debug"
	"syscall"

	"golang.org/x/sync/errgroup"

	"github.com/warmpath/warmpath/internal/lab/trace"
)

func main() {
	tracePath := flag.String("trace", "", "the Mooncake conversation trace: FAST25-release/traces/conversation_trace.jsonl of github.com/kvcache-ai/Mooncake")
	out := flag.String("out", "bench/results/simulated.json", "where to store the figures")
	show := flag.String("show", "", "print the tables of a stored result, and measure nothing")
	flag.Parse()
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	err := run(ctx, *tracePath, *out, *show)
	stop()
	if err != nil {
		fmt.Fprintln(os.Stderr, "simulated:", err)
		os.Exit(1)
	}
}

func run(ctx context.Context, tracePath, out, show string) error {
	switch {
	case flag.NArg() > 0:
		return fmt.Errorf("unexpected argument %q; see -help", flag.Arg(0))
	case show != "":
		stored, err := readResult(show)
		if err != nil {
			return err
		}
		writeTables(os.Stdout, stored)
		return nil
	case tracePath == "":
		return errors.New("-trace is missing; give it the path of the Mooncake conversation trace (see -help)")
	}
	conversation, err := trace.Read(ctx, tracePath, trace.Options{})
	if err != nil {
		return err
	}
	debug.SetGCPercent(400) // runs make much short-lived garbage
	measured, err := measureAll(ctx, subjects(conversation.Sessions))
	if err != nil {
		return err
	}
	writeTables(os.Stdout, measured)
	return measured.write(out)
}

func measureAll(ctx context.Context, subjects []subject) (*result, error) {
	parts := make([]result, len(subjects))
	group, ctx := errgroup.WithContext(ctx)
	group.SetLimit(runtime.GOMAXPROCS(0))
	for i, s := range subjects {
		group.Go(func() (err error) {
			if parts[i], err = s.measure(ctx); err != nil {
				return fmt.Errorf("%s: %w", s.name, err)
			}
			fmt.Fprintln(os.Stderr, "measured", s.name)
			return nil
		})
	}
	if err := group.Wait(); err != nil {
		return nil, err
	}
	all := &result{Version: resultVersion, Simulated: true}
	for _, part := range parts {
		all.Goodputs = append(all.Goodputs, part.Goodputs...)
		all.Loads = append(all.Loads, part.Loads...)
	}
	return all, nil
}
