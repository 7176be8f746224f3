// Package discovery finds workers in a file or in Kubernetes. A source reports
// its whole list at each change, and leaves joining and draining to package fleet.
package discovery

import (
	"context"
	"maps"
	"slices"

	"github.com/warmpath/warmpath/internal/observe/record"
)

const maxPort = 65535

// Worker is a worker as a source describes it.
type Worker struct {
	URL  string
	Role record.Role
	// BootstrapPort is a prefill worker's, or zero if it is not given.
	BootstrapPort int
	// Model, if set, is used in place of the name that the worker reports.
	Model string
	// Key and AdminKey, if set, are sent to the worker in place of the router's own.
	Key, AdminKey string
	Labels        map[string]string
}

// A Source watches a list of workers.
type Source interface {
	// Run calls update, from one goroutine at a time, with the whole list:
	// first when it is known, then at each change. It returns when ctx ends.
	Run(ctx context.Context, update func([]Worker))
}

// changesOnly passes on the first list, and then each that differs from the last.
func changesOnly(update func([]Worker)) func([]Worker) {
	var last []Worker
	known := false
	return func(workers []Worker) {
		if !known || !slices.EqualFunc(last, workers, Worker.equal) {
			last, known = workers, true
			update(slices.Clone(workers))
		}
	}
}

func (w Worker) equal(other Worker) bool {
	return w.URL == other.URL && w.Role == other.Role && w.BootstrapPort == other.BootstrapPort &&
		w.Model == other.Model && w.Key == other.Key && w.AdminKey == other.AdminKey && maps.Equal(w.Labels, other.Labels)
}
