package router

import "github.com/warmpath/warmpath/internal/observe/record"

// snapshotWithDemands is for a scrape. The demands take a pass over every request, which the dashboard's polls can do without.
func (r *Router) snapshotWithDemands() record.Snapshot {
	snapshot := r.snapshot()
	snapshot.Demands = r.fleet.Demands()
	return snapshot
}
