package exchange

import (
	"context"
	"iter"
	"runtime"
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

// readers parse and tokenize bodies. Being few, they leave time for streams and probes,
// and parsed bodies do not pile up. A lane holds those of its readers that are free.
type readers struct {
	// Small bodies have their own lane, so they never wait for a large one.
	small, large chan *reader
	// The spare lane does not tokenize, so it moves when the others are stuck.
	spare chan *reader
}

// A depth is how much of a body is read.
type depth uint8

const (
	asTokens depth = iota
	asBytes
	withoutPrompt
)

// A reader is a coroutine. Templates need a deep stack, which each open stream would
// otherwise go on holding, and handing a body to a goroutine would wake another CPU.
type reader struct {
	read   func(depth)
	depth  depth
	resume func() (struct{}, bool)
	stop   func()
}

func newReader(onPanic func(cause any)) *reader {
	r := new(reader)
	r.resume, r.stop = iter.Pull(func(yield func(struct{}) bool) {
		for more := true; more; more = yield(struct{}{}) {
			r.run(onPanic)
		}
	})
	return r
}

func (r *reader) run(onPanic func(cause any)) {
	defer func() {
		r.read = nil
		if cause := recover(); cause != nil {
			onPanic(cause)
		}
	}()
	r.read(r.depth)
}

// newReaders has room for one reader a CPU in each lane.
func newReaders() readers {
	cpus := runtime.GOMAXPROCS(0)
	return readers{small: make(chan *reader, cpus), large: make(chan *reader, cpus), spare: make(chan *reader, cpus)}
}

// run fills the lanes until ctx ends.
func (r *readers) run(ctx context.Context, onPanic func(cause any)) {
	lanes := []chan *reader{r.small, r.large, r.spare}
	for _, lane := range lanes {
		for range cap(lane) {
			lane <- newReader(onPanic)
		}
	}
	<-ctx.Done()
	for _, lane := range lanes {
		for range cap(lane) {
			(<-lane).stop()
		}
	}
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
func runIn(ctx context.Context, lane chan *reader, read func(depth), depth depth) bool {
	if ctx.Err() != nil {
		return false
	}
	var r *reader
	select {
	case r = <-lane: // spares the usual request a timer
	default:
		select {
		case r = <-lane:
		case <-time.After(readerWait):
			return false
		case <-ctx.Done():
			return false
		}
	}
	r.read, r.depth = read, depth
	r.resume()
	lane <- r
	return true
}
