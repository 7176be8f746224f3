// Package keys decides who a client is and which routes it may use. A Ring
// never changes, and holds only digests of the keys.
package keys

import (
	"bytes"
	"crypto/sha256"
	"crypto/subtle"
	"errors"
	"fmt"
	"strings"
)

// Class is a set of routes that the same keys open.
type Class uint8

// The classes.
const (
	Open Class = iota
	Inference
	Operator
	// Aborting is opened by either kind of key. What may be aborted then differs.
	Aborting
)

// A Ring is the keys in force. The zero Ring opens everything.
type Ring struct {
	holders   []holder
	anonymous Caller
}

type holder struct {
	digest [sha256.Size]byte
	caller Caller
}

// A Caller is what a request's key entitles it to.
type Caller struct {
	// Known says that the key is one of the router's, which must go no further.
	Known bool
	// Tenant is set for a tenant's key.
	Tenant string

	noInference, noOperating bool
}

// May reports whether the caller may use routes of this class.
func (c Caller) May(class Class) bool {
	if class == Aborting {
		return c.May(Inference) || c.May(Operator)
	}
	return class == Open || class == Inference && !c.noInference || class == Operator && !c.noOperating
}

// NewRing takes tenants' ids by key. Its errors never quote a key.
func NewRing(api string, admin []string, tenants map[string]string) (*Ring, error) {
	guardsInference := api != "" || len(tenants) > 0
	r := &Ring{anonymous: Caller{noInference: guardsInference, noOperating: guardsInference || len(admin) > 0}}
	callers := map[string]Caller{}
	for _, key := range admin {
		callers[key] = Caller{noInference: guardsInference}
	}
	if api != "" {
		_, isAdmin := callers[api]
		callers[api] = Caller{noOperating: len(admin) > 0 && !isAdmin}
	}
	for key, tenant := range tenants {
		if _, taken := callers[key]; taken || tenant == "" {
			return nil, fmt.Errorf("the tenant %q needs an id, and a key that is neither the API key nor an admin key", tenant)
		}
		callers[key] = Caller{Tenant: tenant, noOperating: true}
	}
	for key, caller := range callers {
		if err := Check(key); err != nil {
			return nil, err
		}
		caller.Known = true
		r.holders = append(r.holders, holder{sha256.Sum256([]byte(key)), caller})
	}
	return r, nil
}

// Check refuses a key that a header cannot carry.
func Check(key string) error {
	if key == "" || key != strings.TrimSpace(key) || strings.ContainsFunc(key, func(r rune) bool { return r < ' ' || r == 0x7f }) {
		return errors.New("a key is empty, has a control character, or starts or ends with a space; check for a stray line break")
	}
	return nil
}

// Identify takes the Authorization header, and the x-api-key that Anthropic's
// clients send instead. Its time does not depend on how near a wrong key is.
func (r *Ring) Identify(authorization, apiKey []byte) Caller {
	if len(r.holders) == 0 {
		return r.anonymous
	}
	if caller := r.find(BearerToken(authorization)); caller.Known {
		return caller
	}
	// Both headers pass to a worker if the caller is not known, so both must be looked at.
	return r.find(apiKey)
}

func (r *Ring) find(key []byte) Caller {
	digest, caller := sha256.Sum256(key), r.anonymous
	for i := range r.holders {
		if subtle.ConstantTimeCompare(digest[:], r.holders[i].digest[:]) == 1 {
			caller = r.holders[i].caller
		}
	}
	return caller
}

// BearerToken returns the token of an Authorization header, or nil.
func BearerToken(authorization []byte) []byte {
	scheme, token, _ := bytes.Cut(authorization, []byte(" "))
	if !bytes.EqualFold(scheme, []byte("Bearer")) {
		return nil
	}
	return bytes.TrimSpace(token)
}
