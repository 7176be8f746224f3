package dispatch

import (
	"cmp"
	"container/heap"
	"container/list"
	"math"
	"time"

	"github.com/warmpath/warmpath/internal/dispatch/scheduler"
	"github.com/warmpath/warmpath/internal/observe/record"
)

// heldEntries is the part of the queue that has had its turn, and that the gates have held.
// It takes no place under the cap, or the sessions that it waits for could not go on.
type heldEntries struct {
	classes record.ByClass[heldClass]
	// byDeadline leaves out bulk.
	byDeadline ordered[*entry]
	// siblings has the entries of each NextBlock.
	siblings map[uint64]*list.List
	held     int
	counts   [record.HoldReasons]int
}

// A heldClass is reviewed by itself, so that one class's backlog does not hide another's requests.
type heldClass struct {
	// holders are the clients with held entries, in the order of their turns.
	holders ordered[*client]
	byAge   list.List // of *entry
	// sweep is the entry that is offered next out of turn, or nil for the oldest.
	sweep *list.Element
}

func (h *heldEntries) in(class record.Class) *heldClass { return &h.classes[class.Index()] }

// holding is an entry's state at the gates.
type holding struct {
	scheduler.Wait
	heldAt, deadline time.Time
	// seconds is how long it has been held for each reason, until offeredAt.
	seconds   [record.HoldReasons]float64
	offeredAt time.Time

	// These are the Wait's, as the entry is filed.
	group     *group
	nextBlock uint64
	reason    record.HoldReason
	late      bool
	rank      float64
	work      float64

	inClient, inDeadlines int
	inAge, inSiblings     *list.Element
}

func (h *heldEntries) init() {
	for i := range h.classes {
		h.classes[i].holders = ordered[*client]{
			compare: func(a, b *client) int {
				return cmp.Or(a.passes-b.passes, cmp.Compare(a.served, b.served), cmp.Compare(a.id, b.id))
			},
			position: func(c *client) *int { return &c.inHolders },
		}
	}
	h.byDeadline = ordered[*entry]{
		compare: func(a, b *entry) int {
			return cmp.Or(a.deadline.Compare(b.deadline), cmp.Compare(a.arrival, b.arrival))
		},
		position: func(e *entry) *int { return &e.inDeadlines },
	}
	h.siblings = map[uint64]*list.List{}
}

// newHeldOrder puts one client's entries that can still be on time first, and then goes by
// when each would have had its first token on an idle worker.
func newHeldOrder() ordered[*entry] {
	return ordered[*entry]{
		compare: func(a, b *entry) int {
			switch {
			case a.late == b.late:
				return cmp.Or(cmp.Compare(a.rank, b.rank), cmp.Compare(a.arrival, b.arrival))
			case a.late:
				return 1
			}
			return -1
		},
		position: func(e *entry) *int { return &e.inClient },
	}
}

// hold files an entry that the gates have just held for the first time.
func (q *queue) hold(e *entry) {
	e.state = held
	e.client.held++
	q.held++
	e.inAge = q.in(e.class).byAge.PushBack(e)
	if e.class != record.ClassBulk {
		q.byDeadline.add(e)
	}
	q.byClass[e.class.Index()]++
	q.file(e)
	if e.reason != record.HeldForPause {
		q.rejoin(e)
	}
}

func (q *queue) setDeadline(e *entry, deadline time.Time) {
	e.deadline = deadline
	q.byDeadline.fix(e)
}

// file records what the gates have last said of a held entry.
func (q *queue) file(e *entry) {
	e.reason, e.late, e.work, e.nextBlock = e.Reason, e.Late, e.WorkSeconds, e.NextBlock
	e.rank = float64(e.arrivedAt.UnixMicro())/1e6 + e.WorkSeconds
	if e.class == record.ClassBulk {
		// What is cached now may not be for long.
		e.rank += e.Cold * DefaultMaxHold.Seconds()
	}
	q.counts[e.reason]++
	if e.reason == record.HeldForMemory {
		e.group.scheduler.CountHeld(e.class, e.work, 1)
	}
	if e.nextBlock != 0 {
		if q.siblings[e.nextBlock] == nil {
			q.siblings[e.nextBlock] = list.New()
		}
		e.inSiblings = q.siblings[e.nextBlock].PushBack(e)
	}
}

func (q *queue) unfile(e *entry) {
	q.counts[e.reason]--
	if e.reason == record.HeldForMemory {
		e.group.scheduler.CountHeld(e.class, e.work, -1)
	}
	if siblings := q.siblings[e.nextBlock]; siblings != nil {
		siblings.Remove(e.inSiblings)
		if siblings.Len() == 0 {
			delete(q.siblings, e.nextBlock)
		}
	}
}

// promote moves to the front the entries that share a prefill which has just been sent. Their next offer ranks them again.
func (q *queue) promote(nextBlock uint64) {
	siblings := q.siblings[nextBlock]
	if siblings == nil {
		return
	}
	for at, n := siblings.Front(), 0; at != nil && n < maxPromoted; at, n = at.Next(), n+1 {
		e := at.Value.(*entry)
		e.rank = math.Inf(-1)
		e.client.heldOrder.fix(e)
	}
}

// rejoin puts a held entry in the order of turns, and stepAside takes it out, if it is there.
func (q *queue) rejoin(e *entry) {
	e.client.heldOrder.add(e)
	if len(e.client.heldOrder.items) == 1 {
		q.in(e.class).holders.add(e.client)
	}
}

func (q *queue) stepAside(e *entry) {
	if e.client.heldOrder.remove(e) && len(e.client.heldOrder.items) == 0 {
		q.in(e.class).holders.remove(e.client)
	}
}

// unhold takes an entry that is not filed out of the held ones, and leaves its state to the caller.
func (q *queue) unhold(e *entry) {
	q.stepAside(e)
	q.byDeadline.remove(e)
	class := q.in(e.class)
	if class.sweep == e.inAge {
		class.sweep = e.inAge.Next()
	}
	class.byAge.Remove(e.inAge)
	q.byClass[e.class.Index()]--
	q.held--
	e.client.held--
}

// ordered is a heap whose items know their positions, counted from 1. Zero is outside.
type ordered[T any] struct {
	items    []T
	compare  func(a, b T) int
	position func(T) *int
}

func (o *ordered[T]) add(item T) { heap.Push(o, item) }

func (o *ordered[T]) remove(item T) (found bool) {
	at := *o.position(item)
	if at > 0 {
		heap.Remove(o, at-1)
	}
	return at > 0
}

// fix follows a change that may affect an item's order.
func (o *ordered[T]) fix(item T) {
	if at := *o.position(item); at > 0 {
		heap.Fix(o, at-1)
	}
}

// first returns the zero value if there is none.
func (o *ordered[T]) first() (item T) {
	if len(o.items) > 0 {
		return o.items[0]
	}
	return item
}

func (o *ordered[T]) Len() int           { return len(o.items) }
func (o *ordered[T]) Less(i, j int) bool { return o.compare(o.items[i], o.items[j]) < 0 }

func (o *ordered[T]) Swap(i, j int) {
	o.items[i], o.items[j] = o.items[j], o.items[i]
	*o.position(o.items[i]), *o.position(o.items[j]) = i+1, j+1
}

func (o *ordered[T]) Push(item any) {
	o.items = append(o.items, item.(T))
	*o.position(item.(T)) = len(o.items)
}

func (o *ordered[T]) Pop() any {
	last := len(o.items) - 1
	item := o.items[last]
	clear(o.items[last:])
	o.items, *o.position(item) = o.items[:last], 0
	return item
}
