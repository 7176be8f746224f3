package telemetry

import (
	"bytes"
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/warmpath/warmpath/internal/base/text"

	dto "github.com/prometheus/client_model/go"
	"github.com/prometheus/common/expfmt"
	"github.com/prometheus/common/model"
)

const workerAddrLabel = "worker_addr"

// EnginePage is one worker's reply to GET /metrics.
type EnginePage struct {
	Worker string
	Text   []byte
}

// MergeEngineMetrics joins workers' pages into one in the Prometheus text
// format. Each series gets a worker_addr label, and a colon in a name becomes an
// underscore, so "sglang:x" and "sglang_x" are one family. What cannot be
// merged is left out, and a comment says so.
func MergeEngineMetrics(pages []EnginePage) []byte {
	m := merger{families: map[string]*dto.MetricFamily{}, seen: map[string]bool{}}
	for _, page := range pages {
		families, err := parsePage(page.Text)
		if err != nil {
			// The parser's message would quote the page, which could be anything.
			fmt.Fprintf(&m.text, "# Left out: the page of %q, which is not in the Prometheus text format.\n", page.Worker)
			continue
		}
		for _, name := range slices.Sorted(maps.Keys(families)) {
			m.add(families[name], strings.ToValidUTF8(page.Worker, "?"))
		}
	}
	for _, name := range slices.Sorted(maps.Keys(m.families)) {
		m.write(m.families[name])
	}
	return m.text.Bytes()
}

func parsePage(page []byte) (map[string]*dto.MetricFamily, error) {
	page = bytes.ReplaceAll(text.Decode(page), []byte("\r\n"), []byte("\n"))
	parser := expfmt.NewTextParser(model.LegacyValidation)
	return parser.TextToMetricFamilies(bytes.NewReader(append(page, '\n')))
}

type merger struct {
	families map[string]*dto.MetricFamily
	// seen holds each series' name and labels, for a scrape must not repeat one.
	seen map[string]bool
	text bytes.Buffer
}

func (m *merger) add(family *dto.MetricFamily, worker string) {
	name := strings.ReplaceAll(family.GetName(), ":", "_")
	merged := m.families[name]
	if merged == nil {
		merged = &dto.MetricFamily{Name: &name, Help: family.Help, Type: family.Type}
		m.families[name] = merged
	}
	if merged.GetType() != family.GetType() {
		fmt.Fprintf(&m.text, "# Left out: %s of %q, whose type is not that of the others.\n", name, worker)
		return
	}
	for _, series := range family.GetMetric() {
		labelWorker(series, worker)
		if key := seriesKey(name, series); !m.seen[key] {
			m.seen[key] = true
			merged.Metric = append(merged.Metric, series)
		}
	}
}

// labelWorker keeps a worker_addr that is already there as Prometheus keeps a
// label that clashes: under the prefix "exported_".
func labelWorker(series *dto.Metric, worker string) {
	for _, label := range series.GetLabel() {
		base := label.GetName()
		for strings.HasPrefix(base, "exported_") {
			base = strings.TrimPrefix(base, "exported_")
		}
		if base == workerAddrLabel {
			label.Name = new("exported_" + label.GetName())
		}
	}
	series.Label = append(series.Label, &dto.LabelPair{Name: new(workerAddrLabel), Value: &worker})
	slices.SortFunc(series.Label, func(a, b *dto.LabelPair) int { return strings.Compare(a.GetName(), b.GetName()) })
}

func seriesKey(name string, series *dto.Metric) string {
	parts := []string{name}
	for _, label := range series.GetLabel() {
		parts = append(parts, label.GetName(), label.GetValue())
	}
	return strings.Join(parts, "\xff")
}

func (m *merger) write(family *dto.MetricFamily) {
	start := m.text.Len()
	if !m.shadowed(family.GetName()) {
		if _, err := expfmt.MetricFamilyToText(&m.text, family); err == nil {
			return
		}
	}
	m.text.Truncate(start)
	fmt.Fprintf(&m.text, "# Left out: %s, which would make this page invalid.\n", family.GetName())
}

// shadowed says whether name is also that of a part of a histogram or summary.
func (m *merger) shadowed(name string) bool {
	for _, suffix := range []string{"_bucket", "_count", "_sum"} {
		if base, ok := strings.CutSuffix(name, suffix); ok {
			if kind := m.families[base].GetType(); kind == dto.MetricType_HISTOGRAM || kind == dto.MetricType_SUMMARY {
				return true
			}
		}
	}
	return false
}
