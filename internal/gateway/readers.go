package gateway

import (
	"context"
	"runtime"
	"sync"
)

// A smaller body is read in well under a millisecond.
const largeBodyBytes = 32 << 10

// readers are the goroutines that parse and tokenize bodies. Being few, they
// leave time for streams and probes, and parsed bodies do not pile up. Templates
// also need a deep stack, which each open stream would otherwise go on holding.
type readers struct {
	// Small bodies have their own lane, so they never wait for a large one.
	small, large chan *readJob
	running      sync.WaitGroup
}

type readJob struct {
	read func()
	done sync.WaitGroup
}

// start runs one reader a CPU in each lane, until ctx ends.
func (r *readers) start(ctx context.Context, onPanic func(cause any)) {
	r.small, r.large = make(chan *readJob), make(chan *readJob)
	for range runtime.GOMAXPROCS(0) {
		for _, lane := range []chan *readJob{r.small, r.large} {
			r.running.Go(func() {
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
	j.read()
}

// do has a reader call read, and waits for it. It reports false if ctx ended
// before one was free.
func (r *readers) do(ctx context.Context, bodyBytes int, read func()) bool {
	lane := r.small
	if bodyBytes >= largeBodyBytes {
		lane = r.large
	}
	job := &readJob{read: read}
	job.done.Add(1)
	select {
	case lane <- job:
		job.done.Wait()
		return true
	case <-ctx.Done():
		return false
	}
}
