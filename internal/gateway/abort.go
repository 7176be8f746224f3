package gateway

import (
	"cmp"
	"context"
	"encoding/json"
	"net/http"
	"time"

	"github.com/valyala/fasthttp"
	"golang.org/x/sync/errgroup"

	"github.com/warmpath/warmpath/internal/base/keys"
	"github.com/warmpath/warmpath/internal/engine"
	"github.com/warmpath/warmpath/internal/exchange"
	"github.com/warmpath/warmpath/internal/observe/record"
)

const (
	abortTimeout     = 10 * time.Second
	maxAbortsAtATime = 64
)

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
		replyError(ctx, exchange.NewError(http.StatusBadRequest, record.FailureBadRequest, `The body must be {"rid": "ID"} or {"abort_all": true}.`))
		return
	}
	class := keys.Inference
	if asked.All {
		class = keys.Operator
	}
	if refusal := g.authorizeLocal(ctx, local.caller, class); refusal != nil {
		replyError(ctx, refusal)
		return
	}
	type worker struct {
		engine.Control
		engine.Endpoint
	}
	workers := map[string]worker{}
	if asked.All {
		for _, member := range g.options.Fleet.Members() {
			if member.Removed || member.Healthy() {
				workers[member.URL] = worker{member.Engine, member.Endpoint}
			}
		}
	}
	found, servers := g.options.Exchange.Abort(asked.ID, asked.All, local.caller.Tenant)
	for _, server := range servers {
		workers[server.URL] = worker{server.Engine, server.Endpoint()}
	}

	limited, cancel := context.WithTimeout(local.lifetime, abortTimeout)
	defer cancel()
	var telling errgroup.Group
	telling.SetLimit(maxAbortsAtATime)
	for _, w := range workers {
		w.Key = cmp.Or(w.Key, local.passedKey)
		telling.Go(func() error {
			err := w.Abort(limited, w.Endpoint, local.body)
			if err != nil {
				g.options.Logger.Warn("a worker did not take an abort", "worker", w.URL, "error", err)
			}
			return err
		})
	}
	if telling.Wait() != nil {
		replyError(ctx, exchange.NewError(http.StatusBadGateway, record.FailureWorkerError, "A worker did not take the abort; the router's log has the cause."))
		return
	}
	replyJSON(ctx, http.StatusOK, object{"found": found, "workers_told": len(workers)})
}
