package gateway

import (
	"context"
	"errors"
	"hash/maphash"
	"slices"
	"sync"
	"time"

	lru "github.com/hashicorp/golang-lru/v2"

	"github.com/warmpath/warmpath/internal/pool"
	"github.com/warmpath/warmpath/internal/relay"
)

const (
	maxCrashedRequests = 1 << 16
	// A request is remembered for this long after its worker's death.
	crashMemory = 10 * time.Minute
	// Workers often go together, as when their node does. A suspect waits this
	// long, so that it is not blamed for the next of them.
	crashSettleTime = 250 * time.Millisecond
	// A suspect waits to be kept apart from the others. Most deaths are no
	// request's doing, so after one it waits only briefly.
	firstPatience, laterPatience = 10 * time.Second, time.Minute
	suspectInterval              = 25 * time.Millisecond
	deathCheckTimeout            = time.Second
	// A request that sees this many deaths is refused, whoever else was there.
	maxDeaths = 3
)

// crashes remembers the requests that were on a worker when it died. It knows
// one by a hash of its bytes, and so also when its client sends it again.
type crashes struct {
	seed      maphash.Seed
	byRequest *lru.Cache[uint64, *crashed]
}

func newCrashes() crashes {
	byRequest, _ := lru.New[uint64, *crashed](maxCrashedRequests) // fails only on a size below 1
	return crashes{maphash.MakeSeed(), byRequest}
}

func (k *crashes) fingerprint(tenant string, path, body []byte) uint64 {
	return maphash.Comparable(k.seed, [...]uint64{maphash.String(k.seed, tenant), maphash.Bytes(k.seed, path), maphash.Bytes(k.seed, body)})
}

// crashed is the history of one request and its copies.
type crashed struct {
	mu        sync.Mutex
	deaths    int
	lastDeath time.Time
	window    pool.Window
	fatal     bool
	// stalls are those of the deaths that were freezes.
	stalls []*pool.Stall
	// watched is the copy that was placed last. The next joins it.
	watched *pool.Lease
}

// forget follows an answer, which clears the copies that wait too.
func (h *crashed) forget() {
	h.mu.Lock()
	defer h.mu.Unlock()
	h.clear()
}

func (h *crashed) clear() { h.deaths, h.fatal, h.watched, h.stalls = 0, false, nil, nil }

// review needs the lock. It clears a history that is old, or that blames a worker which was only slow.
func (h *crashed) review(now time.Time) {
	if now.Sub(h.lastDeath) > crashMemory || slices.ContainsFunc(h.stalls, (*pool.Stall).HasPassed) {
		h.clear()
	}
}

// windowAfter takes how long a request had run when its worker died.
func windowAfter(ran time.Duration, awaitedToken bool) pool.Window {
	const jitter = time.Second
	if awaitedToken {
		// How long it queues differs from one worker to the next.
		return pool.Window{Until: ran + laterPatience, UntilToken: true}
	}
	return pool.Window{From: max(0, ran*3/4-jitter), Until: ran*5/4 + jitter}
}

// placeWithCare holds back a request that may have killed a worker until it can run apart from the others that may have.
func (c *call) placeWithCare(ctx context.Context, state *retries, interrupt func(pool.Interruption)) (*pool.Lease, error) {
	state.suspicion = pool.Suspicion{}
	state.history, _ = c.gateway.crashes.byRequest.Get(c.fingerprint)
	if state.history == nil {
		return c.place(state, interrupt), nil
	}
	c.running.lease.Store(nil)
	for began := time.Now(); ; {
		lease, wait, err := c.placeSuspect(state, interrupt, time.Since(began))
		if !wait {
			return lease, err
		}
		select {
		case <-ctx.Done():
			return nil, context.Cause(ctx)
		case <-time.After(suspectInterval):
		}
	}
}

func (c *call) placeSuspect(state *retries, interrupt func(pool.Interruption), waited time.Duration) (lease *pool.Lease, wait bool, err error) {
	history, now := state.history, time.Now()
	history.mu.Lock()
	defer history.mu.Unlock()
	history.review(now)
	state.suspicion = pool.Suspicion{Request: c.fingerprint, Window: history.window}
	switch {
	case history.deaths == 0:
		state.suspicion = pool.Suspicion{}
	case history.fatal:
		return nil, false, errFatal
	case now.Sub(history.lastDeath) < crashSettleTime:
		return nil, true, nil
	case history.watched != nil && history.watched.IsWatched(now):
		state.suspicion.Beside = history.watched
	case history.deaths == 1:
		// A wait this short would not part the windows of long runs.
		worthWaiting := history.window.UntilToken || history.window.Until < firstPatience
		state.suspicion.Insist = worthWaiting && waited < firstPatience
	default:
		state.suspicion.Insist = waited < laterPatience
	}
	lease = c.place(state, interrupt)
	if lease != nil && state.suspicion.Window != (pool.Window{}) {
		history.watched = lease
	}
	return lease, lease == nil && state.suspicion.Insist && c.hasUntried(state), nil
}

// noteDeath adds to the call's history if its attempt saw the worker die or
// freeze. It reports whether the request must then go to no other worker.
func (c *call) noteDeath(ctx context.Context, l *leg) (fatal bool) {
	_, froze := errors.AsType[pool.Interruption](l.outcome.Err)
	// A client may give up on a worker that its request has frozen, and send that again.
	froze = froze || l.outcome.Err != nil && l.lease.Worker.IsSilentAlone()
	if l.lease.LastResort || l.deadBefore || !froze && (!l.mayHaveDied || !hasDied(ctx, l.lease.Worker.Server)) {
		return false
	}
	history := new(crashed)
	if earlier, found, _ := c.gateway.crashes.byRequest.PeekOrAdd(c.fingerprint, history); found {
		history = earlier
	}
	history.mu.Lock()
	defer history.mu.Unlock()
	began, died := c.record.Arrived.Add(c.lastAttempt().Began), c.record.Arrived.Add(l.ended)
	if began.Before(history.lastDeath) {
		return history.fatal // a copy has told of this death
	}
	history.review(died)
	history.deaths++
	if stall := l.lease.Worker.Server.Stall(); stall != nil {
		history.stalls = append(history.stalls, stall)
	}
	history.fatal = history.deaths >= maxDeaths || history.deaths > 1 && l.lease.Worker.Server.IsOnlySuspect(c.fingerprint, died)
	history.lastDeath, history.watched = time.Now(), nil
	history.window = windowAfter(died.Sub(began), c.request.Stream && l.reader.Outputs == 0)
	if history.fatal {
		c.gateway.options.Logger.Error("a request has killed its workers, and is refused from now on", "id", c.record.ID, "worker", l.lease.Worker.URL)
	}
	return history.fatal
}

func hasDied(ctx context.Context, server *pool.Server) bool {
	ctx, cancel := context.WithTimeout(ctx, deathCheckTimeout)
	defer cancel()
	return server.Client().HasDied(ctx, relay.IsShortage)
}
