package replica

import (
	"bytes"
	"context"
	"errors"
	"sync"
	"time"

	"github.com/warmpath/warmpath/internal/base/wait"
	"github.com/warmpath/warmpath/internal/dispatch"
	"github.com/warmpath/warmpath/internal/dispatch/scheduler"
	"github.com/warmpath/warmpath/internal/fleet"
	"github.com/warmpath/warmpath/internal/observe/record"
	"github.com/warmpath/warmpath/internal/pool"
	"github.com/warmpath/warmpath/internal/replica/protocol"
)

const (
	// Ticks are frequent at first, so that a new router fetches an index as soon as its worker is healthy.
	firstTick, lastTick = 10 * time.Millisecond, 250 * time.Millisecond

	// An index that fills this share of its worker's cache counts as full.
	fullShare = 0.9

	// Discovery may show a worker to one router this much earlier than to another.
	discoveryLag      = time.Minute
	maxUnknownWorkers = 64
)

// An inbox applies the other routers' packets to the fleet. It is a protocol.Host.
type inbox struct {
	group *Group
	fleet *fleet.Fleet

	mu sync.Mutex
	// mirror is nil once the inbox is closed.
	mirror *protocol.Mirror
	// unknownWorkers has, for each worker that only the peers have, the time of its first placement.
	unknownWorkers map[string]time.Time
}

func newInbox(group *Group, workers *fleet.Fleet) *inbox {
	in := &inbox{group: group, fleet: workers, unknownWorkers: make(map[string]time.Time)}
	in.mirror = protocol.NewMirror(group.id, time.Now(), in)
	return in
}

// close waits for the packet that is being applied. Closing the NATS client does not.
func (in *inbox) close() {
	in.mu.Lock()
	defer in.mu.Unlock()
	in.mirror = nil
}

func (in *inbox) receive(packet []byte) {
	in.mu.Lock()
	defer in.mu.Unlock()
	if in.mirror == nil {
		return
	}
	g := in.group
	g.received.Add(1)
	err := in.mirror.Receive(time.Now(), packet)
	if err == nil {
		return
	}
	g.rejected.Add(1)
	fix := "give these routers a --nats-group that nothing else uses"
	switch {
	case errors.Is(err, protocol.ErrVersion):
		fix = "run one release of warmpath on every router; until then they route apart"
	case errors.Is(err, protocol.ErrTooMany):
		fix = "split the routers and their workers into groups, with --nats-group"
	}
	g.warnOnce(fix, "a message from NATS was rejected, and more like it will only be counted", "error", err, "fix", fix)
}

func (in *inbox) tick(ctx context.Context) {
	var workers []protocol.Worker
	for pause := firstTick; ctx.Err() == nil; pause = min(pause+pause/16, lastTick) {
		workers = workers[:0]
		for _, worker := range in.fleet.Workers() {
			workers = append(workers, protocol.Worker{
				URL: worker.URL, Healthy: worker.Status == record.WorkerHealthy, Full: float64(worker.CachedTokens) > fullShare*float64(worker.CapacityTokens),
			})
		}
		in.mu.Lock()
		in.mirror.Tick(time.Now(), workers)
		peers := int64(in.mirror.Peers())
		in.mu.Unlock()
		if in.group.peers.Swap(peers) != peers {
			in.group.logger.Info("the number of other routers has changed", "routers", peers)
		}
		_ = wait.Sleep(ctx, pause)
	}
}

// A mirroredLease is a protocol.Lease.
type mirroredLease struct {
	pool  *pool.Pool
	lease *dispatch.Lease
}

func (m mirroredLease) FirstToken() {
	m.pool.Do(func(d *dispatch.Dispatcher, now time.Time) { d.FirstToken(now, m.lease) })
}

func (m mirroredLease) Finish(outcome scheduler.Outcome) {
	m.pool.Do(func(d *dispatch.Dispatcher, now time.Time) { d.FinishMirror(now, m.lease, outcome) })
}

// onWorker applies an event to the worker with this URL, and reports whether there is one.
func (in *inbox) onWorker(url string, event func(*dispatch.Dispatcher, time.Time, *dispatch.Worker)) bool {
	worker := in.fleet.Catalog().Worker(url)
	if worker != nil {
		in.fleet.Pool().Do(func(d *dispatch.Dispatcher, now time.Time) { event(d, now, worker) })
	}
	return worker != nil
}

func (in *inbox) leaseOrNil(lease *dispatch.Lease) protocol.Lease {
	if lease == nil {
		return nil
	}
	return mirroredLease{in.fleet.Pool(), lease}
}

func (in *inbox) Mirror(url string, request scheduler.Request) protocol.Lease {
	var lease *dispatch.Lease
	if in.onWorker(url, func(d *dispatch.Dispatcher, now time.Time, w *dispatch.Worker) { lease = d.Mirror(now, w, request) }) {
		delete(in.unknownWorkers, url)
	} else {
		in.noteUnknownWorker(url)
	}
	return in.leaseOrNil(lease)
}

func (in *inbox) noteUnknownWorker(url string) {
	since, known := in.unknownWorkers[url]
	switch {
	case !known:
		if len(in.unknownWorkers) == maxUnknownWorkers {
			clear(in.unknownWorkers)
		}
		in.unknownWorkers[url] = time.Now()
	case time.Since(since) > discoveryLag:
		in.group.warnOnce("unknown worker", "another router uses a worker that this one does not have; "+
			"give all the same worker URLs and --dp-aware, or give separate fleets their own --nats-group", "worker", url)
	}
}

func (in *inbox) MirrorLoad(url string, promptTokens, matchedTokens int, stream bool) protocol.Lease {
	var lease *dispatch.Lease
	in.onWorker(url, func(d *dispatch.Dispatcher, now time.Time, w *dispatch.Worker) {
		lease = d.MirrorLoad(now, w, promptTokens, matchedTokens, stream)
	})
	return in.leaseOrNil(lease)
}

func (in *inbox) Holds(url string, lease protocol.Lease) bool {
	mirrored, ok := lease.(mirroredLease)
	return ok && mirrored.lease.Worker == in.fleet.Catalog().Worker(url)
}

func (in *inbox) Flush(url string) {
	in.onWorker(url, func(d *dispatch.Dispatcher, _ time.Time, w *dispatch.Worker) { d.NoteFlushed(w) })
}

func (in *inbox) Import(url string, exported []byte, better bool) error {
	g := in.group
	// What is imported last counts as the most recently used. Each step takes the lock anew, so that placement waits less.
	var own []byte
	if !better {
		in.onWorker(url, func(d *dispatch.Dispatcher, _ time.Time, w *dispatch.Worker) { own = d.ExportIndex(w) })
	}
	var err error
	if !in.onWorker(url, func(d *dispatch.Dispatcher, _ time.Time, w *dispatch.Worker) { err = d.ImportIndex(w, exported) }) {
		return errors.New("the worker has left")
	}
	if err != nil {
		g.rejected.Add(1)
		g.warnOnce("index", "another router's index cannot be read; run one release of warmpath on every router", "worker", url, "error", err)
		return err
	}
	if own != nil {
		in.onWorker(url, func(d *dispatch.Dispatcher, _ time.Time, w *dispatch.Worker) { _ = d.ImportIndex(w, own) }) // this router wrote it
	}
	g.fetched.Add(1)
	g.logger.Debug("got a worker's index from another router", "worker", url, "bytes", len(exported))
	return nil
}

func (in *inbox) Greet() { in.group.journal.askForSnapshot() }

func (in *inbox) Ask(peer protocol.ID, url string) {
	in.group.post(directMessage{peer: peer, worker: url})
}

func (in *inbox) Answer(peer protocol.ID, url string) {
	in.group.post(directMessage{peer: peer, worker: url, answer: true})
}

func (in *inbox) Deliver(from protocol.ID, message protocol.Broadcast) {
	if handle := in.group.listeners[message.Topic]; handle != nil {
		handle(from.String(), bytes.Clone(message.Payload))
	}
}
