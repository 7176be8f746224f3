package cachefeed

import (
	"context"
	"encoding/binary"
	"errors"
	"fmt"
	"math"
	"time"

	"github.com/warmpath/warmpath/internal/cachefeed/zmq"
)

const (
	sequenceBytes = 8
	endOfReplay   = math.MaxUint64
	// A whole replay may take this many times what one of its batches may.
	replayTimeouts = 12
	// SGLang's replay socket queues this many messages for a reader. Older releases
	// drop those that find the queue full, even the one that ends the replay.
	replayQueueBatches = 1000
	// After that many, the timeout for a batch is divided by this. It must still
	// outlast the 0.1 s that 1.0.1 pauses after every 256.
	shortTimeoutDivisor = 10
)

// message is a numbered batch, not yet decoded.
type message struct {
	sequence uint64
	payload  []byte
}

func encodeSequence(sequence uint64) []byte { return binary.BigEndian.AppendUint64(nil, sequence) }

// parseMessage reads the last two frames. Before them a live message has its
// topic. A replayed one has an empty frame and, since SGLang 0.5.22, its topic.
func parseMessage(frames [][]byte) (message, error) {
	if len(frames) < 3 || len(frames) > 4 || len(frames[len(frames)-2]) != sequenceBytes {
		return message{}, errors.New("a message is not a topic, a sequence number and a batch of cache events")
	}
	return message{binary.BigEndian.Uint64(frames[len(frames)-2]), frames[len(frames)-1]}, nil
}

// replay visits the batches from start on that the publisher still has, until
// visit returns false.
func (o *SubscriberOptions) replay(ctx context.Context, start uint64, visit func(message) bool) (err error) {
	end := time.Now().Add(replayTimeouts * o.Timeout)
	for again := true; again && err == nil; {
		again, err = o.requestReplay(ctx, &start, end, visit)
	}
	if err != nil {
		return fmt.Errorf("replay of cache events from %s: %w", o.ReplayAddress, err)
	}
	return nil
}

// requestReplay advances next, and reports whether the answer may have been cut
// short. Each request has its own connection, so that the unread rest of one
// answer cannot be mistaken for the next.
func (o *SubscriberOptions) requestReplay(ctx context.Context, next *uint64, end time.Time, visit func(message) bool) (again bool, err error) {
	conn, err := zmq.DialDealer(ctx, o.ReplayAddress, o.Timeout)
	if err != nil {
		return false, err
	}
	defer conn.Close()
	if err := conn.Send(nil, encodeSequence(*next)); err != nil {
		return false, err
	}
	for count := 0; time.Now().Before(end); count++ {
		timeout, mayBeCut := o.Timeout, count >= replayQueueBatches
		if mayBeCut {
			timeout /= shortTimeoutDivisor
		}
		m, err := receiveReplayed(conn, timeout)
		if mayBeCut && (err != nil || m.sequence != *next) {
			return true, nil
		}
		if err != nil || m.sequence == endOfReplay || !visit(m) {
			return false, err
		}
		*next = m.sequence + 1
	}
	return false, fmt.Errorf("not over after %v", replayTimeouts*o.Timeout)
}

func receiveReplayed(conn *zmq.Conn, timeout time.Duration) (message, error) {
	conn.SetDeadline(time.Now().Add(timeout))
	frames, err := conn.Receive()
	if err != nil {
		return message{}, err
	}
	return parseMessage(frames)
}
