// Package relay carries one attempt: a request's bytes to a worker and the
// reply's bytes back. It knows no pool and never retries; its Outcome says
// whether the caller still can.
//
// It owns both sockets, and uses fasthttp to parse what comes over them. A Target is
// safe for concurrent use; one goroutine uses an Attempt, a Writer or a ClientConn.
package relay

import (
	"context"
	"errors"
	"io"
	"math"
	"net/http"
	"time"

	"github.com/warmpath/warmpath/internal/base/memory"
	"github.com/warmpath/warmpath/internal/engine"
)

const (
	// A reply up to this size is read whole first, so that its usage is known
	// and a broken one can be retried. A larger one is passed through, as is one
	// for which the budget has no room.
	maxHeldReplyBytes = 16 << 20
	// One this small is held whatever the budget. The client's socket takes it at once.
	alwaysHeldReplyBytes = 32 << 10
	// A full queue is reported just after a stream's opening events, so those
	// wait this long for the event that follows them.
	openingWait = 250 * time.Millisecond
	// closingWait bounds the wait for the end of a reply after its last event.
	closingWait = time.Second
)

var errNoEnd = errors.New("the stream stopped before its last event")

// An Attempt sends one request to one worker.
type Attempt struct {
	Target  *Target
	Request Request
	// Client is nil to have Run hold back all of the reply, and call no hook but PassOn.
	Client *Writer
	Hooks  Hooks
	// Reader is shown the reply.
	Reader engine.ReplyReader
	// Account holds the reply's bytes.
	Account *memory.Account

	// Generates says that a reply needs the engine, and so shows that it lives.
	Generates bool
	// Omit, which must be shorter than 64 bytes, is left out of the reply wherever it occurs.
	Omit string
	// HideUsage drops the usage chunk, which the client did not ask for.
	HideUsage bool
	// HideCacheDetails removes what asking for the cached tokens has added, likewise.
	HideCacheDetails bool
	// HoldsAll has a reply of any size read whole, as far as the budget allows.
	HoldsAll bool
	// Rewrite, if set, may replace a 200 reply, or a run of its whole events. Its
	// result is not sent if the context has ended meanwhile.
	Rewrite func([]byte) []byte

	reply  *upstream
	known  *engine.Reply
	events eventReader
	held   memory.Buffer
	// rest is what has been read and not yet sent.
	rest    []byte
	started bool
}

// Hooks hear of an attempt's progress.
type Hooks interface {
	// PassOn says whether an error that is not Retryable is to be kept from the client all the same.
	PassOn(status int, message string) bool
	// FirstToken is called at a stream's first output.
	FirstToken()
	// Starting is called before the client is sent a stream's first event. It
	// is the last moment at which the context can end the attempt unseen.
	Starting()
	// Started is called once that is past, so the Request will not be needed again.
	Started()
}

// Outcome is how an attempt ended. The last of the reply is still unsent, so
// the caller can settle its accounts before the client can act on the answer.
type Outcome struct {
	// Err is why no whole reply came: the context's cause, ErrClientGone, a
	// DialError or another transport error.
	Err error
	// Status is the reply's, or that of the error that a stream reported.
	Status int
	// Streamed says that the reply is an event stream. Body is what has been held back: a reply, or only its start.
	Streamed bool
	Body     []byte
	// InLines says that the stream's events are lines of JSON.
	InLines bool
	// Started says that the client has had events, so a retry would repeat them.
	Started bool
	// Refused says that a stream's first real event was a Retryable error, or
	// that PassOn has claimed an error. A stream then has nothing to deliver.
	Refused bool
}

// Retryable reports whether another worker might answer differently.
func Retryable(status int) bool {
	switch status {
	case http.StatusRequestTimeout, http.StatusTooManyRequests, http.StatusInternalServerError,
		http.StatusBadGateway, http.StatusServiceUnavailable, http.StatusGatewayTimeout:
		return true
	}
	return false
}

// Run relays all but the last of the reply. The caller may then call Deliver,
// and must call Release.
func (a *Attempt) Run(ctx context.Context) Outcome {
	var outcome Outcome
	a.known = a.Reader.Reply()
	a.reply, outcome.Err = a.Target.send(ctx, &a.Request)
	if outcome.Err == nil {
		a.reply.omit = []byte(a.Omit)
		if a.reply.isStream {
			outcome = a.relayEvents(ctx)
		} else {
			outcome = a.holdReply(ctx)
		}
	}
	if outcome.Err == nil && outcome.Status == http.StatusOK && a.Rewrite != nil {
		a.rest = a.Rewrite(a.rest)
		outcome.Err = ctx.Err()
	}
	if outcome.Err != nil && ctx.Err() != nil {
		outcome = Outcome{Err: context.Cause(ctx)}
	}
	outcome.Started, outcome.Streamed, outcome.Body = a.started, a.reply != nil && a.reply.isStream, a.rest
	outcome.InLines = a.events.inLines
	switch {
	case outcome.Err != nil:
		a.close()
	case a.Client == nil && outcome.Status == http.StatusOK:
		a.discardRest()
	}
	return outcome
}

func (a *Attempt) close() {
	if a.reply != nil {
		a.reply.close()
	}
}

// Release lets go of the reply's bytes. It may be called again, but nothing else may.
func (a *Attempt) Release() {
	a.close()
	a.held.Release()
	a.events.buffer.Release()
}

// holdReply reads as much of a reply as it may hold.
func (a *Attempt) holdReply(ctx context.Context) Outcome {
	reply, held := a.reply, &a.held
	held.Account, held.Floor = a.Account, alwaysHeldReplyBytes
	for !reply.ended && len(held.Bytes) < a.maxHeld() {
		if err := a.makeRoom(ctx); err != nil {
			return Outcome{Err: err}
		}
		if len(held.Room()) < minReadBytes {
			break
		}
		n, err := reply.Read(held.Room())
		held.Bytes = held.Bytes[:len(held.Bytes)+n]
		if err != nil && !reply.ended {
			return Outcome{Err: err}
		}
	}
	a.rest = held.Bytes
	if reply.status >= http.StatusBadRequest && !Retryable(reply.status) {
		return Outcome{Status: reply.status, Refused: a.Hooks.PassOn(reply.status, a.Reader.ErrorMessage(a.rest))}
	}
	if reply.status == http.StatusOK && a.Generates {
		a.Target.activity.Add(1)
	}
	if reply.ended && reply.status == http.StatusOK {
		a.Reader.Body(a.rest)
		a.rest = a.asAsked(a.rest)
	}
	return Outcome{Status: reply.status}
}

func (a *Attempt) maxHeld() int {
	if a.HoldsAll {
		return math.MaxInt / 2
	}
	return maxHeldReplyBytes
}

// makeRoom makes none if the budget is short and the reply can be passed on as it comes.
func (a *Attempt) makeRoom(ctx context.Context) error {
	held := &a.held
	if len(held.Room()) >= minReadBytes {
		return nil
	}
	size := min(max(a.reply.length, 2*cap(held.Bytes), memory.SmallBytes/2), a.maxHeld()) + minReadBytes
	if a.Client == nil || a.Rewrite != nil {
		return held.AwaitGrowth(ctx, size)
	}
	if !held.Grow(size) {
		held.Grow(alwaysHeldReplyBytes)
	}
	return nil
}

func (a *Attempt) relayEvents(ctx context.Context) Outcome {
	a.events = eventReader{source: a.reply, maxBytes: maxEventBytes, inLines: a.reply.inLines, buffer: memory.Buffer{Account: a.Account}}
	keep := a.keep
	for {
		outputs := a.known.Outputs
		err := a.events.fill(ctx, keep)
		hasOutput, failure := a.known.Outputs > 0, a.known.Error
		if a.known.Outputs > outputs {
			a.Target.activity.Add(1)
		}
		if hasOutput && outputs == 0 && a.Client != nil {
			a.Hooks.FirstToken()
		}
		switch {
		case failure != nil && !hasOutput && !a.started && (Retryable(failure.Status) || a.Hooks.PassOn(a.streamStatus(), failure.Message)):
			return Outcome{Status: a.streamStatus(), Refused: true}
		case a.known.Ended || (errors.Is(err, io.EOF) && a.known.Complete()):
			a.rest = a.events.take()
			return Outcome{Status: a.streamStatus()}
		case errors.Is(err, io.EOF):
			err = errNoEnd
		}
		// Output that came with the break is dropped if a retry can still replace it.
		if a.started || (err == nil && a.Client != nil && a.decided()) {
			if sendErr := a.sendEvents(ctx); sendErr != nil {
				err = sendErr
			}
		}
		if err != nil {
			return Outcome{Err: err}
		}
	}
}

func (a *Attempt) keep(event []byte) []byte {
	if a.events.inLines {
		a.Reader.Event(event)
		return event
	}
	kind := a.Reader.Event(eventData(event))
	if !hasBlankLine(event) && !a.known.Complete() {
		// The error event that must follow would become part of this one.
		return nil
	}
	switch {
	case kind == engine.UsageOnly && a.HideUsage:
		return a.Reader.WithoutUsage(event)
	case kind == engine.DetailsOnly && a.HideCacheDetails:
		return nil
	}
	return a.asAsked(event)
}

// asAsked takes a reply or an event that the Reader has seen.
func (a *Attempt) asAsked(part []byte) []byte {
	if a.HideCacheDetails && a.known.HasDetails {
		return a.Reader.WithoutCacheDetails(part)
	}
	return part
}

// decided reports whether the events so far commit the request to this worker.
func (a *Attempt) decided() bool {
	return a.known.Outputs > 0 || a.known.Error != nil || (a.known.Opened && !a.reply.awaitMore(openingWait))
}

func (a *Attempt) sendEvents(ctx context.Context) error {
	events := a.events.take()
	if a.Rewrite != nil {
		events = a.Rewrite(events)
	}
	if !a.started {
		a.Hooks.Starting()
		if !a.events.inLines { // where an empty line is an error
			a.Client.KeepAlive()
		}
		if err := ctx.Err(); err != nil {
			return err
		}
		a.started = true
		a.Hooks.Started()
	}
	return a.Client.Write(a.reply.status, a.reply.headers, events)
}

func (a *Attempt) streamStatus() int {
	switch failure := a.known.Error; {
	case failure == nil:
		return http.StatusOK
	case failure.Status == 0:
		return http.StatusBadRequest
	default:
		return failure.Status
	}
}

// discardRest keeps the connection if it can.
func (a *Attempt) discardRest() {
	if a.reply.isStream && !a.reply.ended {
		a.reply.finishWithin(closingWait)
		_, _ = io.Copy(io.Discard, a.reply)
	}
	a.reply.close()
}

// Deliver sends the rest of a reply whose Outcome had no Err and is no Refused
// stream. Unless it is Streamed, nothing may have been committed to the client.
func (a *Attempt) Deliver(ctx context.Context) {
	reply := a.reply
	if reply.ended {
		// The client's next request can then use the connection.
		reply.close()
		if !reply.isStream {
			a.Client.Whole(reply.status, reply.headers, a.rest)
			return
		}
	} else if reply.isStream {
		// Many clients hang up at the last event, which need not cost the connection.
		reply.finishWithin(closingWait)
	}
	err := a.Client.Write(reply.status, reply.headers, a.rest)
	if reply.isStream {
		for !reply.ended && a.events.fill(ctx, a.keep) == nil {
			_ = a.Client.Write(reply.status, nil, a.events.take())
		}
		_ = a.Client.Write(reply.status, nil, a.events.take())
		reply.close()
		a.Client.End()
		return
	}
	for part := a.held.Bytes[:cap(a.held.Bytes)]; err == nil; {
		var n int
		n, err = reply.Read(part)
		if sendErr := a.Client.Write(reply.status, nil, part[:n]); sendErr != nil {
			return
		}
	}
	if reply.ended {
		a.Client.End()
	}
}
