package protocol

import (
	"bytes"
	"errors"
	"fmt"
	"maps"
	"reflect"
	"slices"
	"strings"
	"testing"
	"time"

	"pgregory.net/rapid"

	"github.com/warmpath/warmpath/internal/dispatch/scheduler"
	"github.com/warmpath/warmpath/internal/index"
	"github.com/warmpath/warmpath/internal/observe/record"
)

// A world is some routers at work, and the packets on their way to one more.
// Each lease has a prompt of its own length, which names it.
type world struct {
	*receiver
	senders   []*sender
	all       []*fakeLease // as they were placed and ended
	senderOf  map[int]*sender
	underway  [][]byte
	delivered [][]byte
}

func newWorld(t *rapid.T) *world {
	w := &world{receiver: newReceiver(t), senderOf: map[int]*sender{}}
	for id := range ID(3) {
		w.senders = append(w.senders, newSender(id+1, time.Hour))
		w.senders[id].limit = rapid.SampledFrom([]int{64, 200, 1 << 20}).Draw(t, "limit")
	}
	return w
}

func (w *world) anyOpen(t *rapid.T) (int, *sender) {
	if len(w.senderOf) == 0 {
		t.Skip()
	}
	key := rapid.SampledFrom(slices.Sorted(maps.Keys(w.senderOf))).Draw(t, "lease")
	return key, w.senderOf[key]
}

func (w *world) work() map[string]func(*rapid.T) {
	anySender := func(t *rapid.T) *sender { return w.senders[rapid.IntRange(0, 2).Draw(t, "sender")] }
	return map[string]func(*rapid.T){
		"place": func(t *rapid.T) {
			key, s := len(w.all), anySender(t)
			request := requestOf(key + 60)
			request.Stream, request.QuotesAnswer = rapid.Bool().Draw(t, "stream"), rapid.Bool().Draw(t, "quotes")
			request.Many = rapid.Bool().Draw(t, "many")
			request.RoutingKey, request.Visibility = rapid.Uint64().Draw(t, "key"), record.Visibility(rapid.IntRange(0, 2).Draw(t, "visibility"))
			request.Session, request.SessionEnds = rapid.Uint64().Draw(t, "session"), rapid.Bool().Draw(t, "ends")
			request.SLO = scheduler.SLO{FirstToken: time.Duration(key) * time.Second, PerToken: time.Duration(key) * 100 * time.Microsecond}
			lease := &fakeLease{worker: rapid.SampledFrom([]string{"a", "b@1"}).Draw(t, "worker"), promptTokens: key + 60, request: &request}
			s.Placed(key, lease.worker, request, 1)
			w.all, w.senderOf[key] = append(w.all, lease), s
		},
		"first token": func(t *rapid.T) {
			key, s := w.anyOpen(t)
			s.FirstToken(key)
			w.all[key].firstTokens = 1
		},
		"finish": func(t *rapid.T) {
			key, s := w.anyOpen(t)
			w.all[key].Finish(scheduler.Outcome{
				Result: scheduler.Result(key % 3), OutputTokens: key + 1, PromptTokens: key + 2, CachedTokens: key + 3, Reported: key%2 == 0,
			})
			s.Finished(key, w.all[key].outcome)
			delete(w.senderOf, key)
		},
		"send":     func(t *rapid.T) { w.underway = append(w.underway, anySender(t).packets()...) },
		"snapshot": func(t *rapid.T) { w.underway = append(w.underway, anySender(t).snapshot(w.now)...) },
	}
}

func (w *world) takeAny(t *rapid.T) []byte {
	if len(w.underway) == 0 {
		t.Skip()
	}
	at := rapid.IntRange(0, len(w.underway)-1).Draw(t, "packet")
	packet := w.underway[at]
	w.underway = slices.Delete(w.underway, at, at+1)
	return packet
}

func (w *world) deliver(packets ...[]byte) {
	w.receive(packets...)
	w.delivered = append(w.delivered, packets...)
}

func loadOf(leases []*fakeLease) (load []string) {
	for _, l := range leases {
		if l.finishes == 0 {
			load = append(load, fmt.Sprint(l.worker, " ", l.promptTokens, " ", l.firstTokens))
		}
	}
	return slices.Sorted(slices.Values(load))
}

func TestWithoutLossEveryLeaseIsMirroredExactly(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		w := newWorld(t)
		t.Repeat(w.work())
		for _, s := range w.senders {
			w.underway = append(w.underway, s.packets()...)
		}
		w.receive(w.underway...)
		slices.SortFunc(w.leases, func(a, b *fakeLease) int { return a.promptTokens - b.promptTokens })
		if !reflect.DeepEqual(w.leases, w.all) || len(w.mirror.missedFrom) > 0 {
			t.Fatalf("mirrored %v, want %v; news was missed from %v", loadOf(w.leases), loadOf(w.all), w.mirror.missedFrom)
		}
	})
}

func TestLostRepeatedAndLatePacketsLeakNothing(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		w := newWorld(t)
		actions := w.work()
		actions["lose"] = func(t *rapid.T) { w.takeAny(t) }
		actions["overtake"] = func(t *rapid.T) { w.deliver(w.takeAny(t)) }
		actions["deliver"] = func(t *rapid.T) {
			count := rapid.IntRange(0, len(w.underway)).Draw(t, "count")
			w.deliver(w.underway[:count]...)
			w.underway = w.underway[count:]
		}
		actions["repeat"] = func(t *rapid.T) { w.receive(w.delivered[rapid.IntRange(0, len(w.delivered)).Draw(t, "from"):]...) }
		actions["wait"] = func(t *rapid.T) { w.pass(time.Duration(rapid.IntRange(1, 4).Draw(t, "seconds")) * time.Second) }
		t.Repeat(actions)

		for _, s := range w.senders {
			w.receive(s.snapshot(w.now)...)
		}
		w.receive(slices.Concat(w.underway, w.delivered)...)
		if got, want := loadOf(w.leases), loadOf(w.all); !slices.Equal(got, want) {
			t.Fatalf("after a snapshot the load is %q, want %q", got, want)
		}

		w.pass(3500 * time.Millisecond)
		if m := w.mirror; m.leases != 0 || m.partBytes != 0 || m.Peers() != 0 {
			t.Fatalf("silent peers left %d leases, %d bytes and %d peers", m.leases, m.partBytes, m.Peers())
		}
		placements := map[int]int{}
		for _, l := range w.leases {
			if l.request != nil {
				placements[l.promptTokens]++
			}
			if l.finishes != 1 || l.firstTokens > 1 || placements[l.promptTokens] > 1 {
				t.Fatalf("a lease was not placed once and finished once: %+v", l)
			}
		}
	})
}

func TestLeasesLastWhileSnapshotsComeAndEndAtGoodbye(t *testing.T) {
	r, s := newReceiver(t), newSender(1, 0)
	s.Placed(1, "a", requestOf(10), 0)
	s.Placed(2, "stranger", requestOf(10), 0)
	r.pass(time.Minute, s)
	r.pass(3 * time.Second)
	if len(r.leases) != 1 || len(r.open()) != 1 || r.greetings != 1 {
		t.Fatalf("%d leases, %d open, after %d greetings; want one of each", len(r.leases), len(r.open()), r.greetings)
	}
	r.receive(s.packets(Goodbye{})...)
	r.receive(s.snapshot(r.now)...)
	if len(r.open()) != 0 || r.mirror.Peers() != 0 {
		t.Errorf("after a goodbye, %d leases and %d peers remain", len(r.open()), r.mirror.Peers())
	}
}

func TestRecordsAreCoalescedAndLargeOnesAreCut(t *testing.T) {
	r, s := newReceiver(t), newSender(1, 0)
	for key := range 100 {
		s.Placed(key, "a", requestOf(100), 0)
	}
	s.Flushed("a")
	s.Broadcast(Broadcast{"topic", []byte("text")})
	packets := s.packets()
	r.receive(packets...)
	if len(packets) != 1 || len(r.leases) != 100 || fmt.Sprint(r.flushes, r.broadcasts) != "[a] [topic:text]" {
		t.Fatalf("%d packets gave %d leases, %q and %q", len(packets), len(r.leases), r.flushes, r.broadcasts)
	}

	s.limit = 4096
	long := requestOf(1 << 20)
	s.Placed(100, "a", long, 0)
	for _, packet := range s.packets() {
		r.receive(packet)
		if len(packet) > s.limit {
			t.Fatalf("a packet has %d bytes", len(packet))
		}
	}
	if len(r.leases) != 101 || !reflect.DeepEqual(*r.leases[100].request, long) {
		t.Error("the long prompt did not arrive whole")
	}
}

func TestAFullQueueDropsRecordsButNoLoad(t *testing.T) {
	r, s := newReceiver(t), newSender(1, 0)
	request := requestOf(1 << 20)
	for key := range 200 {
		s.Placed(key, "a", request, 0)
	}
	if _, dropped := s.Take(); dropped < 200-maxQueuedBytes/(1<<17) {
		t.Errorf("only %d placements were dropped", dropped)
	}
	r.receive(s.snapshot(r.now)...)
	if len(r.open()) != 200 {
		t.Errorf("%d leases are open, want 200", len(r.open()))
	}
}

func TestAWorkerWithTooLongAURLSpoilsNoOtherRecords(t *testing.T) {
	r, s := newReceiver(t), newSender(1, 0)
	long := strings.Repeat("a", maxNameBytes+1)
	s.Placed(1, long, requestOf(10), 0)
	s.Flushed(long)
	s.Placed(2, "a", requestOf(10), 0)
	r.pass(time.Minute, s)
	if len(r.open()) != 1 || r.mirror.Peers() != 1 {
		t.Errorf("%d leases are open, of %d peers", len(r.open()), r.mirror.Peers())
	}
}

func TestPeersAndUnfinishedBodiesAreBounded(t *testing.T) {
	r := newReceiver(t)
	for id := range ID(maxPeers) {
		r.receive(newSender(id+1, 0).snapshot(r.now)...)
	}
	late := newSender(maxPeers+1, 0)
	if err := r.mirror.Receive(r.now, late.snapshot(r.now)[0]); !errors.Is(err, ErrTooMany) {
		t.Errorf("one peer too many gave %v", err)
	}
	r.pass(4 * time.Second)
	r.receive(late.snapshot(r.now)...)
	if r.mirror.Peers() != 1 || len(r.mirror.peers) != maxPeers {
		t.Errorf("%d peers are live, of %d", r.mirror.Peers(), len(r.mirror.peers))
	}

	var parts series
	parts.add(packet{flags: flagUnfinished, sequence: 1, body: make([]byte, 6)}, 10)
	if body := parts.add(packet{flags: flagContinues, sequence: 2, body: make([]byte, 6)}, 10); body != nil || parts.parts != nil {
		t.Error("a body outgrew its room")
	}
}

func TestOtherFormatsAreRejectedAndNewKindsSkipped(t *testing.T) {
	r, s := newReceiver(t), newSender(1, 0)
	good := s.packets(Broadcast{"topic", nil})[0]
	newer := slices.Clone(good)
	newer[len(magic)]++
	for packet, want := range map[string]error{"": ErrMalformed, "hello": ErrMalformed, string(good[:10]): ErrMalformed, string(newer): ErrVersion} {
		if err := r.mirror.Receive(r.now, []byte(packet)); !errors.Is(err, want) {
			t.Errorf("%q gave %v, want %v", packet, err, want)
		}
	}
	r.receive(slices.Insert(good, headerBytes, 200, 1, 0, 0, 0, 'x'))
	if len(r.broadcasts) != 1 {
		t.Error("a record after one of an unknown kind was lost")
	}
}

// An olderPlaced is a placement as routers that cannot hold requests write it.
type olderPlaced struct{ scheduler.Request }

func (r olderPlaced) appendFields(out []byte) (kind, []byte) {
	return kindPlaced, appendField(append(out, 7, 1, 'w', 1, 0, 0, 0), index.AppendPrompt(nil, r.Prompt))
}

func TestPlacementsStayReadableBetweenRoutersThatHoldAndThoseThatDoNot(t *testing.T) {
	want := placed{7, "w", requestOf(100)}
	_, older := olderPlaced{want.request}.appendFields(nil)
	var got Record
	if err := eachRecord(appendRecord(nil, olderPlaced{want.request}), func(r Record) { got = r }); err != nil || !reflect.DeepEqual(got, want) {
		t.Errorf("read %+v with the error %v, want %+v", got, err, want)
	}
	want.request.Session = 9
	if _, newer := want.appendFields(nil); !bytes.HasPrefix(newer, older) {
		t.Error("a placement does not start with the fields that an older router reads")
	}
}

// A schedulerHost has one worker, under every name.
type schedulerHost struct {
	*fakeHost
	*scheduler.Scheduler
}

type schedulerLease struct {
	scheduler *scheduler.Scheduler
	lease     *scheduler.Lease
}

func (l schedulerLease) FirstToken()                { l.scheduler.FirstToken(epoch, l.lease) }
func (l schedulerLease) Finish(o scheduler.Outcome) { l.scheduler.Finish(epoch, l.lease, o) }

func (h schedulerHost) Flush(string)                            { h.Scheduler.Flush(0) }
func (h schedulerHost) Import(_ string, b []byte, _ bool) error { return h.Scheduler.Import(0, b) }

func (h schedulerHost) Mirror(_ string, request scheduler.Request) Lease {
	return schedulerLease{h.Scheduler, h.Scheduler.Mirror(epoch, 0, request)}
}

func (h schedulerHost) MirrorLoad(_ string, promptTokens, matchedTokens int, stream bool) Lease {
	return schedulerLease{h.Scheduler, h.Scheduler.MirrorLoad(epoch, 0, promptTokens, matchedTokens, stream)}
}

func FuzzReceive(f *testing.F) {
	s := newSender(1, time.Hour)
	s.Placed(1, "a", requestOf(70), 3)
	s.Placed(2, "b", scheduler.Request{}, 0)
	s.FirstToken(1)
	s.Snapshot(time.Hour)
	first := s.packets()[0]
	s.Finished(1, scheduler.Outcome{OutputTokens: 5, PromptTokens: 70, CachedTokens: 64, Reported: true})
	s.Flushed("a")
	f.Add(first, s.packets(Broadcast{"t", []byte("p")}, WantIndex{"a"}, Goodbye{})[0])
	source := scheduler.New(scheduler.Options{})
	source.Join(epoch, 0, 1000)
	source.Finish(epoch, source.Place(epoch, requestOf(200)), scheduler.Outcome{})
	f.Add(first, s.index("a", string(source.Export(0)))[0])
	s.limit = 60
	parts := s.packets(Broadcast{"t", make([]byte, 50)})
	f.Add(parts[0], parts[1])

	f.Fuzz(func(t *testing.T, first, second []byte) {
		host := schedulerHost{new(fakeHost), scheduler.New(scheduler.Options{})}
		host.Join(epoch, 0, 1000)
		m := NewMirror(0, epoch, host)
		for i, packet := range [][]byte{first, second} {
			now := epoch.Add(time.Duration(i) * time.Second)
			_ = m.Receive(now, packet) // most are malformed
			m.Tick(now.Add(time.Second), []Worker{{URL: "a", Healthy: true}})
		}
		m.Tick(epoch.Add(time.Minute), nil)
		if load := host.Load(0); load.Open+load.OthersOpen+load.QueuedTokens+m.leases+m.partBytes != 0 {
			t.Fatalf("left behind: %+v, %d leases, %d bytes", load, m.leases, m.partBytes)
		}
	})
}
