package simulate

import (
	"cmp"
	"container/heap"
	"math"
	"time"
)

const never = time.Duration(math.MaxInt64)

// alarms finds the worker whose engine has the next event. It is a tournament:
// each inner node holds the earlier of its two children.
type alarms []alarm

type alarm struct {
	at     time.Duration
	worker int
}

func newAlarms(workers int) alarms {
	a := make(alarms, 2*workers)
	for i := range a {
		a[i].at = never
	}
	return a
}

func (a alarms) earliest() alarm { return a[1] }

func (a alarms) set(worker int, at time.Duration) {
	i := len(a)/2 + worker
	for a[i] = (alarm{at, worker}); i > 1; i /= 2 {
		winner := a[i&^1]
		if a[i|1].at < winner.at {
			winner = a[i|1]
		}
		a[i/2] = winner
	}
}

// timers is a container/heap of things due. Of two due at once, the one with the lower order is on top.
type timers []timer

type timer struct {
	at    time.Duration
	order int
	fire  func()
}

func (s *simulation) after(delay time.Duration, fire func()) {
	s.timersSet++
	heap.Push(&s.timers, timer{s.now + delay, s.timersSet, fire})
}

func (t timers) earliest() time.Duration {
	if len(t) == 0 {
		return never
	}
	return t[0].at
}

func (t timers) Len() int      { return len(t) }
func (t timers) Swap(i, j int) { t[i], t[j] = t[j], t[i] }
func (t *timers) Push(x any)   { *t = append(*t, x.(timer)) }

func (t timers) Less(i, j int) bool {
	return cmp.Or(cmp.Compare(t[i].at, t[j].at), t[i].order-t[j].order) < 0
}

func (t *timers) Pop() any {
	last := len(*t) - 1
	x := (*t)[last]
	(*t)[last], *t = timer{}, (*t)[:last]
	return x
}
