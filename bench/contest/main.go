//go:build linux

// Command contest runs warmpath and three released routers over HTTP on the
// same workers, traffic and seeds. The workers are simulated, unless
// --worker-urls names real ones. bench/contest/run builds and starts it, from
// the root of the repository.
package main

import (
	"context"
	"errors"
	"fmt"
	"os"
	"os/signal"
	"regexp"
	"runtime/debug"
	"syscall"
	"time"

	"github.com/warmpath/warmpath/internal/cli/flags"
)

// workDir holds the binaries, the routers' logs and results that are not kept.
const workDir = ".cache/contest"

type options struct {
	trace, output string
	workloads     []string
	seeds, lanes  int
	speedFactor   float64
	budget        time.Duration
	quick, resume bool
	only, again   string
	tries         []string
	workerURLs    []string
}

func main() {
	// A collection delays every simulated worker at once, so trade memory for fewer.
	debug.SetGCPercent(200)
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM, syscall.SIGHUP)
	err := run(ctx, os.Args[1:])
	stop()
	if err != nil && !errors.Is(err, flags.ErrHelp) {
		fmt.Fprintln(os.Stderr, "contest:", err)
		os.Exit(1)
	}
}

func run(ctx context.Context, args []string) error {
	o, err := parseOptions(args)
	if err != nil {
		return err
	}
	if len(o.workerURLs) > 0 {
		return compareOnRealWorkers(ctx, o)
	}
	return holdContest(ctx, o)
}

func parseOptions(args []string) (options, error) {
	o := options{workloads: []string{conversation, agents, rag}, seeds: 3, lanes: 2, speedFactor: 1, budget: 28 * time.Minute}
	isPattern := func(text string) error {
		_, err := regexp.Compile(text)
		return err
	}
	fs := flags.New("bench/contest/run", "Run warmpath, sglang_router, smg and vllm-router on the same workers and traffic. "+
		"Tables go to stdout and progress to stderr. Relative paths start at the root of the repository.")
	fs.Group("Results")
	fs.String(&o.output, "output", "Results file, saved as each run ends").Placeholder("FILE").
		DefaultText("in bench/results, or in " + workDir + " for part of the plan")
	fs.Bool(&o.resume, "resume", "Keep the file's runs that kept up, and make the others")
	fs.String(&o.again, "again", "With --resume, make the runs of matching contenders again").Placeholder("PATTERN").Check(isPattern)
	fs.String(&o.only, "only", "Run only the contenders whose names match").Placeholder("PATTERN").Check(isPattern)
	fs.Group("Simulated workers")
	fs.String(&o.trace, "trace", "Mooncake's conversation trace; without it that workload is skipped").Placeholder("FILE")
	fs.Strings(&o.workloads, "workloads", "Traffic to run").OneOf(o.workloads...).Placeholder("NAME")
	fs.Bool(&o.quick, "quick", "Run one seed for an eighth of the time, to check the set-up; caches do not fill")
	fs.Int(&o.seeds, "seeds", "Seeds for the contenders that the targets name").Range(1, 100)
	fs.Int(&o.lanes, "lanes", "Runs at a time, or twice as many on the trace; each lane needs most of a core").Range(1, 64)
	fs.Float(&o.speedFactor, "speed-factor", "Multiplies the workers' speed; lower it if runs do not keep up").Range(0.05, 10)
	fs.Seconds(&o.budget, "budget-secs", "Start no run that would end later than this").Positive()
	fs.Strings(&o.tries, "try", "Run these in place of the contenders, such as 'smg --policy least_load'").Placeholder("'ROUTER FLAGS'").
		Check(func(text string) error {
			_, err := parseTry(text)
			return err
		})
	fs.Group("Real workers")
	fs.Strings(&o.workerURLs, "worker-urls", "Compare cached tokens on these SGLang workers instead. Their caches are flushed").Placeholder("URL")
	if err := fs.Parse(args, os.Stdout); err != nil {
		return o, err
	}

	if o.again != "" && !o.resume {
		return o, errors.New("--again needs --resume")
	}
	for _, name := range []string{"trace", "workloads", "quick", "seeds", "lanes", "speed-factor", "budget-secs", "try"} {
		if len(o.workerURLs) > 0 && fs.Given(name) {
			return o, fmt.Errorf("--%s is for simulated workers; remove it or --worker-urls", name)
		}
	}
	if o.quick && !fs.Given("seeds") {
		o.seeds = 1
	}
	if o.output == "" {
		o.output = o.defaultOutput(fs.Given("workloads"))
	}
	return o, nil
}

// defaultOutput keeps a trial from replacing the published results.
func (o *options) defaultOutput(someWorkloads bool) string {
	name := "contest"
	if len(o.workerURLs) > 0 {
		name = "real-workers"
	}
	switch {
	case o.quick:
		return workDir + "/quick.json"
	case len(o.tries) > 0:
		return workDir + "/tries.json"
	case !o.resume && (o.only != "" || someWorkloads):
		return workDir + "/" + name + ".json"
	}
	return "bench/results/" + name + ".json"
}

func logf(format string, args ...any) { fmt.Fprintf(os.Stderr, format+"\n", args...) }
