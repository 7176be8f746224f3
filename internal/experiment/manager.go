package experiment

import (
	"cmp"
	"context"
	"crypto/rand"
	"fmt"
	"log/slog"
	"reflect"
	"sync"
	"time"

	"github.com/warmpath/warmpath/internal/base/bus"
	"github.com/warmpath/warmpath/internal/base/wait"

	"github.com/warmpath/warmpath/internal/observe/record"
)

const (
	topic = "experiments"
	// A round shares and saves the counts. Short periods have shorter ones.
	longestRound = 5 * time.Second
	maxPeers     = 4096
)

// A Bus also tells the name by which the other routers know this one.
type Bus interface {
	bus.Bus
	ID() string
}

// A Splitter divides a router's traffic between its groups.
type Splitter interface {
	Groups
	// Override runs a split in place of the current one, on this router, until it is called with nil.
	Override(*Split)
	// Set replaces the current split, for good and on every replica.
	Set(Split) error
}

// Options connects a Manager to a router. No function in it may call the Manager.
type Options struct {
	Policies func() Policies
	// Use puts an arm in force, as the text of a Variant, or for "" the configured one.
	Use func(policy string) error
	// Splitter, unless nil, lets groups be compared.
	Splitter Splitter
	// Open lists the requests in flight.
	Open func(now time.Time) []Sample
	// ReuseSeconds, unless nil, gives a quantile of the time after which cached tokens are used again.
	ReuseSeconds func(quantile float64) (seconds float64, known bool)
	// Bus is nil for a router that is alone.
	Bus Bus
	// StateDir is empty to keep experiments in memory only.
	StateDir string
	// Logger must not block.
	Logger *slog.Logger
}

// A Manager runs a router's experiments.
type Manager struct {
	options Options
	// saver is nil without a state folder.
	saver *saver
	wake  wait.Signal

	// switching keeps switches in order. It is taken before mu, which requests wait for.
	switching  sync.Mutex
	inForce    string
	overridden *Split

	mu    sync.Mutex
	book  *Book
	peers map[string]bool
	// lastWarning is when a bad message was last logged.
	lastWarning time.Time
}

// NewManager opens the state folder, which Close lets go of. It starts nothing.
func NewManager(options Options) (*Manager, error) {
	self := rand.Text()
	if options.Bus != nil {
		self = options.Bus.ID()
	}
	m := &Manager{options: options, wake: wait.NewSignal(), book: NewBook(self, options.Policies()), peers: make(map[string]bool)}
	m.book.Groups = options.Splitter
	if options.StateDir != "" {
		if err := m.restore(); err != nil {
			return nil, err
		}
	}
	if options.Bus != nil {
		options.Bus.Listen(topic, m.receive)
	}
	return m, nil
}

// Run switches policies, and shares and saves the counts, until ctx ends.
func (m *Manager) Run(ctx context.Context) {
	var saving sync.WaitGroup
	defer saving.Wait()
	if m.saver != nil {
		// A slow disk must not hold up a switch.
		saving.Go(func() { m.saver.run(ctx) })
	}
	timer := time.NewTimer(0)
	defer timer.Stop()
	var lastRound time.Time
	for {
		select {
		case <-ctx.Done():
			return
		case <-timer.C:
		case <-m.wake:
		}
		round := time.Since(lastRound) >= m.roundLength()
		if round {
			lastRound = time.Now()
		}
		timer.Reset(min(time.Until(m.step(round)), m.roundLength()-time.Since(lastRound)))
	}
}

func (m *Manager) roundLength() time.Duration {
	m.mu.Lock()
	defer m.mu.Unlock()
	now := time.Now()
	if r := m.book.latest(); m.book.Running(now) || r != nil && len(r.outdated(now)) > 0 {
		return min(max(r.Settings.period()/2, 100*time.Millisecond), longestRound)
	}
	return longestRound
}

// Close saves the counts and lets go of the state folder. Run must have returned.
func (m *Manager) Close() {
	if m.saver != nil {
		m.saver.close()
	}
}

// Observe counts a finished request.
func (m *Manager) Observe(request *record.Request) {
	if sample, counts := sampleOf(request); counts {
		m.mu.Lock()
		defer m.mu.Unlock()
		m.book.Observe(&sample)
	}
}

// Refresh acts on a change in Options.Policies, or in the book.
func (m *Manager) Refresh() {
	m.step(false)
	m.wake.Send()
}

// step returns when the next one is due.
func (m *Manager) step(round bool) time.Time {
	m.switching.Lock()
	defer m.switching.Unlock()
	policies := m.options.Policies()
	if round {
		m.measureReuse()
	}

	m.mu.Lock()
	now := time.Now()
	m.book.policies = policies
	// Under the lock, so that no request counts both as open and as finished.
	next := m.book.Step(now, func() []Sample { return m.options.Open(now) })
	policy, news := m.book.Policy(now), m.book.announce(now)
	split, move := m.book.Split(now), m.book.move
	m.book.move = nil
	var messages [][]byte
	if m.options.Bus != nil {
		messages = m.book.messages(now, round)
	}
	m.mu.Unlock()

	if policy != m.inForce {
		if err := m.options.Use(policy); err != nil {
			m.options.Logger.Error("cannot switch the policy", "policy", policy, "error", err)
		} else {
			m.inForce = policy
		}
	}
	m.divide(split, move)
	for _, payload := range messages {
		m.options.Bus.Broadcast(topic, payload)
	}
	if m.saver != nil && (round || len(news) > 0) {
		m.saver.wake.Send()
	}
	for _, tell := range news {
		tell(m.options.Logger.With("policy_in_force", cmp.Or(m.inForce, policies.Configured)))
	}
	return next
}

// divide makes a move before it ends an override, so that a candidate that is rolled back gets nothing between.
func (m *Manager) divide(override *Split, move *move) {
	splitter := m.options.Splitter
	if splitter == nil {
		return
	}
	if move != nil {
		log := m.options.Logger.With("experiment", move.run.ID, "group", move.run.Settings.nameOf(move.to))
		if err := splitter.Set(move.from(splitter.Current())); err != nil {
			log.Error("cannot move the split", "error", err)
			m.mu.Lock()
			move.run.caution(fmt.Sprintf("Moving the split to the %s failed: %v. Set it with PUT /warmpath/split.", move.to, err))
			m.mu.Unlock()
		} else {
			log.Info("an experiment has moved the split")
		}
	}
	if !reflect.DeepEqual(override, m.overridden) {
		splitter.Override(override)
		m.overridden = override
	}
}

func (m *Manager) measureReuse() {
	m.mu.Lock()
	r := m.book.latest()
	wanted := r != nil && !r.over(time.Now()) && m.options.ReuseSeconds != nil
	m.mu.Unlock()
	if !wanted {
		return
	}
	if seconds, known := m.options.ReuseSeconds(0.9); known && seconds >= 0 {
		m.mu.Lock()
		defer m.mu.Unlock()
		r.noteReuse(new(min(seconds, maxSeconds)))
	}
}

func (m *Manager) receive(from string, payload []byte) {
	message, err := decodeMessage(payload)
	now := time.Now()
	m.mu.Lock()
	defer m.mu.Unlock()
	if err != nil {
		if now.Sub(m.lastWarning) >= time.Minute {
			m.lastWarning = now
			m.options.Logger.Warn("ignored another router's message about experiments", "router", from, "error", err)
		}
		return
	}
	if !m.peers[from] {
		if len(m.peers) == maxPeers {
			clear(m.peers)
		}
		m.peers[from] = true
		m.book.resendAll()
	}
	m.book.receive(now, from, message)
	// This bounds the history even if messages come faster than steps.
	m.book.reconcile(now)
	m.wake.Send()
}
