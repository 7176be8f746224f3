package protocol

import (
	"time"

	"github.com/warmpath/warmpath/internal/dispatch/scheduler"
)

const (
	// A peer's leases end when it has missed three snapshots.
	peerTimeout = 3*SnapshotInterval + SnapshotInterval/4
	// A peer that is gone is remembered, so that its late packets are known as
	// such, and so that what was missed can be counted if it comes back.
	peerMemory = 10 * time.Minute

	maxPeers = 256
	// maxLeases and maxPartBytes are for all the peers together.
	maxLeases    = 1 << 19
	maxPartBytes = 4 * maxBodyBytes
)

// A Host is the router that a Mirror works for. Workers are named by URL. No
// method may call the Mirror, or keep a byte slice.
type Host interface {
	// Mirror and MirrorLoad return nil for a worker that the router does not have.
	Mirror(worker string, request scheduler.Request) Lease
	MirrorLoad(worker string, promptTokens, matchedTokens int, stream bool) Lease
	// Holds reports whether the lease is on the worker that now has that URL.
	Holds(worker string, lease Lease) bool
	Flush(worker string)
	// Import adds a peer's index to the router's own. If they do not both fit,
	// the peer's wins only if it is better.
	Import(worker string, exported []byte, better bool) error

	// Greet sends a snapshot now, for a peer that has just appeared.
	Greet()
	// Ask sends a WantIndex to the peer.
	Ask(peer ID, worker string)
	// Answer sends an Index to the peer.
	Answer(peer ID, worker string)
	Deliver(from ID, message Broadcast)
}

// A Lease is another router's request, as this one counts it.
type Lease interface {
	FirstToken()
	Finish(scheduler.Outcome)
}

// A Mirror keeps the other routers' leases open on its host for as long as they
// are open there. Records update it at once, and snapshots repair what was lost.
type Mirror struct {
	self    ID
	started time.Time
	host    Host
	peers   map[ID]*peer
	fetcher

	leases, partBytes int
}

type peer struct {
	id          ID
	all, direct series
	leases      map[uint64]*mirrored

	live, departed bool
	// confirmedAt is the time of its latest snapshot, or of the packet that made it live.
	confirmedAt time.Time
	// started is when it last connected. Both are zero until its first snapshot.
	started, snapshotAt time.Time
	snapshots           uint64
	// changes counts its placements and flushes that have been heard of.
	changes uint64
}

type mirrored struct {
	Lease
	// loadOnly says that it came from a snapshot: its prompt and its age are not known.
	loadOnly, sawToken bool
	// listedIn is the number of the last snapshot that had it.
	listedIn uint64
}

// NewMirror returns the mirror of a router that has just started.
func NewMirror(self ID, now time.Time, host Host) *Mirror {
	return &Mirror{self: self, started: now, host: host, peers: make(map[ID]*peer)}
}

// Peers counts the routers that have been heard from lately.
func (m *Mirror) Peers() (count int) {
	for _, p := range m.peers {
		if p.live {
			count++
		}
	}
	return count
}

// Receive applies a packet, unless it is late or repeated. It keeps no slice.
func (m *Mirror) Receive(now time.Time, data []byte) error {
	packet, err := readPacket(data)
	if err != nil || packet.sender == m.self {
		return err
	}
	p := m.findOrAdd(packet.sender)
	if p == nil {
		return ErrTooMany
	}
	from := &p.all
	if packet.flags&flagDirect != 0 {
		from = &p.direct
	}
	if p.departed || packet.sequence <= from.latest {
		return nil
	}
	if !p.live {
		p.live, p.confirmedAt = true, now
		m.host.Greet()
	}
	m.partBytes -= len(from.parts)
	body := from.add(packet, maxPartBytes-m.partBytes)
	m.partBytes += len(from.parts)
	return eachRecord(body, func(r Record) { m.apply(now, p, r) })
}

// findOrAdd returns nil if the table is full of live peers.
func (m *Mirror) findOrAdd(id ID) *peer {
	if p := m.peers[id]; p != nil {
		return p
	}
	if len(m.peers) == maxPeers {
		var oldest *peer
		for _, p := range m.peers {
			if !p.live && (oldest == nil || p.confirmedAt.Before(oldest.confirmedAt)) {
				oldest = p
			}
		}
		if oldest == nil {
			return nil
		}
		delete(m.peers, oldest.id)
	}
	m.peers[id] = &peer{id: id, leases: make(map[uint64]*mirrored)}
	return m.peers[id]
}

func (m *Mirror) apply(now time.Time, p *peer, r Record) {
	if p.departed {
		return
	}
	switch r := r.(type) {
	case placed:
		p.changes++
		if p.leases[r.lease] == nil && m.leases < maxLeases {
			m.open(p, r.lease, &mirrored{Lease: m.host.Mirror(r.worker, r.request)})
		}
	case firstToken:
		p.leases[r.lease].firstToken()
	case finished:
		m.finish(p, r.lease, r.outcome)
	case flushed:
		p.changes++
		m.host.Flush(r.worker)
		m.markDone(r.worker) // an index on its way is from before the flush
	case snapshot:
		m.reconcile(now, p, r)
	case Goodbye:
		p.departed = true
		m.expire(p)
	case Broadcast:
		m.host.Deliver(p.id, r)
	case WantIndex:
		m.host.Answer(p.id, r.Worker)
	case Index:
		m.receiveIndex(now, p, r)
	}
}

func (m *Mirror) open(p *peer, id uint64, lease *mirrored) {
	if lease.Lease != nil {
		p.leases[id] = lease
		m.leases++
	}
}

func (l *mirrored) firstToken() {
	if l != nil && !l.sawToken {
		l.sawToken = true
		l.FirstToken()
	}
}

// unknownEnd adds to none of the scheduler's statistics, and leaves a prefilled prompt cached.
var unknownEnd = scheduler.Outcome{Result: scheduler.Abandoned}

func (m *Mirror) finish(p *peer, id uint64, outcome scheduler.Outcome) {
	lease := p.leases[id]
	if lease == nil {
		return
	}
	if lease.loadOnly {
		outcome = unknownEnd
	}
	lease.Finish(outcome)
	delete(p.leases, id)
	m.leases--
}

func (m *Mirror) reconcile(now time.Time, p *peer, s snapshot) {
	if started := now.Add(-s.uptime); p.started.IsZero() || started.After(p.snapshotAt) {
		p.started = started
	}
	if m.firstSnapshotAt.IsZero() {
		m.firstSnapshotAt = now
	}
	if s.changes != p.changes {
		m.noteMissed(now, p)
	}
	p.confirmedAt, p.snapshotAt, p.changes = now, now, s.changes
	p.snapshots++
	for _, listed := range s.leases {
		// A router that has just started moves a worker to another pool on learning its model.
		if lease := p.leases[listed.id]; lease != nil && !m.host.Holds(listed.worker, lease.Lease) {
			m.finish(p, listed.id, unknownEnd)
		}
		if p.leases[listed.id] == nil && m.leases < maxLeases {
			// A prefill that is already over must not count as a waiting stream.
			lease := m.host.MirrorLoad(listed.worker, listed.promptTokens, listed.matchedTokens, listed.stream && !listed.sawToken)
			m.open(p, listed.id, &mirrored{Lease: lease, loadOnly: true})
		}
		if lease := p.leases[listed.id]; lease != nil {
			lease.listedIn = p.snapshots
			if listed.sawToken {
				lease.firstToken()
			}
		}
	}
	for id, lease := range p.leases {
		if lease.listedIn != p.snapshots {
			m.finish(p, id, unknownEnd)
		}
	}
}

func (m *Mirror) expire(p *peer) {
	for id := range p.leases {
		m.finish(p, id, unknownEnd)
	}
	m.partBytes -= len(p.all.parts) + len(p.direct.parts)
	p.live, p.all.parts, p.direct.parts = false, nil, nil
}

// Tick ends the leases of silent peers, and asks for the indexes that the
// workers lack. Call it several times a second.
func (m *Mirror) Tick(now time.Time, workers []Worker) {
	for id, p := range m.peers {
		switch silence := now.Sub(p.confirmedAt); {
		case p.live && silence > peerTimeout:
			m.expire(p)
		case !p.live && silence > peerMemory:
			delete(m.peers, id)
		}
	}
	m.track(now, workers)
	m.fetch(now)
}
