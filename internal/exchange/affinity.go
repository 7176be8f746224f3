package exchange

import (
	"encoding/json"
	"hash/maphash"
	"strconv"
	"time"

	lru "github.com/hashicorp/golang-lru/v2"

	"github.com/warmpath/warmpath/internal/dispatch"
	"github.com/warmpath/warmpath/internal/fleet"
)

// affinity ties a call to the worker that keeps its session or stored response, or that its client names.
type affinity struct {
	only *dispatch.Worker
	// searching says that the call names a response or a session whose worker is not known.
	searching bool
	// loose says that any worker could serve the call, so the tie holds for its first attempt alone.
	loose bool
}

func (c *Call) namesWorker() bool { return c.arrival.Settings.ByHash && c.arrival.TargetWorker != "" }

func (c *Call) findAffinity(catalog *fleet.Catalog) *Error {
	e, a := c.exchange, &c.affinity
	*a = affinity{}
	if c.storedID != "" {
		a.only = catalog.Worker(e.responses.get(c.pinKey(c.storedID)))
		a.searching = a.only == nil
	} else if session := c.request.Directions.SessionID; session != "" {
		a.only = catalog.Worker(e.sessions.get(c.pinKey(session)))
		a.searching = a.only == nil && c.route.Kind != OpenSession
		if c.route.Kind == CloseSession && e.movedSessions.get(c.pinKey(session)) != "" {
			*a = affinity{searching: true}
		}
	} else if c.request.Directions.CacheSession != "" && !c.namesWorker() {
		a.only = c.cacheSessionsWorker(catalog)
		a.loose = a.only != nil
	}
	if *a != (affinity{}) || !c.namesWorker() {
		return nil
	}
	models, _ := c.models(catalog)
	if len(models) == 0 {
		return nil
	}
	workers := models[0].Regular
	position, err := strconv.Atoi(c.arrival.TargetWorker)
	if err != nil || position < 0 || position >= len(workers) ||
		!e.options.Pool.Get(func(d *dispatch.Dispatcher, now time.Time) bool { return d.Available(now, workers[position]) }) {
		return errNoTarget
	}
	a.only = workers[position]
	return nil
}

// cacheSessionsWorker returns the worker of the session's last turn, unless that cannot serve this one now.
func (c *Call) cacheSessionsWorker(catalog *fleet.Catalog) *dispatch.Worker {
	worker := catalog.Worker(c.exchange.sessions.get(c.pinKey(c.request.Directions.CacheSession)))
	if worker == nil {
		return nil
	}
	models, _ := c.models(catalog)
	group, _ := catalog.GroupOf(worker)
	if len(models) == 1 && models[0].Part() == group.Part() && catalog.Suits(worker, &c.ticket.Needs) &&
		c.exchange.options.Pool.Get(func(d *dispatch.Dispatcher, now time.Time) bool {
			return d.Available(now, worker) && !d.Describe(now, worker).Paused
		}) {
		return worker
	}
	return nil
}

// pinCacheSession does not wait for the reply, so that turns which overlap stay together.
func (c *Call) pinCacheSession(lease *dispatch.Lease) {
	if c.affinity.loose {
		c.affinity = affinity{}
	}
	e, key := c.exchange, c.pinKey(c.request.Directions.CacheSession)
	if key == "" || lease.Prefill != nil {
		return
	}
	if earlier := e.sessions.get(key); earlier != "" && earlier != lease.Worker.URL {
		e.movedSessions.add(key, lease.Worker)
	}
	e.sessions.add(key, lease.Worker)
}

// pin remembers where the state that a served call has made is kept.
func (c *Call) pin(l *Leg) {
	e, worker, session := c.exchange, l.Lease.Worker, c.request.Directions.SessionID
	e.responses.add(c.pinKey(l.reply.ResponseID), worker)
	e.responses.add(c.pinKey(c.storedID), worker)
	if c.route.Kind == OpenSession {
		_ = json.Unmarshal(l.Outcome.Body, &session) // else the client's own id stands
	}
	if c.route.Kind == CloseSession {
		e.sessions.remove(c.pinKey(session))
		e.movedSessions.remove(c.pinKey(session))
	} else {
		e.sessions.add(c.pinKey(session), worker)
	}
}

// pinKey keeps one tenant's ids apart from another's.
func (c *Call) pinKey(id string) string {
	if id == "" {
		return ""
	}
	return string(c.tag) + c.tag.Remove(id)
}

// maxPins bounds the ids that one table remembers, at about 150 bytes each.
const maxPins = 1 << 18

// pins remembers which worker keeps the state that an id names. It goes by the
// URL and rank, which outlast a worker's leaving and coming back. An empty id is none.
type pins struct {
	seed maphash.Seed
	urls *lru.Cache[uint64, string]
}

func newPins() *pins {
	urls, _ := lru.New[uint64, string](maxPins) // fails only on a size below 1
	return &pins{seed: maphash.MakeSeed(), urls: urls}
}

func (p *pins) add(id string, worker *dispatch.Worker) {
	if id != "" {
		p.urls.Add(maphash.String(p.seed, id), worker.URL)
	}
}

func (p *pins) remove(id string) { p.urls.Remove(maphash.String(p.seed, id)) }

// get returns "" if the id's worker is not known.
func (p *pins) get(id string) (url string) {
	url, _ = p.urls.Get(maphash.String(p.seed, id))
	return url
}
