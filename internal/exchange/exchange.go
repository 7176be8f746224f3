// Package exchange takes one request from its body to its record. It reads the
// prompt, has it placed, judges each attempt, decides on a retry, and remembers
// which worker keeps a session or a stored response.
//
// It touches no socket of the request's. The caller loops over a Call:
//
//	for {
//		attempt, err := call.Next(ctx)
//		attempt.Run(send)
//		reply, err := call.Report(ctx)
//	}
//
// An Exchange is safe for concurrent use. One goroutine uses a Call.
package exchange

import (
	"context"
	"hash/maphash"
	"log/slog"
	"time"

	"github.com/warmpath/warmpath/internal/base/memory"
	"github.com/warmpath/warmpath/internal/dispatch"
	"github.com/warmpath/warmpath/internal/fleet"
	"github.com/warmpath/warmpath/internal/observe/record"
	"github.com/warmpath/warmpath/internal/pool"
	"github.com/warmpath/warmpath/internal/tenant"
)

// Options configures an Exchange. It has no defaults; package router fills them in.
type Options struct {
	Fleet  *fleet.Fleet
	Pool   *pool.Pool
	Budget *memory.Budget
	Meter  *tenant.Meter
	Retry  Retry
	// DropBillingLine takes Claude Code's billing line out of each body.
	DropBillingLine bool
	// Observe is given the record of each finished request.
	Observe func(*record.Request)
	// ObserveFirstToken is given a stream's record so far, once, when its first token goes to the client.
	ObserveFirstToken func(*record.Request)
	// Condense shrinks the Sketch of a long stream's record, once the stream has begun. It may be nil if no sketches are made.
	Condense func(*record.Request, time.Time)
	Logger   *slog.Logger
}

// Settings is what can change while a router serves. A call keeps those that it began with.
type Settings struct {
	// ShareCache lets tenants' prompts match one another.
	ShareCache bool
	Tenants    tenant.Policies
	// Policies names each role's.
	Policies [record.Decode + 1]string
	// ByHash says that one of them is consistent_hashing, under which a client may name its worker.
	ByHash bool
	// Holding is that of every model.
	Holding dispatch.Holding
}

// An Exchange is what all calls share.
type Exchange struct {
	options Options
	readers readers
	running runningCalls
	// seed keys the fingerprints of requests.
	seed                maphash.Seed
	responses, sessions *pins
	// movedSessions have been on more than one worker, so all are told when one is closed.
	movedSessions *pins
}

// New returns an exchange. It starts nothing.
func New(options Options) *Exchange {
	return &Exchange{
		options: options, readers: newReaders(), running: newRunningCalls(),
		seed: maphash.MakeSeed(), responses: newPins(), sessions: newPins(), movedSessions: newPins(),
	}
}

// Run reads bodies until ctx ends.
func (e *Exchange) Run(ctx context.Context) {
	e.readers.run(ctx, func(cause any) { LogPanic(e.options.Logger, cause) })
}
