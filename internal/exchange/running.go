package exchange

import (
	"maps"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/warmpath/warmpath/internal/dispatch"
	"github.com/warmpath/warmpath/internal/pool"
)

// A runningCall is a call as other goroutines see it. Of the call they read only what Begin has set.
type runningCall struct {
	call *Call
	// lease is the latest attempt's, or nil while the call waits.
	lease        atomic.Pointer[dispatch.Lease]
	stream, bulk atomic.Bool
	group        atomic.Pointer[string]
	// firstToken is the record's TimeToFirstToken.
	firstToken atomic.Int64
	// aborted says that a worker has been told to end the call, so it must not be tried again.
	aborted atomic.Bool
	ids     []string
}

// runningCalls finds the calls in flight by the ids that their workers know them by.
type runningCalls struct {
	mu   sync.Mutex
	all  map[*runningCall]struct{}
	byID map[string][]*runningCall
}

func newRunningCalls() runningCalls {
	return runningCalls{all: make(map[*runningCall]struct{}), byID: make(map[string][]*runningCall)}
}

func (r *runningCalls) add(call *runningCall) {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.all[call] = struct{}{}
}

func (r *runningCalls) name(call *runningCall, id string) {
	if id == "" || slices.Contains(call.ids, id) {
		return
	}
	call.ids = append(call.ids, id)
	r.mu.Lock()
	defer r.mu.Unlock()
	r.byID[id] = append(r.byID[id], call)
}

func (r *runningCalls) remove(call *runningCall) {
	r.mu.Lock()
	defer r.mu.Unlock()
	delete(r.all, call)
	for _, id := range call.ids {
		r.byID[id] = slices.DeleteFunc(r.byID[id], func(other *runningCall) bool { return other == call })
		if len(r.byID[id]) == 0 {
			delete(r.byID, id)
		}
	}
	call.ids = nil
}

func (r *runningCalls) find(id string, all bool) []*runningCall {
	r.mu.Lock()
	defer r.mu.Unlock()
	if all {
		return slices.Collect(maps.Keys(r.all))
	}
	return slices.Clone(r.byID[id])
}

// Abort marks the calls with this id, or all, on behalf of a caller who may be a tenant. It ends
// those that no worker is to be told of, and returns the servers that run the others.
func (e *Exchange) Abort(id string, all bool, tenant string) (found bool, servers []*pool.Server) {
	calls := e.running.find(id, all)
	// Tenants choose their ids freely, so a caller with a request of its own by that id means no other.
	onlyOwn := tenant != "" || slices.ContainsFunc(calls, func(r *runningCall) bool { return r.call.Record.Tenant == "" })
	for _, r := range calls {
		owner := r.call.Record.Tenant
		if !all && onlyOwn && owner != tenant {
			continue
		}
		found = true
		r.aborted.Store(true)
		lease := r.lease.Load()
		// A worker knows a tenant's request by another id. It aborts any request whose connection closes.
		if lease == nil || lease.Info.AbortsOnClose || owner != "" && !all {
			r.call.arrival.Cancel(errAborted)
			continue
		}
		for ; lease != nil; lease = lease.Prefill {
			servers = append(servers, pool.ServerOf(lease.Worker))
		}
	}
	return found, servers
}

// An OpenRequest is one that has been received and has no record yet. Of a call that hangs, it is the only sign.
type OpenRequest struct {
	Arrived time.Time
	Route   string
	// Worker is the latest attempt's, or its prefill worker. It is empty before the first.
	Worker string
	// Group is the one that it is meant for, under a split.
	Group        string
	Stream, Bulk bool
	// TimeToFirstToken is zero until a stream has had one.
	TimeToFirstToken time.Duration
}

// OpenRequests lists them in no order.
func (e *Exchange) OpenRequests() []OpenRequest {
	calls := e.running.find("", true)
	open := make([]OpenRequest, len(calls))
	for i, r := range calls {
		open[i] = OpenRequest{Arrived: r.call.Record.Arrived, Route: r.call.route.Path, Stream: r.stream.Load(), Bulk: r.bulk.Load(), TimeToFirstToken: time.Duration(r.firstToken.Load())}
		if group := r.group.Load(); group != nil {
			open[i].Group = *group
		}
		for lease := r.lease.Load(); lease != nil; lease = lease.Prefill {
			open[i].Worker = lease.Worker.URL
		}
	}
	return open
}
