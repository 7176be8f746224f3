package scheduler

import (
	"math"

	"github.com/warmpath/warmpath/internal/base/slowness"
)

// busySeconds is the span of the moving average behind a candidate's Busy.
const busySeconds = 60

// worker is the load on one worker. Times are the scheduler's, in seconds.
type worker struct {
	id      WorkerID
	slot    int // its number in the index
	left    bool
	flushes int

	name        string
	nameHash    uint64
	promptLimit int
	pageTokens  int
	// The sizes that it was said to have.
	poolTokens, hostTokens int
	expiries               uint64

	open           int
	mirrored, many int // of those
	openByKey      map[uint64]int
	routingKeys    int     // len(openByKey), which would cost every placement a cache miss here
	intake         float64 // fading sum of the uncached tokens sent here

	contextTokens int   // of the open leases' prompts
	outputTokens  int   // that they are taken to have generated
	sentTokens    int64 // uncached, since it joined

	refusals      float64 // fading share of its replies
	lastPlacement uint64

	pace       pace
	slowness   slowness.Fit
	timedUntil float64 // the pace rests on timed prefills alone until then

	// The rest is as of updatedAt.
	updatedAt float64

	waitingTokens  int // uncached tokens of the leases with no first token
	waitingStreams int
	busy           float64

	// The line is the clock's guess at the engine's prefill queue, oldest
	// first. A request that is not streamed shows no first token, so it is
	// taken to have one when it leaves the line. Streams stand in the line too,
	// because they hold up those behind them.
	first, last *Lease
	firstDone   float64 // tokens of the first lease taken to be prefilled

	decoding        int
	decodingFromSum float64

	feed    feed
	reports reports
}

func (w *worker) cacheTokens() int { return max(w.poolTokens, w.hostTokens) }

// inWholePages is how much of a prompt the worker caches.
func (w *worker) inWholePages(tokens int) int { return tokens / w.pageTokens * w.pageTokens }

// toleranceTokens is the least difference between a report and a prediction that
// means anything. The engine rounds a match down to pages, and the index to blocks.
func (w *worker) toleranceTokens() int { return max(2*blockTokens, w.pageTokens) }

// A prompt's last few tokens may merge with what follows it in the next turn.
const seamTokens = 8

// exactToleranceTokens is how far a report may fall short of a prompt that is cached, and that both sides count alike.
func (w *worker) exactToleranceTokens(cachedTokens int) int {
	if w.pageTokens > 1 {
		return w.pageTokens + seamTokens
	}
	// It may not have told its page size, so allow for the largest that fits the report.
	return max(1, min(cachedTokens&-cachedTokens, w.toleranceTokens())) + seamTokens
}

// onDevice scales a number of cached tokens down to the pool, if there is host memory behind it.
func (w *worker) onDevice(tokens int) int {
	if w.hostTokens <= w.poolTokens {
		return tokens
	}
	return int(int64(tokens) * int64(w.poolTokens) / int64(w.hostTokens))
}

func (w *worker) queuedTokens() int {
	if w.first != nil && !w.first.stream {
		return w.waitingTokens - int(w.firstDone)
	}
	return w.waitingTokens
}

// busyAt returns w's busy share, given that it has spent the first of the
// seconds since its last update on prefill and none after.
func (w *worker) busyAt(at, prefillSeconds float64) float64 {
	busy := w.busy
	if prefillSeconds > 0 {
		busy = 1 + (busy-1)*math.Exp(-prefillSeconds/busySeconds)
	}
	if idle := at - w.updatedAt - prefillSeconds; idle > 0 && busy > 0 {
		busy *= math.Exp(-idle / busySeconds)
	}
	return busy
}

// catchUp brings w to the present. It must precede any change to w's leases.
func (s *Scheduler) catchUp(w *worker, at float64) {
	var prefillSeconds float64
	if w.first != nil {
		prefillSeconds = w.drain(at, w.pace.estimate(at, s.typicalPace()))
	}
	if w.waitingStreams > 0 {
		prefillSeconds = at - w.updatedAt
	}
	w.busy, w.updatedAt = w.busyAt(at, prefillSeconds), at
}

// drain moves the line on, and returns for how long anyone stood in it.
func (w *worker) drain(at, secondsPerToken float64) float64 {
	done := w.firstDone + (at-w.updatedAt)/secondsPerToken
	for l := w.first; l != nil && done >= float64(l.freshTokens); l = w.first {
		done -= float64(l.freshTokens)
		if l.stream {
			w.leaveLine(l)
		} else {
			w.startDecoding(l, at-done*secondsPerToken)
		}
	}
	if w.first == nil {
		return at - w.updatedAt - done*secondsPerToken
	}
	w.firstDone = done
	return at - w.updatedAt
}

// countRunningOutput tells the index how much w's running requests have
// generated. Stream chunks do not pass through the scheduler, so that is
// estimated from how long they have been decoding.
func (s *Scheduler) countRunningOutput(w *worker, at float64) {
	seconds := float64(w.decoding)*at - w.decodingFromSum
	w.outputTokens = s.answers.generated(w.decoding, seconds)
	s.index.SetRunningOutput(w.slot, w.outputTokens)
}

func (w *worker) admit(l *Lease, at float64) {
	l.placedAt, l.alone = at, w.waitingTokens == 0
	l.prefilledBefore = w.sentTokens - int64(w.queuedTokens())
	w.sentTokens += int64(l.freshTokens)
	w.contextTokens += l.PromptTokens
	l.contextTokens = w.contextTokens
	w.open++
	if l.many {
		w.many++
	}
	w.reports.peakOpen = max(w.reports.peakOpen, w.mostRequests())
	if l.mirrored {
		w.mirrored++
	}
	w.countKey(l.routingKey, 1)
	w.waitingTokens += l.freshTokens
	if l.stream {
		w.waitingStreams++
	}

	l.inLine, l.ahead = true, w.last
	if w.last != nil {
		w.last.behind = l
	} else {
		w.first = l
	}
	w.last = l
}

func (w *worker) startDecoding(l *Lease, at float64) {
	w.leaveLine(l)
	w.waitingTokens -= l.freshTokens
	if l.stream {
		w.waitingStreams--
	}
	l.phase, l.decodingFrom = decoding, at
	w.decoding++
	w.decodingFromSum += at
}

func (w *worker) dismiss(l *Lease, at float64) {
	if l.phase == waiting {
		w.startDecoding(l, at)
	}
	l.phase = finished
	w.open--
	if l.many {
		w.many--
	}
	if l.mirrored {
		w.mirrored--
	}
	w.countKey(l.routingKey, -1)
	w.contextTokens -= l.PromptTokens
	w.decodingFromSum -= l.decodingFrom
	if w.decoding--; w.decoding == 0 {
		w.decodingFromSum = 0 // sheds rounding errors
	}
}

func (w *worker) countKey(key uint64, change int) {
	if key == 0 {
		return
	}
	if w.openByKey[key] += change; w.openByKey[key] == 0 {
		delete(w.openByKey, key)
	}
	w.routingKeys = len(w.openByKey)
}

func (w *worker) leaveLine(l *Lease) {
	if !l.inLine {
		return
	}
	if l.ahead != nil {
		l.ahead.behind = l.behind
	} else {
		w.first, w.firstDone = l.behind, 0
	}
	if l.behind != nil {
		l.behind.ahead = l.ahead
	} else {
		w.last = l.ahead
	}
	l.inLine, l.ahead, l.behind = false, nil, nil
}
