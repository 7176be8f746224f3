package telemetry

import (
	"maps"
	"strconv"
	"sync"
	"unicode/utf8"
)

// How many values each label can take before the rest are counted under
// otherLabel. Each is far above what a router meets.
const (
	maxWorkers  = 4096
	maxModels   = 256
	maxRoutes   = 64
	maxPaths    = 128
	maxPolicies = 32
	maxFailures = 32
	// maxResults bounds the pairs of a status and an error code.
	maxResults = 256

	otherLabel = "other"
)

const minStatus, maxStatus = 100, 599

// statusLabels saves an allocation for each request.
var statusLabels = func() (labels [maxStatus + 1]string) {
	for status := range labels {
		labels[status] = strconv.Itoa(status)
	}
	return labels
}()

func statusLabel(status int) string {
	if status < minStatus || status > maxStatus {
		return otherLabel
	}
	return statusLabels[status]
}

// table holds the series of each key, so that the hot path finds them all with
// one lookup. It makes them when the key is first seen.
type table[Key comparable, Series any] struct {
	create func(Key) Series
	// bound, if set, gives the key under which to count a new one.
	bound func(key Key, known int) Key

	mu     sync.RWMutex
	series map[Key]Series
}

// newTable is for keys from a small closed set.
func newTable[Key comparable, Series any](create func(Key) Series) *table[Key, Series] {
	return &table[Key, Series]{create: create, series: map[Key]Series{}}
}

// labelTable is keyed by one label, and bounds the number of its values.
type labelTable[Series any] = table[string, Series]

func newLabelTable[Series any](limit int, create func(label string) Series) *labelTable[Series] {
	t := newTable(create)
	t.bound = func(label string, known int) string {
		// The client library panics on a label that is not UTF-8.
		if known >= limit || !utf8.ValidString(label) {
			return otherLabel
		}
		return label
	}
	return t
}

func (t *table[Key, Series]) get(key Key) Series {
	t.mu.RLock()
	series, ok := t.series[key]
	t.mu.RUnlock()
	if ok {
		return series
	}
	t.mu.Lock()
	defer t.mu.Unlock()
	if _, known := t.series[key]; !known && t.bound != nil {
		key = t.bound(key, len(t.series))
	}
	if _, known := t.series[key]; !known {
		t.series[key] = t.create(key)
	}
	return t.series[key]
}

func (t *table[Key, Series]) all() map[Key]Series {
	t.mu.RLock()
	defer t.mu.RUnlock()
	return maps.Clone(t.series)
}

func (t *table[Key, Series]) remove(key Key) {
	t.mu.Lock()
	defer t.mu.Unlock()
	delete(t.series, key)
}
