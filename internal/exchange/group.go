package exchange

import (
	"cmp"
	"math/rand/v2"
	"time"

	"github.com/cespare/xxhash/v2"

	"github.com/warmpath/warmpath/internal/dispatch"
	"github.com/warmpath/warmpath/internal/fleet"
	"github.com/warmpath/warmpath/internal/prompt"
)

// session is what a split goes by. It is the same for every turn of a conversation, on every router.
func (c *Call) session() uint64 {
	if c.sessionKey == 0 {
		c.sessionKey = cmp.Or(c.arrival.Hints.Session, c.arrival.RoutingKey)
	}
	switch {
	case c.sessionKey != 0:
	case c.route.Kind == Inference || c.route.Kind == Counting:
		c.sessionKey = xxhash.Sum64String(c.Record.Tenant) ^ prompt.Opening(c.route.Body, c.Body.Bytes)
	default:
		c.sessionKey = rand.Uint64()
	}
	return c.sessionKey
}

// chooseGroup returns the first of the session's groups that can serve the call now.
func (c *Call) chooseGroup(catalog *fleet.Catalog, found []fleet.Model) []fleet.Model {
	c.Record.Session = c.session()
	groups := catalog.Divide(found, c.Record.Session)
	parts := make([]dispatch.Part, len(groups))
	for i := range groups {
		parts[i] = groups[i].Part()
	}
	constraints := dispatch.Constraints{Roles: c.roles(found), Needs: c.ticket.Needs, NamedOnly: isNamedOnly(catalog, found)}
	at := c.exchange.options.Pool.Get(func(d *dispatch.Dispatcher, now time.Time) int { return d.Choose(now, constraints, parts) })
	if catalog.Split.Alias != "" {
		// A model that has been scaled to zero gives its share away, and so would never be asked for again.
		if first := catalog.Split.Order(c.Record.Session)[0]; first != groups[at].Group {
			c.exchange.options.Fleet.NoteWanted(first)
		}
	}
	return groups[at : at+1]
}

// changedGroup reports whether the call would now go to another group than its ticket names.
func (c *Call) changedGroup(catalog *fleet.Catalog) bool {
	models, _ := c.models(catalog)
	return len(models) == 1 && len(c.ticket.Models) == 1 && models[0].Part() != dispatch.Part{Model: c.ticket.Models[0], Label: c.ticket.Label}
}

// whenMoved returns the ticket's Withdrawn, so that a rollback does not leave requests waiting for the group that it empties.
func (c *Call) whenMoved(catalog *fleet.Catalog, models []fleet.Model) func() bool {
	if len(models) != 1 || models[0].Group == "" || c.affinity != (affinity{}) {
		return nil
	}
	was, session := catalog.Split, c.session()
	return func() bool {
		now := c.catalog().Split
		if now != was && now.Label == was.Label && now.Alias == was.Alias && now.Order(session)[0] == was.Order(session)[0] {
			was = now
		}
		return now != was
	}
}

// noteGroup records the group of the worker that has taken the call. A request that names one of an alias's models is in none.
func (c *Call) noteGroup(worker *dispatch.Worker) {
	catalog := c.catalog()
	c.Record.Group = ""
	if catalog.Split.Label != "" || catalog.Split.Alias != "" && catalog.Divides(catalog.Find(c.request.Model, c.request.Directions.Adapter)) {
		group, _ := catalog.GroupOf(worker)
		c.Record.Group = group.Group
	}
}
