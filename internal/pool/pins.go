package pool

import (
	"hash/maphash"

	lru "github.com/hashicorp/golang-lru/v2"
)

// maxPins bounds the ids that one table remembers, at about 150 bytes each.
const maxPins = 1 << 18

// Pins remembers which worker, of any pool, keeps the state that an id names.
// An empty id is none.
type Pins struct {
	seed    maphash.Seed
	workers *lru.Cache[uint64, *Worker]
}

// NewPins returns an empty table.
func NewPins() *Pins {
	workers, _ := lru.New[uint64, *Worker](maxPins) // fails only on a size below 1
	return &Pins{seed: maphash.MakeSeed(), workers: workers}
}

// Add records the id's worker.
func (p *Pins) Add(id string, worker *Worker) {
	if id != "" {
		p.workers.Add(maphash.String(p.seed, id), worker)
	}
}

// Remove forgets the id.
func (p *Pins) Remove(id string) { p.workers.Remove(maphash.String(p.seed, id)) }

// Get returns nil if the id's worker is not known, or has been removed.
func (p *Pins) Get(id string) *Worker {
	if id == "" {
		return nil
	}
	if worker, ok := p.workers.Get(maphash.String(p.seed, id)); ok && !worker.Draining() {
		return worker
	}
	return nil
}
