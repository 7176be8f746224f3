package cachefeed

import (
	"maps"
	"math"
	"slices"
	"time"
)

const (
	maxParkedBytes = 8 << 20
	maxParkedTime  = time.Minute

	bytesPerOrphan  = 256
	bytesPerRemoval = 48
)

// A moment is a logical time: the number of removal events so far.
type moment uint64

const never moment = math.MaxUint64

// An orphan is a store whose parent is not known. The parent was stored before we
// subscribed, or has left one tier and not yet been reported on the other.
type orphan struct {
	Event
	since  moment
	parked time.Time
	// taken says that its parent has been found.
	taken bool
}

func (o *orphan) bytes() int { return bytesPerOrphan + len(o.Salt) + 8*len(o.Hashes) + 4*len(o.Tokens) }

// parking holds orphans until their parents are known.
type parking struct {
	// queue is oldest first. untried counts those at its end that adoptOrphans has not seen.
	queue       []*orphan
	untried     int
	byParent    map[int64][]*orphan
	orphanBytes int

	// removed has, while any orphan waits, when each hash last left each tier.
	// By the time that an orphan is placed, its pages or its ancestors may be gone.
	removed map[int64][2]moment
	now     moment
}

func (p *parking) add(now time.Time, event *Event) {
	// Older workers send an event for each page.
	if p.untried > 0 {
		last := p.queue[len(p.queue)-1]
		if !last.taken && last.since == p.now && last.Hashes[len(last.Hashes)-1] == event.Parent &&
			last.Medium == event.Medium && last.PageTokens == event.PageTokens {
			p.orphanBytes -= last.bytes()
			last.Hashes, last.Tokens = append(last.Hashes, event.Hashes...), append(last.Tokens, event.Tokens...)
			p.orphanBytes += last.bytes()
			return
		}
	}
	if p.byParent == nil {
		p.byParent, p.removed = make(map[int64][]*orphan), make(map[int64][2]moment)
	}
	o := &orphan{Event: *event, since: p.now, parked: now}
	o.Hashes, o.Tokens = slices.Clone(event.Hashes), slices.Clone(event.Tokens)
	p.queue, p.byParent[o.Parent] = append(p.queue, o), append(p.byParent[o.Parent], o)
	p.untried++
	p.orphanBytes += o.bytes()
}

func (p *parking) noteRemoval(event *Event) {
	p.now++
	if len(p.byParent) == 0 {
		return
	}
	for _, hash := range event.Hashes {
		moments := p.removed[hash]
		moments[event.Medium] = p.now
		p.removed[hash] = moments
	}
}

func (p *parking) removedSince(hash int64, medium Medium, since moment) bool {
	return since != never && p.removed[hash][medium] > since
}

func (p *parking) takeChildren(parent int64) []*orphan {
	children := p.byParent[parent]
	for _, child := range children {
		child.taken = true
	}
	delete(p.byParent, parent)
	return children
}

func (p *parking) takeUntried() []*orphan {
	untried := p.queue[len(p.queue)-p.untried:]
	p.untried = 0
	return untried
}

func (p *parking) bytes() int { return p.orphanBytes + bytesPerRemoval*len(p.removed) }

// shrink drops the older half of the orphans, as often as it takes to fit the bound.
func (p *parking) shrink() {
	if len(p.byParent) == 0 {
		*p = parking{}
	}
	for p.bytes() > maxParkedBytes {
		p.dropOldest((len(p.queue) + 1) / 2)
	}
}

func (p *parking) expire(now time.Time) {
	// A drop rebuilds the maps, so it is done rarely: once the oldest orphan
	// has expired, all that are at least half as old go with it.
	if len(p.queue) == 0 || now.Sub(p.queue[0].parked) < maxParkedTime {
		return
	}
	count := 0
	for count < len(p.queue) && now.Sub(p.queue[count].parked) >= maxParkedTime/2 {
		count++
	}
	p.dropOldest(count)
}

func (p *parking) dropOldest(count int) {
	kept := slices.DeleteFunc(slices.Clone(p.queue[count:]), func(o *orphan) bool { return o.taken })
	if len(kept) == 0 {
		*p = parking{}
		return
	}
	p.queue, p.byParent, p.orphanBytes = kept, make(map[int64][]*orphan), 0
	for _, o := range kept {
		p.byParent[o.Parent] = append(p.byParent[o.Parent], o)
		p.orphanBytes += o.bytes()
	}
	maps.DeleteFunc(p.removed, func(_ int64, moments [2]moment) bool { return max(moments[Device], moments[Host]) <= kept[0].since })
}
