// Package discovery finds workers in a file or in Kubernetes. A source reports
// its whole list at each change, and leaves joining and draining to package fleet.
package discovery

import (
	"context"

	"github.com/warmpath/warmpath/internal/record"
)

// Worker is a worker as a source describes it.
type Worker struct {
	URL  string
	Role record.Role
	// BootstrapPort is a prefill worker's, or zero if it is not given.
	BootstrapPort int
	// Model, if set, is used in place of the name that the worker reports.
	Model string
	// Key, if set, is sent to the worker in place of the router's own.
	Key    string
	Labels map[string]string
}

// A Source watches a list of workers.
type Source interface {
	// Run calls update, from one goroutine at a time, with the whole list:
	// first when it is known, then at each change. It returns when ctx ends.
	Run(ctx context.Context, update func([]Worker))
}
