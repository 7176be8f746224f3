// Command warmpath is a cache-aware router for SGLang workers.
package main

import (
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"os/signal"
	"slices"
	"strings"
	"syscall"
	"time"

	"github.com/warmpath/warmpath/internal/cli/flags"
)

const (
	exitFailure = 1
	exitUsage   = 2

	defaultSubcommand = "serve"
)

type subcommand struct {
	name, summary string
	// run's ctx ends on SIGINT or SIGTERM.
	run func(ctx context.Context, args []string, stdin io.Reader, stdout, stderr io.Writer) error
}

func subcommands() []subcommand {
	return []subcommand{
		{"serve", "Route requests to SGLang workers (the default)", runServe},
		{"doctor", "Check workers before they take traffic", runDoctor},
		{"diagnose", "Say why the cache misses, and what limits latency", runDiagnose},
		{"experiment", "Compare two policies on a running router's traffic", runExperiment},
		{"tokenize", "Print the token ids of request bodies", runTokenize},
		{"demo", "Compare two policies on simulated workers; needs no GPU", runDemo},
		{"bench", "Simulate, replay and compare traffic, generated or your own", runBench},
		{"sim-worker", "Serve a simulated model over SGLang's HTTP API", runSimWorker},
		{"version", "Print the version", runVersion},
		{"help", "Print this, or the flags of one subcommand", runHelp},
	}
}

func main() {
	os.Exit(run(contextUntilSignal(), os.Args[1:], os.Stdin, os.Stdout, os.Stderr))
}

const (
	signalEchoTime = time.Second
	// lastWordsWait is how long a blocked standard error may hold up an exit.
	lastWordsWait = 500 * time.Millisecond
)

// contextUntilSignal ends at the first SIGINT or SIGTERM. A second one ends
// the process, for an operator who will not wait for the drain.
func contextUntilSignal() context.Context {
	ctx, cancel := context.WithCancel(context.Background())
	signals := make(chan os.Signal, 2)
	signal.Notify(signals, os.Interrupt, syscall.SIGTERM)
	go func() {
		first := <-signals
		at := time.Now()
		cancel()
		// timeout and some supervisors signal both the process and its group.
		for next := range signals {
			if next != first || time.Since(at) > signalEchoTime {
				break
			}
		}
		finishesWithin(lastWordsWait, func() { fmt.Fprintln(os.Stderr, "warmpath: second signal; exiting without waiting") })
		os.Exit(exitFailure)
	}()
	return ctx
}

// finishesWithin leaves work running if it takes longer than limit.
func finishesWithin(limit time.Duration, work func()) bool {
	done := make(chan struct{})
	go func() {
		defer close(done)
		work()
	}()
	select {
	case <-done:
		return true
	case <-time.After(limit):
		return false
	}
}

// run returns the exit code.
func run(ctx context.Context, args []string, stdin io.Reader, stdout, stderr io.Writer) int {
	sub, args, err := chooseSubcommand(args)
	if err == nil {
		err = sub.run(ctx, args, stdin, stdout, stderr)
	}
	switch {
	case err == nil, errors.Is(err, flags.ErrHelp):
		return 0
	case ctx.Err() != nil && errors.Is(err, context.Canceled):
		err = errors.New("interrupted")
	}
	report := func() { fmt.Fprintln(stderr, "warmpath:", err) }
	if sub.name == defaultSubcommand {
		// A router must exit to be restarted. The others may be waiting for a pager.
		finishesWithin(lastWordsWait, report)
	} else {
		report()
	}
	if errors.Is(err, flags.ErrUsage) {
		return exitUsage
	}
	return exitFailure
}

// chooseSubcommand also returns the arguments that are left for it.
func chooseSubcommand(args []string) (subcommand, []string, error) {
	name := defaultSubcommand
	switch {
	case len(args) > 0 && !strings.HasPrefix(args[0], "-"):
		name, args = args[0], args[1:]
	case slices.Contains(args, "--help"), slices.Contains(args, "-h"):
		name, args = "help", nil
	}
	if name == defaultSubcommand && slices.Contains(args, "--version") {
		name, args = "version", nil
	}
	sub, err := findSubcommand(name)
	return sub, args, err
}

func findSubcommand(name string) (subcommand, error) {
	if name == "launch" { // as in "sglang-router launch"
		name = defaultSubcommand
	}
	var names []string
	for _, sub := range subcommands() {
		if sub.name == name {
			return sub, nil
		}
		names = append(names, sub.name)
	}
	if strings.Contains(name, "://") {
		return subcommand{}, flags.Usagef("a URL is not a subcommand; put --worker-urls before it")
	}
	name, _, _ = strings.Cut(name, "=") // A flag without its dashes may carry a key.
	if near, ok := flags.Nearest(name, names); ok {
		return subcommand{}, flags.Usagef("unknown subcommand %s; did you mean %s?", flags.Quote(name), near)
	}
	return subcommand{}, flags.Usagef("unknown subcommand %s; give one of %s", flags.Quote(name), strings.Join(names, ", "))
}

// runHelp prints the flags of the subcommand named, or else the subcommands
// and then the flags of the default one.
func runHelp(ctx context.Context, args []string, stdin io.Reader, stdout, stderr io.Writer) error {
	name := defaultSubcommand
	if len(args) > 0 && args[0] != "help" && !strings.HasPrefix(args[0], "-") {
		name = args[0]
	} else {
		fmt.Fprint(stdout, "warmpath is a cache-aware router for SGLang workers.\n\nSubcommands:\n")
		for _, sub := range subcommands() {
			fmt.Fprintf(stdout, "  %-12s%s\n", sub.name, sub.summary)
		}
		fmt.Fprintln(stdout)
	}
	sub, err := findSubcommand(name)
	if err != nil {
		return err
	}
	return sub.run(ctx, []string{"--help"}, stdin, stdout, stderr)
}
