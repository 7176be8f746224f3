package dispatch

import (
	"time"

	"github.com/warmpath/warmpath/internal/observe/record"
)

// A Notice is something that the caller should act on or report. It is one of the types below.
type Notice any

// What happens to requests. The notices about leases leave out other routers'.
type (
	// Decided says that a request which waited has a new Decision.
	Decided struct{ Request *Request }
	// LeaseBegan says that a request has been placed.
	LeaseBegan struct{ Lease *Lease }
	// LeaseHasToken says that its prefill is over.
	LeaseHasToken struct{ Lease *Lease }
	// LeaseEnded says that it has been finished.
	LeaseEnded struct{ Lease *Lease }
	// Interrupted asks for a lease's attempt to be ended, because its worker is frozen.
	Interrupted struct {
		Lease *Lease
		Cause Interruption
	}
)

// An Interruption is why an attempt on a frozen worker has ended.
type Interruption struct {
	Role record.Role
	// AliveSince is for the Constraints of the next attempt.
	AliveSince time.Time
}

func (Interruption) Error() string { return "the worker has stopped answering" }

// What happens to servers.
type (
	// Unreachable says that a server has refused a connection. It is down until it has joined again.
	Unreachable struct {
		Server *Server
		Cause  error
	}
	// Outdated asks for a server's metadata to be read again.
	Outdated struct{ Server *Server }
	// SilenceChanged has an empty Reason if the server answers again.
	SilenceChanged struct {
		Server *Server
		Reason string
	}
	// HitsUnreported says that a server leaves the cached tokens out of some replies. It comes once for each model.
	HitsUnreported struct{ Server *Server }
)

// What happens to workers.
type (
	// Drained says that a draining worker's last lease has ended.
	Drained struct{ Worker *Worker }
	// Flushed says that this router has emptied a worker's cache.
	Flushed struct{ Worker *Worker }
	// BreakerChanged says that a worker's circuit breaker has a new state.
	BreakerChanged record.BreakerChange
	// RefusingChanged has an empty Reason if the worker has stopped refusing what its peers serve.
	RefusingChanged struct {
		Worker *Worker
		Reason string
	}
	// EventsChanged has an empty Reason if the worker's cache events are now in use.
	EventsChanged struct {
		Worker    *Worker
		Reason    string
		WereInUse bool
	}
	// CapacityLearned says that a worker's replies show another cache size than its engine.Info.
	CapacityLearned struct {
		Worker *Worker
		Tokens int
	}
)

func (d *Dispatcher) notify(notice Notice) { d.notices = append(d.notices, notice) }

// TakeNotices returns the notices since the last call, in order. It reuses spare, which may be the last result.
func (d *Dispatcher) TakeNotices(spare []Notice) []Notice {
	clear(spare)
	taken := d.notices
	d.notices = spare[:0]
	return taken
}
