package experiment

import (
	"maps"
	"slices"
)

const (
	slicesPerWindow = 12
	// In thin traffic a window reaches back until it has this many requests.
	windowRequests = 50
)

// A symptom is something that a guardrail counts.
type symptom int

const (
	failing symptom = iota
	late
	slow
	symptoms
)

type counts struct {
	requests int
	with     [symptoms]int
}

func (c counts) plus(other counts, sign int) counts {
	c.requests += sign * other.requests
	for i := range c.with {
		c.with[i] += sign * other.with[i]
	}
	return c
}

func (c counts) share(of symptom) float64 { return float64(c.with[of]) / float64(max(1, c.requests)) }

// traffic sums some of one arm's requests.
type traffic struct {
	all      counts
	byWorker map[string]counts
	// latency has only its histograms filled in.
	latency tally
}

func (s *traffic) count(worker string, c counts) {
	s.all = s.all.plus(c, 1)
	if s.byWorker == nil {
		s.byWorker = make(map[string]counts)
	}
	s.byWorker[worker] = s.byWorker[worker].plus(c, 1)
}

// worstWorker returns the one with the most of a symptom.
func (s *traffic) worstWorker(of symptom) (worst string) {
	most := 0
	for worker, c := range s.byWorker {
		if worker != "" && (c.with[of] > most || c.with[of] == most && worker < worst) {
			worst, most = worker, c.with[of]
		}
	}
	return worst
}

// A window holds an arm's latest finished requests, in slices of their time of arrival.
type window struct {
	slices map[int64]*traffic
	// oldest, once trimmed is set, takes the requests that outlasted their own slice.
	oldest  int64
	trimmed bool
}

func (w *window) slice(index int64) *traffic {
	if w.trimmed {
		index = max(index, w.oldest)
	}
	if w.slices == nil {
		w.slices = make(map[int64]*traffic)
	}
	if w.slices[index] == nil {
		w.slices[index] = new(traffic)
	}
	return w.slices[index]
}

func (w *window) requests() (total int) {
	for _, slice := range w.slices {
		total += slice.all.requests
	}
	return total
}

func (w *window) trim() {
	indexes, left := slices.Sorted(maps.Keys(w.slices)), w.requests()
	for ; len(indexes) > 1 && indexes[0] <= indexes[len(indexes)-1]-slicesPerWindow; indexes = indexes[1:] {
		left -= w.slices[indexes[0]].all.requests
		if left < windowRequests {
			return
		}
		delete(w.slices, indexes[0])
		w.oldest, w.trimmed = indexes[1], true
	}
}

func (w *window) addTo(total *traffic) {
	for _, slice := range w.slices {
		total.latency.merge(&slice.latency)
		for worker, c := range slice.byWorker {
			total.count(worker, c)
		}
	}
}
