package sglang

import (
	"context"
	"net/http"
)

// DetailsMember is the member of a body that asks for cached tokens from a worker without --enable-cache-report.
const DetailsMember = `"return_cached_tokens_details":true`

// TryDetailed runs an OpenAI request that has DetailsMember, and takes the cached tokens from the details.
func (c Client) TryDetailed(ctx context.Context, path string, body []byte) (Usage, error) {
	reply, err := c.call(ctx, http.MethodPost, path, body)
	if err != nil {
		return Usage{}, err
	}
	reader := ReplyReader{Dialect: OpenAI}
	reader.Body(reply)
	reader.Usage.CachedTokens = reader.DetailedTokens
	return reader.Usage, nil
}
