package telemetry

import (
	"slices"
	"strings"

	dto "github.com/prometheus/client_model/go"
)

// family is a metric whose samples are made at each scrape.
type family struct {
	name, help string
	kind       dto.MetricType
	labels     []string
}

func (p prefix) gauge(name, help string, labels ...string) *family {
	return &family{p.declare("gauge", name, help, labels), help, dto.MetricType_GAUGE, labels}
}

func (p prefix) counter(name, help string, labels ...string) *family {
	return &family{p.declare("counter", name, help, labels), help, dto.MetricType_COUNTER, labels}
}

// A sheet holds one scrape's samples of such families. A thousand workers have
// 45,000, and a registry would take as long to copy and check them as it takes to send them.
type sheet struct {
	samples map[*family][]*dto.Metric
	// last is the labels of the latest sample, which a worker's next one shares.
	last []*dto.LabelPair
}

// add takes a value for each of the family's labels. No series may be added twice.
func (s *sheet) add(f *family, value float64, labels ...string) {
	if len(labels) != 1 || len(s.last) != 1 || s.last[0].GetValue() != labels[0] || s.last[0].GetName() != f.labels[0] {
		s.last = make([]*dto.LabelPair, len(labels))
		for i, label := range labels {
			s.last[i] = &dto.LabelPair{Name: &f.labels[i], Value: new(strings.ToValidUTF8(label, "\uFFFD"))}
		}
		slices.SortFunc(s.last, func(a, b *dto.LabelPair) int { return strings.Compare(a.GetName(), b.GetName()) })
	}
	sample := &dto.Metric{Label: s.last}
	if f.kind == dto.MetricType_GAUGE {
		sample.Gauge = &dto.Gauge{Value: &value}
	} else {
		sample.Counter = &dto.Counter{Value: &value}
	}
	s.samples[f] = append(s.samples[f], sample)
}

// mergeInto adds the sheet's families to a registry's, in the order that a registry gives.
func (s *sheet) mergeInto(families []*dto.MetricFamily) []*dto.MetricFamily {
	for f, samples := range s.samples {
		slices.SortFunc(samples, func(a, b *dto.Metric) int {
			return slices.CompareFunc(a.Label, b.Label, func(a, b *dto.LabelPair) int { return strings.Compare(a.GetValue(), b.GetValue()) })
		})
		families = append(families, &dto.MetricFamily{Name: &f.name, Help: &f.help, Type: &f.kind, Metric: samples})
	}
	slices.SortFunc(families, func(a, b *dto.MetricFamily) int { return strings.Compare(a.GetName(), b.GetName()) })
	return families
}
