// Command replicas measures what routers send each other. Simulated engines
// serve a workload in virtual time, its requests are dealt to the routers, and
// their packets are then played to one more router, on which CPU and memory are
// measured. The encoder, the mirror and the scheduler are the shipped ones.
package main

import (
	"flag"
	"fmt"
	"io"
	"os"
	"time"

	"github.com/warmpath/warmpath/internal/lab/replay"
)

// goodputs has each workload's requests a second on replay.ReferenceWorkers,
// from bench/results/simulated.json.
var goodputs = []struct {
	workload string
	rate     float64
}{{"agents", 12.2}, {"rag", 28.9}, {"chat", 57.7}}

const loadShare = 0.8

type plan struct {
	workers, routers int
	// Nothing is counted during warmUp, in which the caches fill.
	warmUp, length time.Duration
}

func main() {
	var p plan
	flag.IntVar(&p.workers, "workers", 256, "simulated workers")
	flag.IntVar(&p.routers, "routers", 16, "routers")
	flag.DurationVar(&p.warmUp, "warm-up", 3*time.Minute, "virtual time before the measurement")
	flag.DurationVar(&p.length, "length", time.Minute, "virtual time that is measured")
	flag.Parse()
	if p.workers < 1 || p.routers < 2 || p.warmUp < 0 || p.length < time.Second {
		fmt.Fprintln(os.Stderr, "replicas: give at least 1 worker, 2 routers and a -length of 1s")
		os.Exit(2)
	}
	if err := run(p, os.Stdout); err != nil {
		fmt.Fprintln(os.Stderr, "replicas:", err)
		os.Exit(1)
	}
}

func run(p plan, out io.Writer) error {
	var results []result
	fmt.Fprintf(out, "| Simulated: %d workers, %d routers |", p.workers, p.routers)
	for _, goodput := range goodputs {
		workload, err := replay.Lookup(goodput.workload)
		if err != nil {
			return err
		}
		r, err := measure(p, workload, loadShare*goodput.rate*float64(p.workers)/replay.ReferenceWorkers)
		if err != nil {
			return fmt.Errorf("%s: %w", workload.Name, err)
		}
		results = append(results, r)
		fmt.Fprintf(out, " `%s` |", workload.Name)
	}
	fmt.Fprint(out, "\n|---|---|---|---|\n")
	for _, row := range rows(p) {
		fmt.Fprintf(out, "| %s |", row.name)
		for _, r := range results {
			fmt.Fprintf(out, " %s |", row.cell(r))
		}
		fmt.Fprintln(out)
	}
	return nil
}

type result struct {
	sent
	heard
}

// measure keeps the packets in a file, so that the receiver has the heap to itself.
func measure(p plan, workload replay.Workload, rate float64) (r result, err error) {
	file, err := os.CreateTemp("", "warmpath-replicas")
	if err != nil {
		return r, err
	}
	defer os.Remove(file.Name())
	defer file.Close()
	if r.sent, err = simulate(p, workload, rate, file); err != nil {
		return r, err
	}
	if _, err := file.Seek(0, io.SeekStart); err != nil {
		return r, err
	}
	if r.heard, err = receive(p, file); err == nil && r.mirrored != r.open {
		err = fmt.Errorf("%d requests are open, but %d are mirrored", r.open, r.mirrored)
	}
	return r, err
}

type row struct {
	name string
	cell func(result) string
}

func rows(p plan) []row {
	seconds, routers := p.length.Seconds(), float64(p.routers)
	traffic := func(share float64) func(result) string {
		return func(r result) string {
			return fmt.Sprintf("%.0f, %.2f MB", share*float64(r.packets)/seconds, share*float64(r.bytes)/seconds/1e6)
		}
	}
	return []row{
		{"Requests a second", func(r result) string { return fmt.Sprintf("%.0f", float64(r.requests)/seconds) }},
		{"Mean prompt, in tokens", func(r result) string { return fmt.Sprint(r.promptTokens / max(1, r.requests)) }},
		{"Open requests", func(r result) string { return fmt.Sprint(r.open) }},
		{"One router sends, a second: messages, bytes", traffic(1 / routers)},
		{"One router receives", traffic((routers - 1) / routers)},
		{"NATS receives", traffic(1)},
		{"NATS sends", traffic(routers - 1)},
		{"One router's CPU for mirroring, as a share of a core", func(r result) string { return fmt.Sprintf("%.1f%%", 100*r.cpu.Seconds()/seconds) }},
		{"Its live heap for the index and all leases", func(r result) string { return fmt.Sprintf("%.0f MB", float64(r.heapBytes)/1e6) }},
		{"Share of the workers' caches in use", func(r result) string { return fmt.Sprintf("%.0f%%", 100*r.fill) }},
		{"An index transfer: all workers, the largest", func(r result) string {
			return fmt.Sprintf("%.1f MB, %.0f kB", float64(r.indexBytes)/1e6, float64(r.largestIndexBytes)/1e3)
		}},
		{"CPU to export it, and to import it", func(r result) string {
			return fmt.Sprintf("%d ms, %d ms", r.exportCPU.Milliseconds(), r.importCPU.Milliseconds())
		}},
	}
}
