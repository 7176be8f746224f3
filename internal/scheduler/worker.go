package scheduler

import "math"

// busySeconds is the span of the moving average behind a candidate's Busy.
const busySeconds = 60

// worker is the load on one worker. Times are the scheduler's, in seconds.
type worker struct {
	id      WorkerID
	slot    int // its number in the index
	left    bool
	flushes int

	open   int
	intake float64 // fading sum of the uncached tokens sent here
	pace   pace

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
}

func (w *worker) queuedTokens() int {
	if w.first != nil && !w.first.stream {
		return w.waitingTokens - int(w.firstDone)
	}
	return w.waitingTokens
}

func (w *worker) busyAt(at float64) float64 {
	level := float64(min(1, w.waitingStreams))
	if at == w.updatedAt || w.busy == level {
		return w.busy
	}
	return level + (w.busy-level)*math.Exp((w.updatedAt-at)/busySeconds)
}

// catchUp brings w to the present. It must precede any change to w's leases.
func (s *Scheduler) catchUp(w *worker, at float64) {
	w.busy = w.busyAt(at)
	if w.first != nil {
		w.drain(at, w.pace.estimate(at, s.poolPace.quartile))
	}
	w.updatedAt = at
}

func (w *worker) drain(at, secondsPerToken float64) {
	done := w.firstDone + (at-w.updatedAt)/secondsPerToken
	for l := w.first; l != nil && done >= float64(l.freshTokens); l = w.first {
		done -= float64(l.freshTokens)
		if l.stream {
			w.leaveLine(l)
		} else {
			w.startDecoding(l, at-done*secondsPerToken)
		}
	}
	if w.first != nil {
		w.firstDone = done
	}
}

// countRunningOutput tells the index how much w's running requests have
// generated. Stream chunks do not pass through the scheduler, so that is
// estimated from how long they have been decoding.
func (s *Scheduler) countRunningOutput(w *worker, at float64) {
	seconds := float64(w.decoding)*at - w.decodingFromSum
	s.index.SetRunningOutput(w.slot, s.answers.generated(w.decoding, seconds))
}

func (w *worker) admit(l *Lease, at float64) {
	l.placedAt, l.alone = at, w.waitingTokens == 0
	w.open++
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
	w.decodingFromSum -= l.decodingFrom
	if w.decoding--; w.decoding == 0 {
		w.decodingFromSum = 0 // sheds rounding errors
	}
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
