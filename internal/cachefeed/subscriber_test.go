package cachefeed

import (
	"context"
	"fmt"
	"net"
	"reflect"
	"strconv"
	"strings"
	"sync"
	"testing"
	"time"

	"go.uber.org/goleak"

	"github.com/warmpath/warmpath/internal/cachefeed/zmq/zmqtest"
)

const wireTimeout = 30 * time.Second

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

// listener collects a Subscriber's notices until the test ends.
type listener struct {
	t       *testing.T
	notices chan Notice
	// paused holds the handler, and so the Subscriber, while it is locked.
	paused sync.Mutex
}

func subscribeTo(t *testing.T, options SubscriberOptions) *listener {
	l := &listener{t: t, notices: make(chan Notice, 100)}
	if options.Timeout == 0 {
		options.Timeout = wireTimeout
	}
	ctx, cancel := context.WithCancel(t.Context())
	var running sync.WaitGroup
	running.Go(func() {
		NewSubscriber(options, func(n Notice) {
			l.paused.Lock()
			defer l.paused.Unlock()
			l.notices <- n
		}).Run(ctx)
	})
	t.Cleanup(func() { cancel(); running.Wait() })
	return l
}

// followPeer never polls for a lost last batch, so that the notices come in a fixed order.
func followPeer(t *testing.T, peer *zmqtest.Publisher) *listener {
	l := subscribeTo(t, SubscriberOptions{Address: peer.Address, ReplayAddress: peer.ReplayAddress, Topic: "kv", Silence: time.Hour})
	peer.AwaitSubscriber()
	return l
}

// labelled is a batch that a test can tell from others.
func labelled(label int64) []byte {
	return AppendBatch(nil, Batch{Events: []Event{{Kind: Removed, Hashes: []int64{label}}}}, Maps)
}

func describe(n Notice) string {
	switch {
	case n.Kind == Received:
		return fmt.Sprintf("%d:%d", n.Sequence, n.Batch.Events[0].Hashes[0]) + map[bool]string{true: " replayed"}[n.Replayed]
	case n.Kind == Began && n.Whole:
		return "began whole"
	case n.Kind == Gap:
		return fmt.Sprintf("%s %d from %d", map[bool]string{true: "filled", false: "lost"}[n.Filled], n.Missed, n.Sequence)
	}
	return map[NoticeKind]string{
		Connected: "connected", Disconnected: "disconnected", Began: "began", CaughtUp: "caught up",
		Corrupt: "corrupt", Restarted: "restarted", ReplayFailed: "replay failed",
	}[n.Kind]
}

func (l *listener) expect(story string) {
	l.t.Helper()
	for want := range strings.SplitSeq(story, ", ") {
		select {
		case notice := <-l.notices:
			if got := describe(notice); got != want {
				l.t.Fatalf("got %q (%v) where %q belongs in %q", got, notice.Err, want, story)
			}
		case <-time.After(wireTimeout):
			l.t.Fatalf("no %q in %q", want, story)
		}
	}
}

func TestSubscriberWithReplay(t *testing.T) {
	for _, oldReplay := range []bool{false, true} {
		t.Run(fmt.Sprint("old replay ", oldReplay), func(t *testing.T) {
			peer := zmqtest.Start(t, zmqtest.Options{Topic: "kv@0", OldReplay: oldReplay, BufferBatches: 3})
			peer.Send(labelled(10))
			l := followPeer(t, peer)
			l.expect("connected, began whole, 0:10 replayed, caught up")

			peer.Send(labelled(11))
			peer.SendFrames([]byte("kv"), encodeSequence(1), labelled(11))
			peer.SendFrames([]byte("load"), encodeSequence(9), labelled(99))
			peer.Send([]byte("\x93garbage"))
			peer.SendFrames([]byte("kv"))
			l.expect("1:11, corrupt, corrupt")

			peer.Drop(labelled(13))
			peer.Send(labelled(14))
			l.expect("3:13 replayed, 4:14 replayed, filled 1 from 3")

			for label := range int64(4) {
				peer.Drop(labelled(15 + label))
			}
			peer.Send(labelled(19))
			l.expect("lost 2 from 5, 7:17 replayed, 8:18 replayed, 9:19 replayed")

			followPeer(t, peer).expect("connected, began, 7:17 replayed, 8:18 replayed, 9:19 replayed, caught up")
		})
	}
}

func TestAReplayThatOverflowsThePublishersQueueLosesNothing(t *testing.T) {
	const batches = replayQueueBatches * 3 / 2
	peer, history := zmqtest.Start(t, zmqtest.Options{Topic: "kv"}), make([][]byte, batches)
	for i := range history {
		history[i] = AppendBatch(nil, Batch{Events: []Event{{Kind: Removed, Hashes: []int64{int64(i)}}, storing("|ab")}}, Maps)
	}
	peer.Drop(history...)
	l := followPeer(t, peer)
	l.expect("connected, began whole")
	// This returns once the peer has sent, or dropped, all of its answer.
	peer.Drop()
	for i := range batches {
		l.expect(fmt.Sprintf("%d:%[1]d replayed", i))
	}
	l.expect("caught up")
}

func TestSubscriberWithoutReplay(t *testing.T) {
	peer := zmqtest.Start(t, zmqtest.Options{Topic: "kv", NoReplay: true})
	peer.Lose()
	l := followPeer(t, peer)
	peer.Send(labelled(11))
	peer.Lose()
	peer.Send(labelled(13))
	l.expect("connected, caught up, began, 1:11, lost 1 from 2, 3:13")

	peer.Restart()
	peer.AwaitSubscriber()
	peer.Send(labelled(20))
	l.expect("disconnected, connected, caught up, restarted, began whole, 0:20")
}

func TestSubscriberTellsARestartThatHasPassedTheOldSequence(t *testing.T) {
	peer := zmqtest.Start(t, zmqtest.Options{Topic: "kv"})
	peer.Send(labelled(10))
	l := followPeer(t, peer)
	l.expect("connected, began whole, 0:10 replayed, caught up")
	func() {
		l.paused.Lock()
		defer l.paused.Unlock()
		peer.Restart()
		peer.Send(labelled(20))
		peer.Send(labelled(21))
	}()
	l.expect("disconnected, connected, restarted, began whole, 0:20 replayed, 1:21 replayed, caught up")
}

func TestSubscriberFetchesWhatAnOutageHid(t *testing.T) {
	peer := zmqtest.Start(t, zmqtest.Options{Topic: "kv"})
	peer.Send(labelled(10))
	l := followPeer(t, peer)
	l.expect("connected, began whole, 0:10 replayed, caught up")
	peer.Drop(labelled(11))
	peer.SendFrames(append([][]byte{[]byte("kv")}, make([][]byte, 20)...)...) // too many, which ends the connection
	l.expect("disconnected, connected, 1:11 replayed, filled 1 from 1, caught up")
}

func TestSubscriberFindsALostLastBatch(t *testing.T) {
	peer := zmqtest.Start(t, zmqtest.Options{PlainPub: true})
	l := subscribeTo(t, SubscriberOptions{Address: peer.Address, ReplayAddress: peer.ReplayAddress, Silence: 5 * time.Millisecond})
	l.expect("connected, began whole, caught up")
	peer.Drop(labelled(10))
	l.expect("0:10 replayed, filled 1 from 0")
	peer.Drop(labelled(11))
	l.expect("1:11 replayed, filled 1 from 1")
}

func TestADeadReplayPortHoldsUpNoBatch(t *testing.T) {
	silent, err := net.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		t.Fatal(err)
	}
	defer silent.Close()
	peer := zmqtest.Start(t, zmqtest.Options{})
	l := subscribeTo(t, SubscriberOptions{Address: peer.Address, ReplayAddress: silent.Addr().String(), Silence: time.Millisecond})
	peer.AwaitSubscriber()
	l.expect("connected")
	// The first replay is refused. Later ones are never answered.
	first, err := silent.Accept()
	if err != nil {
		t.Fatal(err)
	}
	first.Close()
	l.expect("replay failed, caught up")
	poll, err := silent.Accept()
	if err != nil {
		t.Fatal(err)
	}
	defer poll.Close()
	peer.Send(labelled(10))
	l.expect("began whole, 0:10")
}

func TestPublisherAgainstLibzmq(t *testing.T) {
	p, err := Listen(PublisherOptions{Address: "127.0.0.1:0", ReplayAddress: "127.0.0.1:0", Topic: "kv", BufferBatches: 2})
	if err != nil {
		t.Fatal(err)
	}
	defer p.Close()
	if _, err := Listen(PublisherOptions{Address: "127.0.0.1:0", ReplayAddress: "127.0.0.1:" + strconv.Itoa(p.Port())}); err == nil {
		t.Error("listened on a port that is taken")
	}
	live, replay := zmqtest.Sub(t, p.Port(), "kv"), zmqtest.Dealer(t, p.ReplayPort())
	for deadline := time.Now().Add(wireTimeout); p.Subscribers() == 0 && time.Now().Before(deadline); {
		time.Sleep(time.Millisecond)
	}
	event := Event{Kind: Removed, Hashes: []int64{-1}}
	p.Publish(event)
	p.Drop(event)
	p.Publish(event)
	check := func(frames [][]byte, envelope string) {
		t.Helper()
		last := len(frames) - 1
		batch, err := Decode(frames[last])
		if got := fmt.Sprintf("%x", frames[:last]); got != envelope || err != nil || !reflect.DeepEqual(batch.Events, []Event{event}) {
			t.Errorf("got %s with %+v (%v), want %s", got, batch, err, envelope)
		}
	}
	check(live.Receive(), "[6b76 0000000000000000]")
	check(live.Receive(), "[6b76 0000000000000002]")
	for _, start := range []uint64{0, 2, 3} {
		replay.Send(nil, encodeSequence(start))
		for sequence := max(1, start); sequence < 3; sequence++ {
			check(replay.Receive(), fmt.Sprintf("[ 6b76 %016x]", sequence))
		}
		if end := fmt.Sprintf("%x", replay.Receive()); end != "[  ffffffffffffffff ]" {
			t.Errorf("the replay from %d ended with %s", start, end)
		}
	}
}
