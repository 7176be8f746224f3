package worker

import (
	"fmt"
	"net/http"
	"strings"
)

var labelEscaper = strings.NewReplacer(`\`, `\\`, `"`, `\"`, "\n", `\n`)

// metrics serves the few of SGLang's metrics that the model has, under their names.
func (w *Worker) metrics(rw http.ResponseWriter, _ *http.Request) {
	load, tokensPerSecond := w.engine.load()
	totals, poolTokens := w.engine.finished(), w.options.ReportedPoolTokens
	rw.Header().Set("Content-Type", "text/plain; version=0.0.4; charset=utf-8")
	for _, metric := range []struct {
		name, kind, help string
		value            any
	}{
		{"num_running_reqs", "gauge", "Requests that are running.", load.Running},
		{"num_queue_reqs", "gauge", "Requests that wait.", load.Waiting},
		{"num_used_tokens", "gauge", "Tokens that running requests hold.", load.UsedTokens},
		{"max_total_num_tokens", "gauge", "Tokens in the pool.", poolTokens},
		{"token_usage", "gauge", "Share of the pool that running requests hold.", float64(load.UsedTokens) / float64(poolTokens)},
		{"gen_throughput", "gauge", "Tokens generated in a simulated second.", tokensPerSecond},
		{"num_requests_total", "counter", "Requests that ran to their end.", totals.requests},
		{"prompt_tokens_total", "counter", "Their prompt tokens.", totals.promptTokens},
		{"cached_tokens_total", "counter", "Their prompt tokens that were cached.", totals.cachedTokens},
		{"generation_tokens_total", "counter", "Their output tokens.", totals.generatedTokens},
	} {
		fmt.Fprintf(rw, "# HELP sglang:%[1]s %[2]s\n# TYPE sglang:%[1]s %[3]s\nsglang:%[1]s{model_name=\"%[4]s\"} %[5]v\n",
			metric.name, metric.help, metric.kind, labelEscaper.Replace(w.options.ModelName), metric.value)
	}
}
