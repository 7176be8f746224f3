package router

import (
	"maps"
	"net/http"

	"github.com/warmpath/warmpath/internal/split"
)

// A Split divides sessions between groups of workers. It has a Label or an Alias. The zero value is no split.
type Split struct {
	// Label makes a group of each model's workers that have one value of this label.
	Label string
	// Alias makes a group of each model, and divides the requests that ask for this name.
	Alias string
	// Weights are by the label's value or the model's name. They need not sum to 100.
	Weights map[string]float64
}

func (r *Router) addSplits(options *Options, routes map[string]http.Handler) {
	wiring := split.Options{Fleet: r.fleet, Configured: split.Split(options.Split), StateDir: options.StateDir, Logger: r.logger}
	if r.replicas != nil {
		wiring.Bus = r.replicas
	}
	r.splits = split.NewManager(wiring)
	maps.Copy(routes, r.splits.Routes())
	r.tasks = append(r.tasks, r.splits.Run)
}
