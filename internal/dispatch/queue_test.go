package dispatch

import (
	"math"
	"testing"
	"time"

	"pgregory.net/rapid"
)

var epoch = time.Unix(1e9, 0)

// line is a queue with one place, which a request always holds.
type line struct {
	*queue
	running *entry
	output  map[uint64]int // the length of each client's answers
}

func newLine(queueSize int) *line {
	l := &line{queue: newQueue(Limits{MaxOpen: 1, QueueSize: queueSize}), output: map[uint64]int{}}
	l.running = l.send(math.MaxUint64, 1)
	return l
}

func (l *line) send(client uint64, promptTokens int) *entry {
	r := &entry{clientID: client, promptTokens: promptTokens}
	l.arrive(epoch, r)
	return r
}

// turn ends the running request and returns the one that takes its place.
func (l *line) turn() *entry {
	l.leave(epoch, l.running, l.output[l.running.clientID])
	l.running = l.startNext(epoch)
	return l.running
}

// repeat is turn for clients that replace each request as it starts.
func (l *line) repeat() *entry {
	r := l.turn()
	l.send(r.clientID, r.promptTokens)
	return r
}

func TestWaitingClientsGetEqualTokens(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		l, largest := newLine(100), 0
		served := make([]int, rapid.IntRange(2, 5).Draw(t, "clients"))
		for client := range uint64(len(served)) {
			prompt := rapid.IntRange(1, 5000).Draw(t, "prompt")
			l.output[client] = rapid.IntRange(0, 5000).Draw(t, "output")
			largest = max(largest, prompt+l.output[client])
			for range rapid.IntRange(2, 20).Draw(t, "requests at once") {
				l.send(client, prompt)
			}
		}
		for range 200 {
			r := l.repeat()
			served[r.clientID] += r.promptTokens + l.output[r.clientID]
			for _, other := range served {
				if served[r.clientID]-other > largest {
					t.Fatalf("served %v tokens: further apart than one request of %d", served, largest)
				}
			}
		}
	})
}

func TestIdleTimeEarnsNoCredit(t *testing.T) {
	const busy, idle = 1, 2
	l := newLine(100)
	l.send(idle, 100)
	l.turn()
	l.send(busy, 100)
	l.send(busy, 100)
	for range 1000 {
		l.repeat()
	}
	for range 50 {
		l.send(idle, 100)
	}
	turns := map[uint64]int{}
	for range 20 {
		turns[l.repeat().clientID]++
	}
	if turns[idle] < 10 || turns[idle] > 11 {
		t.Errorf("the client that had been idle took %d of 20 turns, want half", turns[idle])
	}
}

func TestHugePromptsSentOneAtATimeStillCount(t *testing.T) {
	const small, huge = 1, 2
	l := newLine(100)
	for range 50 {
		l.send(small, 100)
	}
	l.send(huge, 10_000)
	tokens := map[uint64]int{}
	for range 1000 {
		ended := l.running.clientID
		r := l.turn()
		tokens[r.clientID] += r.promptTokens
		if r.clientID == small {
			l.send(small, 100)
		}
		if ended == huge {
			l.send(huge, 10_000)
		}
	}
	if gap := tokens[huge] - tokens[small]; gap < -10_000 || gap > 10_000 {
		t.Errorf("served %v tokens; want them within one prompt of each other", tokens)
	}
}

func TestAStreamOfNewClientsStarvesNobody(t *testing.T) {
	const regular, newcomers = 0, 10
	l := newLine(100)
	l.send(regular, 1000)
	second := l.send(regular, 1000)
	for client := range uint64(newcomers) {
		l.send(1+client, 100)
	}
	// Its first prompt is worth 10 rounds of the others'.
	for client := uint64(1 + newcomers); second.state == waiting; client++ {
		if client > 15*newcomers {
			t.Fatalf("still waiting after %d other clients", client)
		}
		if l.turn().clientID != regular {
			l.send(client, 100)
		}
	}
}

func TestAFloodKeepsNobodyOut(t *testing.T) {
	const flooder, other = 1, 2
	for _, size := range []int{1, 2, 100} {
		l := newLine(size)
		l.send(flooder, 100)
		l.turn()
		flood := func() {
			for range 2 * size {
				l.send(flooder, 100)
			}
		}
		flood()
		r := l.send(other, 100)
		flood()
		if r.state != waiting || l.waiting != size {
			t.Fatalf("in a queue of %d: state %d, with %d waiting", size, r.state, l.waiting)
		}
		if first := l.turn(); first != r && l.turn() != r {
			t.Errorf("in a queue of %d: the flood had two turns first", size)
		}
	}
}

func TestClientsAreForgotten(t *testing.T) {
	q := newQueue(Limits{MaxOpen: 1})
	for client := range uint64(2 * maxIdleClients) {
		r := &entry{clientID: client}
		q.arrive(epoch, r)
		q.arrive(epoch, &entry{clientID: ^client}) // refused
		q.leave(epoch, r, math.MaxInt)
	}
	if len(q.clients) != 0 || q.idle.Len() != maxIdleClients {
		t.Errorf("%d clients and %d debtors, want 0 and %d", len(q.clients), q.idle.Len(), maxIdleClients)
	}
}

func TestRetryAfter(t *testing.T) {
	tests := []struct {
		name   string
		limits Limits
		lasted time.Duration
		want   time.Duration
	}{
		{"quick requests", Limits{MaxOpen: 2, QueueSize: 3}, time.Millisecond, time.Second},
		{"four turns on two places", Limits{MaxOpen: 2, QueueSize: 3}, 10 * time.Second, 20 * time.Second},
		{"no queue, rounded up", Limits{MaxOpen: 2}, 5 * time.Second, 3 * time.Second},
		{"a rate", Limits{RequestsPerSecond: 0.5, QueueSize: 3}, time.Minute, 8 * time.Second},
		{"very long requests", Limits{MaxOpen: 2, QueueSize: 3}, time.Hour, time.Minute},
		{"a vanishing rate", Limits{RequestsPerSecond: 1e-300}, 0, time.Minute},
	}
	for _, test := range tests {
		q, first, now := newQueue(test.limits), &entry{}, epoch.Add(test.lasted)
		q.arrive(epoch, first)
		q.leave(now, first, 0)
		for range 10 {
			q.arrive(now, &entry{})
		}
		if got := q.retryAfter(); got != test.want {
			t.Errorf("%s: %v, want %v", test.name, got, test.want)
		}
	}
}
