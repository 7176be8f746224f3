package admission

import (
	"cmp"
	"container/list"
	"math"
	"slices"
	"time"

	"github.com/hashicorp/golang-lru/v2/simplelru"
)

const (
	// maxDebtors bounds the clients remembered with nothing open or waiting.
	// One that is forgotten comes back level with the others.
	maxDebtors = 1 << 14

	// One absurd count must not shut a client out for good.
	maxChargeTokens = 1 << 24

	// The mean time for which a request is open spans about this many.
	meanRequests = 64

	maxRetrySeconds = 60
)

// queue decides which request starts when. Callers serialize all calls.
//
// Each client has a count of the tokens it has been served: a prompt's when the
// request starts, an answer's when it ends. The waiting client with the lowest
// count goes next. One that begins to wait is first raised to the level, which
// is what a client that had always been waiting would have by now, so idle time
// earns no credit.
type queue struct {
	options Options
	pace    pace

	open, waiting int
	arrivals      uint64
	level         float64

	clients map[uint64]*client // those with a request open or waiting
	backlog []*client          // those with one waiting
	// debtors has the counts of other clients that were above the level. Without
	// them, huge prompts would be free to whoever sends them one at a time.
	debtors *simplelru.LRU[uint64, float64]

	ended           int // at most meanRequests
	meanOpenSeconds float64
}

type client struct {
	id      uint64
	served  float64
	open    int
	waiting list.List // of *request, oldest first
}

type request struct {
	clientID     uint64
	promptTokens int
	// decided is the Gate's, which closes it when the queue ends the wait.
	decided chan struct{}

	state     state
	client    *client
	arrival   uint64
	place     *list.Element
	startedAt time.Time
}

type state uint8

const (
	waiting state = iota + 1
	open
	refused
	gone
)

func newQueue(options Options) *queue {
	debtors, _ := simplelru.NewLRU[uint64, float64](maxDebtors, nil) // fails only on a size below 1
	return &queue{options: options, pace: newPace(options.RequestsPerSecond), clients: map[uint64]*client{}, debtors: debtors}
}

// arrive leaves r open, waiting or refused. It returns the waiting request that
// it refused to make room for r, if any.
func (q *queue) arrive(now time.Time, r *request) (displaced *request) {
	c := q.client(r.clientID)
	if c.waiting.Len() == 0 {
		c.served = max(c.served, q.level)
	}
	q.arrivals++
	r.client, r.arrival = c, q.arrivals

	if q.waiting == 0 && q.canStart(now) {
		q.start(now, r)
		return nil
	}
	if q.waiting >= q.options.QueueSize {
		if displaced = q.displaceable(c); displaced == nil {
			r.state = refused
			q.retire(c)
			return nil
		}
		q.withdraw(displaced)
		displaced.state = refused
	}
	if c.waiting.Len() == 0 {
		q.backlog = append(q.backlog, c)
	}
	r.state, r.place = waiting, c.waiting.PushBack(r)
	q.waiting++
	return displaced
}

// refuses reports whether arrive would leave a request of this client's refused.
func (q *queue) refuses(now time.Time, clientID uint64) bool {
	if q.waiting == 0 && q.canStart(now) || q.waiting < q.options.QueueSize {
		return false
	}
	return q.displaceable(cmp.Or(q.clients[clientID], new(client))) == nil
}

// displaceable returns the newest request of the client with the most waiting,
// if that is more than newcomer would have. Open requests break a tie.
func (q *queue) displaceable(newcomer *client) *request {
	if len(q.backlog) == 0 {
		return nil
	}
	most := slices.MaxFunc(q.backlog, func(a, b *client) int {
		return cmp.Or(a.waiting.Len()-b.waiting.Len(), a.open-b.open, cmp.Compare(a.newest().arrival, b.newest().arrival))
	})
	if cmp.Or(most.waiting.Len()-(newcomer.waiting.Len()+1), most.open-newcomer.open) <= 0 {
		return nil
	}
	return most.newest()
}

// startNext starts one waiting request and returns it, or nil if none can start.
func (q *queue) startNext(now time.Time) *request {
	if q.waiting == 0 || !q.canStart(now) {
		return nil
	}
	r := slices.MinFunc(q.backlog, func(a, b *client) int {
		return cmp.Or(cmp.Compare(a.served, b.served), cmp.Compare(a.oldest().arrival, b.oldest().arrival))
	}).oldest()
	q.unlink(r)
	q.start(now, r)
	return r
}

// nextStart returns when startNext is due, if only the rate holds it back.
func (q *queue) nextStart() (at time.Time, due bool) {
	return q.pace.earliest(), q.waiting > 0 && q.hasRoom()
}

func (q *queue) hasRoom() bool { return q.options.MaxOpen <= 0 || q.open < q.options.MaxOpen }

func (q *queue) canStart(now time.Time) bool { return q.hasRoom() && !now.Before(q.pace.earliest()) }

func (q *queue) start(now time.Time, r *request) {
	c, tokens := r.client, charge(max(1, r.promptTokens))
	// The level also gains one request's share of the tokens. Otherwise a stream
	// of new clients would hold it still, and starve every client above it.
	q.level = max(q.level+tokens/float64(q.waiting+1), c.served)
	c.served += tokens
	c.open++
	q.open++
	q.pace.take(now)
	r.state, r.startedAt = open, now
}

// withdraw takes r out of the queue, if it is waiting.
func (q *queue) withdraw(r *request) {
	if r.state != waiting {
		return
	}
	q.unlink(r)
	r.state = gone
	q.retire(r.client)
}

// leave ends r, if it is open.
func (q *queue) leave(now time.Time, r *request, outputTokens int) {
	if r.state != open {
		return
	}
	r.state = gone
	r.client.served += charge(outputTokens)
	r.client.open--
	q.open--
	q.retire(r.client)

	q.ended = min(q.ended+1, meanRequests)
	q.meanOpenSeconds += (now.Sub(r.startedAt).Seconds() - q.meanOpenSeconds) / float64(q.ended)
}

func (q *queue) retryAfter() time.Duration {
	secondsPerStart := q.pace.interval.Seconds()
	if q.options.MaxOpen > 0 {
		secondsPerStart = max(secondsPerStart, q.meanOpenSeconds/float64(q.options.MaxOpen))
	}
	seconds := math.Ceil(secondsPerStart * float64(q.waiting+1))
	return time.Duration(min(max(1, seconds), maxRetrySeconds)) * time.Second
}

func (q *queue) unlink(r *request) {
	c := r.client
	c.waiting.Remove(r.place)
	q.waiting--
	if c.waiting.Len() == 0 {
		i := slices.Index(q.backlog, c)
		q.backlog = slices.Delete(q.backlog, i, i+1)
	}
}

// client returns the client with an id, which stays in q.clients until retired.
func (q *queue) client(id uint64) *client {
	c := q.clients[id]
	if c == nil {
		c = &client{id: id}
		c.served, _ = q.debtors.Peek(id)
		q.debtors.Remove(id)
		q.clients[id] = c
	}
	return c
}

// retire drops a client that has nothing open or waiting, and keeps its debt.
func (q *queue) retire(c *client) {
	if c.open > 0 || c.waiting.Len() > 0 {
		return
	}
	delete(q.clients, c.id)
	if c.served > q.level {
		q.debtors.Add(c.id, c.served)
	}
}

func (c *client) oldest() *request { return c.waiting.Front().Value.(*request) }
func (c *client) newest() *request { return c.waiting.Back().Value.(*request) }

func charge(tokens int) float64 { return float64(min(max(0, tokens), maxChargeTokens)) }
