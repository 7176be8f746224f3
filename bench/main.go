// Command bench runs the benchmark suites. bench/run builds it and starts it
// from the root of the repository.
package main

import (
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"os/signal"
	"syscall"

	"github.com/warmpath/warmpath/bench/accuracy"
	"github.com/warmpath/warmpath/bench/commands"
	"github.com/warmpath/warmpath/bench/contest"
	"github.com/warmpath/warmpath/bench/experiments"
	"github.com/warmpath/warmpath/bench/harness"
	"github.com/warmpath/warmpath/bench/holding"
	"github.com/warmpath/warmpath/bench/overhead"
	"github.com/warmpath/warmpath/bench/replicas"
	"github.com/warmpath/warmpath/bench/scaling"
	"github.com/warmpath/warmpath/bench/simulated"
	"github.com/warmpath/warmpath/bench/sizing"
	"github.com/warmpath/warmpath/bench/tokenize"
	"github.com/warmpath/warmpath/internal/cli/flags"
)

var suites = []struct {
	name, summary string
	create        func() harness.Suite
}{
	{"contest", "Released routers and warmpath over HTTP, on simulated workers", contest.New},
	{"real-workers", "The same routers' cached tokens, and the engine model's, on SGLang workers", contest.NewOnRealWorkers},
	{"sglang-agents", "The same routers in a race of agents that outgrow two SGLang workers", contest.NewRaceOnSGLang},
	{"vllm-agents", "That race on two vLLM workers", contest.NewRaceOnVLLM},
	{"simulated", "Goodput, hit rate and tail latency against rival policies, in the simulator", simulated.New},
	{"holding", "What holding requests gains and costs, on two engine models, in the simulator", holding.New},
	{"holding-http", "The simulator's figures for holding, beside the router's over HTTP", holding.NewOverHTTP},
	{"priority", "Interactive traffic beside an endless bulk job, in the simulator and over HTTP", holding.NewPriority},
	{"accuracy", "How right the index stays under eviction, flushes and replicas, in the simulator", accuracy.New},
	{"experiments", "How often A/B tests name a winner rightly and wrongly, in the simulator", experiments.New},
	{"scaling", "A day under an autoscaler, on workers needed and on the engines' queues, in the simulator", scaling.New},
	{"sizing", "The workers that ten recorded minutes ask for, beside the workload's own, in the simulator", sizing.New},
	{"sglang-rule", "The simulator's sglang_router beside the real one over HTTP: placements, hit rate and latency", sizing.NewRule},
	{"replicas", "What replicas' messages cost each other and NATS, in a simulated fleet", replicas.New},
	{"overhead", "The router's own CPU and memory, beside other routers or builds (Linux)", overhead.New},
	{"diagnosis", "Diagnosis's share of the router's CPU, and its memory (Linux)", overhead.NewDiagnosis},
	{"tokenize", "A 64k-token chat from body to ids, beside transformers", tokenize.New},
	{"commands", "Time and memory of each subcommand that reads a file, on a small and a large one (Linux)", commands.New},
}

func main() {
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM, syscall.SIGHUP)
	err := run(ctx, os.Args[1:], os.Stdout)
	stop()
	if err != nil && !errors.Is(err, flags.ErrHelp) {
		fmt.Fprintln(os.Stderr, "bench:", err)
		os.Exit(1)
	}
}

func run(ctx context.Context, args []string, stdout io.Writer) error {
	if len(args) == 0 || args[0] == "--help" || args[0] == "-h" {
		fmt.Fprint(stdout, "Usage: bench/run SUITE [flags]. SUITE --help lists the flags.\n\n")
		for _, suite := range suites {
			fmt.Fprintf(stdout, "  %-14s%s\n", suite.name, suite.summary)
		}
		return nil
	}
	if args[0] == overhead.ServeCommand {
		return overhead.Serve(args[1:])
	}
	for _, suite := range suites {
		if suite.name == args[0] {
			return harness.Run(ctx, suite.name, suite.summary, suite.create(), args[1:], stdout)
		}
	}
	return fmt.Errorf("there is no suite %q; bench/run --help lists them", args[0])
}
