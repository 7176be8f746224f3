package diagnosis

import (
	"iter"
	"time"

	"github.com/warmpath/warmpath/internal/index"
	"github.com/warmpath/warmpath/internal/observe/diagnosis/history"
	"github.com/warmpath/warmpath/internal/observe/record"
)

const (
	periodLength  = 30 * time.Second
	windowPeriods = 10
	windowLength  = windowPeriods * periodLength
	// latestPeriods is "now", for the bottleneck. The newest has only just begun (TestTheBottleneckIsThatOfTheLatestRequests).
	latestPeriods = 2

	// maxSources bounds those of one period. The rest lose their client's name.
	maxSources = 512
	// minLossTokens is the least that counts against a source: less is a block's rounding (TestSmallLossesAreNoFinding).
	minLossTokens = index.BlockTokens
)

// A window is a ring of periods.
type window struct {
	origin  time.Time
	periods [windowPeriods]period
}

// A period sums the requests that ended in it.
type period struct {
	number  int64
	totals  totals
	sources map[source]*loss
	reuse   reuse
	timing  timing
	workers map[string]*workerTiming
}

// A source of misses is who lost tokens, to what, and where.
type source struct {
	cause  Cause
	client string
	// unnamed stands for the clients beyond maxSources.
	unnamed bool
	// worker is set for StaleIndex and LostWorker, detour for RoutedAway, and the rest for VolatilePrefix.
	worker      string
	detour      detour
	part        history.Part
	block       int
	billingLine bool // the value that changes is Claude Code's
}

type loss struct {
	tokens, requests, positionSum int64
	// measured counts the requests whose position a worker gave.
	measured, measuredSum int64
}

func (l *loss) position() int {
	if l.measured > 0 {
		return int(l.measuredSum / l.measured)
	}
	return int(l.positionSum / l.requests)
}

func (l *loss) add(other *loss) {
	l.tokens += other.tokens
	l.requests += other.requests
	l.positionSum += other.positionSum
	l.measured += other.measured
	l.measuredSum += other.measuredSum
}

func (w *window) numberAt(t time.Time) int64 { return int64(max(0, t.Sub(w.origin)) / periodLength) }

func (w *window) periodAt(t time.Time) *period {
	number := w.numberAt(t)
	p := &w.periods[number%windowPeriods]
	if p.number < number {
		*p = period{number: number}
	}
	return p
}

// newestFirst yields the periods that are in the window, with their ages.
func (w *window) newestFirst(now time.Time) iter.Seq2[int64, *period] {
	return func(yield func(int64, *period) bool) {
		newest := w.numberAt(now)
		for age := range min(windowPeriods, newest+1) {
			if p := &w.periods[(newest-age)%windowPeriods]; p.number == newest-age && !yield(age, p) {
				return
			}
		}
	}
}

func (p *period) blame(r *record.Request, m *miss) {
	for _, lost := range m.causes.List() {
		if lost.Cause == FirstSeen || lost.Tokens < minLossTokens {
			continue
		}
		who := source{cause: lost.Cause, client: r.Client}
		if lost.Cause == StaleIndex {
			who.worker = computing(r).Worker
		}
		if lost.Cause == LostWorker {
			who.worker = m.holder
		}
		if lost.Cause == RoutedAway {
			who.detour = m.detour
		}
		if lost.Cause == VolatilePrefix {
			who.part, who.block = m.part, m.position/index.BlockTokens
			who.billingLine = r.Sketch != nil && r.Sketch.BillingLine && m.part.Message == 0 && m.part.Role != history.ToolsRole
		}
		if len(p.sources) >= maxSources && p.sources[who] == nil {
			who.client, who.unnamed = "", true
		}
		if len(p.sources) >= 2*maxSources && p.sources[who] == nil {
			who = source{cause: lost.Cause, unnamed: true}
		}
		entry(&p.sources, who).add(&loss{lost.Tokens, 1, int64(m.position), int64(min(1, m.measured)), int64(m.measured)})
	}
}

func (p *period) addMisses(other *period) {
	p.totals.add(&other.totals)
	p.reuse.add(&other.reuse)
	for who, lost := range other.sources {
		entry(&p.sources, who).add(lost)
	}
}

func (p *period) addTiming(other *period) {
	p.totals.add(&other.totals)
	p.timing.add(&other.timing)
	for name, worker := range other.workers {
		entry(&p.workers, name).add(worker)
	}
}

// entry makes the map and the value if they are missing.
func entry[K comparable, V any](m *map[K]*V, key K) *V {
	value := (*m)[key]
	if value == nil {
		if *m == nil {
			*m = make(map[K]*V)
		}
		value = new(V)
		(*m)[key] = value
	}
	return value
}
