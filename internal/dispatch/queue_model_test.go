package dispatch

import (
	"slices"
	"testing"
	"time"

	"pgregory.net/rapid"
)

// queueModel is the queue without its bookkeeping: it forgets nothing, and scans
// every request there has been for each decision.
type queueModel struct {
	limits   Limits
	now      time.Time
	requests []*modelRequest // in order of arrival
	starts   []time.Time
	served   map[uint64]float64
	level    float64

	real *queue
}

type modelRequest struct {
	client uint64
	tokens int
	state  entryState
	real   *entry
}

const modelClients = 4

func (m *queueModel) count(state entryState, clients ...uint64) (n int) {
	for _, r := range m.requests {
		if r.state == state && (clients == nil || slices.Contains(clients, r.client)) {
			n++
		}
	}
	return n
}

func (m *queueModel) hasRoom() bool { return m.limits.MaxOpen == 0 || m.count(open) < m.limits.MaxOpen }

// rateAllows checks that no span of time up to now would hold more starts than
// its own worth and a second's.
func (m *queueModel) rateAllows(now time.Time) bool {
	rate := m.limits.RequestsPerSecond
	for i, start := range m.starts {
		if rate > 0 && float64(len(m.starts)-i+1) > rate*now.Sub(start).Seconds()+max(1, rate) {
			return false
		}
	}
	return true
}

func (m *queueModel) start(r *modelRequest) {
	r.state = open
	tokens := float64(max(1, r.tokens))
	m.level = max(m.level+tokens/float64(m.count(waiting)+1), m.served[r.client])
	m.served[r.client] += tokens
	m.starts = append(m.starts, m.now)
}

func (m *queueModel) arrive(t *rapid.T) {
	r := &modelRequest{client: rapid.Uint64Range(0, modelClients-1).Draw(t, "client"), tokens: rapid.IntRange(0, 1000).Draw(t, "prompt")}
	r.real = &entry{clientID: r.client, promptTokens: r.tokens}
	displaced := m.real.arrive(m.now, r.real)

	m.requests = append(m.requests, r)
	if m.count(waiting, r.client) == 0 {
		m.served[r.client] = max(m.served[r.client], m.level)
	}
	if m.count(waiting) == 0 && m.hasRoom() && m.rateAllows(m.now) {
		m.start(r)
		return
	}
	r.state = waiting
	var want *entry
	if m.count(waiting) > m.limits.QueueSize {
		holding := func(r *modelRequest) []int { return []int{m.count(waiting, r.client), m.count(open, r.client)} }
		loser := r
		for _, other := range m.requests {
			if other.state == waiting && slices.Compare(holding(other), holding(loser)) >= 0 {
				loser = other
			}
		}
		loser.state = refused
		if loser != r {
			want = loser.real
		}
	}
	if displaced != want {
		t.Fatalf("displaced %+v, want %+v", displaced, want)
	}
}

// drawRequest may return one in any state.
func (m *queueModel) drawRequest(t *rapid.T) *modelRequest {
	if len(m.requests) == 0 {
		t.Skip("no requests")
	}
	return m.requests[len(m.requests)-1-rapid.IntRange(0, len(m.requests)-1).Draw(t, "requests ago")]
}

func (m *queueModel) withdraw(t *rapid.T) {
	r := m.drawRequest(t)
	m.real.withdraw(r.real)
	if r.state == waiting {
		r.state = gone
	}
}

func (m *queueModel) leave(t *rapid.T) {
	r, output := m.drawRequest(t), rapid.IntRange(0, 1000).Draw(t, "output")
	if oldest := slices.IndexFunc(m.requests, func(r *modelRequest) bool { return r.state == open }); oldest >= 0 && rapid.Bool().Draw(t, "oldest") {
		r = m.requests[oldest]
	}
	m.real.leave(m.now, r.real, output)
	if r.state == open {
		r.state = gone
		m.served[r.client] += float64(output)
	}
}

// wait moves the clock in steps that floats hold exactly.
func (m *queueModel) wait(t *rapid.T) {
	m.now = m.now.Add(time.Duration(rapid.IntRange(1, 16).Draw(t, "eighths")) * time.Second / 8)
}

func (m *queueModel) settle(t *rapid.T) {
	for m.count(waiting) > 0 && m.hasRoom() && m.rateAllows(m.now) {
		var next *modelRequest
		for _, r := range m.requests {
			if r.state == waiting && (next == nil || m.served[r.client] < m.served[next.client]) {
				next = r
			}
		}
		m.start(next)
		if got := m.real.startNext(m.now); got != next.real {
			t.Fatalf("started %+v, want %+v", got, next.real)
		}
	}
	if got := m.real.startNext(m.now); got != nil {
		t.Fatalf("started %+v, want none", got)
	}
	at, due := m.real.nextStart()
	if due != (m.count(waiting) > 0 && m.hasRoom()) || due && (!m.rateAllows(at) || m.rateAllows(at.Add(-time.Millisecond))) {
		t.Fatalf("the next start is due: %v, in %v", due, at.Sub(m.now))
	}

	active := map[uint64]bool{}
	for i, r := range m.requests {
		if r.real.state != r.state {
			t.Fatalf("request %d is in state %d, want %d", i, r.real.state, r.state)
		}
		if r.state == open || r.state == waiting {
			active[r.client] = true
		}
	}
	if q := m.real; q.open != m.count(open) || q.waiting != m.count(waiting) || len(q.clients) != len(active) {
		t.Fatalf("%d open, %d waiting, %d clients; want %d, %d, %d", q.open, q.waiting, len(q.clients), m.count(open), m.count(waiting), len(active))
	}
}

func TestQueueAgreesWithModel(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		m := &queueModel{now: epoch, served: map[uint64]float64{}, limits: Limits{
			MaxOpen:           rapid.SampledFrom([]int{1, 2, 3, 0}).Draw(t, "cap"),
			RequestsPerSecond: rapid.SampledFrom([]float64{0, 0.5, 2, 4}).Draw(t, "rate"),
			QueueSize:         rapid.SampledFrom([]int{4, 8, 2, 1, 0}).Draw(t, "queue"),
		}}
		m.real = newQueue(m.limits)
		for range 4 {
			t.Repeat(map[string]func(*rapid.T){
				"": m.settle, "arrive": m.arrive, "arrive again": m.arrive, "withdraw": m.withdraw, "leave": m.leave, "wait": m.wait,
			})
		}
	})
}
