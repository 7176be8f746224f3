package router

import (
	"net/http"
	"time"

	"github.com/warmpath/warmpath/internal/observe/dashboard"
)

// addDashboard adds the page's data to the operator's routes, and returns the page itself, which needs no key.
func (r *Router) addDashboard(routes map[string]http.Handler) (pages map[string]http.Handler) {
	traffic := dashboard.NewTraffic(time.Now())
	r.observers.listeners = append(r.observers.listeners, traffic.Observe)
	routes["GET /warmpath/overview"] = dashboard.Overview{Traffic: traffic, Snapshot: r.snapshot}
	return dashboard.Pages()
}
