// Package commands times each subcommand that reads a file, on a small and a
// large one, to show costs that grow faster than the job.
package commands

import (
	"bufio"
	"bytes"
	"context"
	"fmt"
	"math/rand/v2"
	"os"
	"os/exec"
	"path/filepath"
	"runtime/debug"
	"strconv"
	"strings"
	"syscall"
	"time"

	"github.com/warmpath/warmpath/bench/harness"
	"github.com/warmpath/warmpath/internal/cli/flags"
	"github.com/warmpath/warmpath/internal/lab/worker"
)

const (
	tokenizer = " --tokenizer-path .cache/tokenizers/qwen3"
	runLimit  = 2 * time.Minute
)

// A job is a command line. In it FILE stands for the input, which is also its
// standard input, OUT for a scratch file, and URL for a simulated worker.
type job struct {
	name, args   string
	unit         string
	small, large int
	// write makes the input. Without it, the input is the results of that many runs.
	write func(writer, int)
}

var jobs = []job{
	{"simulate Azure", "bench simulate --trace FILE", "requests", 2000, 200_000, azure},
	{"simulate BurstGPT", "bench simulate --trace FILE", "requests", 2000, 100_000, burstGPT},
	{"simulate Mooncake", "bench simulate --trace FILE", "requests", 2000, 100_000, mooncake},
	{"simulate Qwen-Bailian", "bench simulate --trace FILE", "requests", 1000, 40_000, bailian},
	{"simulate a recording", "bench simulate --trace FILE", "requests", 2000, 100_000, recorded},
	{"simulate coding sessions", "bench simulate --trace FILE --clients 16", "sessions", 40, 400, codingSessions},
	{"simulate ShareGPT", "bench simulate --trace FILE --rate 5", "conversations", 500, 20_000, shareGPT},
	{"simulate ShareGPT, tokenized", "bench simulate --trace FILE --rate 5" + tokenizer, "conversations", 500, 10_000, shareGPT},
	{"simulate bodies", "bench simulate --trace FILE --rate 5", "requests", 500, 10_000, bodies},
	{"simulate an overload", "bench simulate --trace FILE --rate 500", "requests", 5000, 50_000, mooncake},
	{"simulate --find goodput", "bench simulate --trace FILE --find goodput", "requests", 4000, 16_000, mooncake},
	{"simulate --find workers", "bench simulate --trace FILE --find workers", "requests", 4000, 16_000, mooncake},
	{"size", "bench size --trace FILE --gpu-hour-cost 2", "requests", 4000, 16_000, mooncake},
	{"compare at one rate", "bench compare --trace FILE --rate 5 --html OUT", "requests", 1000, 10_000, mooncake},
	{"compare --results", "bench compare --results FILE --html OUT", "runs", 10, 1000, nil},
	{"replay", "bench replay --trace FILE --url URL --speed 1000 --clients 16", "requests", 200, 4000, mooncake},
	{"diagnose --file", "diagnose --file FILE", "requests", 500, 10_000, bodies},
	{"diagnose --file, tokenized", "diagnose --file FILE" + tokenizer, "requests", 500, 10_000, bodies},
	{"diagnose --file, one chat", "diagnose --file FILE", "messages", 1000, 50_000, oneLongChat},
	{"tokenize", "tokenize" + tokenizer, "requests", 500, 10_000, bodies},
	{"tokenize one chat", "tokenize" + tokenizer, "messages", 1000, 20_000, oneLongChat},
	{"serve --config, until it listens", "serve --config FILE --host 127.0.0.1 --port 0 --prometheus-host 127.0.0.1 --prometheus-port 0", "tenants", 10, 10_000, config},
}

type suite struct {
	harness.Header
	Results []result

	only              harness.Pattern
	binary, workerURL string
	folder            string
}

type result struct {
	Name, Unit   string
	Small, Large cost
}

type cost struct {
	Items                               int
	FileMB, Seconds, CPUSeconds, PeakMB float64
}

// New returns the suite with its default settings.
func New() harness.Suite { return &suite{Header: harness.Measured} }

func (s *suite) Declare(fs *flags.Set) {
	s.only.Declare(fs, "only", "Time only the commands whose names match")
	fs.String(&s.binary, "warmpath", "The binary to time").Placeholder("FILE").DefaultText("built from the working tree")
	fs.String(&s.folder, "keep-in", "Leave the input files in this folder").Placeholder("DIR")
}

func (s *suite) Measure(ctx context.Context, _ *harness.File) (err error) {
	if s.binary == "" {
		if err := harness.Install(harness.Warmpath); err != nil {
			return err
		}
		s.binary = harness.Warmpath.Command[0]
	}
	if err := harness.Execute(ctx, "conformance/setup"); err != nil {
		return err
	}
	if s.folder == "" {
		if s.folder, err = os.MkdirTemp("", "warmpath-commands"); err != nil {
			return err
		}
		defer os.RemoveAll(s.folder)
	}
	if err := os.MkdirAll(s.folder, 0o750); err != nil {
		return err
	}
	vocabulary, err := worker.BuiltinVocabulary()
	if err != nil {
		return err
	}
	defer vocabulary.Close()
	simulated, err := worker.New(worker.Options{Vocabulary: vocabulary, Speed: worker.MaxSpeed})
	if err != nil {
		return err
	}
	urls, stop, err := harness.ServeWorkers(ctx, []harness.Worker{simulated})
	if err != nil {
		return err
	}
	defer stop()
	s.workerURL = urls[0]

	for _, j := range jobs {
		if !s.only.Matches(j.name) {
			continue
		}
		r := result{Name: j.name, Unit: j.unit}
		if r.Small, err = s.measure(ctx, j, j.small); err == nil {
			r.Large, err = s.measure(ctx, j, j.large)
		}
		if err != nil {
			return fmt.Errorf("%s: %w", j.name, err)
		}
		s.Results = append(s.Results, r)
		harness.Logf("%s: %.1f s", j.name, r.Large.Seconds)
	}
	if len(s.Results) == 0 {
		return fmt.Errorf("--only: no command's name matches %q", s.only)
	}
	return nil
}

func (s *suite) measure(ctx context.Context, j job, items int) (cost, error) {
	ctx, cancel := context.WithTimeout(ctx, runLimit)
	defer cancel()
	path := filepath.Join(s.folder, fmt.Sprintf("%s-%d", strings.ReplaceAll(j.name, " ", "_"), items))
	if err := s.writeInput(ctx, path, j, items); err != nil {
		return cost{}, err
	}
	input, err := os.Open(path)
	if err != nil {
		return cost{}, err
	}
	defer input.Close()
	info, err := input.Stat()
	if err != nil {
		return cost{}, err
	}

	args := strings.Fields(j.args)
	for i := range args {
		args[i] = strings.NewReplacer("FILE", path, "OUT", path+".out", "URL", s.workerURL).Replace(args[i])
	}
	cmd := exec.CommandContext(ctx, s.binary, args...)
	log := &stopWhenListening{cmd: cmd}
	cmd.Stdin, cmd.Stderr = input, log
	// A child's peak memory starts from ours, so bring that down.
	debug.FreeOSMemory()
	if err := os.WriteFile("/proc/self/clear_refs", []byte("5"), 0); err != nil {
		return cost{}, err
	}
	start := time.Now()
	if err := cmd.Run(); err != nil && !log.listened {
		return cost{}, fmt.Errorf("%v: %w\n%s", cmd, err, log.text)
	}
	state := cmd.ProcessState
	return cost{
		items, harness.Rounded(float64(info.Size()) / 1e6), harness.Rounded(time.Since(start).Seconds()),
		harness.Rounded((state.UserTime() + state.SystemTime()).Seconds()), harness.Rounded(float64(state.SysUsage().(*syscall.Rusage).Maxrss) * 1024 / 1e6),
	}, nil
}

func (s *suite) writeInput(ctx context.Context, path string, j job, items int) error {
	if j.write == nil {
		const seeds = 10
		args := strings.Fields("bench simulate --workload rag --requests 50 --seeds 1 2 3 4 5 6 7 8 9 10 --json")
		args = append(args, path, "--rate")
		for rate := range items / seeds {
			args = append(args, strconv.Itoa(rate+1))
		}
		return exec.CommandContext(ctx, s.binary, args...).Run()
	}
	file, err := os.Create(path)
	if err != nil {
		return err
	}
	defer file.Close()
	w := writer{bufio.NewWriter(file), rand.New(rand.NewPCG(1, 1))}
	j.write(w, items)
	return w.Flush()
}

// stopWhenListening keeps a command's log, and ends a router once it has started.
type stopWhenListening struct {
	cmd      *exec.Cmd
	text     []byte
	listened bool
}

func (l *stopWhenListening) Write(text []byte) (int, error) {
	l.text = append(l.text, text...)
	if bytes.Contains(text, []byte("listening")) {
		l.listened = true
		return len(text), l.cmd.Process.Kill() // a drain would add its delay
	}
	return len(text), nil
}

func (s *suite) Print(page *harness.Page) {
	page.Linef("One run of each, on made-up files: the small one, then the large. Growth is the large file's CPU time for one item ÷ the small file's. " +
		"Peak memory is never below the harness's own.\n")
	page.Table("Command", "Input", harness.Right("File (MB)"), harness.Right("Wall time (s)"), harness.Right("CPU (s)"), harness.Right("Peak memory (MB)"), harness.Right("Growth"))
	for _, r := range s.Results {
		a, b := r.Small, r.Large
		page.Row(r.Name, fmt.Sprintf("%d, %d %s", a.Items, b.Items, r.Unit), fmt.Sprintf("%.1f, %.1f", a.FileMB, b.FileMB),
			fmt.Sprintf("%.2f, %.2f", a.Seconds, b.Seconds), fmt.Sprintf("%.2f, %.2f", a.CPUSeconds, b.CPUSeconds), fmt.Sprintf("%.0f, %.0f", a.PeakMB, b.PeakMB),
			fmt.Sprintf("%.2f", b.CPUSeconds/float64(b.Items)/(a.CPUSeconds/float64(a.Items))))
	}
}
