package exchange

import (
	"cmp"
	"net/http"
	"slices"
	"sync"

	"github.com/warmpath/warmpath/internal/dispatch"
	"github.com/warmpath/warmpath/internal/engine"
	"github.com/warmpath/warmpath/internal/fleet"
	"github.com/warmpath/warmpath/internal/observe/record"
)

var (
	errRouteNotForPairs = NewError(http.StatusNotImplemented, record.FailureUnsupported, "Prefill and decode workers serve only /generate, chat, completions, responses and messages; add a regular worker for this route.")
	errPairsTooOld      = NewError(http.StatusNotImplemented, record.FailureUnsupported, "The prefill and decode workers' release cannot serve this route, or return routed experts, as a pair; upgrade them, or add a regular worker.")
	errPairsUnjoined    = NewError(http.StatusNotImplemented, record.FailureUnsupported, "Prefill and decode workers serve /v1/messages only if they read its headers; start them with SGLANG_ENABLE_REQUEST_HEADER_OVERRIDES=1.")
	errSamplesForPairs  = NewError(http.StatusBadRequest, record.FailureUnsupported, "Prefill and decode workers cannot serve n above 1; send one request for each sample.")
	errStoreForPairs    = NewError(http.StatusBadRequest, record.FailureUnsupported, "Prefill and decode workers store no responses; send the whole conversation, without previous_response_id or background.")
	errBodyForPairs     = NewError(http.StatusBadRequest, record.FailureBadRequest, "The body is empty or not strict JSON, so the fields that prefill and decode workers need cannot be added.")
)

// whyNotForPairs returns nil if these models' pairs can serve the call.
func (c *Call) whyNotForPairs(models []fleet.Model) *Error {
	d := &c.request.Directions
	var needs engine.Abilities
	switch {
	case c.route.Roles == dispatch.RegularOnly:
		return errRouteNotForPairs
	case c.route.Roles == dispatch.AnyOne:
		return nil
	case d.ManySamples:
		return errSamplesForPairs // they would share one room, and hang
	case d.End == 0:
		return errBodyForPairs
	case d.Background || c.storedID != "":
		return errStoreForPairs
	case d.Unmergeable != "":
		return NewError(http.StatusBadRequest, record.FailureUnsupported, "Prefill and decode workers would leave the prompt's tokens out of "+d.Unmergeable+"; do without it, or add a regular worker.")
	case c.route.Dialect == engine.Responses:
		needs = engine.PairingResponses
	case c.route.Dialect == engine.Anthropic:
		needs = engine.PairingMessages
	case d.RoutedExperts:
		needs = engine.PairingExperts
	}
	if needs != 0 && slices.ContainsFunc(models, func(model fleet.Model) bool { return model.PairsUnable&needs != 0 }) {
		return errPairsTooOld
	}
	return nil
}

// roles says which of these models' workers are to serve the call.
func (c *Call) roles(models []fleet.Model) dispatch.Roles {
	// A pair would not store the response, and nothing shows whether it reads the headers that messages need.
	prefersRegular := c.route.Dialect == engine.Anthropic || c.route.Dialect == engine.Responses && !c.request.Directions.Unstored
	if c.whyNotForPairs(models) != nil || prefersRegular && slices.ContainsFunc(models, func(model fleet.Model) bool { return len(model.Regular) > 0 }) {
		return dispatch.RegularOnly
	}
	return c.route.Roles
}

// preparePair joins the two legs.
func (a *Attempt) preparePair() {
	c, source, protocol := a.call, a.Prefill.Lease.Worker, a.Prefill.Server.Engine
	d := &c.request.Directions
	pair := engine.Pair{
		Host: a.Prefill.Target.Hostname(), Port: cmp.Or(source.BootstrapPort, a.Prefill.Lease.Info.BootstrapPort),
		Rank: source.Rank, Ranks: source.Ranks, Prompts: d.ListedPrompts,
	}
	var members []byte
	if c.route.Dialect != engine.Anthropic {
		members = protocol.PairMembers(pair)
	}
	a.Main.PairHeaders = protocol.PairHeaders(pair)
	if members != nil {
		// The client's own would override the members.
		for i := range a.Main.PairHeaders {
			a.Main.PairHeaders[i].Value = ""
		}
	}
	a.Prefill.PairHeaders = a.Main.PairHeaders
	a.Prefill.prepare(members)
	a.Main.prepare(members)
	if !d.InputLogprobs && !d.RoutedExperts {
		return
	}
	merge := sync.OnceValue(func() func([]byte) []byte {
		<-a.prefilled
		return protocol.MergePrefill(a.Prefill.Outcome.Body)
	})
	a.Prefill.HoldsAll, a.Main.HoldsAll = true, true
	counted := 0
	a.Main.Rewrite = func(reply []byte) []byte {
		merged := merge()(reply)
		if cap(merged) > counted {
			c.Account.Force(int64(cap(merged) - counted))
			counted = cap(merged)
		}
		return merged
	}
}
