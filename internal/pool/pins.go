package pool

import (
	"hash/maphash"

	lru "github.com/hashicorp/golang-lru/v2"
)

// maxPins bounds the ids that one table remembers, at about 150 bytes each.
const maxPins = 1 << 18

// Pins remembers which worker keeps the state that an id names. It goes by the
// URL and rank, which outlast a worker's leaving and coming back. An empty id is none.
type Pins struct {
	seed maphash.Seed
	urls *lru.Cache[uint64, string]
}

// NewPins returns an empty table.
func NewPins() *Pins {
	urls, _ := lru.New[uint64, string](maxPins) // fails only on a size below 1
	return &Pins{seed: maphash.MakeSeed(), urls: urls}
}

// Add records the id's worker.
func (p *Pins) Add(id string, worker *Worker) {
	if id != "" {
		p.urls.Add(maphash.String(p.seed, id), worker.URL)
	}
}

// Remove forgets the id.
func (p *Pins) Remove(id string) { p.urls.Remove(maphash.String(p.seed, id)) }

// Get returns the URL of the id's worker, or "" if that is not known.
func (p *Pins) Get(id string) (url string) {
	if id != "" {
		url, _ = p.urls.Get(maphash.String(p.seed, id))
	}
	return url
}
