//go:build linux

package main

import (
	"reflect"
	"sync"
	"testing"
	"time"

	"github.com/warmpath/warmpath/internal/cachefeed"
	"github.com/warmpath/warmpath/internal/cachefeed/zmq"
)

func TestALateSubscriberMissesNoEvent(t *testing.T) {
	listener, err := listen(t.Context())
	if err != nil {
		t.Fatal(err)
	}
	p := newPublisher()
	var serving sync.WaitGroup
	serving.Go(func() { p.socket.Serve(t.Context(), listener) })
	t.Cleanup(serving.Wait)

	tokens := make([]uint32, eventBlockTokens)
	p.publish(cacheEvent{hashes: []uint64{2}, parent: 1, tokens: tokens})
	conn, err := zmq.DialSub(t.Context(), listener.Addr().String(), "", time.Minute)
	if err != nil {
		t.Fatal(err)
	}
	defer conn.Close()
	deadline := time.Now().Add(time.Minute)
	conn.SetDeadline(deadline)
	for p.socket.Subscribers() == 0 && time.Now().Before(deadline) {
		time.Sleep(time.Millisecond)
	}
	p.publish(cacheEvent{hashes: []uint64{2}})

	for sequence, want := range []cachefeed.Event{
		{Kind: cachefeed.Stored, Hashes: []int64{2}, Parent: 1, HasParent: true, Tokens: tokens, PageTokens: eventBlockTokens},
		{Kind: cachefeed.Removed, Hashes: []int64{2}},
	} {
		frames, err := conn.Receive()
		if err != nil {
			t.Fatal(err)
		}
		if batch, err := cachefeed.Decode(frames[2]); err != nil || int(frames[1][7]) != sequence || !reflect.DeepEqual(batch.Events, []cachefeed.Event{want}) {
			t.Errorf("message %x is %+v (%v), want %+v", frames[1], batch, err, want)
		}
	}
}
