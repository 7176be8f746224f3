package exchange

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"net/http"
	"slices"
	"strings"
	"time"

	"github.com/warmpath/warmpath/internal/dispatch"
	"github.com/warmpath/warmpath/internal/dispatch/scheduler"
	"github.com/warmpath/warmpath/internal/engine"
	"github.com/warmpath/warmpath/internal/observe/record"
	"github.com/warmpath/warmpath/internal/pool"
	"github.com/warmpath/warmpath/internal/prompt"
	"github.com/warmpath/warmpath/internal/relay"
)

// A Leg is one lease, and the request to its worker. It is its own relay.Hooks.
type Leg struct {
	// The caller sets the Attempt's Client, and its Request's method, URI and headers.
	relay.Attempt
	Lease  *dispatch.Lease
	Server *pool.Server
	// PairHeaders are for the caller to send.
	PairHeaders []engine.Header
	// Outcome is set when the leg has run.
	Outcome relay.Outcome

	attempt *Attempt
	reply   *engine.Reply
	// deadBefore says that the worker had died before it was sent a request that has seen a crash.
	deadBefore bool
	// chosen says that the request could have gone to any worker.
	chosen bool
	// onAnyRank says that the route ignores the lease's rank, so no one cache can be credited.
	onAnyRank bool
	// refusal is set by PassOn.
	refusal engine.Refusal
	// started says that the client has had some of the stream, and tokenDue that the observers have yet to hear of its first token.
	started, tokenDue bool

	// The rest is set when the lease is finished.
	finished bool
	verdict  record.Verdict
	// refused says that the worker answered with an error, for which a peer's answer may put the blame on it.
	refused bool
	// mayHaveDied says that the worker had the request, and failed in a way that its death would explain.
	mayHaveDied bool
	usage       record.Usage
	ended       time.Duration
	// errorText is as a record.Attempt's Error.
	errorText string
}

func (a *Attempt) newLeg(lease *dispatch.Lease) *Leg {
	c, server := a.call, pool.ServerOf(lease.Worker)
	l := &Leg{Lease: lease, Server: server, attempt: a, chosen: c.route.runsModel() && c.affinity == affinity{}}
	l.onAnyRank = lease.Worker.Ranks > 1 && !c.route.Dialect.IsKnown()
	l.Attempt = relay.Attempt{
		Target: server.Target, Hooks: l, Reader: server.Engine.NewReplyReader(c.route.Dialect), Account: &c.Account,
		Omit: string(c.tag), Generates: c.route.runsModel() && !c.request.Directions.Background,
	}
	l.reply = l.Reader.Reply()
	return l
}

// prepare makes the body for the leg's worker, with these members added.
func (l *Leg) prepare(members []byte) {
	c, worker, info := l.attempt.call, l.Lease.Worker, l.Lease.Info
	l.deadBefore = l.Lease.AfterCrash && l.hasDied()
	if c.request.IDs != nil && c.request.Visibility != record.Hidden && c.route.runsModel() && !l.onAnyRank {
		l.Server.AnnouncePrompt(worker, c.request.Salt, c.request.IDs)
	}
	if worker.Ranks > 1 && c.route.takesRank() {
		members = append(l.Server.Engine.RankMembers(worker.Rank), members...)
	}
	if d := &c.request.Directions; d.AdapterIsModel && c.route.takesAdapter() {
		members = append(l.Server.Engine.AdapterMembers(d.Adapter), members...)
	}
	edits := make([]prompt.Edit, 0, 4)
	if name := c.catalog().NameOn(worker, info, c.request.Model); name != "" && c.request.Directions.ModelAt.End > 0 {
		edits = append(edits, c.renaming(name))
	}
	if edit := c.request.UsageEdit; edit != nil && !info.StreamsUsage {
		edits, l.HideUsage = append(edits, *edit), true
	}
	if edit := c.request.Directions.DetailsEdit; edit.Text != "" && info.OmitsHits() && info.GivesCacheDetails {
		edits, l.HideCacheDetails = append(edits, edit), true
	}
	if end := c.request.Directions.End; end > 0 && members != nil {
		edits = append(edits, prompt.Edit{Start: end, End: end, Text: string(members)})
	}
	slices.SortStableFunc(edits, func(a, b prompt.Edit) int { return a.Start - b.Start })

	body, copied := c.Body.Bytes, 0
	pieces := make([][]byte, 0, 2*len(edits)+1)
	for _, edit := range edits {
		pieces, copied = append(pieces, body[copied:edit.Start], []byte(edit.Text)), edit.End
	}
	pieces = append(pieces, body[copied:])
	l.Request.Body = pieces
}

// renaming returns the edit that gives the body's model this name.
func (c *Call) renaming(name string) prompt.Edit {
	if c.route.Body != prompt.Form {
		quoted, _ := json.Marshal(name) // every string can be encoded
		name = string(quoted)
	}
	at := c.request.Directions.ModelAt
	return prompt.Edit{Start: at.Start, End: at.End, Text: name}
}

// Starting implements relay.Hooks.
func (l *Leg) Starting() {
	a, c := l.attempt, l.attempt.call
	if a.Prefill != nil {
		// Once decoding has begun, the prefill has done its part, however its reply ends.
		a.decided.Do(func() { c.do(func(d *dispatch.Dispatcher, _ time.Time) { d.Detach(a.Prefill.Lease) }) })
	}
	if l.reply.Error == nil {
		c.blame(l.Lease, "")
	}
	c.exchange.responses.add(c.pinKey(l.reply.ResponseID), l.Lease.Worker)
	c.exchange.running.name(&c.running, l.reply.RequestID)
}

// Started implements relay.Hooks. There can be no retry from here on, so the body is let go.
func (l *Leg) Started() {
	a, c := l.attempt, l.attempt.call
	l.started = true
	l.reportFirstToken()
	if a.Prefill != nil {
		select {
		case <-a.prefilled:
			a.Prefill.Request = relay.Request{}
		default:
			return // it may still be sending the body
		}
	}
	l.Request = relay.Request{}
	c.releasePrompt()
}

// FirstToken implements relay.Hooks.
func (l *Leg) FirstToken() {
	c := l.attempt.call
	if !l.onAnyRank {
		c.do(func(d *dispatch.Dispatcher, now time.Time) { d.FirstToken(now, l.Lease) })
	}
	c.Record.TimeToFirstToken = time.Since(c.Record.Arrived)
	c.running.firstToken.Store(int64(c.Record.TimeToFirstToken))
	l.tokenDue = true
	if l.started {
		l.reportFirstToken()
	}
}

// reportFirstToken is for when no retry can follow. Until then the token may be dropped, and another worker's be the client's first.
func (l *Leg) reportFirstToken() {
	if c := l.attempt.call; l.tokenDue {
		l.tokenDue = false
		c.exchange.options.ObserveFirstToken(&c.Record)
	}
}

// run sends the leg and releases its lease. A prefill leg changes nothing of the call's, so it can run aside.
func (l *Leg) run(ctx context.Context, send Sender) {
	c, activity := l.attempt.call, l.Target.Activity()
	l.Outcome = send(ctx, l)
	if cause, ok := errors.AsType[dispatch.Interruption](l.Outcome.Err); ok && cause.Role != l.Lease.Worker.Role {
		l.Outcome.Err = errPeerFailed
	}
	if l.Outcome.Err == nil {
		l.reportFirstToken() // the whole stream came in one piece
	}
	l.ended = time.Since(c.Record.Arrived)
	l.verdict = verdictOf(l.Outcome, l.Target.Activity() == activity)
	faulted := l.verdict == record.VerdictFault && l.attempt.callCtx.Err() == nil
	brokeOff := faulted && l.Outcome.Err != nil
	l.mayHaveDied = faulted && !l.undelivered()
	l.refused = l.Outcome.Err == nil && l.reply.Outputs == 0 && (l.verdict == record.VerdictFault || l.chosen && l.wasRefused())
	if l.verdict == record.VerdictFault || l.Outcome.Err == nil && l.wasRefused() {
		l.errorText = l.describeError()
	}
	if l.refused {
		l.verdict = record.VerdictNeutral // until another worker has had its turn
	}

	directions := &c.request.Directions
	outcome := dispatch.Outcome{
		Result: scheduler.Refused, Verdict: l.verdict, Chosen: l.chosen, OnAnyRank: l.onAnyRank, MayHaveDied: l.mayHaveDied, Error: l.errorText,
		Reply: l.reply, Batch: l.isBatch(), CacheBypassed: directions.BypassesCache,
		Form: dispatch.ReplyForm{Route: c.route.Path, Stream: c.request.Stream, Detailed: l.HideCacheDetails || directions.WantsCacheDetails},
	}
	switch {
	case !c.route.runsModel():
	case l.served():
		outcome.Result = scheduler.Served
	case l.reply.Outputs > 0 || l.Outcome.Err != nil && !brokeOff:
		outcome.Result = scheduler.Abandoned
	}
	if brokeOff {
		outcome.ConnectionErr, outcome.Undelivered = l.Outcome.Err, l.undelivered()
	}
	if c.request.Exact {
		outcome.ExactTokens = c.request.Prompt.Tokens()
	}
	l.finish(outcome)
}

func (l *Leg) finish(outcome dispatch.Outcome) {
	l.finished = true
	l.attempt.call.do(func(d *dispatch.Dispatcher, now time.Time) { l.usage = d.Finish(now, l.Lease, outcome) })
}

// release finds the lease unfinished only after a panic. The leg may be nil.
func (l *Leg) release() {
	if l == nil {
		return
	}
	if !l.finished {
		l.finish(dispatch.Outcome{Result: scheduler.Abandoned})
	}
	l.Release()
}

// isBatch includes n above 1: the engine prefills first, and its samples then report that as a hit.
func (l *Leg) isBatch() bool {
	request := &l.attempt.call.request
	return request.Batch > 1 || request.Directions.ManySamples || l.reply.Results > 1
}

func (l *Leg) served() bool { return l.Outcome.Err == nil && l.Outcome.Status == http.StatusOK }

// wasRefused reports whether the worker gave an error that another might not.
func (l *Leg) wasRefused() bool {
	return l.Outcome.Refused || !l.Outcome.Streamed && relay.Retryable(l.Outcome.Status)
}

// wasNotTaken reports whether it is certain that the worker has not acted on the request.
func (l *Leg) wasNotTaken() bool {
	return l.undelivered() || l.refusal.Cause != "" || l.Outcome.Err == nil && l.Server.Engine.Refusal(l.Outcome.Status, l.ErrorMessage()).Full
}

func (l *Leg) undelivered() bool {
	_, undialed := errors.AsType[*relay.DialError](l.Outcome.Err)
	return undialed
}

// describeError leaves out the worker's own message, which can quote the prompt.
func (l *Leg) describeError() string {
	if l.Outcome.Err != nil {
		return record.ErrorText(l.Outcome.Err.Error())
	}
	text := strings.TrimSpace(fmt.Sprintf("answered %d %s", l.Outcome.Status, http.StatusText(l.Outcome.Status)))
	switch {
	case l.refusal.Cause != "":
		return text + ": " + l.refusal.Cause
	case l.Server.Engine.Refusal(l.Outcome.Status, l.ErrorMessage()).Full:
		return text + ": it has no room for more requests"
	}
	return text
}

// ErrorMessage returns the message in the worker's error reply, or "".
func (l *Leg) ErrorMessage() string { return l.Reader.ErrorMessage(l.Outcome.Body) }
