package gateway

import (
	"cmp"
	"context"
	"maps"
	"net/http"
	"sync"
	"sync/atomic"
	"time"

	"github.com/valyala/fasthttp"

	"github.com/warmpath/warmpath/internal/base/keys"
	"github.com/warmpath/warmpath/internal/engine"
	"github.com/warmpath/warmpath/internal/exchange"
	"github.com/warmpath/warmpath/internal/prompt"
)

const (
	// maxNewRoutes bounds the paths that workers add over a router's life, each of which is a label in metrics.
	maxNewRoutes     = 128
	maxWorkersToAsk  = 8
	askingTimeout    = 10 * time.Second
	askAgainAfter    = time.Minute
	retryAskingAfter = 5 * time.Second
)

// newRoutes are the relayed routes that are not in the table: the operator's, and those that the workers describe as inference.
type newRoutes struct {
	byPath atomic.Pointer[map[string]*route]

	// mu is held while the workers are asked, so that callers share one round.
	mu       sync.Mutex
	askAgain time.Time
}

// unknown is for a route of whose body the router knows only the model.
func unknown(path string, form bool) *route {
	body := prompt.Other
	if form {
		body = prompt.Form
	}
	return inference(path, "req-", body, engine.Other).forTenants(exchange.Closed)
}

func (n *newRoutes) init(paths []string) {
	byPath := make(map[string]*route)
	for _, path := range paths {
		byPath[path] = unknown(path, false)
	}
	n.byPath.Store(&byPath)
}

// isOpenToOthers takes what findRoute has found. What reads as a stored response's id may be a route, as in /v1/responses/compact.
func isOpenToOthers(known *route) bool { return known == nil || known == storedResponseRoutes[""] }

// findNewRoute takes a request for a path that isOpenToOthers. Only a caller who may infer has the workers asked.
func (g *Gateway) findNewRoute(ctx *fasthttp.RequestCtx) *route {
	if local, _ := g.findLocal(ctx); local != nil {
		return nil
	}
	n, header := &g.newRoutes, &ctx.Request.Header
	if found := (*n.byPath.Load())[string(ctx.Path())]; found != nil || !ctx.IsPost() && !isPreflight(ctx) {
		return found
	}
	caller := g.settings.Load().identify(header)
	if g.authorize(header, caller, keys.Inference) != nil {
		return nil
	}
	n.mu.Lock()
	defer n.mu.Unlock()
	if !time.Now().Before(n.askAgain) {
		wait := g.askForRoutes(passedKey(header, caller))
		n.askAgain = time.Now().Add(wait)
	}
	return (*n.byPath.Load())[string(ctx.Path())]
}

// askForRoutes asks one worker of each model and release, and returns how long their answers stand.
func (g *Gateway) askForRoutes(passedKey string) time.Duration {
	limited, cancel := context.WithTimeout(g.operating, askingTimeout)
	defer cancel()
	byPath, asked, failed := maps.Clone(*g.newRoutes.byPath.Load()), make(map[[2]string]bool), false
	for _, member := range g.options.Fleet.Members() {
		if member.Info == nil || len(asked) == maxWorkersToAsk {
			continue
		}
		kind := [2]string{member.Serves, member.Info.Version}
		if asked[kind] || !member.Healthy() {
			continue
		}
		asked[kind], member.Endpoint.Key = true, cmp.Or(member.Endpoint.Key, passedKey)
		described, err := member.Endpoint.InferenceRoutes(limited)
		if err != nil && engine.StatusOf(err) != http.StatusNotFound {
			failed = true
			g.options.Logger.Warn("a worker did not describe its routes", "worker", member.URL, "error", err)
		}
		for _, r := range described {
			if known, _ := findRoute([]byte(r.Path)); isOpenToOthers(known) && byPath[r.Path] == nil && len(byPath) < maxNewRoutes {
				byPath[r.Path] = unknown(r.Path, r.Form)
			}
		}
	}
	g.newRoutes.byPath.Store(&byPath)
	if failed || len(asked) == 0 {
		return retryAskingAfter
	}
	return askAgainAfter
}
