package demo

import (
	"fmt"
	"io"
	"maps"
	"slices"
	"text/tabwriter"
	"time"

	"github.com/warmpath/warmpath/internal/lab/replay"
	"github.com/warmpath/warmpath/internal/lab/worker"
)

func (t *trial) summarize(workload string) replay.Summary {
	return replay.Summarize(slices.DeleteFunc(slices.Clone(t.results), func(result replay.Result) bool {
		return result.Workload != workload
	}))
}

func writeReport(out io.Writer, runs []*trial) {
	fmt.Fprint(out, "Simulated results (each worker is a 32B model on two H100s, and starts cold)\n\n")
	table := tabwriter.NewWriter(out, 0, 0, 3, ' ', 0)
	fmt.Fprintln(table, "Traffic\tPolicy\tRequests\tHit rate\tTTFT p50\tTTFT p95")
	for _, traffic := range trafficMix {
		for _, run := range runs {
			summary := run.summarize(traffic.workload.Name)
			fmt.Fprintf(table, "%s\t%s\t%8d\t", traffic.label, run.name, summary.Requests)
			hitRate, known := summary.HitRate()
			if !known {
				fmt.Fprintf(table, "%8s\t%8[1]s\t%8[1]s\n", "-")
				continue
			}
			fmt.Fprintf(table, "%7.1f%%\t%5d ms\t%5d ms\n", 100*hitRate,
				summary.FirstToken.Percentile(50).Milliseconds(), summary.FirstToken.Percentile(95).Milliseconds())
		}
	}
	table.Flush()

	fmt.Fprint(out, "\nEach worker's share of the requests\n")
	for _, run := range runs {
		summary := replay.Summarize(run.results)
		fmt.Fprintf(out, "%-12s", run.name)
		for _, url := range run.Options.WorkerURLs {
			fmt.Fprintf(out, "%6.1f%%", 100*summary.Share(url))
		}
		fmt.Fprintln(out)
	}
	fmt.Fprint(out, "\nHit rate: prompt tokens that workers found in their caches. TTFT: time to first token.\n")
	writeLag(out, runs, 50*time.Millisecond)
}

func writeLag(out io.Writer, runs []*trial, noticeable time.Duration) {
	var lag time.Duration
	for _, run := range runs {
		lag = max(lag, replay.Summarize(run.results).Lag.Percentile(95))
	}
	if lag > noticeable {
		fmt.Fprintf(out, "This machine was busy: 5%% of the requests left over %d simulated ms late, which adds to the times above.\n", lag.Milliseconds())
	}
}

// failures is nil if every request of every run was answered.
func failures(runs []*trial) error {
	const maxCauses = 5
	var failed, requests int
	var causes string
	for _, run := range runs {
		summary := replay.Summarize(run.results)
		failed, requests = failed+summary.Failed, requests+summary.Requests
		messages := slices.Sorted(maps.Keys(summary.Errors))
		slices.SortStableFunc(messages, func(a, b string) int { return summary.Errors[b] - summary.Errors[a] })
		for _, message := range messages[:min(len(messages), maxCauses)] {
			causes += fmt.Sprintf("\n  %d under %s: %s", summary.Errors[message], run.name, message)
		}
	}
	if failed == 0 {
		return nil
	}
	return fmt.Errorf("%d of %d requests failed, so the results are not to be trusted:%s", failed, requests, causes)
}

// The curl line's prompt is long, or a busy fleet would rightly place it by load alone.
func writeKeepInstructions(out io.Writer, fleet *Fleet, speed float64) {
	fmt.Fprintf(out, `
The %s router is still serving, and the traffic goes on, %[5]g times faster than real workers would serve it.
A new client, %[6]s, has a timestamp early in its long system prompt. See what that costs:

  Dashboard: %[2]s/warmpath/

Or send this twice, and watch x-warmpath-worker and cached_tokens:

  curl -si --noproxy '*' %[2]s/v1/chat/completions -H 'Content-Type: application/json' -d '{"model":%[3]q,"max_tokens":16,"messages":[{"role":"user","content":"Add these up: '"$(seq -s ' ' 2000)"'"}]}'

Workers: %[2]s/workers
Metrics: %[4]s/metrics
Ctrl-C ends the demo.
`, fleet.Options.Policy, fleet.URL, worker.DefaultModelName, fleet.metricsURL, speed, timestampedClient)
}
