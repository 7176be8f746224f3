package record

import "time"

// BreakerChange reports that a worker's circuit breaker changed state.
type BreakerChange struct {
	Worker   string
	From, To BreakerState
}

// LocalRequest is a finished request that the router answered itself.
type LocalRequest struct {
	// Method is the client's own text.
	Method string
	// Route is the path's pattern, such as "/workers/{id}", or empty if there is no such route.
	Route    string
	Status   int
	Failure  Failure
	Duration time.Duration
}

// Probe is the result of one health probe.
type Probe struct {
	Role   Role
	Passed bool
}

// Source is where the router learned of a worker.
type Source string

// The sources.
const (
	SourceFlags      Source = "static"
	SourceAPI        Source = "api"
	SourceFile       Source = "file"
	SourceKubernetes Source = "kubernetes"
)

// MembershipChange reports what one update from a source did to the fleet.
type MembershipChange struct {
	Source                  Source
	Added, Removed, Refused int
	// Total is the number of workers that the source now lists.
	Total int
}
