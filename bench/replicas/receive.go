package main

import (
	"bufio"
	"encoding/binary"
	"errors"
	"io"
	"runtime"
	"syscall"
	"time"

	"github.com/warmpath/warmpath/internal/dispatch/scheduler"
	"github.com/warmpath/warmpath/internal/replica/protocol"
)

const tickInterval = 250 * time.Millisecond

// heard is what the packets cost a router that hears all the others.
type heard struct {
	cpu, exportCPU, importCPU     time.Duration
	heapBytes                     int64
	mirrored                      int
	fill                          float64
	indexBytes, largestIndexBytes int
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

func receive(p plan, packets io.Reader) (h heard, err error) {
	emptyHeap := liveHeap()
	router := &host{scheduler: newScheduler(p.workers), ids: make(map[string]scheduler.WorkerID)}
	var workers []protocol.Worker
	for id := range p.workers {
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
			return h, err
		}
		if router.now = epoch.Add(at); at >= nextTick {
			mirror.Tick(router.now, workers)
			nextTick = at + tickInterval
		}
		if at >= p.warmUp && warmCPU == 0 {
			warmCPU = cpuTime()
		}
		if err := mirror.Receive(router.now, packet); err != nil {
			return h, err
		}
	}
	h.cpu, h.heapBytes = cpuTime()-warmCPU, liveHeap()-emptyHeap
	runtime.KeepAlive(mirror)
	for _, id := range router.ids {
		load := router.scheduler.Load(id)
		h.mirrored += load.OthersOpen
		h.fill += float64(load.CachedTokens) / float64(load.CapacityTokens) / float64(p.workers)
	}
	err = h.transfer(router.scheduler, p.workers)
	return h, err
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

func (h *heard) transfer(from *scheduler.Scheduler, workers int) error {
	start := cpuTime()
	indexes := make([][]byte, workers)
	for id := range indexes {
		indexes[id] = from.Export(scheduler.WorkerID(id))
		h.indexBytes, h.largestIndexBytes = h.indexBytes+len(indexes[id]), max(h.largestIndexBytes, len(indexes[id]))
	}
	h.exportCPU = cpuTime() - start
	to := newScheduler(workers)
	for id, index := range indexes {
		if err := to.Import(scheduler.WorkerID(id), index); err != nil {
			return err
		}
	}
	h.importCPU = cpuTime() - start - h.exportCPU
	return nil
}

// cpuTime is the whole process's, and so has the garbage collector's.
func cpuTime() time.Duration {
	var usage syscall.Rusage
	_ = syscall.Getrusage(syscall.RUSAGE_SELF, &usage) // fails only on a bad argument
	return time.Duration(usage.Utime.Nano() + usage.Stime.Nano())
}

func liveHeap() int64 {
	runtime.GC()
	var stats runtime.MemStats
	runtime.ReadMemStats(&stats)
	return int64(stats.HeapAlloc)
}
