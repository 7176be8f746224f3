package telemetry_test

import (
	"bytes"
	"strings"
	"testing"

	"github.com/prometheus/common/expfmt"
	"github.com/prometheus/common/model"

	"github.com/warmpath/warmpath/internal/observe/telemetry"
)

const (
	colonPage = `# HELP sglang:num_running_reqs Running.
# TYPE sglang:num_running_reqs gauge
sglang:num_running_reqs{tp_rank="0",model_name="base:lora"} 3.0
# TYPE sglang:queue_time_seconds histogram
sglang:queue_time_seconds_sum 0.5
sglang:queue_time_seconds_bucket{le="0.1"} 1.0
sglang:queue_time_seconds_bucket{le="+Inf"} 2.0
sglang:queue_time_seconds_count 2.0
`
	underscorePage = `# TYPE sglang_num_running_reqs gauge
sglang_num_running_reqs{dp_rank="1"} 4
`
)

// merge names the workers a, b and so on.
func merge(texts ...string) string {
	pages := make([]telemetry.EnginePage, len(texts))
	for i, text := range texts {
		pages[i] = telemetry.EnginePage{Worker: string(rune('a' + i)), Text: []byte(text)}
	}
	return string(telemetry.MergeEngineMetrics(pages))
}

func TestEngineMetricsJoinBothPrefixes(t *testing.T) {
	const want = `# HELP sglang_num_running_reqs Running.
# TYPE sglang_num_running_reqs gauge
sglang_num_running_reqs{model_name="base:lora",tp_rank="0",worker_addr="a"} 3
sglang_num_running_reqs{dp_rank="1",worker_addr="b"} 4
# TYPE sglang_queue_time_seconds histogram
sglang_queue_time_seconds_bucket{worker_addr="a",le="0.1"} 1
sglang_queue_time_seconds_bucket{worker_addr="a",le="+Inf"} 2
sglang_queue_time_seconds_sum{worker_addr="a"} 0.5
sglang_queue_time_seconds_count{worker_addr="a"} 2
`
	saved := "\ufeff" + strings.TrimSpace(strings.ReplaceAll(colonPage, "\n", "\r\n\r\n"))
	for _, page := range []string{colonPage, saved} {
		if got := merge(page, underscorePage); got != want {
			t.Errorf("got:\n%s\nwant:\n%s", got, want)
		}
	}
}

func TestEngineMetricsLeaveOutWhatCannotBeMerged(t *testing.T) {
	tests := []struct{ name, page, want, unwanted string }{
		{"an error page", "<html>secret</html>", `# Left out: the page of "b"`, "secret"},
		{"a page that is cut short", underscorePage + `sglang_x{a="`, `# Left out: the page of "b"`, `worker_addr="b"`},
		{"another type", "# TYPE sglang_num_running_reqs counter\nsglang_num_running_reqs 9\nx 1", `x{worker_addr="b"} 1`, "} 9"},
		{"one series under both prefixes", "sglang:x 1\nsglang_x 9", `sglang_x{worker_addr="b"} 1`, "} 9"},
		{"a part of another's histogram", "sglang_queue_time_seconds_sum 9", "# Left out: sglang_queue_time_seconds_sum", "} 9"},
		{"the page of a router", `x{worker_addr="z"} 1`, `x{exported_worker_addr="z",worker_addr="b"} 1`, "Left out"},
	}
	for _, test := range tests {
		t.Run(test.name, func(t *testing.T) {
			got := merge(colonPage, test.page, underscorePage)
			if !strings.Contains(got, test.want) || strings.Contains(got, test.unwanted) {
				t.Errorf("want %q and no %q in:\n%s", test.want, test.unwanted, got)
			}
			if !strings.Contains(got, `worker_addr="a"} 3`) || !strings.Contains(got, `worker_addr="c"} 4`) {
				t.Errorf("the other workers' series were lost:\n%s", got)
			}
		})
	}
}

func FuzzEngineMetricsStayValid(f *testing.F) {
	for _, page := range []string{
		colonPage, underscorePage, "", `x{worker_addr="a",exported_worker_addr="b"} NaN 5`,
		"# TYPE s summary\ns{quantile=\"0.5\"} 1\ns_count 1\n# HELP g a\\nb\ng 1",
	} {
		f.Add(page)
	}
	f.Fuzz(func(t *testing.T, page string) {
		merged := merge(colonPage, page)
		parser := expfmt.NewTextParser(model.LegacyValidation)
		families, err := parser.TextToMetricFamilies(bytes.NewReader([]byte(merged)))
		if err != nil || len(families["sglang_num_running_reqs"].GetMetric()) == 0 {
			t.Fatalf("%v in:\n%s", err, merged)
		}
	})
}
