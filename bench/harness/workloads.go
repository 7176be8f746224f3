package harness

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/warmpath/warmpath/internal/cli/flags"
	"github.com/warmpath/warmpath/internal/lab/replay"
	"github.com/warmpath/warmpath/internal/lab/simulate"
	"github.com/warmpath/warmpath/internal/lab/trace"
)

const (
	// Conversation is the workload that replays Mooncake's conversation trace.
	Conversation = "conv"
	// TuningSeed is the first of the seeds below 100, on which routers are tuned.
	TuningSeed = 1
	// HeldOutSeed is the first of those on which they never are.
	HeldOutSeed = 101

	// LongestWait keeps a router from gaining goodput by starving a few requests.
	LongestWait = 90 * time.Second

	traceFlag = "trace"
)

// ClosedLoopWorkloads are written for a number of clients, not for a rate.
var ClosedLoopWorkloads = []string{"swe", "slowtools", "rollout", "batch"}

// A Workload is traffic to measure on, with its limits and its fleet.
type Workload struct {
	replay.Workload
	// Sessions is the traffic. For a trace, the embedded Workload has only a name and limits.
	Sessions replay.Traffic
}

// Generated is a workload whose length grows with the fleet.
func Generated(w replay.Workload) Workload { return Workload{w, w.Traffic(0)} }

// Fleet is one router with default flags, for clients that stream, in front of the usual number of workers.
func (w *Workload) Fleet(seed uint64) simulate.Fleet {
	return simulate.Fleet{Workers: replay.ReferenceWorkers, Stream: true, DefaultHold: true, Seed: seed}.For(w.Workload)
}

// SimulateEach measures workloads side by side, and returns their results in order.
func SimulateEach[R any](ctx context.Context, workloads []Workload, measure func(context.Context, Workload) (R, error)) ([]R, error) {
	return Simulations(ctx, len(workloads), func(ctx context.Context, i int) (R, error) {
		result, err := measure(ctx, workloads[i])
		if err != nil {
			return result, fmt.Errorf("%s: %w", workloads[i].Name, err)
		}
		Logf("measured %s", workloads[i].Name)
		return result, nil
	})
}

// WorkloadFlags choose a suite's workloads.
type WorkloadFlags struct {
	// Names starts as the default.
	Names []string
	trace string
}

// Declare adds --workloads and --trace.
func (f *WorkloadFlags) Declare(fs *flags.Set, choices []string) {
	fs.Strings(&f.Names, "workloads", "Traffic to run").OneOf(choices...).Placeholder("NAME")
	fs.String(&f.trace, traceFlag, "FAST25-release/traces/conversation_trace.jsonl of github.com/kvcache-ai/Mooncake; without it "+
		Conversation+" is skipped").Placeholder("FILE")
}

// Load returns the chosen workloads. The suite's own come before the catalog's.
func (f *WorkloadFlags) Load(ctx context.Context, own map[string]Workload) (workloads []Workload, err error) {
	for _, name := range f.Names {
		w, found := own[name]
		switch {
		case found:
		case name != Conversation:
			listed, err := replay.Lookup(name)
			if err != nil {
				return nil, err
			}
			w = Generated(listed)
		case f.trace == "":
			Logf("%s is skipped; give the path of its trace with --%s.", Conversation, traceFlag)
			continue
		default:
			recorded, err := trace.Read(ctx, f.trace, trace.Options{})
			if err != nil {
				return nil, fmt.Errorf("--%s: %w", traceFlag, err)
			}
			w = Workload{replay.Workload{Name: name, Limits: replay.LongPromptLimits()}, replay.Scaled(recorded.Sessions)}
		}
		workloads = append(workloads, w)
	}
	if len(workloads) == 0 {
		return nil, errors.New("there is nothing to run; check --workloads and --trace")
	}
	return workloads, nil
}
