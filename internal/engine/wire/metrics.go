package wire

import (
	"bytes"
	"errors"
	"iter"

	"github.com/prometheus/common/expfmt"
	"github.com/prometheus/common/model"

	"github.com/warmpath/warmpath/internal/engine"
)

// largestSample is the last count that a float64 holds exactly.
const largestSample = 1 << 53

// Metrics is a page in the Prometheus text format.
type Metrics []byte

// Samples yields the labels and value of each series of that name. A page is read several times
// a second for a few of its hundreds of lines, so only those are parsed. One that is
// malformed, negative or absurd is passed over.
func (page Metrics) Samples(name string) iter.Seq2[map[string]string, float64] {
	return func(yield func(map[string]string, float64) bool) {
		parser := expfmt.NewTextParser(model.LegacyValidation)
		for line := range bytes.Lines(page) {
			if !bytes.HasPrefix(line, []byte(name)) {
				continue
			}
			families, err := parser.TextToMetricFamilies(bytes.NewBufferString(string(bytes.TrimSpace(line)) + "\n"))
			if err != nil {
				continue
			}
			for _, series := range families[name].GetMetric() {
				labels := make(map[string]string)
				for _, label := range series.GetLabel() {
					labels[label.GetName()] = label.GetValue()
				}
				if value := series.GetUntyped().GetValue(); value >= 0 && value < largestSample && !yield(labels, value) {
					return
				}
			}
		}
	}
}

// Sum adds up the series of that name.
func (page Metrics) Sum(name string) (sum float64) {
	for _, value := range page.Samples(name) {
		sum += value
	}
	return min(sum, largestSample)
}

// TokenCounters reads the two counters of those names.
func (page Metrics) TokenCounters(prompt, cached string) (engine.TokenCounters, error) {
	// A counter may appear on first use, so a worker that has had no hit may have no count of hits.
	counters := engine.TokenCounters{Prompt: uint64(page.Sum(prompt)), Cached: uint64(page.Sum(cached))}
	if counters.Prompt == 0 {
		return engine.TokenCounters{}, errors.New("GET /metrics: the page holds no count of prompt tokens")
	}
	return counters, nil
}
