package protocol

import (
	"bytes"
	"errors"
	"slices"
	"strings"
	"time"

	"github.com/warmpath/warmpath/internal/dispatch/scheduler"
	"github.com/warmpath/warmpath/internal/index"
)

var epoch = time.Unix(1_800_000_000, 0)

// A fakeHost has every worker but "stranger", and takes every index but "bad".
type fakeHost struct {
	leases     []*fakeLease
	flushes    []string
	imports    map[string]string
	asks       []ask
	answers    []ask
	broadcasts []string
	greetings  int

	lastWasBetter bool
}

type ask struct {
	peer   ID
	worker string
}

type fakeLease struct {
	worker                string
	promptTokens          int
	request               *scheduler.Request // nil if only the load is known
	firstTokens, finishes int
	outcome               scheduler.Outcome
}

func (l *fakeLease) FirstToken() { l.firstTokens++ }

func (l *fakeLease) Finish(outcome scheduler.Outcome) { l.finishes, l.outcome = l.finishes+1, outcome }

func (h *fakeHost) add(lease *fakeLease) Lease {
	if lease.worker == "stranger" {
		return nil
	}
	h.leases = append(h.leases, lease)
	return lease
}

func (h *fakeHost) Mirror(worker string, request scheduler.Request) Lease {
	return h.add(&fakeLease{worker: worker, promptTokens: request.Prompt.Tokens(), request: &request})
}

func (h *fakeHost) MirrorLoad(worker string, promptTokens, _ int, _ bool) Lease {
	return h.add(&fakeLease{worker: worker, promptTokens: promptTokens})
}

func (h *fakeHost) Import(worker string, exported []byte, better bool) error {
	if string(exported) == "bad" {
		return errors.New("bad index")
	}
	h.imports[worker], h.lastWasBetter = string(exported), better
	return nil
}

func (*fakeHost) Holds(string, Lease) bool        { return true }
func (h *fakeHost) Flush(worker string)           { h.flushes = append(h.flushes, worker) }
func (h *fakeHost) Greet()                        { h.greetings++ }
func (h *fakeHost) Ask(peer ID, worker string)    { h.asks = append(h.asks, ask{peer, worker}) }
func (h *fakeHost) Answer(peer ID, worker string) { h.answers = append(h.answers, ask{peer, worker}) }

func (h *fakeHost) Deliver(_ ID, message Broadcast) {
	h.broadcasts = append(h.broadcasts, message.Topic+":"+string(message.Payload))
}

func (h *fakeHost) open() []*fakeLease {
	return slices.DeleteFunc(slices.Clone(h.leases), func(l *fakeLease) bool { return l.finishes > 0 })
}

type failer interface {
	Helper()
	Fatalf(string, ...any)
}

// A receiver is the router under test, in virtual time.
type receiver struct {
	t failer
	*fakeHost
	mirror  *Mirror
	now     time.Time
	workers []Worker
}

func newReceiver(t failer, healthy ...string) *receiver {
	r := &receiver{t: t, fakeHost: &fakeHost{imports: map[string]string{}}, now: epoch}
	r.mirror = NewMirror(0, epoch, r.fakeHost)
	for _, url := range healthy {
		r.workers = append(r.workers, Worker{URL: url, Healthy: true})
	}
	return r
}

func (r *receiver) receive(packets ...[]byte) {
	r.t.Helper()
	for _, packet := range packets {
		if err := r.mirror.Receive(r.now, packet); err != nil {
			r.t.Fatalf("a good packet was rejected: %v", err)
		}
	}
}

// pass lets time go by, in which these senders keep up their snapshots.
func (r *receiver) pass(duration time.Duration, alive ...*sender) {
	for end := r.now.Add(duration); r.now.Before(end); {
		r.now = r.now.Add(100 * time.Millisecond)
		for _, s := range alive {
			r.receive(s.snapshot(r.now)...)
		}
		r.mirror.Tick(r.now, r.workers)
	}
}

// A sender is another router.
type sender struct {
	Ledger[int]
	all, direct Encoder
	started     time.Time
	limit       int
}

func newSender(id ID, age time.Duration) *sender {
	return &sender{all: Encoder{Sender: id}, direct: Encoder{Sender: id, Direct: true}, started: epoch.Add(-age), limit: 1 << 20}
}

func encode(e *Encoder, limit int, records ...Record) (packets [][]byte) {
	e.Encode(records, limit, func(packet []byte) { packets = append(packets, bytes.Clone(packet)) })
	return packets
}

func (s *sender) packets(last ...Record) [][]byte {
	records, _ := s.Take()
	return encode(&s.all, s.limit, append(records, last...)...)
}

func (s *sender) snapshot(now time.Time) [][]byte {
	s.Snapshot(now.Sub(s.started))
	return s.packets()
}

func (s *sender) index(worker, exported string) [][]byte {
	return encode(&s.direct, s.limit, Index{Worker: worker, Known: exported != "", Exported: []byte(exported)})
}

func requestOf(tokens int) scheduler.Request {
	return scheduler.Request{Prompt: index.FromBytes(nil, []byte(strings.Repeat("word", tokens)), tokens), Stream: true}
}
