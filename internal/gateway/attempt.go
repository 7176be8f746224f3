package gateway

import (
	"context"
	"errors"
	"net/http"
	"time"

	"github.com/warmpath/warmpath/internal/pool"
	"github.com/warmpath/warmpath/internal/record"
	"github.com/warmpath/warmpath/internal/relay"
	"github.com/warmpath/warmpath/internal/scheduler"
	"github.com/warmpath/warmpath/internal/sglang"
)

var errRecalled = errors.New("the worker has stopped answering")

// try makes one attempt, if this round has a worker left. The attempt owns
// its lease, and releases it on every way out.
func (c *call) try(ctx context.Context, state *retries) (placed, ended bool) {
	attemptCtx, cancel := context.WithCancelCause(ctx)
	defer cancel(nil)
	lease := c.place(state, func() { cancel(errRecalled) })
	if lease == nil {
		return false, false
	}
	attempt := c.prepare(lease)
	defer attempt.Close()
	// Only a panic leaves this one anything to do.
	defer lease.Finish(pool.Outcome{Result: scheduler.Abandoned, Reply: attempt.Reader})

	activity := lease.Worker.Target.Activity()
	outcome := attempt.Run(attemptCtx)
	if outcome.Err != nil {
		attempt.Close()
	}
	c.finish(lease, attempt.Reader, outcome, verdictOf(outcome, lease.Worker.Target.Activity() == activity), ctx.Err() == nil)
	return true, c.conclude(ctx, state, attempt, outcome)
}

func (c *call) place(state *retries, recall func()) *pool.Lease {
	options := &c.gateway.options
	request := pool.Request{Stream: c.request.Stream, QuotesAnswer: c.request.QuotesAnswer, Only: state.only, Tried: state.tried}
	if c.route.runsModel {
		request.Prompt = c.request.Prompt
	}
	if state.only == nil && state.failures+1 < options.Retry.MaxAttempts {
		request.Recall = recall
	}
	lease := options.Pool.Place(request)
	if lease == nil {
		return nil
	}
	if len(c.record.Attempts) == 0 {
		c.record.RouterDelay = time.Since(c.received)
	}
	c.record.Attempts = append(c.record.Attempts, record.Attempt{Worker: lease.Worker.URL, Decision: lease.Decision, Backoff: state.backoff})
	c.record.MatchedTokens, c.record.TimeToFirstToken = lease.MatchedTokens, 0
	state.tried, state.backoff = append(state.tried, lease.Worker), 0
	state.hadWorkers, state.lastResort = state.hadWorkers || !lease.LastResort, lease.LastResort
	if options.DebugHeaders {
		c.client.SetHeaders(c.ownHeaders(lease))
	}
	return lease
}

func (c *call) prepare(lease *pool.Lease) *relay.Attempt {
	reader := &sglang.ReplyReader{Dialect: c.route.dialect}
	attempt := &relay.Attempt{
		Target: lease.Worker.Target, Request: &c.forward, Client: c.client, Reader: reader,
		OnStart: func() {
			lease.Start()
			c.suspects.judge(c.record.Attempts, true)
			lease.Pin(reader.ResponseID)
			c.client.KeepAlive(c.gateway.options.KeepAlive)
		},
		OnSent: func() {
			c.forward = relay.Request{}
			c.body.release()
		},
		OnFirstToken: func() {
			lease.FirstToken()
			c.record.TimeToFirstToken = time.Since(c.arrived)
		},
	}
	body := c.body.bytes
	c.forward.Body = [][]byte{body}
	if edit := c.request.UsageEdit; edit != nil && !lease.StreamsUsage {
		c.forward.Body = [][]byte{body[:edit.Start], []byte(edit.Text), body[edit.End:]}
		attempt.HideUsage = true
	}
	return attempt
}

// finish releases the lease. The call was live if nothing on our side ended the attempt.
func (c *call) finish(lease *pool.Lease, reader *sglang.ReplyReader, outcome relay.Outcome, verdict record.Verdict, live bool) {
	settled := pool.Outcome{Result: scheduler.Refused, Verdict: verdict, Reply: reader, Batch: c.request.Batch > 1 || reader.Results > 1}
	served := outcome.Err == nil && outcome.Status == http.StatusOK
	brokeOff := outcome.Err != nil && verdict == record.VerdictFault && live
	switch {
	case !c.route.runsModel:
	case served:
		settled.Result = scheduler.Served
	case reader.Outputs > 0 || (outcome.Err != nil && !brokeOff):
		settled.Result = scheduler.Abandoned
	}
	if brokeOff {
		settled.ConnectionErr = outcome.Err
	}
	if verdict == record.VerdictFault && outcome.Err == nil && reader.Outputs == 0 {
		settled.Verdict = record.VerdictNeutral
		c.suspects.add(lease, len(c.record.Attempts)-1)
	}
	if served {
		lease.Pin(reader.ResponseID)
		lease.Pin(c.storedID)
	}
	c.record.Usage, c.record.Batch = lease.Finish(settled), settled.Batch
	c.record.Attempts[len(c.record.Attempts)-1].Verdict = settled.Verdict

	options := &c.gateway.options
	if served && !settled.Batch && c.record.Usage.PromptTokens > 0 {
		options.Reader.Learn(c.request, c.record.Usage.PromptTokens)
	}
	if verdict == record.VerdictFault || relay.IsShortage(outcome.Err) {
		options.Logger.Warn("attempt failed", "id", c.record.ID, "worker", lease.Worker.URL, "status", outcome.Status, "error", outcome.Err)
	}
}
