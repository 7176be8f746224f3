package replica

import (
	"context"
	"slices"
	"time"

	"github.com/warmpath/warmpath/internal/base/wait"
	"github.com/warmpath/warmpath/internal/dispatch"
	"github.com/warmpath/warmpath/internal/fleet"
	"github.com/warmpath/warmpath/internal/observe/record"
	"github.com/warmpath/warmpath/internal/pool"
	"github.com/warmpath/warmpath/internal/replica/protocol"
)

const (
	// goodbyeTimeout is the most that NATS can add to a shutdown. Without a
	// goodbye the peers only count this router for 3 s more.
	goodbyeTimeout = 200 * time.Millisecond

	// maxDirectMessages has room for the requests of a full group.
	maxDirectMessages = 1024
	// indexBytesPerSecond paces all of a router's answers together.
	indexBytesPerSecond = 32 << 20
)

// sendJournal sends records at once. Those that arrive during one write go out together in the next.
func (g *Group) sendJournal(ctx context.Context) {
	encoder, subject := protocol.Encoder{Sender: g.id}, g.subjectForAll()
	send := func(last ...protocol.Record) {
		var uptime time.Duration
		if c := g.connection.Load(); c != nil {
			uptime = time.Since(c.since)
		}
		records, dropped := g.journal.take(uptime)
		g.dropped.Add(uint64(dropped))
		g.publish(&encoder, subject, append(records, last...))
	}
	snapshots := time.NewTicker(protocol.SnapshotInterval)
	defer snapshots.Stop()
	for {
		select {
		case <-g.journal.wake:
			// Without a connection, records wait until the next snapshot, and are then
			// dropped: older ones would give the peers false timings.
			if g.connection.Load() != nil {
				send()
			}
		case <-snapshots.C:
			g.journal.snapshotDue.Store(true)
			send()
		case <-ctx.Done():
			send(protocol.Goodbye{})
			if c := g.connection.Load(); c != nil {
				_ = c.FlushTimeout(goodbyeTimeout) // nothing is left to do about a failure
			}
			return
		}
	}
}

func (g *Group) publish(encoder *protocol.Encoder, subject string, records []protocol.Record) {
	c := g.connection.Load()
	if c == nil {
		g.dropped.Add(uint64(len(records)))
		return
	}
	encoder.Encode(records, c.maxPayload, func(packet []byte) {
		if err := c.Publish(subject, packet); err != nil {
			g.dropped.Add(1)
			c.abandon(err)
			return
		}
		g.sent.Add(1)
	})
}

// A directMessage is for one peer. It asks for a worker's index, or answers such a request.
type directMessage struct {
	peer   protocol.ID
	worker string
	answer bool
}

// post drops a directMessage that finds the queue full. Whoever wanted the index asks again.
func (g *Group) post(message directMessage) {
	select {
	case g.direct <- message:
	default:
		g.dropped.Add(1)
	}
}

func (g *Group) sendDirect(ctx context.Context, workers *fleet.Fleet) {
	encoder := protocol.Encoder{Sender: g.id, Direct: true}
	for {
		var message directMessage
		select {
		case message = <-g.direct:
		case <-ctx.Done():
			return
		}
		if !message.answer {
			g.publish(&encoder, g.subjectFor(message.peer), []protocol.Record{protocol.WantIndex{Worker: message.worker}})
			continue
		}
		index := export(workers.Pool(), workers.Catalog().Worker(message.worker), message.worker)
		g.publish(&encoder, g.subjectFor(message.peer), []protocol.Record{index})
		_ = wait.Sleep(ctx, time.Duration(len(index.Exported))*time.Second/indexBytesPerSecond)
	}
}

// export gives no index for a worker that is not healthy: it may be restarting, with an empty cache.
func export(p *pool.Pool, worker *dispatch.Worker, url string) protocol.Index {
	var exported []byte
	p.Do(func(d *dispatch.Dispatcher, now time.Time) {
		if worker != nil && slices.Contains([]record.WorkerStatus{record.WorkerHealthy, record.WorkerCordoned}, d.Describe(now, worker).Status) {
			exported = d.ExportIndex(worker)
		}
	})
	if exported == nil || len(exported) > protocol.MaxIndexBytes {
		return protocol.Index{Worker: url}
	}
	return protocol.Index{Worker: url, Known: true, Exported: exported}
}
