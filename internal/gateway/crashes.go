package gateway

import (
	"context"
	"errors"
	"hash/maphash"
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
	// A strong suspect waits this long for a worker to itself, and then shares one.
	isolationPatience = 30 * time.Second
	isolationInterval = 25 * time.Millisecond
	deathCheckTimeout = time.Second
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

// crashed is the history of one request and its copies.
type crashed struct {
	mu        sync.Mutex
	deaths    int
	lastDeath time.Time
	suspicion pool.Suspicion
	fatal     bool
	// latest is the copy that was placed last. They are tried one at a time.
	latest *pool.Lease
}

func (k *crashes) fingerprint(tenant string, path, body []byte) uint64 {
	return maphash.Comparable(k.seed, [...]uint64{maphash.String(k.seed, tenant), maphash.Bytes(k.seed, path), maphash.Bytes(k.seed, body)})
}

// placeWithCare holds back a request that may have killed a worker until it can run apart from the others that may have.
func (c *call) placeWithCare(ctx context.Context, state *retries, interrupt func(pool.Interruption)) (*pool.Lease, error) {
	state.suspicion = pool.Clear
	history, _ := c.gateway.crashes.byRequest.Get(c.fingerprint)
	if history == nil {
		return c.place(state, interrupt), nil
	}
	c.running.lease.Store(nil)
	for began := time.Now(); ; {
		lease, wait, err := c.placeSuspect(history, state, interrupt, time.Since(began) < isolationPatience)
		if !wait {
			return lease, err
		}
		select {
		case <-ctx.Done():
			return nil, context.Cause(ctx)
		case <-time.After(isolationInterval):
		}
	}
}

func (c *call) placeSuspect(history *crashed, state *retries, interrupt func(pool.Interruption), patient bool) (lease *pool.Lease, wait bool, err error) {
	history.mu.Lock()
	defer history.mu.Unlock()
	state.suspicion = history.suspicion
	switch age := time.Since(history.lastDeath); {
	case age > crashMemory:
		state.suspicion = pool.Clear
	case history.fatal:
		return nil, false, errFatal
	case !patient:
		state.suspicion = pool.Weak
	case age < crashSettleTime, history.latest != nil && history.latest.Suspicion() == pool.Strong:
		return nil, true, nil
	}
	lease = c.place(state, interrupt)
	if lease != nil {
		history.latest = lease
		return lease, false, nil
	}
	return nil, state.suspicion == pool.Strong && c.hasUntried(state), nil
}

// killedWorker reports whether a failed attempt shows that the request must go to no other worker.
func (c *call) killedWorker(ctx context.Context, l *leg) bool {
	_, froze := errors.AsType[pool.Interruption](l.outcome.Err)
	if !l.mayHaveDied || !froze && !hasDied(ctx, l.lease.Worker.Server) {
		return false
	}
	history := new(crashed)
	if earlier, found, _ := c.gateway.crashes.byRequest.PeekOrAdd(c.fingerprint, history); found {
		history = earlier
	}
	history.mu.Lock()
	defer history.mu.Unlock()
	if c.record.Arrived.Add(c.lastAttempt().Began).Before(history.lastDeath) {
		return history.fatal // a copy has told of this death
	}
	if time.Since(history.lastDeath) > crashMemory {
		history.deaths = 0
	}
	guilt := l.lease.CompareSuspicion()
	if history.deaths == 0 || guilt >= 0 {
		history.deaths++
	}
	history.lastDeath, history.latest = time.Now(), nil
	history.fatal = history.deaths >= maxDeaths || history.deaths > 1 && guilt > 0
	history.suspicion = pool.Weak
	// A freeze has kept its requests waiting long enough, and most came after it began.
	if history.deaths > 1 || !froze && !l.lease.Survived() {
		history.suspicion = pool.Strong
	}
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
