package protocol

import (
	"cmp"
	"slices"
	"time"
)

const (
	// Peers send a snapshot to a new router at once. It waits this long after the
	// first, to learn which peer has run longest.
	firstFetchDelay = 50 * time.Millisecond

	// maxFetches bounds the indexes that are on their way to one router.
	maxFetches   = 4
	fetchTimeout = 5 * time.Second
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
	// Full says that an index could be added only by evicting what is there.
	Full bool
}

// A fetcher gets each worker's index from one peer: when the worker is new to
// this router, and again after placements have been missed.
type fetcher struct {
	fetches map[string]*indexFetch
	// unfinished has those that are not done, in the order of the router's workers.
	unfinished      []*indexFetch
	ticks           uint64
	firstSnapshotAt time.Time

	// missedFrom lists the peers, up to two, whose records have been missed since refetchedAt.
	// All records from before missedSince have arrived.
	missedFrom               []ID
	missedSince, refetchedAt time.Time
}

// An indexFetch is the state of fetching one worker's index.
type indexFetch struct {
	Worker
	listedIn       uint64 // the last tick that had it
	done, hadIndex bool
	// missedSince is zero for a first fetch. If not, even a younger peer knows
	// something that this router does not.
	missedSince time.Time
	preferred   *peer
	failures    map[ID]int
	asked       *peer
	askedAt     time.Time
}

func (m *Mirror) noteMissed(now time.Time, p *peer) {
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

// youngerThan allows for the rounding of a peer's uptime, and for its snapshot's time in transit.
func (p *peer) youngerThan(start time.Time) bool { return p.started.Sub(start) > SnapshotInterval }

func (f *fetcher) markDone(worker string) {
	if w := f.fetches[worker]; w != nil {
		w.done, w.hadIndex, w.asked, w.failures = true, true, nil, nil
	}
}

// track updates the fetches to the router's present workers, and restarts them
// all if records have been missed.
func (m *Mirror) track(now time.Time, workers []Worker) {
	if m.fetches == nil {
		m.fetches = make(map[string]*indexFetch)
	}
	refetch := len(m.missedFrom) > 0 && (m.refetchedAt.IsZero() || now.Sub(m.refetchedAt) >= refetchInterval)
	var preferred *peer
	if refetch {
		// If only one peer's records were missed, its link probably failed, and
		// no other peer has them.
		if len(m.missedFrom) == 1 {
			preferred = m.peers[m.missedFrom[0]]
		}
		m.missedFrom, m.refetchedAt = nil, now
	}
	m.ticks++
	m.unfinished = m.unfinished[:0]
	for _, worker := range workers {
		w := m.fetches[worker.URL]
		if w == nil {
			w = new(indexFetch)
			m.fetches[worker.URL] = w
		}
		w.Worker, w.listedIn = worker, m.ticks
		if refetch {
			w.done, w.missedSince, w.preferred, w.failures = false, m.missedSince, preferred, nil
		}
		if !w.done {
			m.unfinished = append(m.unfinished, w)
		}
	}
	for url, w := range m.fetches {
		if w.listedIn != m.ticks {
			delete(m.fetches, url)
		}
	}
}

func (m *Mirror) fetch(now time.Time) {
	if m.firstSnapshotAt.IsZero() || now.Sub(m.firstSnapshotAt) < firstFetchDelay {
		return
	}
	asking := 0
	for _, w := range m.unfinished {
		switch {
		case w.asked == nil:
		case !w.asked.live || now.Sub(w.askedAt) > fetchTimeout:
			w.fail(1)
		default:
			asking++
		}
	}
	sources := m.sources()
	for _, w := range m.unfinished {
		if asking == maxFetches {
			return
		}
		if w.done || w.asked != nil || !w.Healthy {
			continue
		}
		switch source := w.choose(sources, m.started); {
		case source == nil:
		case w.Full && !w.isBetterAt(source):
			m.markDone(w.URL)
		default:
			w.asked, w.askedAt = source, now
			asking++
			m.host.Ask(source.id, w.URL)
		}
	}
}

// isBetterAt reports whether the peer was listening while this router missed
// records. If not, it has old entries, which must not push out newer ones.
func (w *indexFetch) isBetterAt(p *peer) bool {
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
func (w *indexFetch) choose(sources []*peer, ownStart time.Time) (best *peer) {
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

func (w *indexFetch) fail(weight int) {
	if w.failures == nil || len(w.failures) == maxPeers {
		w.failures = make(map[ID]int)
	}
	w.failures[w.asked.id] += weight
	w.asked = nil
}

func (m *Mirror) receiveIndex(now time.Time, p *peer, index Index) {
	w := m.fetches[index.Worker]
	if w == nil || w.asked != p {
		return
	}
	if index.Known && m.host.Import(index.Worker, index.Exported, w.isBetterAt(p)) == nil {
		m.markDone(index.Worker)
	} else {
		w.fail(maxFailures)
	}
	m.fetch(now)
}
