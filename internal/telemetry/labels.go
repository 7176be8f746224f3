package telemetry

import (
	"maps"
	"sync"
	"unicode/utf8"
)

// How many values each label can take before the rest are counted under
// otherLabel. Each is far above what a router meets.
const (
	maxWorkers  = 4096
	maxRoutes   = 64
	maxPolicies = 32
	maxFailures = 32

	otherLabel = "other"
)

// labelTable holds the series of each value of one label, so that the hot path
// finds them all with one lookup. It bounds the number of values.
type labelTable[Series any] struct {
	limit  int
	create func(label string) Series

	mu     sync.RWMutex
	series map[string]Series
}

func newLabelTable[Series any](limit int, create func(label string) Series) *labelTable[Series] {
	return &labelTable[Series]{limit: limit, create: create, series: map[string]Series{}}
}

func (t *labelTable[Series]) get(label string) Series {
	t.mu.RLock()
	series, ok := t.series[label]
	t.mu.RUnlock()
	if ok {
		return series
	}
	t.mu.Lock()
	defer t.mu.Unlock()
	if series, ok = t.series[label]; ok {
		return series
	}
	// The client library panics on a label that is not UTF-8.
	if len(t.series) >= t.limit || !utf8.ValidString(label) {
		label = otherLabel
		if series, ok = t.series[label]; ok {
			return series
		}
	}
	series = t.create(label)
	t.series[label] = series
	return series
}

func (t *labelTable[Series]) all() map[string]Series {
	t.mu.RLock()
	defer t.mu.RUnlock()
	return maps.Clone(t.series)
}

func (t *labelTable[Series]) remove(label string) {
	t.mu.Lock()
	defer t.mu.Unlock()
	delete(t.series, label)
}
