package gateway

import (
	"context"
	"encoding/json"
	"net/http"
	"slices"
	"time"

	"github.com/valyala/fasthttp"

	"github.com/warmpath/warmpath/internal/engine"
	"github.com/warmpath/warmpath/internal/exchange"
	"github.com/warmpath/warmpath/internal/fleet"
	"github.com/warmpath/warmpath/internal/observe/record"
)

const infoTimeout = 10 * time.Second

type object = map[string]any

func replyJSON(ctx *fasthttp.RequestCtx, status int, value any) {
	ctx.Success("application/json", mustJSON(value))
	ctx.SetStatusCode(status)
}

func alive(ctx *fasthttp.RequestCtx, _ localCall) {
	ctx.Success("text/plain; charset=utf-8", []byte("OK"))
}

func (g *Gateway) countWorkers() (healthy, total int) {
	for _, worker := range g.options.Fleet.Workers() {
		if worker.Status == record.WorkerHealthy {
			healthy++
		}
		if worker.Status != record.WorkerDraining {
			total++
		}
	}
	return healthy, total
}

func (g *Gateway) readiness(ctx *fasthttp.RequestCtx, _ localCall) {
	switch {
	case g.draining.Load():
		replyJSON(ctx, http.StatusServiceUnavailable, object{"status": "not ready", "reason": "draining"})
	case !g.options.Fleet.Ready():
		replyJSON(ctx, http.StatusServiceUnavailable, object{"status": "not ready", "reason": "insufficient healthy workers"})
	case g.options.Fleet.Catalog().AwaitsTokenizer(time.Now()):
		replyJSON(ctx, http.StatusServiceUnavailable, object{"status": "not ready", "reason": "loading a tokenizer"})
	default:
		healthy, total := g.countWorkers()
		replyJSON(ctx, http.StatusOK, object{"status": "ready", "healthy_workers": healthy, "total_workers": total})
	}
}

func (g *Gateway) modelNames() []string {
	names := g.options.Fleet.Catalog().Names()
	if len(names) == 0 && g.options.Fleet.Ready() {
		return []string{fleet.UnknownModel}
	}
	return names
}

func (g *Gateway) describeModel(id string) object {
	return object{"id": id, "object": "model", "created": g.started.Unix(), "owned_by": "local"}
}

func (g *Gateway) listModels(ctx *fasthttp.RequestCtx, _ localCall) {
	var data []object
	for _, id := range g.modelNames() {
		data = append(data, g.describeModel(id))
	}
	if data == nil {
		replyError(ctx, exchange.ErrNoWorkers)
		return
	}
	replyJSON(ctx, http.StatusOK, object{"object": "list", "data": data})
}

func (g *Gateway) showModel(ctx *fasthttp.RequestCtx, call localCall) {
	names := g.modelNames()
	// A model named by its folder starts with a slash, which a client may drop.
	switch at := max(slices.Index(names, call.id), slices.Index(names, "/"+call.id)); {
	case len(names) == 0:
		replyError(ctx, exchange.ErrNoWorkers)
	case at < 0:
		replyError(ctx, exchange.NoSuchModel(call.id))
	default:
		replyJSON(ctx, http.StatusOK, g.describeModel(names[at]))
	}
}

// latestInfo returns what a healthy worker last said of itself, or nil. These
// routes need no key, so a worker is asked only if it wants one that the router lacks.
func (g *Gateway) latestInfo(ctx *fasthttp.RequestCtx) *engine.Info {
	models := g.options.Fleet.Catalog().Models
	if name := ctx.QueryArgs().Peek("model"); len(name) > 0 {
		models = g.options.Fleet.Catalog().Find(string(name), "")
	}
	members := g.options.Fleet.Members()
	for _, model := range models {
		for _, member := range members {
			if member.Serves == model.Name && member.Info != nil && member.Info.ModelInfo != "" && member.Healthy() {
				return member.Info
			}
		}
	}
	header := &ctx.Request.Header
	key := passedKey(header, g.settings.Load().identify(header))
	at := slices.IndexFunc(members, func(m fleet.Member) bool { return m.Serves == "" && m.Endpoint.Key == "" && m.Healthy() })
	if at < 0 || key == "" {
		return nil
	}
	limited, cancel := context.WithTimeout(g.operating, infoTimeout)
	defer cancel()
	members[at].Endpoint.Key = key
	if info, err := members[at].Engine.Describe(limited, members[at].Endpoint); err == nil && info.ModelInfo != "" {
		return info
	}
	return nil
}

// serverInfo adds the router's own fields to a worker's, since tools read one or the other.
func (g *Gateway) serverInfo(ctx *fasthttp.RequestCtx, _ localCall) {
	fields := map[string]json.RawMessage{}
	if info := g.latestInfo(ctx); info != nil {
		_ = json.Unmarshal([]byte(info.ServerInfo), &fields) // the router's own fields still stand
	}
	_, workers := g.countWorkers()
	fields["router_manager"], fields["routers_count"], fields["workers_count"] = mustJSON(true), mustJSON(1), mustJSON(workers)
	replyJSON(ctx, http.StatusOK, fields)
}

func (g *Gateway) modelInfo(ctx *fasthttp.RequestCtx, _ localCall) {
	if info := g.latestInfo(ctx); info != nil {
		ctx.Success("application/json", []byte(info.ModelInfo))
	} else {
		replyError(ctx, exchange.NewError(http.StatusServiceUnavailable, record.FailureNoWorkers, "No healthy worker has described itself; if the workers have a key, send it. GET /workers gives the reason for each."))
	}
}
