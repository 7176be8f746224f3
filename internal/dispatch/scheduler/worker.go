package scheduler

import (
	"math"

	"github.com/warmpath/warmpath/internal/base/slowness"
	"github.com/warmpath/warmpath/internal/observe/record"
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
	// The sizes that it reported.
	poolTokens, hostTokens int
	poolKnown, noCache     bool
	expiries               uint64

	open                    int
	mirrored, batches, bulk int // among the open leases
	openByKey               map[uint64]int
	routingKeys             int     // len(openByKey), which would cost every placement a cache miss here
	intake                  float64 // fading sum of the uncached tokens sent here

	contextTokens int   // of the open leases' prompts
	outputTokens  int   // that they are taken to have generated
	sentTokens    int64 // uncached, since it joined

	refusals      float64 // fading share of its replies
	lastPlacement uint64

	pace       pace
	slowness   slowness.Fit
	timedUntil float64 // until then, only timed prefills set the pace

	// The rest is as of updatedAt.
	updatedAt float64

	waitingTokens  int // uncached tokens of the leases with no first token
	waitingStreams int
	busy           float64

	// The queue is an estimate of the engine's prefill queue, drained at the
	// worker's pace. A request that is not streamed shows no first token, so it is
	// taken to have one when it leaves the queue. Streams are in the queue too,
	// because they delay the requests behind them. Scenario: drain.txtar.
	queueHead, queueTail *Lease
	headDone             float64 // tokens of the first lease taken to be prefilled

	decoding        int
	decodingFromSum float64 // of the times at which those leases began to decode

	feed    feed
	reports reports

	timeline
	reservations
	// usedTokens sums those that requests have let go of, and so made the most recently used, but for the contexts that bulk spares.
	usedTokens int64
}

func (w *worker) cacheTokens() int { return max(w.poolTokens, w.hostTokens) }

func (w *worker) refuses(promptTokens int) bool {
	return w.promptLimit > 0 && promptTokens >= w.promptLimit
}

// toleranceTokens is the least difference between a report and a prediction that
// means anything. The engine rounds a match down to pages, and the index to blocks.
func (w *worker) toleranceTokens() int { return max(2*blockTokens, w.pageTokens) }

// A prompt's last few tokens may merge with what follows it in the next turn.
// Scenario: answers_boundary.txtar.
const boundaryTokens = 8

// exactToleranceTokens is how far a report may fall short of a cached prompt, if
// the worker and the router agree on its length.
func (w *worker) exactToleranceTokens(cachedTokens int) int {
	if w.pageTokens > 1 {
		return w.pageTokens + boundaryTokens
	}
	// The worker may not have reported its page size, so allow for the largest power of
	// two that divides the count. Scenario: TestADroppedAnswerIsNoLossOnAWorkerThatHidesItsPageSize.
	return max(1, min(cachedTokens&-cachedTokens, w.toleranceTokens())) + boundaryTokens
}

// onDevice scales a number of cached tokens down to the pool, if there is host memory behind it.
func (w *worker) onDevice(tokens int) int {
	if w.hostTokens <= w.poolTokens {
		return tokens
	}
	return int(int64(tokens) * int64(w.poolTokens) / int64(w.hostTokens))
}

func (w *worker) queuedTokens() int {
	if w.queueHead != nil && !w.queueHead.stream {
		return w.waitingTokens - int(w.headDone)
	}
	return w.waitingTokens
}

// busyAt returns w's busy share, given that since its last update it has
// prefilled for prefillSeconds and then been idle.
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
	w.countSteps(at)
	var prefillSeconds float64
	if w.queueHead != nil {
		prefillSeconds = w.drain(at, w.pace.estimate(at, s.typicalPace()))
	}
	if w.waitingStreams > 0 {
		prefillSeconds = at - w.updatedAt
	}
	w.busy, w.updatedAt = w.busyAt(at, prefillSeconds), at
}

// drain advances the queue, and returns for how long it was not empty.
func (w *worker) drain(at, secondsPerToken float64) float64 {
	done := w.headDone + (at-w.updatedAt)/secondsPerToken
	for l := w.queueHead; l != nil && done >= float64(l.uncachedTokens); l = w.queueHead {
		done -= float64(l.uncachedTokens)
		if l.stream {
			w.dequeue(l)
		} else {
			w.startDecoding(l, at-done*secondsPerToken)
		}
	}
	if w.queueHead == nil {
		return at - w.updatedAt - done*secondsPerToken
	}
	w.headDone = done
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

func (w *worker) addLease(l *Lease, at float64) {
	l.placedAt, l.foundNoQueue = at, w.waitingTokens == 0
	l.prefilledBefore = w.sentTokens - int64(w.queuedTokens())
	w.sentTokens += int64(l.uncachedTokens)
	w.countOpen(l, 1)
	l.contextTokens = w.contextTokens
	w.reports.peakOpen = max(w.reports.peakOpen, w.mostRequests())
	w.waitingTokens += l.uncachedTokens
	if l.stream {
		w.waitingStreams++
	}

	l.queued, l.prev = true, w.queueTail
	if w.queueTail != nil {
		w.queueTail.next = l
	} else {
		w.queueHead = l
	}
	w.queueTail = l
}

func (w *worker) startDecoding(l *Lease, at float64) {
	w.dequeue(l)
	w.waitingTokens -= l.uncachedTokens
	if l.stream {
		w.waitingStreams--
	}
	l.phase, l.decodingFrom = decoding, at
	w.decoding++
	w.decodingFromSum += at
}

func (w *worker) removeLease(l *Lease, at float64) {
	if l.phase == waiting {
		w.startDecoding(l, at)
	}
	l.phase = finished
	w.countOpen(l, -1)
	w.decodingFromSum -= l.decodingFrom
	w.decoding--
	if w.decoding == 0 {
		w.decodingFromSum = 0 // drops rounding errors
	}
}

// countOpen adds l to the sums over w's open leases, or with -1 takes it out.
func (w *worker) countOpen(l *Lease, change int) {
	w.open += change
	w.contextTokens += change * l.PromptTokens
	if l.batch {
		w.batches += change
	}
	if l.Class == record.ClassBulk {
		w.bulk += change
	}
	if l.mirrored {
		w.mirrored += change
	}
	if l.routingKey == 0 {
		return
	}
	w.openByKey[l.routingKey] += change
	if w.openByKey[l.routingKey] == 0 {
		delete(w.openByKey, l.routingKey)
	}
	w.routingKeys = len(w.openByKey)
}

func (w *worker) dequeue(l *Lease) {
	if !l.queued {
		return
	}
	if l.prev != nil {
		l.prev.next = l.next
	} else {
		w.queueHead, w.headDone = l.next, 0
	}
	if l.next != nil {
		l.next.prev = l.prev
	} else {
		w.queueTail = l.prev
	}
	l.queued, l.prev, l.next = false, nil, nil
}
