package gateway

import (
	"crypto/sha256"
	"encoding/hex"
	"errors"
	"fmt"
	"net/http"
	"net/url"
	"strings"

	"github.com/valyala/fasthttp"

	"github.com/warmpath/warmpath/internal/engine"
	"github.com/warmpath/warmpath/internal/observe/record"
	"github.com/warmpath/warmpath/internal/pool"
	"github.com/warmpath/warmpath/internal/prompt"
)

// tagOf depends on the tenant's id alone, so it is the same on every replica,
// after a restart and under a new key. It is no secret: a tenant cannot keep its own off a name.
func tagOf(tenant string) prompt.Tag {
	if tenant == "" {
		return ""
	}
	digest := sha256.Sum256([]byte("warmpath tenant\x00" + tenant))
	return prompt.Tag("wp" + hex.EncodeToString(digest[:10]))
}

// salts reports whether the call's prompt goes to a cache of its tenant's own.
func (c *call) salts() bool { return c.tag != "" && c.route.takesSalt() && !c.settings.ShareCache }

// isolate puts the tenant's tag on every name that the request gives a worker.
// The relay takes it out of the reply.
func (c *call) isolate(ctx *fasthttp.RequestCtx) *apiError {
	if c.tag == "" || c.route.roles == pool.AnyOne {
		return nil
	}
	c.header.Del(c.gateway.options.Engine.Names().RequestIDHeader)
	if c.route.namesResponse {
		// SetPath unescapes, and would otherwise find another path inside the id.
		ctx.URI().SetPath(strings.Replace(c.route.path, "{id}", url.PathEscape(c.tag.Add(c.storedID)), 1))
		return nil
	}
	naming := prompt.Naming{Salt: c.salts(), Response: c.route.dialect == engine.Responses, Session: c.route == openSession}
	scratch := c.gateway.budget.Open(c.clientKey)
	defer scratch.Close()
	edits, err := c.tag.Edits(c.body.Bytes, naming, scratch.Take)
	if errors.Is(err, prompt.ErrNoRoom) {
		return errOverloaded
	}
	if err != nil {
		return &apiError{http.StatusBadRequest, record.FailureBadRequest,
			fmt.Sprintf("The router marks a tenant's ids and cache in the body, and cannot in this one (%v); send one strict JSON object, uncompressed.", err)}
	}
	return c.body.amend(edits...)
}

// ownName returns the key under which the router remembers one of the caller's names.
func (c *call) ownName(name string) string {
	if name == "" {
		return ""
	}
	return string(c.tag) + c.tag.Remove(name)
}
