package gateway

import (
	"cmp"
	"context"
	"encoding/json"
	"maps"
	"net/http"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/valyala/fasthttp"
	"golang.org/x/sync/errgroup"

	"github.com/warmpath/warmpath/internal/base/keys"
	"github.com/warmpath/warmpath/internal/engine"
	"github.com/warmpath/warmpath/internal/observe/record"
	"github.com/warmpath/warmpath/internal/pool"
)

const (
	abortTimeout     = 10 * time.Second
	maxAbortsAtATime = 64
)

// A runningCall is a call as /abort_request sees it.
type runningCall struct {
	progress
	tenant string
	cancel context.CancelCauseFunc
	// lease is the latest attempt's, or nil while the call waits.
	lease atomic.Pointer[pool.Lease]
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

func (r *runningCalls) enter(call *runningCall) {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.all[call] = struct{}{}
}

func (r *runningCalls) add(call *runningCall, id string) {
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
		if r.byID[id] = slices.DeleteFunc(r.byID[id], func(other *runningCall) bool { return other == call }); len(r.byID[id]) == 0 {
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

// abortRequest tells only the workers that run the request, because a worker
// also aborts every id that starts with the one it is given.
func (g *Gateway) abortRequest(ctx *fasthttp.RequestCtx, local localCall) {
	// A struct would also take "ABORT_ALL", which a worker ignores.
	var fields map[string]json.RawMessage
	var asked struct {
		ID  string
		All bool
	}
	member := func(name string, into any) bool {
		return fields[name] == nil || json.Unmarshal(fields[name], into) == nil
	}
	if json.Unmarshal(local.body, &fields) != nil || !member("rid", &asked.ID) || !member("abort_all", &asked.All) {
		(&apiError{http.StatusBadRequest, record.FailureBadRequest, `The body must be {"rid": "ID"} or {"abort_all": true}.`}).reply(ctx)
		return
	}
	class := keys.Inference
	if asked.All {
		class = keys.Operator
	}
	if refusal := g.authorizeLocal(ctx, local.caller, class); refusal != nil {
		refusal.reply(ctx)
		return
	}
	workers := map[string]engine.Endpoint{}
	if asked.All {
		for _, member := range g.options.Fleet.Members() {
			if member.Removed || member.Healthy() {
				workers[member.URL] = member.Client
			}
		}
	}
	found := abortAtRouter(g.running.find(asked.ID, asked.All), asked.All, local.caller, workers)

	limited, cancel := context.WithTimeout(local.lifetime, abortTimeout)
	defer cancel()
	var telling errgroup.Group
	telling.SetLimit(maxAbortsAtATime)
	for _, client := range workers {
		client.Key = cmp.Or(client.Key, local.passedKey)
		telling.Go(func() error {
			err := g.options.Engine.Abort(limited, client, local.body)
			if err != nil {
				g.options.Logger.Warn("a worker did not take an abort", "worker", client.URL, "error", err)
			}
			return err
		})
	}
	if telling.Wait() != nil {
		(&apiError{http.StatusBadGateway, record.FailureWorkerError, "A worker did not take the abort; the router's log has the cause."}).reply(ctx)
		return
	}
	replyJSON(ctx, http.StatusOK, object{"found": found, "workers_told": len(workers)})
}

// abortAtRouter ends the calls that no worker is to be told of,
// and adds the workers of the others.
func abortAtRouter(calls []*runningCall, all bool, caller keys.Caller, workers map[string]engine.Endpoint) (found bool) {
	// Tenants choose their ids freely, so a caller with a request of its own by that id means no other.
	hasOwn := slices.ContainsFunc(calls, func(call *runningCall) bool { return call.tenant == caller.Tenant })
	for _, call := range calls {
		if !all && call.tenant != caller.Tenant && (hasOwn || caller.Tenant != "") {
			continue
		}
		found = true
		call.aborted.Store(true)
		lease := call.lease.Load()
		// The worker knows a tenant's request by another id, and aborts it when its connection closes.
		if lease == nil || call.tenant != "" && !all {
			call.cancel(errAborted)
			continue
		}
		for ; lease != nil; lease = lease.Prefill {
			client := lease.Worker.Server.Client()
			workers[client.URL] = client
		}
	}
	return found
}
