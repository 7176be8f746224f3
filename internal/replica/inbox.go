package replica

import (
	"bytes"
	"context"
	"errors"
	"sync"
	"time"

	"github.com/warmpath/warmpath/internal/dispatch/scheduler"
	"github.com/warmpath/warmpath/internal/fleet"
	"github.com/warmpath/warmpath/internal/observe/record"
	"github.com/warmpath/warmpath/internal/pool"
	"github.com/warmpath/warmpath/internal/replica/protocol"
)

const (
	// A router that has just started is quicker to see that a worker can take its index.
	firstTick, lastTick = 10 * time.Millisecond, 250 * time.Millisecond

	// An index that fills this share of its worker's cache has no room worth filling.
	fullShare = 0.9

	// Discovery may show a worker to one router this much earlier than to another.
	discoveryLag = time.Minute
	maxStrangers = 64
)

// An inbox applies the other routers' packets to the fleet. It is its mirror's host.
type inbox struct {
	group *Group
	fleet *fleet.Fleet

	mu sync.Mutex
	// mirror is nil once the inbox is closed.
	mirror *protocol.Mirror
	// strangers has when each worker that only the peers have was first heard of.
	strangers map[string]time.Time
}

func newInbox(group *Group, workers *fleet.Fleet) *inbox {
	in := &inbox{group: group, fleet: workers, strangers: make(map[string]time.Time)}
	in.mirror = protocol.NewMirror(group.id, time.Now(), in)
	return in
}

// close waits for the packet in hand, which the NATS client does not.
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
	if g.troubles.first(fix) {
		g.logger.Warn("a message from NATS was rejected, and more like it will only be counted", "error", err, "fix", fix)
	}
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
		sleep(ctx, pause)
	}
}

func (in *inbox) Mirror(url string, request scheduler.Request) protocol.Lease {
	worker := in.fleet.Catalog().Worker(url)
	if worker == nil {
		in.noteStranger(url)
		return nil
	}
	delete(in.strangers, url)
	if lease := worker.Mirror(request); lease != nil {
		return lease
	}
	return nil
}

func (in *inbox) noteStranger(url string) {
	since, known := in.strangers[url]
	switch {
	case !known:
		if len(in.strangers) == maxStrangers {
			clear(in.strangers)
		}
		in.strangers[url] = time.Now()
	case time.Since(since) > discoveryLag && in.group.troubles.first("stranger"):
		in.group.logger.Warn("another router uses a worker that this one does not have; "+
			"give all the same worker URLs and --dp-aware, or give separate fleets their own --nats-group", "worker", url)
	}
}

func (in *inbox) MirrorLoad(url string, promptTokens, matchedTokens int, stream bool) protocol.Lease {
	if worker := in.fleet.Catalog().Worker(url); worker != nil {
		if lease := worker.MirrorLoad(promptTokens, matchedTokens, stream); lease != nil {
			return lease
		}
	}
	return nil
}

func (in *inbox) Holds(url string, lease protocol.Lease) bool {
	mirrored, ok := lease.(*pool.Mirrored)
	return ok && mirrored.Worker() == in.fleet.Catalog().Worker(url)
}

func (in *inbox) Flush(url string) {
	if worker := in.fleet.Catalog().Worker(url); worker != nil {
		worker.MirrorFlush()
	}
}

func (in *inbox) Import(url string, exported []byte, better bool) error {
	g, worker := in.group, in.fleet.Catalog().Worker(url)
	if worker == nil {
		return errors.New("the worker has left")
	}
	// What is imported last counts as the most recently used.
	var own []byte
	if !better {
		own = worker.ExportIndex()
	}
	if err := worker.ImportIndex(exported); err != nil {
		if g.rejected.Add(1); g.troubles.first("index") {
			g.logger.Warn("another router's index cannot be read; run one release of warmpath on every router", "worker", url, "error", err)
		}
		return err
	}
	if own != nil {
		_ = worker.ImportIndex(own) // this router wrote it
	}
	g.fetched.Add(1)
	g.logger.Debug("got a worker's index from another router", "worker", url, "bytes", len(exported))
	return nil
}

func (in *inbox) Greet() { in.group.journal.askForSnapshot() }

func (in *inbox) Ask(peer protocol.ID, url string) { in.group.post(letter{peer: peer, worker: url}) }

func (in *inbox) Answer(peer protocol.ID, url string) {
	in.group.post(letter{peer: peer, worker: url, answer: true})
}

func (in *inbox) Deliver(from protocol.ID, message protocol.Broadcast) {
	if handle := in.group.listeners[message.Topic]; handle != nil {
		handle(from.String(), bytes.Clone(message.Payload))
	}
}
