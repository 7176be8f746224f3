// Command accuracy measures in the simulator how true the router's index stays:
// under eviction, with a wrong capacity, after a silent flush, and with several
// routers. It stores the figures, and prints them as Markdown tables with each
// target met or missed. They do not depend on how fast the machine is.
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
	"slices"
	"strings"
	"syscall"

	"golang.org/x/sync/errgroup"
)

const (
	// The router is tuned on seeds below 100 only.
	heldOutSeed = 101

	defaultSeeds, maxSeeds = 4, 100
	defaultOut             = "bench/results/accuracy.json"
)

var (
	sectionNames     = []string{"prediction", "capacity", "flush", "replicas", "restart"}
	defaultWorkloads = []string{traceName, "agents", "rag", "groups", "sys8k", "tenants"}

	// The sections' measurements of one workload.
	measurements = map[string]func(*subject, context.Context) error{
		"prediction": (*subject).measurePrediction,
		"capacity":   (*subject).measureCapacity,
		"flush":      (*subject).measureFlushUnderLoad,
		"replicas":   (*subject).measureReplicas,
		"restart":    (*subject).measureRestart,
	}
)

type options struct {
	trace, out, show    string
	sections, workloads []string
	seed                uint64
	seeds               int
}

func main() {
	o := options{sections: sectionNames, workloads: defaultWorkloads}
	list := func(name string, into *[]string, usage string) {
		flag.Func(name, fmt.Sprintf("%s (default %s)", usage, strings.Join(*into, ",")), func(names string) error {
			*into = strings.Split(strings.ToLower(strings.ReplaceAll(names, " ", "")), ",")
			return nil
		})
	}
	flag.StringVar(&o.trace, "trace", "", "the Mooncake conversation trace, for conv: FAST25-release/traces/conversation_trace.jsonl of github.com/kvcache-ai/Mooncake")
	flag.StringVar(&o.out, "out", "", "where to store the figures (default "+defaultOut+" for the standard measurement, and nowhere for any other)")
	flag.StringVar(&o.show, "show", "", "print the tables of a stored result, and measure nothing")
	list("sections", &o.sections, "what to measure")
	list("workloads", &o.workloads, "conv, or any of warmpath bench's workloads")
	flag.Uint64Var(&o.seed, "seed", heldOutSeed, "the first seed; tune on seeds below 100")
	flag.IntVar(&o.seeds, "seeds", defaultSeeds, "how many seeds the noisy figures are the mean of")
	flag.Parse()
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	err := run(ctx, o)
	stop()
	if err != nil {
		fmt.Fprintln(os.Stderr, "accuracy:", err)
		os.Exit(1)
	}
}

func run(ctx context.Context, o options) error {
	if flag.NArg() > 0 {
		return fmt.Errorf("unexpected argument %q; see -help", flag.Arg(0))
	}
	if o.show != "" {
		stored, err := readResult(o.show)
		if err != nil {
			return err
		}
		writeTables(os.Stdout, stored)
		return nil
	}
	debug.SetGCPercent(400) // runs make much short-lived garbage
	measured, err := measureAll(ctx, o)
	if err != nil {
		return err
	}
	writeTables(os.Stdout, measured)
	switch {
	case o.out != "":
		return measured.write(o.out)
	case o.seed == heldOutSeed && o.seeds == defaultSeeds && slices.Equal(o.sections, sectionNames) && slices.Equal(o.workloads, defaultWorkloads):
		return measured.write(defaultOut)
	}
	return nil
}

func (o *options) check() error {
	for _, name := range o.sections {
		if measurements[name] == nil {
			return fmt.Errorf("-sections: there is no %q; use some of %s", name, strings.Join(sectionNames, ","))
		}
	}
	switch {
	case o.seeds < 1 || o.seeds > maxSeeds:
		return fmt.Errorf("-seeds is %d; use 1 to %d", o.seeds, maxSeeds)
	case o.trace == "" && slices.Contains(o.workloads, traceName):
		return errors.New("-trace is missing; give it the path of the Mooncake conversation trace (see -help), or leave conv out of -workloads")
	}
	return nil
}

func measureAll(ctx context.Context, o options) (*result, error) {
	if err := o.check(); err != nil {
		return nil, err
	}
	var subjects []*subject
	for _, name := range o.workloads {
		s, err := newSubject(ctx, name, o)
		if err != nil {
			return nil, err
		}
		subjects = append(subjects, s)
	}
	all := &result{Version: resultVersion, Simulated: true, FirstSeed: o.seed, Seeds: o.seeds}
	if slices.Contains(o.sections, "flush") {
		var err error
		if all.Figures, err = measureIdleFlush(ctx, o); err != nil {
			return nil, err
		}
	}
	group, ctx := errgroup.WithContext(ctx)
	group.SetLimit(runtime.GOMAXPROCS(0))
	for _, s := range subjects {
		group.Go(func() error {
			if err := s.measure(ctx, o.sections); err != nil {
				return fmt.Errorf("%s: %w", s.name, err)
			}
			fmt.Fprintln(os.Stderr, "measured", s.name)
			return nil
		})
	}
	if err := group.Wait(); err != nil {
		return nil, err
	}
	for _, s := range subjects {
		all.Figures = append(all.Figures, s.figures()...)
	}
	return all, nil
}
