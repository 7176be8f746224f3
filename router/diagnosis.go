package router

import (
	"maps"
	"net/http"
	"time"

	"github.com/warmpath/warmpath/internal/observe/diagnosis"
)

// addDiagnosis returns nil if diagnosis is off. Its routes then say so.
func (r *Router) addDiagnosis(options *Options, routes map[string]http.Handler) (analyzer *diagnosis.Analyzer) {
	if !options.DisableDiagnosis {
		analyzer = new(diagnosis.Analyzer)
		r.observers.listeners = append(r.observers.listeners, analyzer.Observe)
	}
	maps.Copy(routes, analyzer.Routes(time.Now, r.fleet.Workers))
	return analyzer
}
