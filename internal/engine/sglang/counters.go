package sglang

import (
	"context"

	"github.com/warmpath/warmpath/internal/engine"
	"github.com/warmpath/warmpath/internal/engine/wire"
)

// TokenCounters implements engine.Control.
func (Engine) TokenCounters(ctx context.Context, worker engine.Endpoint) (engine.TokenCounters, error) {
	page, err := worker.Metrics(ctx)
	if err != nil {
		return engine.TokenCounters{}, err
	}
	return readTokenCounters(page)
}

func readTokenCounters(page wire.Metrics) (engine.TokenCounters, error) {
	return page.TokenCounters("sglang:prompt_tokens_total", "sglang:cached_tokens_total")
}
