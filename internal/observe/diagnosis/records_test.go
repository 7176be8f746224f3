package diagnosis

import (
	"flag"
	"fmt"
	"strings"
	"testing"
)

var recordPrompts = flag.Int("record-prompts", 50, "prompts for each form of records; chance matches grow with their number")

func (w *writer) oneOf(words string) string {
	all := strings.Split(words, "|")
	return all[w.IntN(len(all))]
}

func (w *writer) word() string { return strings.Fields(w.text(4))[0] }

// Records share their field names and many values, but no prompt here repeats another.
func TestNewRecordsHaveNothingToFix(t *testing.T) {
	clock := func(n int) string { return fmt.Sprintf("2026-03-01T%02d:%02d:%02d", n/3600%24, n/60%60, n%60) }
	// A form writes the record with that number.
	records := func(header string, form func(w *writer, n int) string) func(*writer) {
		return func(w *writer) {
			system, size, n := w.text(20+w.IntN(400)), (400+w.IntN(1600))*w.tokenBytes, w.IntN(1e5)
			for range *recordPrompts {
				text := header
				for ; len(text) < size; n++ {
					text += form(w, n) + "\n"
				}
				w.ask(system, text+w.text(20))
			}
		}
	}
	checkClean(t, []clean{
		{"an application's log", records("", func(w *writer, n int) string {
			return clock(n) + w.oneOf(" INFO  [http.server] request completed successfully in| WARN  [db.pool] connection pool is nearly exhausted, waited|"+
				" INFO  [cache] refreshed all entries from the upstream service in| ERROR [billing] payment provider did not answer, giving up after") + fmt.Sprintf(" %d ms", w.IntN(900))
		})},
		{"an access log", records("", func(w *writer, n int) string {
			return fmt.Sprintf(`10.0.%d.%d - - [%s] "GET /api/v1/%s HTTP/1.1" %s %d "-" "Mozilla/5.0 (%s) AppleWebKit/537.36 (KHTML, like Gecko) Chrome/126.0.0.0 Safari/537.36"`,
				w.IntN(4), w.IntN(256), clock(n), w.oneOf("users|orders|health"), w.oneOf("200|200|200|404"), w.IntN(9000), w.oneOf("X11; Linux x86_64|Windows NT 10.0; Win64; x64"))
		})},
		{"JSON rows", records("", func(w *writer, n int) string {
			return fmt.Sprintf(`{"id":%d,"customer_name":%q,"subscription_status":%q,"billing_currency":"USD","amount_in_cents":%d,"created_at":%q,"is_deleted":false}`,
				n, w.word(), w.oneOf("active|cancelled|trialing"), w.IntN(1e5), clock(n))
		})},
		{"indented JSON", records("[\n", func(w *writer, _ int) string {
			return fmt.Sprintf("  {\n    \"identifier\": \"%08x\",\n    \"attributes\": {\n      \"region\": %q,\n      \"replicas\": %d,\n      \"monitoring_enabled\": true,\n      \"labels\": []\n    }\n  },",
				w.Uint32(), w.oneOf("eu-west-1|us-east-1"), w.IntN(9))
		})},
		{"CSV rows", records("id,time,country,plan,amount,refunded\n", func(w *writer, n int) string {
			return fmt.Sprintf("%d,%s,%s,%s,%d.00,false", n, clock(n), w.oneOf("Germany|France|United States"), w.oneOf("basic|premium"), w.IntN(100))
		})},
		{"sparse CSV rows", records("", func(w *writer, n int) string {
			return fmt.Sprint(n, strings.Repeat(",0", w.IntN(30)), ",", w.IntN(100), strings.Repeat(",0", w.IntN(30)))
		})},
		{"keys and values", records("", func(w *writer, n int) string {
			return fmt.Sprintf("ts=%s level=info service=checkout environment=production host=web-%d method=%s status=200 duration_ms=%d", clock(n), w.IntN(8), w.oneOf("GET|POST"), w.IntN(500))
		})},
		{"a padded table", records("| name | state | count |\n|---|---|---|\n", func(w *writer, _ int) string {
			return fmt.Sprintf("| %-30s | %-20s | %10d |", w.word(), w.oneOf("running|stopped|pending"), w.IntN(1000))
		})},
		{"an HTML table", records("<table>\n", func(w *writer, n int) string {
			return fmt.Sprintf(`<tr class="results-row"><td class="cell cell-id">%d</td><td class="cell cell-name">%s</td><td class="cell cell-price">%d</td></tr>`, n, w.word(), w.IntN(1000))
		})},
		{"fixed-width readings", records("", func(w *writer, _ int) string {
			return fmt.Sprintf("sensor=boiler-room-%d unit=celsius calibration=factory firmware=stable reading=%02d.%d quality=good", w.IntN(8), w.IntN(100), w.IntN(10))
		})},
		{"results with few values", records("", func(w *writer, _ int) string {
			return fmt.Sprintf("check %s on %s: %s", w.oneOf("disk space|certificate expiry|replication lag|backup age"), w.oneOf("primary|replica|standby"), w.oneOf("passed|passed|failed"))
		})},
		{"long records that differ in an id", records("", func(w *writer, _ int) string {
			return fmt.Sprintf(`{"uid":"%016x",%s}`, w.Uint64(), strings.Repeat(`"restartPolicy":"Always","dnsPolicy":"ClusterFirst","schedulerName":"default","enableServiceLinks":true,"priority":0,`, w.tokenBytes))
		})},
		{"metrics", records("", func(w *writer, _ int) string {
			return fmt.Sprintf(`http_requests_total{job="api-server",instance="10.0.0.%d:9090",code=%q} %d`, w.IntN(4), w.oneOf("200|404|500"), w.IntN(1e6))
		})},
	})
}
