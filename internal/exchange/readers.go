package exchange

import (
	"context"
	"runtime"
	"sync"
	"time"
)

const (
	// Most smaller bodies are read in under a millisecond. One with many tools or
	// tool calls may take tens, if the template is as laborious as gpt-oss's.
	largeBodyBytes = 32 << 10

	// A prompt on bytes matches none on tokens, and a miss can cost seconds of
	// prefill. So the wait for a reader is long enough to ride out a burst.
	readerWait = time.Second
)

// readers are the goroutines that parse and tokenize bodies. Being few, they
// leave time for streams and probes, and parsed bodies do not pile up. Templates
// also need a deep stack, which each open stream would otherwise go on holding.
type readers struct {
	// Small bodies have their own lane, so they never wait for a large one.
	small, large chan *readJob
	// The spare lane does not tokenize, so it moves when the others are stuck.
	spare chan *readJob
}

// A depth is how much of a body is read.
type depth uint8

const (
	asTokens depth = iota
	asBytes
	withoutPrompt
)

type readJob struct {
	read  func(depth)
	depth depth
	done  sync.WaitGroup
}

func newReaders() readers {
	return readers{small: make(chan *readJob), large: make(chan *readJob), spare: make(chan *readJob)}
}

// run has one reader a CPU in each lane, until ctx ends.
func (r *readers) run(ctx context.Context, onPanic func(cause any)) {
	var running sync.WaitGroup
	defer running.Wait()
	for range runtime.GOMAXPROCS(0) {
		for _, lane := range []chan *readJob{r.small, r.large, r.spare} {
			running.Go(func() {
				for {
					select {
					case job := <-lane:
						job.run(onPanic)
					case <-ctx.Done():
						return
					}
				}
			})
		}
	}
}

func (j *readJob) run(onPanic func(cause any)) {
	defer j.done.Done()
	defer func() {
		if cause := recover(); cause != nil {
			onPanic(cause)
		}
	}()
	j.read(j.depth)
}

// do calls read once and waits for it, at the greatest depth for which a reader
// comes free in time. If ctx ends first, read is not called.
func (r *readers) do(ctx context.Context, bodyBytes int, read func(depth)) {
	lane := r.small
	if bodyBytes >= largeBodyBytes {
		lane = r.large
	}
	if !runIn(ctx, lane, read, asTokens) && !runIn(ctx, r.spare, read, asBytes) && ctx.Err() == nil {
		read(withoutPrompt)
	}
}

// runIn reports whether one of the lane's readers took the job.
func runIn(ctx context.Context, lane chan<- *readJob, read func(depth), depth depth) bool {
	if ctx.Err() != nil {
		return false
	}
	job := &readJob{read: read, depth: depth}
	job.done.Add(1)
	select {
	case lane <- job: // spares the usual request a timer
	default:
		select {
		case lane <- job:
		case <-time.After(readerWait):
			return false
		case <-ctx.Done():
			return false
		}
	}
	job.done.Wait()
	return true
}
