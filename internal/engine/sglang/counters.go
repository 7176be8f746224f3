package sglang

import (
	"bytes"
	"context"
	"errors"
	"math"
	"strconv"

	"github.com/warmpath/warmpath/internal/engine"
)

// TokenCounters implements engine.Control.
func (Engine) TokenCounters(ctx context.Context, worker engine.Endpoint) (engine.TokenCounters, error) {
	page, err := worker.Metrics(ctx)
	if err != nil {
		return engine.TokenCounters{}, err
	}
	return readTokenCounters(page)
}

func readTokenCounters(page []byte) (engine.TokenCounters, error) {
	// A counter appears on first use, so a worker that has had no hit has no count of hits.
	counters := engine.TokenCounters{Prompt: sumOf(page, "sglang:prompt_tokens_total"), Cached: sumOf(page, "sglang:cached_tokens_total")}
	if counters.Prompt == 0 {
		return engine.TokenCounters{}, errors.New("GET /metrics: the page holds no count of prompt tokens")
	}
	return counters, nil
}

func sumOf(page []byte, name string) uint64 {
	const largest = 1 << 53
	var sum float64
	for line := range bytes.Lines(page) {
		rest, named := bytes.CutPrefix(line, []byte(name))
		if !named || len(rest) == 0 || rest[0] != '{' && rest[0] != ' ' {
			continue
		}
		// A timestamp may follow the value.
		if words := bytes.Fields(rest[bytes.LastIndexByte(rest, '}')+1:]); len(words) > 0 {
			if value, err := strconv.ParseFloat(string(words[0]), 64); err == nil && value > 0 && value < largest {
				sum += value
			}
		}
	}
	return uint64(math.Min(sum, largest))
}
