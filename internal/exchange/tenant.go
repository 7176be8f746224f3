package exchange

import (
	"crypto/sha256"
	"encoding/hex"
	"errors"
	"fmt"
	"net/http"

	"github.com/warmpath/warmpath/internal/dispatch"
	"github.com/warmpath/warmpath/internal/engine"
	"github.com/warmpath/warmpath/internal/observe/record"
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
func (c *Call) salts() bool {
	return c.tag != "" && c.route.takesSalt() && !c.arrival.Settings.ShareCache
}

// TaggedStoredID returns the id in a StoredResponse's path as the worker knows it. It is empty if the path needs no change.
func (c *Call) TaggedStoredID() string {
	if c.tag == "" || c.route.Kind != StoredResponse {
		return ""
	}
	return c.tag.Add(c.storedID)
}

// isolateTenant puts the tenant's tag on every name that the body gives a worker. The relay takes it out of the reply.
func (c *Call) isolateTenant() *Error {
	if c.tag == "" || c.route.Roles == dispatch.AnyOne || c.route.Kind == StoredResponse {
		return nil
	}
	naming := prompt.Naming{Salt: c.salts(), Response: c.route.Dialect == engine.Responses, Session: c.route.Kind == OpenSession}
	scratch := c.exchange.options.Budget.Open(c.arrival.FairnessKey)
	defer scratch.Close()
	edits, err := c.tag.Edits(c.Body.Bytes, naming, scratch.Take)
	if errors.Is(err, prompt.ErrNoRoom) {
		return ErrOverloaded
	}
	if err != nil {
		return NewError(http.StatusBadRequest, record.FailureBadRequest,
			fmt.Sprintf("The router marks a tenant's ids and cache in the body, and cannot in this one (%v); send one strict JSON object, uncompressed.", err))
	}
	return c.amend(edits...)
}
