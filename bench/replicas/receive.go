package replicas

import (
	"bufio"
	"encoding/binary"
	"errors"
	"io"
	"runtime"
	"time"

	"github.com/warmpath/warmpath/bench/harness"
	"github.com/warmpath/warmpath/internal/dispatch/scheduler"
	"github.com/warmpath/warmpath/internal/replica/protocol"
)

const tickInterval = 250 * time.Millisecond

// received is what the packets cost a router that hears all the others.
type received struct {
	CPU, ExportCPU, ImportCPU               time.Duration
	HeapMB, Fill                            float64
	Mirrored, IndexBytes, LargestIndexBytes int
}

// A host is the receiving router. It has listened from the start, and needs no peer's index.
type host struct {
	scheduler *scheduler.Scheduler
	ids       map[string]scheduler.WorkerID
	now       time.Time
}

type lease struct {
	host   *host
	placed *scheduler.Lease
}

func (l lease) FirstToken()                { l.host.scheduler.FirstToken(l.host.now, l.placed) }
func (l lease) Finish(o scheduler.Outcome) { l.host.scheduler.Finish(l.host.now, l.placed, o) }

func (h *host) Mirror(worker string, request scheduler.Request) protocol.Lease {
	return lease{h, h.scheduler.Mirror(h.now, h.ids[worker], request)}
}

func (h *host) MirrorLoad(worker string, promptTokens, matchedTokens int, stream bool) protocol.Lease {
	return lease{h, h.scheduler.MirrorLoad(h.now, h.ids[worker], promptTokens, matchedTokens, stream)}
}

func (h *host) Flush(worker string) { h.scheduler.Flush(h.ids[worker]) }

func (h *host) Import(worker string, exported []byte, _ bool) error {
	return h.scheduler.Import(h.ids[worker], exported)
}

func (*host) Holds(string, protocol.Lease) bool       { return true }
func (*host) Greet()                                  {}
func (*host) Ask(protocol.ID, string)                 {}
func (*host) Answer(protocol.ID, string)              {}
func (*host) Deliver(protocol.ID, protocol.Broadcast) {}

func receive(p plan, packets io.Reader) (r received, err error) {
	emptyHeap := harness.LiveHeapMB()
	router := &host{scheduler: newScheduler(p.Workers), ids: make(map[string]scheduler.WorkerID)}
	var workers []protocol.Worker
	for id := range p.Workers {
		router.ids[workerURL(id)] = scheduler.WorkerID(id)
		workers = append(workers, protocol.Worker{URL: workerURL(id)})
	}
	mirror, in := protocol.NewMirror(0, epoch, router), bufio.NewReaderSize(packets, 1<<20)
	var nextTick, warmCPU time.Duration
	for {
		at, packet, err := readPacket(in)
		if errors.Is(err, io.EOF) {
			break
		} else if err != nil {
			return r, err
		}
		router.now = epoch.Add(at)
		if at >= nextTick {
			mirror.Tick(router.now, workers)
			nextTick = at + tickInterval
		}
		if at >= p.WarmUp && warmCPU == 0 {
			warmCPU = harness.OwnCPU()
		}
		if err := mirror.Receive(router.now, packet); err != nil {
			return r, err
		}
	}
	r.CPU, r.HeapMB = harness.OwnCPU()-warmCPU, harness.LiveHeapMB()-emptyHeap
	runtime.KeepAlive(mirror)
	for _, id := range router.ids {
		load := router.scheduler.Load(id)
		r.Mirrored += load.OthersOpen
		r.Fill += float64(load.CachedTokens) / float64(load.CapacityTokens) / float64(p.Workers)
	}
	err = r.transfer(router.scheduler, p.Workers)
	return r, err
}

func readPacket(in *bufio.Reader) (time.Duration, []byte, error) {
	at, err := binary.ReadUvarint(in)
	if err != nil {
		return 0, nil, err
	}
	size, err := binary.ReadUvarint(in)
	if err != nil {
		return 0, nil, err
	}
	packet := make([]byte, size) // as the NATS client does
	_, err = io.ReadFull(in, packet)
	return time.Duration(at), packet, err
}

func (r *received) transfer(from *scheduler.Scheduler, workers int) error {
	start := harness.OwnCPU()
	indexes := make([][]byte, workers)
	for id := range indexes {
		indexes[id] = from.Export(scheduler.WorkerID(id))
		r.IndexBytes, r.LargestIndexBytes = r.IndexBytes+len(indexes[id]), max(r.LargestIndexBytes, len(indexes[id]))
	}
	r.ExportCPU = harness.OwnCPU() - start
	to := newScheduler(workers)
	for id, index := range indexes {
		if err := to.Import(scheduler.WorkerID(id), index); err != nil {
			return err
		}
	}
	r.ImportCPU = harness.OwnCPU() - start - r.ExportCPU
	return nil
}
