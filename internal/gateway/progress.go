package gateway

import (
	"sync/atomic"
	"time"
)

// progress is how far a running call has come. A call that hangs leaves no
// record, so this is the only sign of it.
type progress struct {
	// arrived and route are set before the call is among the running ones.
	arrived time.Time
	route   string
	stream  atomic.Bool
	// firstToken is the record's TimeToFirstToken.
	firstToken atomic.Int64
}

// An OpenRequest is one that has been received and has no record yet.
type OpenRequest struct {
	Arrived time.Time
	Route   string
	// Worker is the latest attempt's, or its prefill worker. It is empty before the first.
	Worker string
	Stream bool
	// TimeToFirstToken is zero until a stream has had one.
	TimeToFirstToken time.Duration
}

// OpenRequests lists them in no order.
func (g *Gateway) OpenRequests() []OpenRequest {
	calls := g.running.find("", true)
	open := make([]OpenRequest, len(calls))
	for i, call := range calls {
		open[i] = OpenRequest{Arrived: call.arrived, Route: call.route, Stream: call.stream.Load(), TimeToFirstToken: time.Duration(call.firstToken.Load())}
		for lease := call.lease.Load(); lease != nil; lease = lease.Prefill {
			open[i].Worker = lease.Worker.URL
		}
	}
	return open
}
