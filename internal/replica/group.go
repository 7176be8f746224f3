// Package replica shares placements and load between routers, through NATS.
// Package protocol defines and applies the messages; this one connects it to
// NATS, the clock and the pool. No request ever waits for NATS.
//
// All methods are safe for concurrent use.
package replica

import (
	"bytes"
	"cmp"
	"context"
	"log/slog"
	"math/rand/v2"
	"sync"
	"sync/atomic"
	"time"

	"github.com/warmpath/warmpath/internal/base/wait"
	"github.com/warmpath/warmpath/internal/fleet"
	"github.com/warmpath/warmpath/internal/observe/record"
	"github.com/warmpath/warmpath/internal/replica/protocol"
)

const maxBroadcastBytes = 512 << 10

// A Group is this router's link to the others.
type Group struct {
	options   Options
	servers   []Server
	logger    *slog.Logger
	id        protocol.ID
	listeners map[string]func(from string, payload []byte)

	journal journal
	// direct queues the messages for single peers.
	direct     chan directMessage
	connection atomic.Pointer[connection]
	// warned has the keys of warnOnce.
	warned sync.Map

	peers                                      atomic.Int64
	sent, received, dropped, rejected, fetched atomic.Uint64
}

// New checks the options, which must name a server. It starts nothing.
func New(options Options, logger *slog.Logger) (*Group, error) {
	options.Group = cmp.Or(options.Group, DefaultGroup)
	servers, err := options.servers()
	if err != nil {
		return nil, err
	}
	return &Group{
		options: options, servers: servers, logger: logger, id: protocol.ID(rand.Uint64()),
		listeners: make(map[string]func(string, []byte)),
		journal:   journal{wake: wait.NewSignal()},
		direct:    make(chan directMessage, maxDirectMessages),
	}, nil
}

// Run keeps the link until ctx ends, and then sends a Goodbye, within goodbyeTimeout.
func (g *Group) Run(ctx context.Context, workers *fleet.Fleet) {
	in := newInbox(g, workers)
	linked, unlink := context.WithCancel(context.WithoutCancel(ctx))
	var wg sync.WaitGroup
	wg.Go(func() { g.keepConnected(linked, in.receive) })
	wg.Go(func() { in.tick(ctx) })
	wg.Go(func() { g.sendDirect(ctx, workers) })
	wg.Go(func() {
		g.sendJournal(ctx)
		unlink()
	})
	<-ctx.Done()
	select {
	case <-linked.Done():
	case <-time.After(goodbyeTimeout):
		unlink() // which ends any write
	}
	wg.Wait()
	in.close()
}

// Snapshot fills in the link's part of the router's state.
func (g *Group) Snapshot(snapshot *record.Snapshot) {
	snapshot.Replicas = &record.Replicas{
		Connected: g.connection.Load() != nil, Peers: int(g.peers.Load()),
		Sent: g.sent.Load(), Received: g.received.Load(), Dropped: g.dropped.Load(), Rejected: g.rejected.Load(),
		IndexesFetched: g.fetched.Load(),
	}
}

// ID names this process among the routers. It is new at each start.
func (g *Group) ID() string { return g.id.String() }

// Broadcast sends a message of up to 512 KiB to every other router, at most once. It never blocks.
func (g *Group) Broadcast(topic string, payload []byte) {
	if len(payload) > maxBroadcastBytes {
		g.dropped.Add(1)
		return
	}
	g.journal.broadcast(protocol.Broadcast{Topic: topic, Payload: bytes.Clone(payload)})
}

// Listen sets the handler of the others' broadcasts on a topic. Call it before
// Run. Calls of handle are serial and may keep the payload. They delay the
// peers' other messages, so they must be quick.
func (g *Group) Listen(topic string, handle func(from string, payload []byte)) {
	g.listeners[topic] = handle
}

func (g *Group) subjectForAll() string { return "warmpath." + g.options.Group + ".all" }

func (g *Group) subjectFor(id protocol.ID) string {
	return "warmpath." + g.options.Group + ".to." + id.String()
}

// warnOnce logs only the first warning with this key. Keys never come from the network, so there are few.
func (g *Group) warnOnce(key, message string, args ...any) {
	if _, repeated := g.warned.LoadOrStore(key, true); !repeated {
		g.logger.Warn(message, args...)
	}
}
