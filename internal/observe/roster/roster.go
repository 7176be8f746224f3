// Package roster decides which of any number of names are counted apart: the busiest, up to a limit.
package roster

import (
	"hash/maphash"
	"math"
	"strings"
	"sync"
	"time"
	"unicode/utf8"
)

// Other stands for the names that have no place, and for those that are too long or not UTF-8.
const Other = "other"

// Metrics and the dashboard tell this many apart.
const (
	MaxTenants = 256
	MaxGroups  = 64
)

const (
	maxNameBytes = 256
	// A name's score counts its requests, and is halved this often (TestAnIdleNameGivesWay).
	halfLife = 5 * time.Minute
	// A place changes hands for this many times its holder's score, since each change
	// makes new series in Prometheus (TestEqualNamesDoNotTakeTurns).
	lead = 2
	// maxContenders bounds the names without a place that have a score. They take 256 KB.
	maxContenders = 1 << 14
)

// A Roster keeps a value for each name that has a place. The empty name and Other need none. It is safe for concurrent use.
type Roster[T any] struct {
	limit  int
	create func(name string) T
	seed   maphash.Seed

	mu             sync.Mutex
	places         map[string]*place[T]
	unnamed, other *place[T]
	// contenders is indexed by a name's hash. It is nil until the places run out.
	contenders []contender
	// floor is no more than the lowest score in places. It spares most contenders a search.
	floor  float64
	halved time.Time
}

type place[T any] struct {
	value T
	score float64
}

type contender struct {
	hash  uint64
	score float64
}

// New returns a roster with this many places. It calls create, under its lock, when a name gets one.
func New[T any](limit int, create func(name string) T) *Roster[T] {
	return &Roster[T]{limit: limit, create: create, seed: maphash.MakeSeed(), places: make(map[string]*place[T])}
}

// Count notes one request by a name, and returns the name's value, or Other's.
func (r *Roster[T]) Count(name string, now time.Time) T {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.age(now)
	p := r.find(name)
	if p == nil {
		p = r.contend(name)
	}
	p.score++
	return p.value
}

// Find is Count for a request that is still to be counted. It takes nobody's place.
func (r *Roster[T]) Find(name string) T {
	r.mu.Lock()
	defer r.mu.Unlock()
	if p := r.find(name); p != nil {
		return p.value
	}
	return r.find(Other).value
}

// All returns the values by name.
func (r *Roster[T]) All() map[string]T {
	r.mu.Lock()
	defer r.mu.Unlock()
	all := make(map[string]T, len(r.places)+2)
	for name, p := range r.places {
		all[name] = p.value
	}
	for name, p := range map[string]*place[T]{"": r.unnamed, Other: r.other} {
		if p != nil {
			all[name] = p.value
		}
	}
	return all
}

// find gives a new name a free place. It returns nil if there is none.
func (r *Roster[T]) find(name string) *place[T] {
	switch p := r.places[name]; {
	case p != nil:
		return p
	case name == "":
		return r.reserved(&r.unnamed, "")
	case name == Other || len(name) > maxNameBytes || !utf8.ValidString(name):
		return r.reserved(&r.other, Other)
	case len(r.places) < r.limit:
		return r.seat(name, 0)
	}
	return nil
}

func (r *Roster[T]) reserved(p **place[T], name string) *place[T] {
	if *p == nil {
		*p = &place[T]{value: r.create(name)}
	}
	return *p
}

func (r *Roster[T]) seat(name string, score float64) *place[T] {
	name = strings.Clone(name) // it may be part of a request's buffer
	p := &place[T]{value: r.create(name), score: score}
	r.places[name] = p
	return p
}

// contend returns the place that a name has won, or Other's. A name's first request wins none (TestOneOffNamesTakeNoPlace).
func (r *Roster[T]) contend(name string) *place[T] {
	if r.contenders == nil {
		r.contenders = make([]contender, maxContenders)
	}
	hash := maphash.String(r.seed, name)
	c := &r.contenders[hash%maxContenders]
	if c.hash != hash {
		if c.score--; c.score <= 0 {
			*c = contender{hash, 1}
		}
		return r.find(Other)
	}
	c.score++
	weakest, found := r.outscored(c.score)
	if !found {
		return r.find(Other)
	}
	delete(r.places, weakest)
	won := r.seat(name, c.score-1) // Count adds this request
	*c = contender{}
	return won
}

// outscored returns the name with the lowest score, if this score is enough to take its place.
func (r *Roster[T]) outscored(score float64) (weakest string, found bool) {
	if score <= lead*r.floor {
		return "", false
	}
	r.floor = math.Inf(1)
	for name, p := range r.places {
		if p.score < r.floor {
			weakest, r.floor = name, p.score
		}
	}
	return weakest, score > lead*r.floor
}

func (r *Roster[T]) age(now time.Time) {
	halvings := now.Sub(r.halved) / halfLife
	if halvings <= 0 {
		return
	}
	kept := math.Exp2(-float64(halvings))
	r.halved, r.floor = now, 0
	for _, p := range r.places {
		p.score *= kept
	}
	for i := range r.contenders {
		r.contenders[i].score *= kept
	}
}
