package simulate

import (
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

// pausing is a container/heap of the conversations between two turns, with the
// first one due on top.
type pausing []*conversation

func (p pausing) Len() int           { return len(p) }
func (p pausing) Less(i, j int) bool { return p[i].due < p[j].due }
func (p pausing) Swap(i, j int)      { p[i], p[j] = p[j], p[i] }
func (p *pausing) Push(c any)        { *p = append(*p, c.(*conversation)) }

func (p *pausing) Pop() any {
	last := len(*p) - 1
	c := (*p)[last]
	(*p)[last], *p = nil, (*p)[:last]
	return c
}
