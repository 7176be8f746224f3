//go:build unix

package cachefeed

import (
	"testing"
	"time"

	"github.com/warmpath/warmpath/internal/cachefeed/zmq/zmqtest"
)

func TestSubscriberOutlastsAFrozenPublisher(t *testing.T) {
	peer := zmqtest.Start(t, zmqtest.Options{})
	peer.Send(labelled(10))
	options := SubscriberOptions{Address: peer.Address, ReplayAddress: peer.ReplayAddress, Silence: time.Hour}
	peer.Freeze()

	patient := subscribeTo(t, options)
	options.Timeout = 20 * time.Millisecond
	if err := options.replay(t.Context(), 0, func(message) bool { return true }); err == nil {
		t.Error("a frozen publisher replayed")
	}
	subscribeTo(t, options).expect("disconnected")
	peer.Thaw()
	patient.expect("connected, began whole, 0:10 replayed, caught up")
}
