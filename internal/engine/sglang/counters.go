package sglang

import (
	"bytes"
	"context"
	"errors"
	"math"
	"strconv"
)

// TokenCounters is a worker's own count since it started, over all ranks and clients.
type TokenCounters struct{ Prompt, Cached uint64 }

// TokenCounters reads the worker's /metrics, which needs --enable-metrics.
func (c Client) TokenCounters(ctx context.Context) (TokenCounters, error) {
	page, err := c.Metrics(ctx)
	if err != nil {
		return TokenCounters{}, err
	}
	return readTokenCounters(page)
}

func readTokenCounters(page []byte) (TokenCounters, error) {
	// A counter appears on first use, so a worker that has had no hit has no count of hits.
	counters := TokenCounters{Prompt: sumOf(page, "sglang:prompt_tokens_total"), Cached: sumOf(page, "sglang:cached_tokens_total")}
	if counters.Prompt == 0 {
		return TokenCounters{}, errors.New("GET /metrics: the page holds no count of prompt tokens")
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
