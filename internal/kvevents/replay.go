package kvevents

import (
	"context"
	"encoding/binary"
	"errors"
	"fmt"
	"math"
	"time"

	"github.com/warmpath/warmpath/internal/zmq"
)

const (
	sequenceBytes = 8
	endOfReplay   = math.MaxUint64
	// A whole replay may take this many times what one of its batches may.
	replayTimeouts = 12
)

// message is a numbered batch, not yet decoded.
type message struct {
	sequence uint64
	payload  []byte
}

func spellSequence(sequence uint64) []byte { return binary.BigEndian.AppendUint64(nil, sequence) }

// parseMessage reads the last two frames. Before them a live message has its
// topic. A replayed one has an empty frame and, since SGLang 0.5.22, its topic.
func parseMessage(frames [][]byte) (message, error) {
	if len(frames) < 3 || len(frames) > 4 || len(frames[len(frames)-2]) != sequenceBytes {
		return message{}, errors.New("a message is not a topic, a sequence number and a batch of cache events")
	}
	return message{binary.BigEndian.Uint64(frames[len(frames)-2]), frames[len(frames)-1]}, nil
}

// replay visits the batches from start on that the publisher still has, until
// visit returns false. Each replay has a connection of its own, so the rest of
// one that was left cannot be taken for the next.
func (o *SubscriberOptions) replay(ctx context.Context, start uint64, visit func(message) bool) (err error) {
	defer func() {
		if err != nil {
			err = fmt.Errorf("replay of cache events from %s: %w", o.ReplayAddress, err)
		}
	}()
	end := time.Now().Add(replayTimeouts * o.Timeout)
	conn, err := zmq.DialDealer(ctx, o.ReplayAddress, o.Timeout)
	if err != nil {
		return err
	}
	defer conn.Close()
	if err := conn.Send(nil, spellSequence(start)); err != nil {
		return err
	}
	for time.Now().Before(end) {
		conn.SetDeadline(time.Now().Add(o.Timeout))
		frames, err := conn.Receive()
		if err != nil {
			return err
		}
		m, err := parseMessage(frames)
		if err != nil || m.sequence == endOfReplay || !visit(m) {
			return err
		}
	}
	return fmt.Errorf("not over after %v", replayTimeouts*o.Timeout)
}
