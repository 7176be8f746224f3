package cachefeed

import (
	"errors"
	"testing"

	"pgregory.net/rapid"
)

// modelPublisher is a worker's processes, one after another, and the messages on their way.
type modelPublisher struct {
	process  int
	sent     []message
	inFlight []message
	kept     int
	failing  bool
}

func (p *modelPublisher) add() message {
	sequence := len(p.sent)
	batch := Batch{UnixSeconds: float64(sequence), Rank: p.process, HasRank: true}
	p.sent = append(p.sent, message{uint64(sequence), AppendBatch(nil, batch, Maps)})
	return p.sent[sequence]
}

func (p *modelPublisher) replay(start uint64, visit func(message) bool) error {
	if p.failing {
		return errors.New("no answer")
	}
	for _, m := range p.sent[max(0, len(p.sent)-p.kept):] {
		if m.sequence >= start && !visit(m) {
			break
		}
	}
	return nil
}

// noticeChecker is a receiver that checks what Notice promises.
type noticeChecker struct {
	t            *rapid.T
	begun, whole bool
	// known is false until a batch has set process and next.
	known          bool
	process        int
	next           uint64
	restarts, lost int
	mixed          bool
}

func (l *noticeChecker) take(n Notice) {
	switch {
	case n.Kind == Restarted:
		*l = noticeChecker{t: l.t, restarts: l.restarts + 1, lost: l.lost, mixed: l.mixed}
	case n.Kind == Began:
		if l.begun {
			l.t.Fatal("began twice")
		}
		l.begun, l.whole = true, n.Whole
	case n.Kind == Gap && !n.Filled:
		l.known, l.whole, l.lost = false, false, l.lost+1
	case n.Kind == Received:
		if !l.begun || (l.known || l.whole) && n.Sequence != l.next || n.Batch.UnixSeconds != float64(n.Sequence) {
			l.t.Fatalf("received %+v after %+v", n, l)
		}
		l.mixed = l.mixed || l.known && l.process != n.Batch.Rank
		l.known, l.process, l.next = true, n.Batch.Rank, n.Sequence+1
	}
}

func TestStreamNeverHidesALossOrARestart(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		const all = 1 << 20
		p := &modelPublisher{kept: rapid.SampledFrom([]int{1, 3, all}).Draw(t, "kept")}
		unreliable := rapid.Bool().Draw(t, "replay may fail")
		l := &noticeChecker{t: t}
		s := &stream{notify: l.take, replay: p.replay}
		reconnect := func(*rapid.T) { p.inFlight = nil; s.connected() }
		miss := func(t *rapid.T) {
			for range rapid.SampledFrom([]int{0, 1, 1, 2, 5}).Draw(t, "missed") {
				p.add()
			}
		}
		miss(t)
		s.connected()
		t.Repeat(map[string]func(*rapid.T){
			"send": func(*rapid.T) { p.inFlight = append(p.inFlight, p.add()) },
			"arrive": func(t *rapid.T) {
				if len(p.inFlight) > 0 {
					for range rapid.IntRange(1, 2).Draw(t, "copies") {
						s.live(p.inFlight[0])
					}
					p.inFlight = p.inFlight[1:]
				}
			},
			"miss":      miss,
			"reconnect": reconnect,
			"restart":   func(t *rapid.T) { p.process, p.sent = p.process+1, nil; miss(t); reconnect(t) },
			"poll":      func(*rapid.T) { s.polled(s.position().poll(p.replay)) },
			"fail":      func(*rapid.T) { p.failing = unreliable && !p.failing },
		})
		p.failing = false
		s.polled(s.position().poll(p.replay))
		switch {
		case l.restarts > p.process:
			t.Fatalf("told of %d restarts, of %d", l.restarts, p.process)
		case unreliable: // without replay, a new process may take up where the old one left off
		case l.mixed, len(p.sent) > 0 && (l.process != p.process || l.next != uint64(len(p.sent))):
			t.Fatalf("ended at %+v, with process %d at %d", l, p.process, len(p.sent))
		case p.kept == all && (l.lost > 0 || !l.whole):
			t.Fatalf("replay had everything, and yet %+v", l)
		}
	})
}

func TestLiveMessagesFarBehindAReplayAreRepeats(t *testing.T) {
	p, counts := &modelPublisher{kept: 1000}, map[NoticeKind]int{}
	for range 2 * rememberedBatches {
		p.add()
	}
	s := &stream{notify: func(n Notice) { counts[n.Kind]++ }, replay: p.replay}
	s.connected()
	for _, m := range p.sent {
		s.live(m)
	}
	if counts[Received] != len(p.sent) || counts[Restarted] != 0 {
		t.Errorf("notices by kind: %v", counts)
	}
}
