package protocol

import (
	"cmp"
	"slices"
	"time"
)

const (
	// Peers greet a newcomer at once. It waits this long after the first, to
	// learn which has run longest.
	greetingTime = 50 * time.Millisecond

	// maxAsking bounds the indexes that are on their way to one router.
	maxAsking  = 4
	askTimeout = 5 * time.Second
	// maxFailures is how often one peer is asked for one index.
	maxFailures = 3

	// refetchInterval keeps a link that loses messages from being loaded further.
	refetchInterval = 30 * time.Second
)

// Worker is one of the router's own workers.
type Worker struct {
	URL string
	// Healthy says that its capacity is known, so that it can take an index.
	Healthy bool
	// Full says that an index could be added only at the cost of what is there.
	Full bool
}

// A fetcher gets each worker's index from one peer: when the worker is new to
// this router, and again after placements have been missed.
type fetcher struct {
	wants map[string]*want
	// wanted has those that are not settled, in the order of the router's workers.
	wanted          []*want
	ticks           uint64
	firstSnapshotAt time.Time

	// missedFrom lists the peers, up to two, whose news has been missed since refetchedAt.
	// All news from before missedSince has been heard.
	missedFrom               []ID
	missedSince, refetchedAt time.Time
}

type want struct {
	Worker
	listedIn          uint64 // the last tick that had it
	settled, hadIndex bool
	// missedSince is zero for a first fetch. If not, even a younger peer knows
	// something that this router does not.
	missedSince time.Time
	preferred   *peer
	failures    map[ID]int
	asked       *peer
	askedAt     time.Time
}

func (m *Mirror) missed(now time.Time, p *peer) {
	// What an older peer did before this router first listened is in the first fetch.
	if p.snapshots == 0 && !p.youngerThan(m.started) && now.Sub(m.firstSnapshotAt) < peerTimeout {
		return
	}
	since := p.snapshotAt
	if since.IsZero() {
		since = m.started
	}
	if len(m.missedFrom) == 0 || since.Before(m.missedSince) {
		m.missedSince = since
	}
	if len(m.missedFrom) < 2 && !slices.Contains(m.missedFrom, p.id) {
		m.missedFrom = append(m.missedFrom, p.id)
	}
}

// youngerThan allows for the rounding of a peer's uptime, and for its snapshot's way here.
func (p *peer) youngerThan(start time.Time) bool { return p.started.Sub(start) > SnapshotInterval }

func (f *fetcher) settle(worker string) {
	if w := f.wants[worker]; w != nil {
		w.settled, w.hadIndex, w.asked, w.failures = true, true, nil, nil
	}
}

func (m *Mirror) track(now time.Time, workers []Worker) {
	if m.wants == nil {
		m.wants = make(map[string]*want)
	}
	refetch := len(m.missedFrom) > 0 && (m.refetchedAt.IsZero() || now.Sub(m.refetchedAt) >= refetchInterval)
	var preferred *peer
	if refetch {
		// If only one was missed, the fault was probably its own, and all missed it.
		if len(m.missedFrom) == 1 {
			preferred = m.peers[m.missedFrom[0]]
		}
		m.missedFrom, m.refetchedAt = nil, now
	}
	m.ticks++
	m.wanted = m.wanted[:0]
	for _, worker := range workers {
		w := m.wants[worker.URL]
		if w == nil {
			w = new(want)
			m.wants[worker.URL] = w
		}
		if w.Worker, w.listedIn = worker, m.ticks; refetch {
			w.settled, w.missedSince, w.preferred, w.failures = false, m.missedSince, preferred, nil
		}
		if !w.settled {
			m.wanted = append(m.wanted, w)
		}
	}
	for url, w := range m.wants {
		if w.listedIn != m.ticks {
			delete(m.wants, url)
		}
	}
}

func (m *Mirror) fetch(now time.Time) {
	if m.firstSnapshotAt.IsZero() || now.Sub(m.firstSnapshotAt) < greetingTime {
		return
	}
	asking := 0
	for _, w := range m.wanted {
		switch {
		case w.asked == nil:
		case !w.asked.live || now.Sub(w.askedAt) > askTimeout:
			w.fail(1)
		default:
			asking++
		}
	}
	sources := m.sources()
	for _, w := range m.wanted {
		if asking == maxAsking {
			return
		}
		if w.settled || w.asked != nil || !w.Healthy {
			continue
		}
		switch source := w.choose(sources, m.started); {
		case source == nil:
		case w.Full && !w.isBetterAt(source):
			m.settle(w.URL)
		default:
			w.asked, w.askedAt = source, now
			asking++
			m.host.Ask(source.id, w.URL)
		}
	}
}

// isBetterAt reports whether the peer was listening while this router missed
// news. One that was not has old entries, which must not push out newer ones.
func (w *want) isBetterAt(p *peer) bool {
	return w.missedSince.IsZero() || !p.started.After(w.missedSince)
}

// sources lists the live peers, the longest-connected first.
func (m *Mirror) sources() (sources []*peer) {
	for _, p := range m.peers {
		if p.live && !p.started.IsZero() {
			sources = append(sources, p)
		}
	}
	slices.SortFunc(sources, func(a, b *peer) int { return cmp.Or(a.started.Compare(b.started), cmp.Compare(a.id, b.id)) })
	return sources
}

// choose returns the first of the sources that has failed least, or nil.
func (w *want) choose(sources []*peer, ownStart time.Time) (best *peer) {
	fewest := maxFailures
	for _, p := range sources {
		// A younger peer has only what this router gave it or heard from it.
		if w.missedSince.IsZero() && p.youngerThan(ownStart) {
			break
		}
		// A worker that has no index yet needs an older peer's first.
		preferred := p == w.preferred && best != nil && (w.hadIndex || best.youngerThan(ownStart))
		if failures := w.failures[p.id]; failures < fewest || failures == fewest && preferred {
			best, fewest = p, failures
		}
	}
	return best
}

func (w *want) fail(weight int) {
	if w.failures == nil || len(w.failures) == maxPeers {
		w.failures = make(map[ID]int)
	}
	w.failures[w.asked.id] += weight
	w.asked = nil
}

func (m *Mirror) receiveIndex(now time.Time, p *peer, index Index) {
	w := m.wants[index.Worker]
	if w == nil || w.asked != p {
		return
	}
	if index.Known && m.host.Import(index.Worker, index.Exported, w.isBetterAt(p)) == nil {
		m.settle(index.Worker)
	} else {
		w.fail(maxFailures)
	}
	m.fetch(now)
}
