// Package cli is the warmpath command. It handles signals and chooses a
// subcommand, each of which is a package below this one.
package cli

import (
	"context"
	"fmt"
	"io"
	"os"
	"os/signal"
	"runtime"
	"slices"
	"strings"
	"syscall"
	"time"

	"github.com/warmpath/warmpath/internal/cli/bench"
	"github.com/warmpath/warmpath/internal/cli/command"
	"github.com/warmpath/warmpath/internal/cli/demo"
	"github.com/warmpath/warmpath/internal/cli/diagnose"
	"github.com/warmpath/warmpath/internal/cli/doctor"
	"github.com/warmpath/warmpath/internal/cli/experiment"
	"github.com/warmpath/warmpath/internal/cli/flags"
	"github.com/warmpath/warmpath/internal/cli/serve"
	"github.com/warmpath/warmpath/internal/cli/simworker"
	"github.com/warmpath/warmpath/internal/cli/split"
	"github.com/warmpath/warmpath/internal/cli/tokenize"
)

const defaultSubcommand = "serve"

func subcommands() []command.Command {
	return []command.Command{
		{Name: "serve", Summary: "Route requests to SGLang workers (the default)", Run: serve.Run},
		{Name: "doctor", Summary: "Check workers before they take traffic", Run: doctor.Run},
		{Name: "diagnose", Summary: "Say why the cache misses, and what limits latency", Run: diagnose.Run},
		{Name: "experiment", Summary: "Compare two policies on a running router's traffic", Run: experiment.Run},
		{Name: "split", Summary: "Divide a running router's traffic, or cordon a worker", Run: split.Run},
		{Name: "tokenize", Summary: "Print the token ids of request bodies", Run: tokenize.Run},
		{Name: "demo", Summary: "Compare two policies on simulated workers; needs no GPU", Run: demo.Run},
		{Name: "bench", Summary: "Simulate, replay and compare traffic, generated or your own", Run: bench.Run},
		{Name: "sim-worker", Summary: "Serve a simulated model over SGLang's HTTP API", Run: simworker.Run},
		{Name: "version", Summary: "Print the version", Run: runVersion},
		{Name: "help", Summary: "Print this, or the flags of one subcommand", Run: runHelp},
	}
}

// Main runs the command line of this process, and exits.
func Main() {
	os.Exit(run(contextUntilSignal(), os.Args[1:], os.Stdin, os.Stdout, os.Stderr))
}

const (
	// A repeat of the first signal within this time counts as the same one.
	duplicateSignalWindow = time.Second
	// exitWriteWait is how long a blocked standard error may hold up an exit.
	exitWriteWait = 500 * time.Millisecond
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
			if next != first || time.Since(at) > duplicateSignalWindow {
				break
			}
		}
		fmt.Fprintln(exitWriter{os.Stderr}, "warmpath: second signal; exiting without waiting")
		os.Exit(command.ExitFailure)
	}()
	return ctx
}

// run returns the exit code.
func run(ctx context.Context, args []string, stdin io.Reader, stdout, stderr io.Writer) int {
	sub, args, err := chooseSubcommand(args)
	if err == nil {
		err = sub.Run(ctx, args, stdin, stdout, stderr)
	}
	if sub.Name == defaultSubcommand {
		// A router must exit to be restarted. The others may be waiting for a pager.
		stderr = exitWriter{stderr}
	}
	return command.Report(ctx, err, stderr)
}

// An exitWriter abandons a write that is still blocked after exitWriteWait.
type exitWriter struct{ io.Writer }

func (w exitWriter) Write(line []byte) (int, error) {
	kept := slices.Clone(line)
	command.FinishesWithin(exitWriteWait, func() { _, _ = w.Writer.Write(kept) }) // there is nowhere to report a failure
	return len(line), nil
}

// chooseSubcommand also returns the arguments that are left for it.
func chooseSubcommand(args []string) (command.Command, []string, error) {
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

func findSubcommand(name string) (command.Command, error) {
	if name == "launch" { // as in "sglang-router launch"
		name = defaultSubcommand
	}
	var names []string
	for _, sub := range subcommands() {
		if sub.Name == name {
			return sub, nil
		}
		names = append(names, sub.Name)
	}
	if strings.Contains(name, "://") {
		return command.Command{}, flags.Usagef("a URL is not a subcommand; put --worker-urls before it")
	}
	name, _, _ = strings.Cut(name, "=") // A flag without its dashes may carry a key.
	if near, ok := flags.Nearest(name, names); ok {
		return command.Command{}, flags.Usagef("unknown subcommand %s; did you mean %s?", flags.Quote(name), near)
	}
	return command.Command{}, flags.Usagef("unknown subcommand %s; give one of %s", flags.Quote(name), strings.Join(names, ", "))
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
			fmt.Fprintf(stdout, "  %-12s%s\n", sub.Name, sub.Summary)
		}
		fmt.Fprintln(stdout)
	}
	sub, err := findSubcommand(name)
	if err != nil {
		return err
	}
	return sub.Run(ctx, []string{"--help"}, stdin, stdout, stderr)
}

func runVersion(_ context.Context, args []string, _ io.Reader, stdout, _ io.Writer) error {
	if err := flags.New("warmpath version", "Print the version.").Parse(args, stdout); err != nil {
		return err
	}
	_, err := fmt.Fprintf(stdout, "warmpath %s (%s %s/%s)\n", command.Version(), runtime.Version(), runtime.GOOS, runtime.GOARCH)
	return err
}
