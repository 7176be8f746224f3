package fleet

import (
	"context"
	"errors"
	"fmt"
	"net"
	"time"

	"github.com/warmpath/warmpath/health"
	"github.com/warmpath/warmpath/internal/engine"
	"github.com/warmpath/warmpath/internal/observe/record"
	"github.com/warmpath/warmpath/internal/pool"
	"github.com/warmpath/warmpath/internal/relay"
)

const (
	// joinInterval is how often a worker that is not answering is asked again.
	joinInterval = time.Second
	// /server_info waits out a running prefill, so a joining worker gets at least this long.
	joinInfoTimeout = 10 * time.Second
	// A worker that is starting or draining fails /health at once, while a
	// good one takes a second or more to pass. So silence is enough to join.
	joinProbePatience = 500 * time.Millisecond
	// Metadata is read again this often, to notice a restart between requests.
	infoInterval        = 30 * time.Second
	partialInfoInterval = 3 * time.Second
	// Broken connections prompt at most one such reading in this time.
	doubtInterval = 250 * time.Millisecond
)

// A watcher follows one member.
type watcher struct {
	worker  *member
	probing health.ProbeOptions

	// partial says that the last reading of the metadata left something out.
	partial bool
}

func (w *watcher) run(ctx context.Context) {
	for first := true; ctx.Err() == nil; first = false {
		err := w.join(ctx)
		if err == nil {
			w.worker.markUp()
			w.follow(ctx)
			w.worker.shareOutage()
			continue
		}
		if ctx.Err() != nil {
			return
		}
		if first {
			w.worker.fleet.options.Logger.Warn("worker is pending; it will join when it answers", "worker", w.worker.url, "error", err)
		}
		w.worker.markDown(err, (*pool.Worker).MarkDown)
		sleep(ctx, min(joinInterval, w.probing.Interval))
	}
}

func (w *watcher) join(ctx context.Context) error {
	if err := w.readInfo(ctx, max(w.probing.Timeout, joinInfoTimeout)); err != nil || w.probing.Disabled {
		return err
	}
	if err := w.probe(ctx, min(w.probing.Timeout, joinProbePatience)); !errors.Is(err, errSilent) {
		return err
	}
	return nil
}

// follow returns when the worker has stopped accepting connections.
func (w *watcher) follow(ctx context.Context) {
	monitor := health.NewMonitor(w.probing)
	nextProbe, nextInfo := time.NewTimer(w.probing.Interval), time.NewTimer(w.infoInterval())
	if w.probing.Disabled {
		nextProbe.Stop()
	}
	activity := w.worker.server.Target.Activity()
	for ctx.Err() == nil && !w.worker.unreachable() {
		select {
		case <-ctx.Done():
		case <-nextProbe.C:
			nextProbe.Reset(w.judge(ctx, monitor, &activity))
		case <-nextInfo.C:
			w.refresh(ctx, monitor)
			nextInfo.Reset(w.infoInterval())
		case <-w.worker.server.Doubts:
			if !w.worker.unreachable() {
				w.refresh(ctx, monitor)
				sleep(ctx, doubtInterval)
			}
		}
	}
}

// judge probes once, and returns the wait until the next probe. A slow probe
// is forgiven if the worker has sent output since the last one; a refusal is
// not, because that is how a draining worker asks to be left alone.
func (w *watcher) judge(ctx context.Context, monitor *health.Monitor, activity *uint64) time.Duration {
	err := w.probe(ctx, w.probing.Timeout)
	if ctx.Err() != nil || relay.IsShortage(err) {
		return min(w.probing.Interval, joinInterval)
	}
	earlier := *activity
	*activity = w.worker.server.Target.Activity()
	forgiven := errors.Is(err, errSilent) && *activity != earlier
	if forgiven {
		err = nil
	}
	w.worker.fleet.options.Observer.ObserveProbe(record.Probe{Role: w.worker.spec.Load().Role, Passed: err == nil})
	wasHealthy := monitor.Healthy()
	wait := monitor.Record(err == nil)
	if forgiven {
		// That output may have been its last.
		wait = min(wait, w.probing.Timeout)
	}
	switch {
	case isRefused(err):
		w.worker.markDown(err, (*pool.Worker).MarkUnreachable)
	case monitor.Healthy() && !wasHealthy:
		w.refresh(ctx, monitor)
	case !monitor.Healthy() && err != nil:
		w.worker.markDown(err, (*pool.Worker).MarkDown)
	}
	return wait
}

// refresh reads the metadata again. A failure leaves the old in place.
func (w *watcher) refresh(ctx context.Context, monitor *health.Monitor) {
	err := w.readInfo(ctx, w.probing.Timeout)
	switch {
	case isRefused(err), engine.IsWrongKey(err):
		w.worker.markDown(err, (*pool.Worker).MarkUnreachable)
	case monitor.Healthy() && !w.worker.unreachable():
		w.worker.markUp()
	}
}

func (w *watcher) readInfo(ctx context.Context, timeout time.Duration) error {
	ctx, cancel := context.WithTimeout(ctx, timeout)
	defer cancel()
	info, err := w.worker.server.Engine.Describe(ctx, w.worker.client())
	if err != nil {
		return err
	}
	w.partial = info.Withheld != nil || info.Unlisted
	w.worker.setInfo(info)
	return nil
}

func (w *watcher) infoInterval() time.Duration {
	if w.partial {
		return partialInfoInterval
	}
	return infoInterval
}

var errSilent = errors.New("no answer in time")

func (w *watcher) probe(ctx context.Context, timeout time.Duration) error {
	limited, cancel := context.WithTimeoutCause(ctx, timeout, errSilent)
	defer cancel()
	err := w.worker.client().Probe(limited, w.probing.Endpoint)
	if err != nil && errors.Is(context.Cause(limited), errSilent) {
		return fmt.Errorf("GET %s: %w (%v)", w.probing.Endpoint, errSilent, timeout)
	}
	return err
}

// isRefused reports a connection attempt that failed for a reason other than our own deadline or shortage.
func isRefused(err error) bool {
	failure, ok := errors.AsType[*net.OpError](err)
	return ok && failure.Op == "dial" && !failure.Timeout() && !errors.Is(err, context.Canceled) && !relay.IsShortage(err)
}

func sleep(ctx context.Context, duration time.Duration) {
	select {
	case <-ctx.Done():
	case <-time.After(duration):
	}
}
