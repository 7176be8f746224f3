// Package replicas measures what routers send each other. Simulated engines
// serve a workload in virtual time, its requests are dealt to the routers, and
// their packets are then played to one more router, on which CPU and memory are
// measured. The encoder, the mirror and the scheduler are the shipped ones.
package replicas

import (
	"context"
	"fmt"
	"io"
	"os"
	"time"

	"github.com/warmpath/warmpath/bench/harness"
	"github.com/warmpath/warmpath/internal/cli/flags"
	"github.com/warmpath/warmpath/internal/lab/replay"
)

// goodputs has each workload's requests a second on replay.ReferenceWorkers,
// from bench/results/simulated.json.
var goodputs = []struct {
	workload string
	rate     float64
}{{"agents", 12.2}, {"rag", 28.9}, {"chat", 57.7}}

const loadShare = 0.8

type suite struct {
	harness.Header
	plan
	Results []result
}

type plan struct {
	Workers, Routers int
	// Nothing is counted during WarmUp, in which the caches fill.
	WarmUp, Length time.Duration
}

type result struct {
	Workload string
	sent
	received
}

// New returns the suite with its default settings.
func New() harness.Suite {
	return &suite{Header: harness.Simulated, plan: plan{Workers: 256, Routers: 16, WarmUp: 3 * time.Minute, Length: time.Minute}}
}

func (s *suite) Declare(fs *flags.Set) {
	fs.Int(&s.Workers, "workers", "Simulated workers").Min(1)
	fs.Int(&s.Routers, "routers", "Routers").Min(2)
	fs.Seconds(&s.WarmUp, "warm-up-secs", "Virtual time before the measurement")
	fs.Seconds(&s.Length, "length-secs", "Virtual time that is measured").Min(1)
}

// Measure takes one workload at a time, since CPU and heap are the whole process's.
func (s *suite) Measure(ctx context.Context, _ *harness.File) error {
	for _, goodput := range goodputs {
		workload, err := replay.Lookup(goodput.workload)
		if err != nil {
			return err
		}
		r, err := s.measure(ctx, workload, loadShare*goodput.rate*float64(s.Workers)/replay.ReferenceWorkers)
		if err != nil {
			return fmt.Errorf("%s: %w", workload.Name, err)
		}
		s.Results = append(s.Results, r)
	}
	return nil
}

// measure keeps the packets in a file, so that the receiver has the heap to itself.
func (p plan) measure(ctx context.Context, workload replay.Workload, rate float64) (r result, err error) {
	file, err := os.CreateTemp("", "warmpath-replicas")
	if err != nil {
		return r, err
	}
	defer os.Remove(file.Name())
	defer file.Close()
	r.Workload = workload.Name
	r.sent, err = simulate(ctx, p, workload, rate, file)
	if err != nil {
		return r, err
	}
	if _, err := file.Seek(0, io.SeekStart); err != nil {
		return r, err
	}
	r.received, err = receive(p, file)
	if err == nil && r.Mirrored != r.Open {
		err = fmt.Errorf("%d requests are open, but %d are mirrored", r.Open, r.Mirrored)
	}
	return r, err
}

func (s *suite) Print(page *harness.Page) {
	seconds, routers := s.Length.Seconds(), float64(s.Routers)
	row := func(name string, cell func(result) string) { page.Row(harness.Cells(name, s.Results, cell)...) }
	traffic := func(share float64) func(result) string {
		return func(r result) string {
			return fmt.Sprintf("%.0f, %.2f MB", share*float64(r.Packets)/seconds, share*float64(r.Bytes)/seconds/1e6)
		}
	}
	title := fmt.Sprintf("Simulated: %d workers, %d routers", s.Workers, s.Routers)
	page.Table(harness.Cells(title, s.Results, func(r result) string { return "`" + r.Workload + "`" })...)
	row("Requests a second", func(r result) string { return fmt.Sprintf("%.0f", float64(r.Requests)/seconds) })
	row("Mean prompt, in tokens", func(r result) string { return fmt.Sprint(r.PromptTokens / max(1, r.Requests)) })
	row("Open requests", func(r result) string { return fmt.Sprint(r.Open) })
	row("One router sends, a second: messages, bytes", traffic(1/routers))
	row("One router receives", traffic((routers-1)/routers))
	row("NATS receives", traffic(1))
	row("NATS sends", traffic(routers-1))
	row("One router's CPU for mirroring, as a share of a core", func(r result) string { return fmt.Sprintf("%.1f%%", 100*r.CPU.Seconds()/seconds) })
	row("Its live heap for the index and all leases", func(r result) string { return fmt.Sprintf("%.0f MB", r.HeapMB) })
	row("Share of the workers' caches in use", func(r result) string { return fmt.Sprintf("%.0f%%", 100*r.Fill) })
	row("An index transfer: all workers, the largest", func(r result) string {
		return fmt.Sprintf("%.1f MB, %.0f kB", float64(r.IndexBytes)/1e6, float64(r.LargestIndexBytes)/1e3)
	})
	row("CPU to export it, and to import it", func(r result) string {
		return fmt.Sprintf("%d ms, %d ms", r.ExportCPU.Milliseconds(), r.ImportCPU.Milliseconds())
	})
}
