package split

import (
	"context"
	"fmt"
	"log/slog"
	"slices"
	"sync"
	"time"

	"github.com/warmpath/warmpath/internal/base/bus"
	"github.com/warmpath/warmpath/internal/base/wait"
)

const (
	topic = "split"
	// The decision is repeated this often, for a replica that is new or has missed it.
	repeatInterval = time.Second
	// One that does not apply here is forgotten once it has not been repeated for this long.
	forgetAfter = 10 * repeatInterval
	// A configured split may come before its workers, so it is checked against them this much later.
	checkDelay = 30 * time.Second
)

// A Fleet is the workers that are divided. It must not call the Manager.
type Fleet interface {
	// SetSplit puts a split in force.
	SetSplit(Split)
	// Groups counts the workers in each group of any split.
	Groups(Split) Census
}

// A Census is what a split would find in the fleet now.
type Census struct {
	// Workers and Healthy are by group.
	Workers, Healthy map[string]int
	// Outside counts the workers that are in no group, though their model has one.
	Outside int
	// Apart says that several groups of a label have workers, but no model has two of them.
	Apart bool
}

// Options configures a Manager.
type Options struct {
	Fleet Fleet
	// Configured must have passed Check.
	Configured Split
	// StateDir and Bus are optional.
	StateDir string
	Bus      bus.Bus
	Logger   *slog.Logger
}

// A Manager keeps one split in force: an override, else the one that was set, else the configured one.
// One that was set lasts until the configured one changes. All methods are safe for concurrent use.
type Manager struct {
	options Options
	store   store
	wake    wait.Signal

	// mu is taken before the fleet's lock.
	mu                  sync.Mutex
	configured, inForce Split
	decided             decision
	override            *Split
	warnedOfMessage     bool
	// checkAt is zero once the split in force has been checked.
	checkAt time.Time
	// foreign was made under another configuration. It is neither stored nor repeated,
	// or this router's restart would end it, and a return to that configuration revive it.
	foreign      decision
	foreignHeard time.Time
}

// NewManager puts the stored or configured split in force. It starts nothing and writes nothing.
func NewManager(options Options) *Manager {
	m := &Manager{options: options, store: store{dir: options.StateDir, logger: options.Logger}, wake: wait.NewSignal()}
	m.decided = m.store.read()
	m.reconfigure(options.Configured)
	if options.Bus != nil {
		options.Bus.Listen(topic, m.receive)
	}
	return m
}

// Run saves and repeats the decision until ctx ends.
func (m *Manager) Run(ctx context.Context) {
	tick := time.NewTicker(repeatInterval)
	defer tick.Stop()
	for ctx.Err() == nil {
		select {
		case <-ctx.Done():
		case <-tick.C:
		case <-m.wake:
		}
		m.share()
		m.checkLater()
	}
}

func (m *Manager) checkLater() {
	m.mu.Lock()
	defer m.mu.Unlock()
	if m.checkAt.IsZero() || time.Now().Before(m.checkAt) {
		return
	}
	m.checkAt = time.Time{}
	if err := m.checkWorkers(m.inForce); err != nil {
		m.options.Logger.Warn("the split has no effect yet", "error", err)
	}
}

// Current returns the split that was set or configured, whatever override is in force.
func (m *Manager) Current() Split {
	m.mu.Lock()
	defer m.mu.Unlock()
	return m.current().Clone()
}

// Set puts a split in force, stores it and tells the replicas. The zero Split goes back to the
// configured one. After an error nothing has changed. A failure to store it is logged, and tried again.
func (m *Manager) Set(s Split) error {
	if err := s.Check(); err != nil {
		return err
	}
	if err := m.checkWorkers(s); err != nil {
		return err
	}
	m.change(func() { m.decided = m.decided.next(time.Now(), s.Clone(), m.configured) })
	m.share()
	return nil
}

// Override puts a split in force on this router alone, until it is called with nil. The split must have passed Check.
func (m *Manager) Override(s *Split) {
	if s != nil {
		s = new(s.Clone())
	}
	m.change(func() { m.override = s })
}

// Workers counts the healthy workers in each of a split's groups. It need not be in force.
func (m *Manager) Workers(s Split) map[string]int { return m.options.Fleet.Groups(s).Healthy }

// Configure takes the configured split, which must have passed Check, after a reload.
func (m *Manager) Configure(s Split) {
	m.mu.Lock()
	same := s.Equal(m.configured)
	m.mu.Unlock()
	if !same {
		m.reconfigure(s)
		m.wake.Send()
	}
}

func (m *Manager) reconfigure(s Split) {
	m.change(func() {
		m.configured = s.Clone()
		if m.hasForeign() && m.foreign.suits(s) {
			m.decided = m.foreign
		}
		if !m.decided.suits(s) {
			m.options.Logger.Info("the configured split has changed, so the one that was set has ended", "ended", m.decided.Split.String())
			m.decided = m.decided.ended()
		}
	})
}

// checkWorkers catches a mistyped label. One group may be empty, since its workers may be about to start.
func (m *Manager) checkWorkers(s Split) error {
	census := m.options.Fleet.Groups(s)
	switch {
	case s.IsZero() || slices.ContainsFunc(s.Groups(), func(group string) bool { return census.Workers[group] > 0 }):
		return nil
	case s.Alias != "":
		return fmt.Errorf("no worker serves any of the models %q; GET /v1/models lists those that are served", s.Groups())
	}
	return fmt.Errorf("no worker has the label %q with any of the values %q; GET /workers shows the labels, and PATCH /workers/{id} sets them", s.Label, s.Groups())
}

func (m *Manager) isSet() bool { return !m.decided.Split.IsZero() }

func (m *Manager) hasForeign() bool {
	return time.Since(m.foreignHeard) < forgetAfter && m.foreign.isAfter(m.decided)
}

func (m *Manager) current() Split {
	if m.isSet() {
		return m.decided.Split
	}
	return m.configured
}

func (m *Manager) change(apply func()) {
	m.mu.Lock()
	defer m.mu.Unlock()
	apply()
	wanted := m.current()
	if m.override != nil {
		wanted = *m.override
	}
	if !wanted.Equal(m.inForce) {
		m.inForce, m.checkAt = wanted, time.Now().Add(checkDelay)
		m.options.Fleet.SetSplit(wanted)
		m.options.Logger.Info("the split has changed", "split", wanted.String())
	}
}

func (m *Manager) share() {
	m.mu.Lock()
	decided := m.decided
	m.mu.Unlock()
	if decided.At.IsZero() {
		return
	}
	if m.options.Bus != nil {
		m.options.Bus.Broadcast(topic, decided.encode())
	}
	m.store.save(decided)
}

func (m *Manager) receive(from string, payload []byte) {
	heard, err := decodeDecision(payload)
	m.change(func() {
		if !heard.suits(m.configured) && heard.isAfter(m.decided) {
			m.foreign, m.foreignHeard, heard = heard, time.Now(), heard.before()
		}
		switch {
		case err != nil && !m.warnedOfMessage:
			m.warnedOfMessage = true
			m.options.Logger.Warn("another router's split cannot be read; run one release on all replicas", "router", from, "error", err)
		case err == nil && heard.isAfter(m.decided):
			m.decided = heard
			m.wake.Send()
		}
	})
}
