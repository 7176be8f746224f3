package replica

import (
	"context"
	"time"

	"github.com/warmpath/warmpath/internal/fleet"
	"github.com/warmpath/warmpath/internal/observe/record"
	"github.com/warmpath/warmpath/internal/replica/protocol"
)

const (
	// goodbyeTimeout is the most that NATS can add to a shutdown. Without a
	// goodbye the peers only count this router for 3 s more.
	goodbyeTimeout = 200 * time.Millisecond

	// maxLetters has room for the requests of a full group.
	maxLetters = 1024
	// indexBytesPerSecond paces all of a router's answers together.
	indexBytesPerSecond = 32 << 20
)

// sendJournal sends news at once. What comes during one write goes out together in the next.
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
			// Without a connection, news waits for one until the next snapshot.
			// Older news would give the peers false timings.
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

// A letter is a request for a worker's index, or the duty to answer one.
type letter struct {
	peer   protocol.ID
	worker string
	answer bool
}

// post drops a letter that finds the queue full. Whoever wanted the index asks again.
func (g *Group) post(l letter) {
	select {
	case g.letters <- l:
	default:
		g.dropped.Add(1)
	}
}

func (g *Group) sendLetters(ctx context.Context, workers *fleet.Fleet) {
	encoder := protocol.Encoder{Sender: g.id, Direct: true}
	for {
		var l letter
		select {
		case l = <-g.letters:
		case <-ctx.Done():
			return
		}
		if !l.answer {
			g.publish(&encoder, g.subjectFor(l.peer), []protocol.Record{protocol.WantIndex{Worker: l.worker}})
			continue
		}
		index := export(workers, l.worker)
		g.publish(&encoder, g.subjectFor(l.peer), []protocol.Record{index})
		sleep(ctx, time.Duration(len(index.Exported))*time.Second/indexBytesPerSecond)
	}
}

// export declines for a worker that is not healthy: it may be restarting, with an empty cache.
func export(workers *fleet.Fleet, url string) protocol.Index {
	if worker := workers.Catalog().Worker(url); worker != nil && worker.Describe().Status == record.WorkerHealthy {
		if exported := worker.ExportIndex(); len(exported) <= protocol.MaxIndexBytes {
			return protocol.Index{Worker: url, Known: true, Exported: exported}
		}
	}
	return protocol.Index{Worker: url}
}

func sleep(ctx context.Context, duration time.Duration) {
	select {
	case <-time.After(duration):
	case <-ctx.Done():
	}
}
