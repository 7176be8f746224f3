package gateway

import (
	"cmp"
	"fmt"
	"net/http"
	"slices"
	"strings"

	"github.com/valyala/fasthttp"

	"github.com/warmpath/warmpath/internal/record"
)

// unknownModel is sglang_router's name for the model of a worker that gave none.
const unknownModel = "unknown"

type object = map[string]any

// answerLocally serves the routes that need no worker.
func (g *Gateway) answerLocally(ctx *fasthttp.RequestCtx) {
	answer := g.localRoute(string(ctx.Path()))
	switch {
	case answer == nil:
		g.refuse(ctx, &apiError{http.StatusNotFound, "not_found", "The router has no such route; its OpenAI routes start with /v1, as in /v1/chat/completions."})
	case !ctx.IsGet() && !ctx.IsHead():
		g.refuseMethod(ctx, http.MethodGet, http.MethodHead)
	default:
		ctx.Response.Header.Set("X-Request-Id", g.requestID(ctx, "req-"))
		answer(ctx)
	}
}

func (g *Gateway) localRoute(path string) fasthttp.RequestHandler {
	switch path {
	case "/health", "/liveness":
		return func(ctx *fasthttp.RequestCtx) { ctx.Success("text/plain; charset=utf-8", []byte("OK")) }
	case "/readiness", "/health_generate":
		return g.readiness
	case "/v1/models":
		return g.listModels
	case "/workers":
		return g.listWorkers
	}
	if id, ok := strings.CutPrefix(path, "/v1/models/"); ok {
		return func(ctx *fasthttp.RequestCtx) { g.showModel(ctx, id) }
	}
	return nil
}

func (g *Gateway) refuse(ctx *fasthttp.RequestCtx, refusal *apiError) {
	ctx.Response.Header.Set("X-Request-Id", g.requestID(ctx, "req-"))
	refusal.reply(ctx)
}

func (g *Gateway) refuseMethod(ctx *fasthttp.RequestCtx, allowed ...string) {
	ctx.Response.Header.Set("Allow", strings.Join(allowed, ", "))
	g.refuse(ctx, &apiError{http.StatusMethodNotAllowed, "method_not_allowed", "This route takes " + strings.Join(allowed, " or ") + "."})
}

func replyJSON(ctx *fasthttp.RequestCtx, status int, value any) {
	ctx.Success("application/json", mustJSON(value))
	ctx.SetStatusCode(status)
}

func (g *Gateway) readiness(ctx *fasthttp.RequestCtx) {
	switch healthy, total := g.options.Pool.Healthy(); {
	case g.draining.Load():
		replyJSON(ctx, http.StatusServiceUnavailable, object{"status": "not ready", "reason": "draining"})
	case healthy == 0:
		replyJSON(ctx, http.StatusServiceUnavailable, object{"status": "not ready", "reason": "insufficient healthy workers"})
	default:
		replyJSON(ctx, http.StatusOK, object{"status": "ready", "healthy_workers": healthy, "total_workers": total})
	}
}

func (g *Gateway) models() []string {
	models := g.options.Pool.Models()
	if healthy, _ := g.options.Pool.Healthy(); len(models) == 0 && healthy > 0 {
		return []string{unknownModel}
	}
	return models
}

func (g *Gateway) describeModel(id string) object {
	return object{"id": id, "object": "model", "created": g.started.Unix(), "owned_by": "local"}
}

func (g *Gateway) listModels(ctx *fasthttp.RequestCtx) {
	var data []object
	for _, id := range g.models() {
		data = append(data, g.describeModel(id))
	}
	if data == nil {
		errNoWorkers.reply(ctx)
		return
	}
	replyJSON(ctx, http.StatusOK, object{"object": "list", "data": data})
}

func (g *Gateway) showModel(ctx *fasthttp.RequestCtx, id string) {
	models := g.models()
	// A model named by its folder starts with a slash, which the path's cleaning drops.
	switch at := max(slices.Index(models, id), slices.Index(models, "/"+id)); {
	case len(models) == 0:
		errNoWorkers.reply(ctx)
	case at < 0:
		(&apiError{http.StatusNotFound, "model_not_found", fmt.Sprintf("No worker serves %q; GET /v1/models lists the models.", id)}).reply(ctx)
	default:
		replyJSON(ctx, http.StatusOK, g.describeModel(models[at]))
	}
}

// workerView is sglang_router's entry, then our own fields.
type workerView struct {
	ID                 string  `json:"id"`
	URL                string  `json:"url"`
	ModelID            string  `json:"model_id"`
	Priority           int     `json:"priority"`
	Cost               float64 `json:"cost"`
	WorkerType         string  `json:"worker_type"`
	IsHealthy          bool    `json:"is_healthy"`
	Load               int     `json:"load"`
	ConnectionMode     string  `json:"connection_mode"`
	DisableHealthCheck bool    `json:"disable_health_check"`

	Status         record.WorkerStatus `json:"status"`
	Reason         string              `json:"reason,omitempty"`
	CircuitBreaker string              `json:"circuit_breaker"`
	Version        string              `json:"version,omitempty"`
	CachedTokens   int                 `json:"cached_tokens"`
	CapacityTokens int                 `json:"capacity_tokens"`
}

func (g *Gateway) listWorkers(ctx *fasthttp.RequestCtx) {
	workers := g.options.Pool.Workers()
	views := make([]workerView, len(workers))
	for i, worker := range workers {
		views[i] = workerView{
			ID: worker.ID, URL: worker.URL, ModelID: cmp.Or(worker.Model, unknownModel),
			Priority: 50, Cost: 1, WorkerType: "regular", ConnectionMode: "HTTP",
			IsHealthy: worker.Status == record.WorkerHealthy, Load: worker.Open, DisableHealthCheck: g.options.ProbesDisabled,
			Status: worker.Status, Reason: worker.Reason, CircuitBreaker: worker.Breaker.String(), Version: worker.Version,
			CachedTokens: worker.CachedTokens, CapacityTokens: worker.CapacityTokens,
		}
	}
	replyJSON(ctx, http.StatusOK, object{
		"workers":   views,
		"total":     len(views),
		"stats":     object{"prefill_count": 0, "decode_count": 0, "regular_count": len(views)},
		"tokenizer": g.options.Tokenizer(),
	})
}
