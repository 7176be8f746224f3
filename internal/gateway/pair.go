package gateway

import (
	"cmp"
	"context"
	"errors"
	"sync"
	"time"

	"github.com/warmpath/warmpath/internal/engine"
	"github.com/warmpath/warmpath/internal/relay"
)

// A prefill ends before its decoding does, so one that has not gets only this much longer.
const prefillPatience = time.Second

// Each leg would wait five minutes for the other.
var errPeerFailed = errors.New("the other worker of the pair has failed")

// runPair sends one request to a prefill and a decode worker at once. When both
// legs are over, it returns the one whose outcome is the attempt's.
func (c *call) runPair(ctx, lifetime context.Context, cancel context.CancelCauseFunc, prefill, decode *leg) *leg {
	source := prefill.lease.Worker
	bootstrap := source.Server.Engine.PairMembers(engine.Pair{
		Host: source.Server.Target.Hostname(), Port: cmp.Or(source.BootstrapPort, prefill.lease.BootstrapPort),
		Rank: source.Rank, Ranks: source.Ranks, Prompts: c.request.Directions.ListedPrompts,
	})
	c.address(prefill, bootstrap)
	c.address(decode, bootstrap)

	// Once decoding has begun, the prefill has done its part, however its reply ends.
	var decided sync.Once
	prefilled := make(chan struct{})
	onStart, onSent := decode.OnStart, decode.OnSent
	decode.OnStart = func() {
		decided.Do(prefill.lease.Shield)
		onStart()
	}
	decode.OnSent = func() {
		select {
		case <-prefilled:
			prefill.request = relay.Request{}
			onSent()
		default: // it may still be sending the body
		}
	}
	if c.request.Directions.InputLogprobs {
		decode.Rewrite = withInputLogprobs(prefill, prefilled)
	}

	prefillCtx, stopPrefill := context.WithCancelCause(ctx)
	awaitPrefill := func() {
		stopPrefill(errPeerFailed)
		<-prefilled
	}
	defer awaitPrefill()
	go func() {
		defer close(prefilled)
		c.runPrefill(prefillCtx, lifetime, prefill)
		if !prefill.served() {
			decided.Do(func() { cancel(errPeerFailed) })
		}
	}()
	c.run(ctx, lifetime, decode)
	decided.Do(func() {})
	if decode.served() {
		select {
		case <-prefilled:
		case <-time.After(prefillPatience):
		}
	}
	awaitPrefill()

	if decode.served() || decode.outcome.Started || prefill.served() || errors.Is(prefill.outcome.Err, errPeerFailed) {
		return decode
	}
	prefill.Client = c.client
	return prefill
}

func (c *call) runPrefill(ctx, lifetime context.Context, prefill *leg) {
	defer func() {
		if cause := recover(); cause != nil {
			c.gateway.logPanic(cause)
			prefill.outcome.Err = errInternal
		}
	}()
	if c.run(ctx, lifetime, prefill); prefill.served() {
		prefill.Discard()
	}
}

// withInputLogprobs gives the decode worker's reply the prompt's log
// probabilities, which only the prefill worker has computed.
func withInputLogprobs(prefill *leg, prefilled <-chan struct{}) func([]byte) []byte {
	lists := sync.OnceValue(func() func([]byte) []byte {
		<-prefilled
		return prefill.lease.Worker.Server.Engine.MergePrefill(prefill.Body())
	})
	return func(reply []byte) []byte { return lists()(reply) }
}
