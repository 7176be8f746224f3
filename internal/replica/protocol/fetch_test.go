package protocol

import (
	"fmt"
	"slices"
	"testing"
	"time"
)

// requireAsks checks what has been asked for since the last call.
func (r *receiver) requireAsks(want ...ask) {
	r.t.Helper()
	if !slices.Equal(r.asks, want) {
		r.t.Fatalf("asked %v, want %v", r.asks, want)
	}
	r.asks = nil
}

const moment = 300 * time.Millisecond

func TestTheLongestRunningPeerIsAskedFirstAndThenOthers(t *testing.T) {
	r := newReceiver(t, "a")
	peers := []*sender{newSender(1, time.Minute), newSender(2, 4*time.Hour), newSender(3, 3*time.Hour), newSender(4, 2*time.Hour), newSender(5, time.Hour)}
	r.pass(moment, peers...)
	r.requireAsks(ask{2, "a"})
	r.pass(fetchTimeout+moment, peers...)
	r.requireAsks(ask{3, "a"})
	r.receive(peers[2].index("a", "")...)
	r.requireAsks(ask{4, "a"})
	r.receive(peers[3].index("a", "bad")...)
	r.requireAsks(ask{5, "a"})
	r.receive(peers[4].packets(Goodbye{})...)
	r.pass(moment, peers[:4]...)
	r.requireAsks(ask{1, "a"})

	r.receive(peers[1].index("a", "too late")...)
	peers[0].limit = 24
	r.receive(peers[0].index("a", "in several packets")...)
	r.pass(time.Minute, peers[:4]...)
	r.requireAsks()
	if r.imports["a"] != "in several packets" {
		t.Errorf("imported %q", r.imports)
	}
}

func TestAPeerThatNeverAnswersIsLeftAlone(t *testing.T) {
	r := newReceiver(t, "a")
	r.pass(time.Minute, newSender(1, time.Hour))
	r.requireAsks(slices.Repeat([]ask{{1, "a"}}, maxFailures)...)
}

func TestManyIndexesComeAFewAtATime(t *testing.T) {
	r, peer := newReceiver(t), newSender(1, time.Hour)
	for i := range 256 {
		r.workers = append(r.workers, Worker{URL: fmt.Sprint(i), Healthy: true})
	}
	r.pass(time.Second, peer)
	for len(r.asks) > 0 {
		if len(r.asks) > maxFetches {
			t.Fatalf("%d indexes are on their way", len(r.asks))
		}
		worker := r.asks[0].worker
		r.asks = r.asks[1:]
		r.receive(peer.index(worker, "index")...)
	}
	if len(r.imports) != 256 {
		t.Errorf("%d indexes came", len(r.imports))
	}
}

func TestAnIndexIsFetchedWhenItsWorkerFirstIsHealthy(t *testing.T) {
	r, peer := newReceiver(t), newSender(1, time.Hour)
	peer.Flushed("other") // long before the receiver started
	peer.Take()
	for _, step := range []struct {
		workers []Worker
		asks    bool
	}{
		{[]Worker{{URL: "a"}}, false},
		{[]Worker{{URL: "a", Healthy: true}}, true},
		{[]Worker{{URL: "a"}}, false},
		{[]Worker{{URL: "a", Healthy: true}}, false}, // it may have restarted, which the peer may not know yet
		{nil, false},
		{[]Worker{{URL: "a", Healthy: true}}, true},
	} {
		r.workers = step.workers
		r.pass(2*time.Second, peer)
		if step.asks {
			r.requireAsks(ask{1, "a"})
			r.receive(peer.index("a", "index")...)
		}
		r.requireAsks()
	}
}

func TestAnIndexFromBeforeAFlushIsNotUsed(t *testing.T) {
	r, peer := newReceiver(t, "a"), newSender(1, time.Hour)
	r.pass(moment, peer)
	r.requireAsks(ask{1, "a"})
	index := peer.index("a", "stale")
	peer.Flushed("a")
	r.receive(slices.Concat(peer.packets(), index)...)
	if len(r.imports) > 0 {
		t.Errorf("imported %q", r.imports)
	}
}

func TestMissedPlacementsAreFetchedButNotTooOften(t *testing.T) {
	r := newReceiver(t, "a")
	r.pass(time.Minute)
	older, younger := newSender(1, -10*time.Second), newSender(2, -20*time.Second)
	r.pass(time.Second, older, younger)
	r.requireAsks() // both have only what this router knows

	r.pass(10 * time.Second)
	r.pass(time.Second, older, younger)
	r.requireAsks() // nothing happened in the silence

	lose := func(s *sender) {
		s.Placed(0, "a", requestOf(10), 0)
		s.packets()
	}
	lose(younger)
	r.pass(moment, older, younger)
	r.requireAsks(ask{2, "a"})
	r.receive(younger.index("a", "index")...)

	lose(younger)
	lose(older)
	r.pass(refetchInterval-time.Second, older, younger)
	r.requireAsks()
	r.pass(2*time.Second, older, younger)
	r.requireAsks(ask{1, "a"})
}

func TestAPeerThatWasCutOffTooPushesNothingOut(t *testing.T) {
	for _, test := range []struct{ peerReconnects, full, asks, better bool }{
		{asks: true, better: true},
		{full: true, asks: true, better: true},
		{peerReconnects: true, asks: true},
		{peerReconnects: true, full: true},
	} {
		r, peer := newReceiver(t, "a"), newSender(1, time.Hour)
		r.pass(time.Second, peer)
		r.requireAsks(ask{1, "a"})
		r.receive(peer.index("a", "first")...)

		r.workers[0].Full = test.full
		peer.Placed(0, "a", requestOf(10), 0)
		peer.Take()
		r.pass(time.Minute)
		if test.peerReconnects {
			peer.started = r.now
		}
		r.pass(time.Second, peer)
		r.receive(peer.index("a", "second")...)
		if asks := r.imports["a"] == "second"; asks != test.asks || asks && r.lastWasBetter != test.better {
			t.Errorf("%+v: imported %q, as better: %v", test, r.imports, r.lastWasBetter)
		}
	}
}

func TestARequestForAnIndexReachesTheHost(t *testing.T) {
	r, peer := newReceiver(t), newSender(7, 0)
	r.receive(encode(&peer.direct, peer.limit, WantIndex{"a"})...)
	if !slices.Equal(r.answers, []ask{{7, "a"}}) {
		t.Errorf("answered %v", r.answers)
	}
}
