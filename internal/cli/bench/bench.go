// Package bench is "warmpath bench", which simulates, replays and compares traffic.
package bench

import (
	"context"
	"fmt"
	"io"
	"slices"
	"strings"

	"github.com/warmpath/warmpath/internal/cli/command"
	"github.com/warmpath/warmpath/internal/cli/flags"
	"github.com/warmpath/warmpath/internal/lab/replay"
)

const examples = `
Start here:
  warmpath bench compare --workload rag                    policies side by side; needs no GPU
  warmpath --worker-urls ... --record-trace day.jsonl      record your traffic, without its text
  warmpath bench size --trace day.jsonl --gpu-hour-cost 2  how many workers, and what is saved?
  warmpath bench replay --trace day.jsonl --url URL        send it to a real router

'warmpath bench COMMAND --help' lists a command's flags.
`

func commands() []command.Command {
	return []command.Command{
		{Name: "size", Summary: "Say how many workers traffic needs, and what warmpath saves against sglang_router", Run: runSize},
		{Name: "simulate", Summary: "Play traffic through the scheduler and simulated workers, in virtual time", Run: runSimulate},
		{Name: "replay", Summary: "Send traffic to an OpenAI-compatible router or worker", Run: runReplay},
		{Name: "compare", Summary: "Compare policies, URLs or saved results on the same traffic", Run: runCompare},
		{Name: "calibrate", Summary: "Fit the simulator's engine model to a real worker", Run: runCalibrate},
	}
}

// Run is the subcommand, as a [command.Func].
func Run(ctx context.Context, args []string, stdin io.Reader, stdout, stderr io.Writer) error {
	if len(args) > 1 && args[0] == "help" {
		args = []string{args[1], "--help"}
	}
	asksForHelp := func(arg string) bool { return arg == "--help" || arg == "-h" }
	if len(args) == 0 || args[0] == "help" || strings.HasPrefix(args[0], "-") && slices.ContainsFunc(args, asksForHelp) {
		return writeHelp(stdout)
	}
	var names []string
	for _, sub := range commands() {
		if sub.Name == args[0] {
			return sub.Run(ctx, args[1:], stdin, stdout, stderr)
		}
		names = append(names, sub.Name)
	}
	if strings.HasPrefix(args[0], "-") {
		return flags.Usagef("bench needs a command before its flags; give one of %s", strings.Join(names, ", "))
	}
	if near, ok := flags.Nearest(args[0], names); ok {
		return flags.Usagef("unknown bench command %s; did you mean %s?", flags.Quote(args[0]), near)
	}
	return flags.Usagef("unknown bench command %s; give one of %s", flags.Quote(args[0]), strings.Join(names, ", "))
}

func writeHelp(out io.Writer) error {
	fmt.Fprint(out, "Usage: warmpath bench COMMAND [flags]\n\nMeasure routing on generated traffic or on your own.\n\nCommands:\n")
	for _, sub := range commands() {
		fmt.Fprintf(out, "  %-12s%s\n", sub.Name, sub.Summary)
	}
	fmt.Fprint(out, "\nWorkloads, for --workload:\n")
	for _, workload := range replay.Workloads() {
		fmt.Fprintf(out, "  %-12s%s\n", workload.Name, workload.Summary)
	}
	_, err := io.WriteString(out, examples)
	return err
}

// refuseFlags fails if any of the flags was given, since it would have no effect.
func refuseFlags(fs *flags.Set, why string, names ...string) error {
	if i := slices.IndexFunc(names, fs.Given); i >= 0 {
		return flags.Usagef("--%s has no effect %s", names[i], why)
	}
	return nil
}

// flagsIn lists the flags under these headings of the help.
func flagsIn(fs *flags.Set, groups ...string) (names []string) {
	for _, flag := range fs.All() {
		if slices.Contains(groups, flag.Group) {
			names = append(names, flag.Name)
		}
	}
	return names
}

// withoutRepeats keeps the first of equal values, which would be averaged as if
// they were different runs.
func withoutRepeats[T comparable](values []T) (kept []T) {
	for _, value := range values {
		if !slices.Contains(kept, value) {
			kept = append(kept, value)
		}
	}
	return kept
}
