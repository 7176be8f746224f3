//go:build linux

// Command overhead measures what a router itself costs: CPU per request and
// per stream event, and memory per open stream. Each router is a process of its
// own in front of the same mock workers, and they take turns in every round.
// bench/overhead/run builds and starts it.
package main

import (
	"cmp"
	"context"
	"flag"
	"fmt"
	"os"
	"os/signal"
	"regexp"
	"slices"
	"strings"
	"syscall"
)

func main() {
	rounds := flag.Int("rounds", 7, "rounds of each measure; the median is reported")
	only := flag.String("only", "", "run the measures whose name matches this pattern")
	tokenizer := flag.String("tokenizer", ".cache/tokenizers/qwen3", "the tokenizer that the mock workers name")
	diagnosis := flag.Bool("diagnosis", false, "measure what diagnosis costs, in place of the other routers")
	flag.Parse()
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	var err error
	if args := flag.Args(); len(args) > 3 && args[0] == serveArgument {
		err = serveForDiagnosis(ctx, args[1], args[2], args[3:])
	} else {
		err = run(ctx, max(1, *rounds), *only, *tokenizer, *diagnosis)
	}
	stop()
	if err != nil {
		fmt.Fprintln(os.Stderr, "overhead:", err)
		os.Exit(1)
	}
}

func run(ctx context.Context, rounds int, only, tokenizer string, diagnosis bool) error {
	wanted, err := regexp.Compile(only)
	if err != nil {
		return fmt.Errorf("-only: %w", err)
	}
	text, err := loadProse()
	if err != nil {
		return err
	}
	if diagnosis {
		return measureDiagnosis(ctx, rounds, wanted, text, tokenizer)
	}
	fmt.Println("| Measure | warmpath | sglang_router | nginx | ÷ sglang_router (range) | ÷ nginx (range) |")
	fmt.Println("|---|---|---|---|---|---|")
	for _, m := range measures(text) {
		if !wanted.MatchString(m.name) {
			continue
		}
		samples, err := m.run(ctx, routers, rounds, tokenizer)
		if err != nil {
			return fmt.Errorf("%s: %w", m.name, err)
		}
		cells := []string{m.name}
		for _, values := range samples {
			cells = append(cells, fmt.Sprintf("%.1f %s", median(values), m.unit))
		}
		fmt.Printf("| %s | %s | %s |\n", strings.Join(cells, " | "), ratio(samples[0], samples[1]), ratio(samples[0], samples[2]))
	}
	return nil
}

// A measure is one row of the table.
type measure struct {
	name, unit string
	workers    int
	// wholeAnswers marks the measures of requests that are not streamed.
	wholeAnswers bool
	// fresh starts the routers anew for each round, as memory needs. It also frees
	// the sockets that they keep idle, of which a process may have only so many.
	fresh  bool
	sample func(context.Context, *process, *fleet) (float64, error)
}

// run returns each router's samples, in the order of routers.
func (m measure) run(ctx context.Context, routers []router, rounds int, tokenizer string) ([][]float64, error) {
	workers, err := startFleet(cmp.Or(m.workers, 8), tokenizer)
	if err != nil {
		return nil, err
	}
	defer workers.stop()
	processes := make([]*process, len(routers))
	defer func() {
		for _, p := range processes {
			p.stop()
		}
	}()
	samples := make([][]float64, len(routers))
	// The round before the first warms caches and connections.
	first := -1
	if m.fresh {
		first, rounds = 0, min(rounds, 3)
	}
	for round := first; round < rounds; round++ {
		for i, router := range routers {
			if processes[i] == nil {
				if processes[i], err = router.start(ctx, workers.urls); err != nil {
					return nil, err
				}
			}
			if round == 0 && router.warmSignal != 0 {
				if err := processes[i].cmd.Process.Signal(router.warmSignal); err != nil {
					return nil, err
				}
			}
			value, err := m.sample(ctx, processes[i], workers)
			if err != nil {
				processes[i].stop()
				return nil, fmt.Errorf("%s: %w\n%s", router.name, err, &processes[i].log)
			}
			if round >= 0 {
				samples[i] = append(samples[i], value)
			}
			if m.fresh {
				processes[i].stop()
				processes[i] = nil
			}
		}
	}
	return samples, nil
}

func median(values []float64) float64 {
	return slices.Sorted(slices.Values(values))[len(values)/2]
}

// ratio pairs the samples by round, which cancels slow changes in the machine's speed.
func ratio(ours, theirs []float64) string {
	ratios := make([]float64, len(ours))
	for i := range ours {
		ratios[i] = ours[i] / theirs[i]
	}
	return fmt.Sprintf("%.2f (%.2f–%.2f)", median(ratios), slices.Min(ratios), slices.Max(ratios))
}
