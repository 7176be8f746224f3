package experiment

import (
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"slices"
	"time"
)

// Routers repeat what they know, in absolute counts, so a message may be lost,
// doubled or late. Each sends the tallies that have changed, and how many
// requests it holds of each router; one that holds fewer asks for that router's counts.

// A tally is at most 20 KB, and a message at most 512 KiB.
const talliesPerMessage = 20

// A message is about one experiment. One about none says that its router has just started.
type message struct {
	Version    int                `json:"version"`
	Experiment *header            `json:"experiment,omitempty"`
	Holds      map[string]holding `json:"holds,omitempty"`
	Wants      []string           `json:"wants,omitempty"`
	// Periods are some of Router's tallies.
	Router  string         `json:"router,omitempty"`
	Periods map[int]*tally `json:"periods,omitempty"`
}

type holding struct {
	Requests int64 `json:"requests"`
	Final    bool  `json:"final"`
}

// messages returns the news that cannot wait. In a round it also returns the
// latest experiment's counts, and repeats one from the past.
func (b *Book) messages(now time.Time, round bool) (encoded [][]byte) {
	if round {
		b.rounds++
		if len(b.runs) == 0 {
			return [][]byte{mustEncode(message{Version: 1})}
		}
	}
	for i, r := range b.runs {
		due := round && (r == b.latest() || i == b.rounds%len(b.runs) || r.promoted() || len(r.outdated(now)) > 0)
		if due || r.asked || r.sentDecisions != r.decisions {
			encoded = append(encoded, r.messages(now)...)
		}
	}
	return encoded
}

func (r *run) messages(now time.Time) (encoded [][]byte) {
	m := message{Version: r.version(), Experiment: &r.header, Holds: make(map[string]holding)}
	for router, s := range r.byRouter {
		m.Holds[router] = holding{s.requests(), s.Final}
	}
	for _, router := range slices.Sorted(maps.Keys(r.byRouter)) {
		s := r.byRouter[router]
		var periods []int
		for period, t := range s.Periods {
			if s.wanted || t.unsent {
				periods, t.unsent = append(periods, period), false
			}
		}
		slices.Sort(periods)
		s.wanted = false
		for chunk := range slices.Chunk(periods, talliesPerMessage) {
			part := m
			part.Router, part.Periods = router, make(map[int]*tally)
			for _, period := range chunk {
				part.Periods[period] = s.Periods[period]
			}
			encoded = append(encoded, mustEncode(part))
		}
	}
	r.asked, r.sentDecisions = false, r.decisions
	m.Wants = r.outdated(now)
	if len(m.Wants) > 0 || len(encoded) == 0 {
		encoded = append(encoded, mustEncode(m))
	}
	return encoded
}

// resendAll queues every experiment again, for a router that is new.
func (b *Book) resendAll() {
	for _, r := range b.runs {
		r.asked = true
	}
}

func decodeMessage(payload []byte) (*message, error) {
	m := new(message)
	err := json.Unmarshal(payload, m)
	switch {
	case m.Version > newestVersion:
		return nil, fmt.Errorf("it has version %d and this router reads %d; run one release on all replicas", m.Version, newestVersion)
	case err != nil, m.Version < 1:
		return nil, errors.New("it is not a message about experiments")
	case m.Experiment == nil:
		return m, nil
	}
	return m, cmp.Or(m.Experiment.check(), m.Experiment.checkPeriods(m.Periods))
}

// receive merges another router's message. Step must follow.
func (b *Book) receive(now time.Time, from string, m *message) {
	if m.Experiment == nil {
		b.resendAll()
		return
	}
	r, err := b.find(m.Experiment.ID)
	if err != nil {
		r = b.add(m.Experiment.plan)
	} else if r.Settings != m.Experiment.Settings {
		return
	}
	r.mergeHeader(m.Experiment)
	for router, held := range m.Holds {
		r.noteHolding(now, router, held, router == from)
	}
	if s := r.byRouter[m.Router]; s != nil && m.Router != r.self {
		for period, t := range m.Periods {
			if known := s.Periods[period]; known == nil || t.Requests > known.Requests {
				s.Periods[period] = t
				r.revision++
			}
		}
	}
	for _, router := range m.Wants {
		if s := r.byRouter[router]; s != nil {
			s.wanted, r.asked = true, true
		}
	}
}

func (r *run) noteHolding(now time.Time, router string, held holding, itsOwn bool) {
	s := r.byRouter[router]
	switch {
	case router == r.self, s == nil && len(r.byRouter) >= maxRouters:
		return
	case s == nil:
		s = &routerCounts{Periods: make(map[int]*tally), heard: now}
		r.byRouter[router] = s
	case itsOwn:
		s.heard = now
	}
	if held.Final && !s.Final {
		s.Final = true
		r.decided()
	}
	if held.Requests >= s.claimed || now.Sub(s.claimedAt) >= peerTimeout {
		s.claimed, s.claimedAt = held.Requests, now
	}
}

// mustEncode is for our own types, which always encode.
func mustEncode(value any) []byte {
	text, err := json.Marshal(value)
	if err != nil {
		panic(err)
	}
	return text
}
