package sglang

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"net/http"
)

// ErrNoTokenIDs says that a worker's /tokenize cannot serve a body: it has no
// such route before SGLang 0.5.4, and takes no chats on it before 0.5.12.
var ErrNoTokenIDs = errors.New("POST /tokenize gives no token ids")

// Traits is what decides which trial requests a worker can be sent.
type Traits struct {
	// Role is "prefill" or "decode" for a worker that serves only in a pair, else "".
	Role string
	// Embeds says that the model generates no text.
	Embeds bool
	// CacheDisabled says that it was started with --disable-radix-cache.
	CacheDisabled bool
	// PageTokens is the unit to which its cache rounds matches down.
	PageTokens int
}

// TraitsOf takes what a worker leaves unsaid for SGLang's default.
func TraitsOf(info *Info) Traits {
	server := fieldOf(info.ServerInfo)
	traits := Traits{
		Embeds:        server.get("is_embedding") == "true" || fieldOf(info.ModelInfo).get("is_generation") == "false",
		CacheDisabled: server.get("disable_radix_cache") == "true",
		PageTokens:    max(1, server.get("page_size").count()),
	}
	if mode := server.get("disaggregation_mode").text(); mode == "prefill" || mode == "decode" {
		traits.Role = mode
	}
	return traits
}

// TokenIDs returns the ids that the worker computes for a chat or a
// completion's body. It runs no inference.
func (c Client) TokenIDs(ctx context.Context, body []byte) ([]uint32, error) {
	reply, err := c.call(ctx, http.MethodPost, "/tokenize", body)
	if status, ok := errors.AsType[*StatusError](err); ok {
		switch status.Status {
		case http.StatusBadRequest, http.StatusForbidden, http.StatusNotFound, http.StatusMethodNotAllowed, http.StatusUnprocessableEntity:
			return nil, ErrNoTokenIDs
		}
	}
	if err != nil {
		return nil, err
	}
	var ids []uint32
	if json.Unmarshal([]byte(fieldOf(reply).get("tokens")), &ids) != nil || len(ids) == 0 {
		return nil, ErrNoTokenIDs
	}
	return ids, nil
}

// Try runs one request that does not stream, and returns its token counts.
func (c Client) Try(ctx context.Context, path string, dialect Dialect, body []byte) (Usage, error) {
	reply, err := c.call(ctx, http.MethodPost, path, body)
	if err != nil {
		return Usage{}, err
	}
	reader := ReplyReader{Dialect: dialect}
	if reader.Body(reply); reader.Usage.PromptTokens == 0 {
		return Usage{}, fmt.Errorf("POST %s: the reply holds no count of prompt tokens", path)
	}
	return reader.Usage, nil
}
