package fleet

import (
	"slices"
	"time"

	"github.com/warmpath/warmpath/internal/dispatch"
	"github.com/warmpath/warmpath/internal/observe/record"
)

// One model answers to any name, and clients come to rely on that. So when a second joins a
// fleet that has started, the first goes on answering for the names that no model has.

// isStarting reports whether the workers that this source lists now are among those that the fleet
// starts with: those of its first list or, where no list has any, those added before the first request.
func (f *Fleet) isStarting(source record.Source) bool {
	if _, listed := f.listed[source]; !listed && source != record.SourceAPI {
		return true
	}
	return len(f.listed[record.SourceFlags])+len(f.listed[record.SourceFile]) == 0 &&
		f.pool.Get(func(d *dispatch.Dispatcher, _ time.Time) uint64 { return d.Placements() }) == 0
}

// findStandIn returns the model that takes unknown names although there are several, or nil.
func (f *Fleet) findStandIn(earlier, c *Catalog) *Model {
	if earlier == nil || f.options.StrictModels || len(c.joined) < 2 {
		return nil
	}
	was := earlier.StandIn
	if len(earlier.joined) == 1 {
		was = &earlier.Models[earlier.joined[0]]
		if slices.ContainsFunc(f.members, func(m *member) bool {
			return m.founding && !m.removed && m.state.Info != nil && m.model.workers != was.Workers
		}) {
			return nil
		}
	}
	for _, at := range c.joined {
		if was != nil && c.Models[at].Workers == was.Workers {
			return &c.Models[at]
		}
	}
	return nil
}
