package workertest

import (
	"fmt"
	"net/http"
	"strings"
)

var sglangRoutes = []string{"/server_info", "/get_server_info", "/model_info", "/get_model_info", "/v1/loads", "/get_load", "/flush_cache", "/abort_request"}

// PoseAsVLLM has the worker describe itself as vLLM 0.36.0 does outside development mode. It still answers inference as before.
func (w *Worker) PoseAsVLLM() {
	options := w.options.Load()
	w.Override(http.NotFound, sglangRoutes...)
	w.Override(Text(`{"version":"0.36.0"}`), "/version")
	w.Override(Text(`{}`), "/kv_event_sources")
	cards := []string{fmt.Sprintf(`{"id":%q,"owned_by":"vllm","root":%q,"parent":null,"max_model_len":%d}`, options.Model, options.Tokenizer, options.CapacityTokens)}
	for _, adapter := range options.Adapters {
		cards = append(cards, fmt.Sprintf(`{"id":%q,"owned_by":"vllm","root":"/adapter","parent":%q}`, adapter, options.Model))
	}
	w.Override(Text(`{"data":[`+strings.Join(cards, ",")+`]}`), "/v1/models")
	w.Override(func(page http.ResponseWriter, _ *http.Request) {
		fmt.Fprintln(page, "process_start_time_seconds", engine{w}.Describe().Started.Unix())
		for rank, load := range (engine{w}).Loads() {
			fmt.Fprintf(page, "vllm:num_requests_running{engine=\"%d\"} %d\n", rank, load.Running)
			fmt.Fprintf(page, "vllm:num_requests_waiting{engine=\"%d\"} 0\n", rank)
			fmt.Fprintf(page, "vllm:kv_cache_usage_perc{engine=\"%d\"} %g\n", rank, float64(load.UsedTokens)/float64(options.CapacityTokens))
			fmt.Fprintf(page, "vllm:cache_config_info{engine=\"%d\",block_size=\"%d\",kv_cache_size_tokens=\"%d\"} 1\n", rank, pageTokens, options.CapacityTokens+pageTokens)
		}
	}, "/metrics")
}

// PoseAsOther has the worker tell nothing but its model, in that owner's name. As "llamacpp" it tells its context too.
func (w *Worker) PoseAsOther(owner string) {
	options := w.options.Load()
	w.Override(http.NotFound, append([]string{"/metrics", "/version"}, sglangRoutes...)...)
	w.Override(Text(fmt.Sprintf(`{"data":[{"id":%q,"owned_by":%q}]}`, options.Model, owner)), "/v1/models")
	w.Override(Text(fmt.Sprintf(`{"default_generation_settings":{"n_ctx":%d},"total_slots":4,"build_info":"b9222"}`, options.CapacityTokens)), "/props")
}
