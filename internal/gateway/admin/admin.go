// Package admin answers the operator's routes, in the shapes that the scripts of users who
// migrate expect, which e2e/parity checks. Package gateway checks the key and the origin first.
package admin

import (
	"net/http"

	"github.com/warmpath/warmpath/internal/fleet"
)

type admin struct{ fleet *fleet.Fleet }

// Routes returns the handlers by method and path.
func Routes(workers *fleet.Fleet, metrics http.Handler) map[string]http.Handler {
	a := admin{workers}
	routes := map[string]http.Handler{"GET /metrics": metrics}
	for pattern, handler := range map[string]http.HandlerFunc{
		"GET /workers":         a.listWorkers,
		"POST /workers":        a.createWorker,
		"GET /workers/{id}":    a.showWorker,
		"PUT /workers/{id}":    a.updateWorker,
		"PATCH /workers/{id}":  a.updateWorker,
		"DELETE /workers/{id}": a.deleteWorker,
		"POST /add_worker":     a.addWorker,
		"POST /remove_worker":  a.removeWorker,
		"GET /list_workers":    a.listURLs,
		"POST /flush_cache":    a.flushCache,
		"GET /get_loads":       a.loads,
		"GET /engine_metrics":  a.engineMetrics,
	} {
		routes[pattern] = handler
	}
	return routes
}

type object = map[string]any

func replyText(w http.ResponseWriter, status int, text string) {
	w.Header().Set("Content-Type", "text/plain; charset=utf-8")
	w.Header().Set("X-Content-Type-Options", "nosniff")
	w.WriteHeader(status)
	_, _ = w.Write([]byte(text)) // to a buffer
}
