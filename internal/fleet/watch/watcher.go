// Package watch follows the process behind each worker URL. It reads its metadata
// and probes it, and publishes what it finds as an engine.State. No other package
// decides whether a worker has restarted.
//
// All methods are safe for concurrent use.
package watch

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"net"
	"sync"
	"time"

	"github.com/warmpath/warmpath/health"
	"github.com/warmpath/warmpath/internal/base/wait"
	"github.com/warmpath/warmpath/internal/engine"
	"github.com/warmpath/warmpath/internal/pool"
	"github.com/warmpath/warmpath/internal/relay"
)

const (
	// joinInterval is how often a worker that is not answering is asked again.
	joinInterval = time.Second
	// Metadata waits for a running prefill to end, so a joining worker gets at least this long.
	joinInfoTimeout = 10 * time.Second
	// A worker that is starting or draining fails a probe at once, while a
	// good one takes a second or more to pass. So no answer is enough to join.
	joinProbeTimeout = 500 * time.Millisecond
	// Metadata is read again this often, to notice a restart between requests.
	infoInterval        = 30 * time.Second
	partialInfoInterval = 3 * time.Second
	// Recheck causes at most one reading in this time.
	recheckInterval = 250 * time.Millisecond
)

// Options configures a Watcher. The callbacks are called from its goroutines.
type Options struct {
	Server *pool.Server
	// Probing must have its defaults filled in.
	Probing health.ProbeOptions
	// Publish is given each new state. Its calls are serial.
	Publish    func(engine.State)
	OnProbe    func(passed bool)
	OnCounters func(engine.TokenCounters)
	Logger     *slog.Logger
}

// A Watcher follows one server.
type Watcher struct {
	options Options
	server  *pool.Server
	recheck wait.Signal
	polls   polls

	mu    sync.Mutex
	state engine.State
}

// New returns a watcher. It starts nothing.
func New(options Options) *Watcher {
	return &Watcher{options: options, server: options.Server, recheck: wait.NewSignal(), polls: newPolls()}
}

// Recheck has the server's metadata read again soon.
func (w *Watcher) Recheck() { w.recheck.Send() }

// ReportUnreachable says that the server has refused a connection. It must then join again.
func (w *Watcher) ReportUnreachable(cause error) {
	w.change(unreachable(cause))
	w.Recheck()
}

// Run follows the server until ctx ends.
func (w *Watcher) Run(ctx context.Context) {
	var polling sync.WaitGroup
	defer polling.Wait()
	polling.Go(func() { w.polls.run(ctx) })

	for first := true; ctx.Err() == nil; first = false {
		err := w.join(ctx)
		if err == nil {
			w.publish(joined)
			w.follow(ctx)
			continue
		}
		if ctx.Err() != nil {
			return
		}
		if first {
			w.options.Logger.Warn("worker is pending; it will join when it answers", "worker", w.server.URL, "error", err)
		}
		pause := min(joinInterval, w.options.Probing.Interval)
		w.publish(down(err, pause))
		_ = wait.Sleep(ctx, pause)
	}
}

func (w *Watcher) join(ctx context.Context) error {
	probing := &w.options.Probing
	if err := w.readInfo(ctx, max(probing.Timeout, joinInfoTimeout)); err != nil || probing.Disabled {
		return err
	}
	if err := w.probe(ctx, min(probing.Timeout, joinProbeTimeout)); !errors.Is(err, errNoAnswer) {
		return err
	}
	return nil
}

// follow returns when the worker has stopped accepting connections.
func (w *Watcher) follow(ctx context.Context) {
	probing := w.options.Probing
	monitor := health.NewMonitor(probing)
	nextProbe, nextInfo := time.NewTimer(probing.Interval), time.NewTimer(w.infoInterval())
	if probing.Disabled {
		nextProbe.Stop()
	}
	activity := w.server.Target.Activity()
	for ctx.Err() == nil && !w.current().Unreachable {
		select {
		case <-ctx.Done():
		case <-nextProbe.C:
			nextProbe.Reset(w.checkHealth(ctx, monitor, &activity))
		case <-nextInfo.C:
			w.refresh(ctx, monitor)
			nextInfo.Reset(w.infoInterval())
		case <-w.recheck:
			if !w.current().Unreachable {
				w.refresh(ctx, monitor)
				_ = wait.Sleep(ctx, recheckInterval)
			}
		}
	}
	w.options.Publish(w.current()) // ReportUnreachable publishes nothing itself
}

// checkHealth probes once, and returns the wait until the next probe. A slow probe
// is forgiven if the worker has sent output since the last one; a refusal is
// not, because that is how a draining worker asks to be left alone.
func (w *Watcher) checkHealth(ctx context.Context, monitor *health.Monitor, activity *uint64) time.Duration {
	probing := &w.options.Probing
	err := w.probe(ctx, probing.Timeout)
	if ctx.Err() != nil || relay.IsShortage(err) {
		return min(probing.Interval, joinInterval)
	}
	earlier := *activity
	*activity = w.server.Target.Activity()
	forgiven := errors.Is(err, errNoAnswer) && *activity != earlier
	if forgiven {
		err = nil
	}
	w.options.OnProbe(err == nil)
	wasHealthy := monitor.Healthy()
	pause := monitor.Record(err == nil)
	if forgiven {
		// That output may have been its last.
		pause = min(pause, probing.Timeout)
	}
	switch {
	case isRefused(err):
		w.publish(unreachable(err))
	case monitor.Healthy() && !wasHealthy:
		w.refresh(ctx, monitor)
	case !monitor.Healthy() && err != nil:
		w.publish(down(err, pause))
	}
	return pause
}

// refresh reads the metadata again. A failure leaves the old in place.
func (w *Watcher) refresh(ctx context.Context, monitor *health.Monitor) {
	err := w.readInfo(ctx, w.options.Probing.Timeout)
	switch {
	case isRefused(err), engine.IsWrongKey(err):
		w.publish(unreachable(err))
	case monitor.Healthy() && !w.current().Up:
		w.publish(recovered)
	}
}

func (w *Watcher) readInfo(ctx context.Context, timeout time.Duration) error {
	ctx, cancel := context.WithTimeout(ctx, timeout)
	defer cancel()
	info, err := w.server.Engine.Describe(ctx, w.server.Endpoint())
	if err == nil {
		w.publish(described(info))
	}
	return err
}

// infoInterval is shorter if the last reading left something out.
func (w *Watcher) infoInterval() time.Duration {
	if info := w.current().Info; info.Withheld != nil || info.Unlisted {
		return partialInfoInterval
	}
	return infoInterval
}

var errNoAnswer = errors.New("no answer in time")

func (w *Watcher) probe(ctx context.Context, timeout time.Duration) error {
	limited, cancel := context.WithTimeoutCause(ctx, timeout, errNoAnswer)
	defer cancel()
	path := w.options.Probing.Endpoint
	err := w.server.Endpoint().Probe(limited, path)
	if err != nil && errors.Is(context.Cause(limited), errNoAnswer) {
		return fmt.Errorf("GET %s: %w (%v)", path, errNoAnswer, timeout)
	}
	return err
}

// isRefused reports a connection attempt that failed for a reason other than our own deadline or shortage.
func isRefused(err error) bool {
	failure, ok := errors.AsType[*net.OpError](err)
	return ok && failure.Op == "dial" && !failure.Timeout() && !errors.Is(err, context.Canceled) && !relay.IsShortage(err)
}
