// Package scheduler places requests on workers and counts their load.
// It reads no clock and opens no socket: events bring their own time, so the
// router and the simulator run the same code. Callers serialize all calls.
//
// Calls about a worker that is not in the pool do nothing.
//
// A comment's "Scenario:" names a test that fails without that special case.
// Scripts are in testdata, and TestScenarios is in internal/lab/simulate.
package scheduler

import (
	"cmp"
	"math/rand/v2"
	"slices"
	"time"

	"github.com/cespare/xxhash/v2"

	"github.com/warmpath/warmpath/internal/base/slowness"
	"github.com/warmpath/warmpath/internal/index"
	"github.com/warmpath/warmpath/internal/observe/record"
	"github.com/warmpath/warmpath/policies"
)

// WorkerID names a worker. The caller chooses it.
type WorkerID uint64

// Options configures a Scheduler.
type Options struct {
	// Policy chooses among the eligible workers. Nil means the default policy.
	Policy policies.Policy

	// StickyFor keeps requests with one routing key on one worker, whatever the
	// policy, until the key has been idle this long. Zero turns that off.
	StickyFor time.Duration

	// Seed fixes every random choice.
	Seed uint64
}

// A Scheduler is the state of one pool of workers.
type Scheduler struct {
	policy policies.Policy
	rand   *rand.Rand
	index  *index.Index
	// pending holds the prompts that events have yet to show. It numbers workers as index does.
	pending *index.Index
	workers []*worker // in ascending order of id
	clock   clock
	answers answers
	sticky  sticky
	demand  demand
	// intakeAge is the clock by which intake fades. Placements advance it.
	intakeAge  float64
	placements uint64

	// poolPace is used for workers that have too few samples.
	poolPace pace
	// shortPace is measured on prefills too short for poolPace.
	shortPace pace

	gates Gates
	classes
	// These are nil while the gates are off.
	contexts, bulkContexts *contexts
	lengths                lengths
	ownShare               mean
	// risksWeighed counts towards the Effort of the latest Offer.
	risksWeighed int

	// othersUntil is when workers' load reports stop counting.
	othersUntil float64

	// Reused by every placement.
	predictions []prediction // by number in the index
	chosen      *worker
	policyChose bool // and not a routing key
	positions   [record.MaxCandidates]int
	request     policies.Request
	prompt      index.Prompt
	eligible    []*worker
	candidates  []policies.Candidate
	leftOut     []leftOut
}

// New returns a scheduler with no workers.
func New(options Options) *Scheduler {
	s := &Scheduler{
		rand:     rand.New(rand.NewPCG(options.Seed, 0)),
		index:    index.New(),
		pending:  index.New(),
		answers:  newAnswers(),
		sticky:   newSticky(),
		lengths:  newLengths(),
		ownShare: mean{span: ownSharePlacements, value: 1},
		poolPace: pace{quartile: slowness.PrefillTokenSeconds},
	}
	s.SetPolicy(options.Policy, options.StickyFor)
	return s
}

// SetPolicy replaces the two options of the same names. The index and the load
// stay, and so does each routing key's worker unless keys no longer stick.
func (s *Scheduler) SetPolicy(policy policies.Policy, stickyFor time.Duration) {
	if policy == nil {
		policy, _ = policies.New(policies.Default, policies.Options{}) // the defaults are valid
	}
	if own, ok := policy.(stickyPolicy); ok {
		stickyFor = own.StickyFor()
	}
	s.policy = policy
	s.sticky.setMaxIdle(stickyFor)
}

// Join adds a worker with an empty cache. A capacity of zero is unknown, and
// taken to be [index.DefaultCapacityTokens]. For a worker already in the
// pool it only sets the capacity.
func (s *Scheduler) Join(now time.Time, id WorkerID, capacityTokens int) {
	at := s.clock.advance(now)
	if i, found := find(s.workers, id); !found {
		s.pending.AddWorker(0)
		s.workers = slices.Insert(s.workers, i, &worker{
			id: id, nameHash: uint64(id), slot: s.index.AddWorker(0), pageTokens: 1,
			openByKey: map[uint64]int{}, slowness: slowness.Fit{Window: slownessReplies}, updatedAt: at,
			timeline: timeline{stepsPerToken: mean{span: stepAnswers, value: 1}},
		})
	}
	s.SetCapacity(id, capacityTokens)
}

// SetName gives a worker the name, such as its URL, by which hashing policies
// know it. Routers that use the same names place a key on the same worker.
// Each rank needs a name of its own. A worker with none is known by its id.
func (s *Scheduler) SetName(id WorkerID, name string) {
	if w := s.worker(id); w != nil {
		w.name, w.nameHash = name, xxhash.Sum64String(name)
	}
}

// SetCapacity sets the size of a worker's pool of tokens. Zero is unknown.
// The index may later learn another size from the worker's replies.
func (s *Scheduler) SetCapacity(id WorkerID, tokens int) {
	if w := s.worker(id); w != nil {
		w.poolTokens, w.poolKnown = min(tokens, maxReportedTokens), tokens > 0
		if tokens <= 0 {
			w.poolTokens = index.DefaultCapacityTokens
		}
		s.resize(w)
	}
}

// SetHostCapacity sets the size of the cache that a worker keeps in host memory,
// which holds a copy of the pool's. Zero is none.
func (s *Scheduler) SetHostCapacity(id WorkerID, tokens int) {
	if w := s.worker(id); w != nil {
		w.hostTokens = min(tokens, maxReportedTokens)
		s.resize(w)
	}
}

func (s *Scheduler) resize(w *worker) {
	tokens := w.cacheTokens()
	if !w.poolKnown && tokens == w.poolTokens {
		tokens = 0
	}
	s.index.SetCapacity(w.slot, tokens)
	s.pending.SetCapacity(w.slot, tokens)
}

// SetPromptLimit sets the length from which a worker refuses a prompt. Zero is
// unknown. Such a prompt is still placed, but evicts nothing from the index.
func (s *Scheduler) SetPromptLimit(id WorkerID, tokens int) {
	if w := s.worker(id); w != nil {
		w.promptLimit = tokens
	}
}

// SetPageTokens sets the unit in which a worker caches. It starts at 1.
func (s *Scheduler) SetPageTokens(id WorkerID, tokens int) {
	if w := s.worker(id); w != nil {
		w.pageTokens = max(1, tokens)
	}
}

// Leave removes a worker. Its leases may still be finished, to no effect, even
// if its id has joined again.
func (s *Scheduler) Leave(id WorkerID) {
	i, found := find(s.workers, id)
	if !found {
		return
	}
	w := s.workers[i]
	w.left = true
	s.index.RemoveWorker(w.slot)
	s.pending.RemoveWorker(w.slot)
	s.workers = slices.Delete(s.workers, i, i+1)
}

// Restart notes that a worker is a new process, with an empty cache and perhaps
// another speed. Leases on the old one count as load until they are finished,
// but are not measured and leave nothing in the cache.
func (s *Scheduler) Restart(now time.Time, id WorkerID) {
	s.clock.advance(now)
	if w := s.worker(id); w != nil {
		s.Flush(id)
		w.pace, w.slowness, w.timedUntil, w.refusals = pace{}, slowness.Fit{Window: slownessReplies}, 0, 0
	}
}

// Flush empties a worker's estimated cache and keeps its leases and load. Blocks
// that events have confirmed stay until an event removes them.
func (s *Scheduler) Flush(id WorkerID) {
	if w := s.worker(id); w != nil {
		s.index.Clear(w.slot)
		s.dropPending(w)
		w.flushes++
		w.reservations = reservations{}
	}
}

// Load is a worker's state as of the last event that concerned it, or the last
// placement.
type Load struct {
	// Open is the number of this router's unfinished leases, and OthersOpen
	// the number of other routers', mirrored or reported by the worker.
	Open, OthersOpen int

	// RoutingKeys is the number of distinct routing keys among all leases.
	RoutingKeys int

	// QueuedTokens is the uncached prompt tokens still to be prefilled.
	QueuedTokens int

	// CachedTokens is how much of the worker's pool the index takes to be in use.
	CachedTokens int

	// CapacityTokens is the size of that pool, or the size assumed for it.
	CapacityTokens int

	// ReservedTokens is the room kept for idle contexts that are likely to be used again.
	ReservedTokens int
}

// Load returns a worker's load, which is zero if it is not in the pool.
func (s *Scheduler) Load(id WorkerID) Load {
	w := s.worker(id)
	if w == nil {
		return Load{}
	}
	usage := s.index.Usage(w.slot)
	return Load{
		Open: w.open - w.mirrored, OthersOpen: s.othersOpen(w), RoutingKeys: w.routingKeys, QueuedTokens: w.queuedTokens(),
		CachedTokens: usage.Tokens, CapacityTokens: usage.CapacityTokens, ReservedTokens: int(s.reservedTokens(w)),
	}
}

func find(workers []*worker, id WorkerID) (int, bool) {
	return slices.BinarySearchFunc(workers, id, func(w *worker, id WorkerID) int { return cmp.Compare(w.id, id) })
}

func (s *Scheduler) worker(id WorkerID) *worker {
	if i, found := find(s.workers, id); found {
		return s.workers[i]
	}
	return nil
}

// clock turns the callers' times into seconds since the first of them.
type clock struct {
	started bool
	start   time.Time
	seconds float64
}

// advance never goes back: callers read the time before they take their lock,
// so events can arrive slightly out of order.
func (c *clock) advance(now time.Time) float64 {
	if !c.started {
		c.started, c.start = true, now
	}
	c.seconds = max(c.seconds, now.Sub(c.start).Seconds())
	return c.seconds
}
