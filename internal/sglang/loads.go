package sglang

import (
	"context"
	"errors"
)

const loadsPath = "/v1/loads?include=core"

// Loads returns the tokens that each rank of the worker is running or has
// queued, by its own account.
func (c Client) Loads(ctx context.Context) (map[int]int, error) {
	report, err := c.get(ctx, loadsPath)
	return c.loadsOrOlder(ctx, report, err)
}

func (c Client) loadsOrOlder(ctx context.Context, report []byte, err error) (map[int]int, error) {
	entries := fieldOf(report).get("loads")
	if isNotFound(err) {
		report, err = c.get(ctx, "/get_load")
		entries = fieldOf(report)
	}
	if err != nil {
		return nil, err
	}
	tokensByRank := map[int]int{}
	entries.elements(func(entry field) {
		for _, key := range []string{"num_total_tokens", "num_tokens", "num_used_tokens"} {
			if tokens := entry.get(key); tokens == "0" || tokens.count() > 0 {
				tokensByRank[entry.get("dp_rank").count()] = tokens.count()
				return
			}
		}
	})
	if len(tokensByRank) == 0 {
		return nil, errors.New("the load report holds no count of tokens")
	}
	return tokensByRank, nil
}
