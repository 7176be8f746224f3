package dispatch

import (
	"cmp"
	"container/list"
	"math"
	"slices"
	"time"

	"github.com/hashicorp/golang-lru/v2/simplelru"

	"github.com/warmpath/warmpath/internal/observe/record"
)

const (
	// maxIdleClients bounds the clients remembered with nothing open or waiting.
	// One that is forgotten comes back level with the others.
	maxIdleClients = 1 << 14

	// One absurd count must not shut a client out for good.
	maxChargeTokens = 1 << 24

	// The mean time for which a request is open spans about this many.
	meanRequests = 64

	// The oldest waiting request goes next once this many of higher classes have passed it.
	maxOvertakes = 19

	// OpenAI's clients ignore a longer Retry-After.
	maxRetrySeconds = 60
)

// Limits bounds the requests that are open at once, and the rate at which they start. The zero value admits everything.
type Limits struct {
	// MaxOpen caps the requests between their admission and Close. Zero means no cap.
	MaxOpen int
	// RequestsPerSecond bounds the rate of starts. After a lull, a second's worth
	// may start at once. Zero means no bound.
	RequestsPerSecond float64
	// QueueSize bounds the requests that wait. Zero means that none do.
	QueueSize int
	// QueueTimeout bounds one request's wait. Zero means no bound.
	QueueTimeout time.Duration
}

// Enabled reports whether there is any limit.
func (l *Limits) Enabled() bool { return l.MaxOpen > 0 || l.RequestsPerSecond > 0 }

// queue decides which request starts when. A higher class goes first, and within a class it is fair between clients by tokens.
//
// Each client has a count of the tokens it has been served: a prompt's when the
// request starts, an answer's when it ends. The waiting client with the lowest
// count goes next. One that begins to wait is first raised to the level, which
// is what a client that had always been waiting would have by now, so idle time
// earns no credit.
type queue struct {
	limits Limits
	rate   rateLimit

	open, waiting int
	arrivals      uint64
	byArrival     list.List // of the *entry that wait
	levels        record.ByClass[float64]
	overtakes     int
	// byClass counts the entries that wait or are held.
	byClass record.ByClass[int]

	// offer says whether an entry whose turn has come can go. If not, it is held.
	offer func(time.Time, *entry) bool
	heldEntries

	clients map[uint64]*client // those with a request open or waiting
	backlog []*client          // those with one waiting
	// idle has the counts of other clients that were above the level. Without
	// them, huge prompts would be free to whoever sends them one at a time.
	idle *simplelru.LRU[uint64, float64]

	ended           int // at most meanRequests
	meanOpenSeconds float64
}

// A client is one client's requests in one class.
type client struct {
	id      uint64
	class   record.Class
	served  float64
	open    int
	waiting list.List // of *entry, oldest first

	// held counts its held entries, and heldOrder has those that this review has not passed over.
	held, passes int
	heldOrder    ordered[*entry]
	inHolders    int
}

// An entry is a request's place in the queue.
type entry struct {
	request      *Request
	clientID     uint64
	class        record.Class
	promptTokens int

	state   entryState
	client  *client
	arrival uint64
	// place is in its client's list, and overall in byArrival.
	place, overall *list.Element
	// queuedAt is when its latest wait for the cap began.
	arrivedAt, queuedAt, startedAt time.Time

	holding
	// atGates is set while an offer may hold it.
	atGates, refusesLate bool
}

type entryState uint8

const (
	waiting entryState = iota + 1
	held
	open
	refused
	gone
)

func newQueue(limits Limits) *queue {
	idle, _ := simplelru.NewLRU[uint64, float64](maxIdleClients, nil) // fails only on a size below 1
	q := &queue{
		limits: limits, rate: newRateLimit(limits.RequestsPerSecond), clients: map[uint64]*client{}, idle: idle,
		offer: func(time.Time, *entry) bool { return true },
	}
	q.init()
	return q
}

// join gives a new entry its client.
func (q *queue) join(now time.Time, r *entry) *client {
	c := q.client(laneOf(r.clientID, r.class), r.class)
	if c.waiting.Len() == 0 && c.held == 0 {
		c.served = max(c.served, q.levels[c.class.Index()])
	}
	q.arrivals++
	r.client, r.arrival, r.arrivedAt = c, q.arrivals, now
	return c
}

// arrive leaves r open, held, waiting or refused. It returns the waiting request that
// it refused to make room for r, if any.
func (q *queue) arrive(now time.Time, r *entry) (displaced *entry) {
	c := q.join(now, r)
	displaced, taken := q.room(now, c)
	switch {
	case !taken:
		r.state = refused
		q.retire(c)
		return nil
	case q.startsAtOnce(now):
		q.takeTurn(now, r)
		return nil
	case displaced != nil:
		q.withdraw(displaced)
		displaced.state = refused
	}
	q.link(now, r)
	return displaced
}

func (q *queue) link(now time.Time, r *entry) {
	c := r.client
	if c.waiting.Len() == 0 {
		q.backlog = append(q.backlog, c)
	}
	r.state, r.queuedAt, r.place, r.overall = waiting, now, c.waiting.PushBack(r), q.byArrival.PushBack(r)
	q.waiting++
	q.byClass[r.class.Index()]++
}

func (q *queue) takeTurn(now time.Time, r *entry) {
	if q.offer(now, r) {
		q.start(now, r)
	} else {
		q.hold(r)
	}
}

// waitsBefore reports whether a client that waits for the cap goes before c.
func (q *queue) waitsBefore(c *client) bool {
	return slices.ContainsFunc(q.backlog, func(other *client) bool { return other.compareTurn(c) < 0 })
}

func (c *client) compareTurn(other *client) int {
	return cmp.Or(int(other.class-c.class), cmp.Compare(c.served, other.served))
}

// room reports whether a request of this client's would be taken, and which other it would displace.
func (q *queue) room(now time.Time, c *client) (displaced *entry, taken bool) {
	if q.startsAtOnce(now) || q.waiting < q.limits.QueueSize {
		return nil, true
	}
	displaced = q.displaceable(c)
	return displaced, displaced != nil
}

func (q *queue) startsAtOnce(now time.Time) bool { return q.waiting == 0 && q.canStart(now) }

// displaceable returns the newest request of the lowest class's client with the most waiting, if
// that class is below newcomer's, or the same and that is more than newcomer would have. Open requests break a tie.
func (q *queue) displaceable(newcomer *client) *entry {
	if len(q.backlog) == 0 {
		return nil
	}
	most := slices.MaxFunc(q.backlog, func(a, b *client) int {
		return cmp.Or(int(b.class-a.class), a.waiting.Len()-b.waiting.Len(), a.open-b.open, cmp.Compare(a.newest().arrival, b.newest().arrival))
	})
	if cmp.Or(int(newcomer.class-most.class), most.waiting.Len()-(newcomer.waiting.Len()+1), most.open-newcomer.open) <= 0 {
		return nil
	}
	return most.newest()
}

// startNext gives one waiting request its turn and returns it, open or held. It returns nil if none can start.
func (q *queue) startNext(now time.Time) *entry {
	if q.waiting == 0 || !q.canStart(now) {
		return nil
	}
	r := slices.MinFunc(q.backlog, func(a, b *client) int {
		return cmp.Or(a.compareTurn(b), cmp.Compare(a.oldest().arrival, b.oldest().arrival))
	}).oldest()
	if oldest := q.byArrival.Front().Value.(*entry); oldest.class < r.class {
		q.overtakes++
		if q.overtakes > maxOvertakes {
			r, q.overtakes = oldest, 0
		}
	}
	q.unlink(r)
	q.takeTurn(now, r)
	return r
}

// nextStart returns when startNext is due, if only the rate holds it back.
func (q *queue) nextStart() (at time.Time, due bool) {
	return q.rate.earliest(), q.waiting > 0 && q.hasRoom()
}

// nextTimeout returns the request whose wait will run out first, and when. It is nil if none will.
func (q *queue) nextTimeout() (r *entry, at time.Time) {
	if q.waiting == 0 || q.limits.QueueTimeout == 0 {
		return nil, at
	}
	r = q.byArrival.Front().Value.(*entry)
	return r, r.queuedAt.Add(q.limits.QueueTimeout)
}

func (q *queue) hasRoom() bool { return q.limits.MaxOpen <= 0 || q.open < q.limits.MaxOpen }

func (q *queue) canStart(now time.Time) bool { return q.hasRoom() && !now.Before(q.rate.earliest()) }

func (q *queue) start(now time.Time, r *entry) {
	c, tokens := r.client, charge(max(1, r.promptTokens))
	// The level also gains one request's share of the tokens. Otherwise a stream
	// of new clients would hold it still, and starve every client above it.
	level := &q.levels[c.class.Index()]
	*level = max(*level+tokens/float64(q.byClass[c.class.Index()]+1), c.served)
	c.served += tokens
	q.in(c.class).holders.fix(c)
	c.open++
	q.open++
	q.rate.take(now)
	r.state, r.startedAt = open, now
}

// withdraw takes r out of the queue, if it is waiting or held.
func (q *queue) withdraw(r *entry) {
	switch r.state {
	case waiting:
		q.unlink(r)
	case held:
		q.unfile(r)
		q.unhold(r)
	default:
		return
	}
	r.state = gone
	q.retire(r.client)
}

// leave ends r, if it is open.
func (q *queue) leave(now time.Time, r *entry, outputTokens int) {
	if r.state != open {
		return
	}
	r.state = gone
	r.client.served += charge(outputTokens)
	q.in(r.class).holders.fix(r.client)
	r.client.open--
	q.open--
	q.retire(r.client)

	q.ended = min(q.ended+1, meanRequests)
	q.meanOpenSeconds += (now.Sub(r.startedAt).Seconds() - q.meanOpenSeconds) / float64(q.ended)
}

// retryAfter estimates how long the queue will take to clear, in whole seconds.
func (q *queue) retryAfter() time.Duration {
	secondsPerStart := q.rate.interval.Seconds()
	if q.limits.MaxOpen > 0 {
		secondsPerStart = max(secondsPerStart, q.meanOpenSeconds/float64(q.limits.MaxOpen))
	}
	return retrySeconds(secondsPerStart * float64(q.waiting+1))
}

func retrySeconds(wait float64) time.Duration {
	return time.Duration(min(max(1, math.Ceil(wait)), maxRetrySeconds)) * time.Second
}

func (q *queue) unlink(r *entry) {
	c := r.client
	c.waiting.Remove(r.place)
	q.byArrival.Remove(r.overall)
	q.waiting--
	q.byClass[r.class.Index()]--
	if c.waiting.Len() == 0 {
		i := slices.Index(q.backlog, c)
		q.backlog = slices.Delete(q.backlog, i, i+1)
	}
}

// laneOf is the id of a client in a class. Clients' own ids are hashes.
func laneOf(clientID uint64, class record.Class) uint64 { return clientID ^ uint64(class)<<62 }

// client returns the client with an id, which stays in q.clients until retired.
func (q *queue) client(id uint64, class record.Class) *client {
	c := q.clients[id]
	if c == nil {
		c = &client{id: id, class: class, heldOrder: newHeldOrder()}
		c.served, _ = q.idle.Peek(id)
		q.idle.Remove(id)
		q.clients[id] = c
	}
	return c
}

// retire drops a client that has nothing open or waiting, and keeps its count if that is above the level.
func (q *queue) retire(c *client) {
	if c.open > 0 || c.waiting.Len() > 0 || c.held > 0 {
		return
	}
	delete(q.clients, c.id)
	if c.served > q.levels[c.class.Index()] {
		q.idle.Add(c.id, c.served)
	}
}

func (c *client) oldest() *entry { return c.waiting.Front().Value.(*entry) }
func (c *client) newest() *entry { return c.waiting.Back().Value.(*entry) }

func charge(tokens int) float64 { return float64(min(max(0, tokens), maxChargeTokens)) }
