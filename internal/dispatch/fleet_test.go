package dispatch

import (
	"fmt"
	"time"

	"github.com/warmpath/warmpath/health"
	"github.com/warmpath/warmpath/internal/dispatch/scheduler"
	"github.com/warmpath/warmpath/internal/engine"
	"github.com/warmpath/warmpath/internal/index"
	"github.com/warmpath/warmpath/internal/observe/record"
	"github.com/warmpath/warmpath/policies"
)

var defaultProbing = health.NewMonitor(health.ProbeOptions{}).Options()

// A testFleet is a dispatcher with one model, whose workers are up and each a server of its own.
type testFleet struct {
	*Dispatcher
	model    *Model
	workers  []*Worker
	now      time.Time
	requests uint64
}

func newFleet(options Options, roles ...record.Role) *testFleet {
	defaultPolicy := &Placement{NewPolicy: func(record.Role) policies.Policy { return nil }}
	f := &testFleet{Dispatcher: New(options), model: NewModel(defaultPolicy), now: epoch}
	for i, role := range roles {
		url := fmt.Sprint("w", i)
		server := NewServer(url, nil, defaultProbing)
		f.SetState(epoch, server, engine.State{Up: true, WasUp: true, Info: new(engine.Info)})
		f.workers = append(f.workers, f.Assign(epoch, server, []Identity{{Model: f.model, URL: url, Role: role}})...)
	}
	return f
}

// request returns one for a stream, whose prompt shares nothing with any other.
func (f *testFleet) request(tokens int) *Request {
	f.requests++
	blocks := make([]uint64, tokens/index.BlockTokens)
	for i := range blocks {
		blocks[i] = f.requests<<32 + uint64(i)
	}
	return &Request{
		Request:     scheduler.Request{Prompt: index.FromBlocks(nil, blocks, tokens), Stream: true},
		Constraints: Constraints{Models: []*Model{f.model}, Roles: RegularOrPair}, Fingerprint: f.requests,
	}
}

// noticesOf takes all the notices so far, and returns those of one type.
func noticesOf[T Notice](f *testFleet) (found []T) {
	for _, notice := range f.TakeNotices(nil) {
		if wanted, ok := notice.(T); ok {
			found = append(found, wanted)
		}
	}
	return found
}
