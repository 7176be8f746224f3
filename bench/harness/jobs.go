package harness

import (
	"cmp"
	"context"
	"runtime"
	"runtime/debug"

	"golang.org/x/sync/errgroup"
	"golang.org/x/sync/semaphore"
)

// Parallel starts jobs in order, each once there are enough free slots for it.
// The first error ends them all.
func Parallel(ctx context.Context, jobs, slots int, slotsOf func(job int) int, run func(ctx context.Context, job int) error) error {
	group, running := errgroup.WithContext(ctx)
	free := semaphore.NewWeighted(int64(slots))
	for job := range jobs {
		taken := int64(slotsOf(job))
		if free.Acquire(running, taken) != nil {
			break
		}
		group.Go(func() error {
			defer free.Release(taken)
			return run(running, job)
		})
	}
	return cmp.Or(group.Wait(), ctx.Err())
}

// Simulations runs one job on each core, and returns the jobs' results in order.
func Simulations[R any](ctx context.Context, jobs int, run func(ctx context.Context, job int) (R, error)) ([]R, error) {
	defer debug.SetGCPercent(debug.SetGCPercent(400)) // they make much short-lived garbage
	results := make([]R, jobs)
	err := Parallel(ctx, jobs, runtime.GOMAXPROCS(0), func(int) int { return 1 }, func(ctx context.Context, job int) (err error) {
		results[job], err = run(ctx, job)
		return err
	})
	return results, err
}
