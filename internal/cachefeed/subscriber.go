package cachefeed

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"sync"
	"time"

	"github.com/warmpath/warmpath/internal/base/wait"
	"github.com/warmpath/warmpath/internal/cachefeed/zmq"
)

const (
	defaultSilence = time.Second
	defaultTimeout = 5 * time.Second
	// Polls of an idle publisher back off, up to this many times Silence.
	maxSilences = 8
)

// SubscriberOptions configures a Subscriber. Only Address is needed.
type SubscriberOptions struct {
	// Address and ReplayAddress are the host:port of one rank's sockets. Without
	// the second, missed batches cannot be recovered.
	Address, ReplayAddress string
	// Topic is the publisher's, or a prefix of it.
	Topic string
	// Silence is how long to wait after a batch before polling replay for a later
	// one. Nothing else can show that the newest batch was lost. Zero means 1 s.
	Silence time.Duration
	// Timeout bounds a handshake, and the wait for each replayed batch. A whole
	// replay may take 12 times as long. Zero means 5 s.
	Timeout time.Duration
}

// Subscriber follows one publisher through lost batches, outages and restarts.
type Subscriber struct {
	options SubscriberOptions
	handle  func(Notice)
}

// NewSubscriber starts nothing. While handle runs, batches wait at the publisher.
func NewSubscriber(options SubscriberOptions, handle func(Notice)) *Subscriber {
	options.Silence = cmp.Or(options.Silence, defaultSilence)
	options.Timeout = cmp.Or(options.Timeout, defaultTimeout)
	return &Subscriber{options, handle}
}

// Run calls the handler, on its own goroutine, until ctx ends.
func (s *Subscriber) Run(ctx context.Context) {
	events := &stream{notify: func(notice Notice) {
		if ctx.Err() == nil {
			s.handle(notice)
		}
	}}
	events.replay = s.replayWithin(ctx)
	var backoff wait.Backoff
	for reported := false; ; {
		conn, err := zmq.DialSub(ctx, s.options.Address, s.options.Topic, s.options.Timeout)
		if err == nil {
			since := time.Now()
			err, reported = s.follow(ctx, conn, events), false
			if time.Since(since) > wait.MaxBackoff {
				backoff.Reset()
			}
		}
		if !reported {
			events.notify(Notice{Kind: Disconnected, Err: fmt.Errorf("cache events from %s: %w", s.options.Address, err)})
			reported = true
		}
		if backoff.Sleep(ctx) != nil {
			return
		}
	}
}

// replayWithin is nil if there is no replay.
func (s *Subscriber) replayWithin(ctx context.Context) replayFunc {
	if s.options.ReplayAddress == "" {
		return nil
	}
	return func(start uint64, visit func(message) bool) error { return s.options.replay(ctx, start, visit) }
}

// follow takes conn over, and returns why it ended.
func (s *Subscriber) follow(ctx context.Context, conn *zmq.Conn, events *stream) error {
	var running sync.WaitGroup
	defer running.Wait()
	ctx, stop := context.WithCancelCause(ctx)
	defer stop(nil)
	defer conn.Close()

	arrivals := make(chan [][]byte)
	running.Go(func() { stop(receive(ctx, conn, arrivals)) })
	events.connected()

	// A poll runs beside the live messages, which a dead replay port must not hold up.
	polls, polling := make(chan pollResult, 1), false
	silence := s.options.Silence
	timer := time.NewTimer(silence)
	defer timer.Stop()
	for {
		select {
		case <-ctx.Done():
			return context.Cause(ctx)
		case frames := <-arrivals:
			if !bytes.HasPrefix(frames[0], []byte(s.options.Topic)) {
				continue
			}
			takeLive(events, frames)
			silence = s.options.Silence
		case <-timer.C:
			if events.replay != nil && !polling {
				from := events.position()
				polling = true
				running.Go(func() { polls <- s.poll(ctx, from) })
			}
			continue
		case result := <-polls:
			polling = false
			if ctx.Err() != nil {
				continue
			}
			if result.from == events.position() {
				silence = min(2*silence, maxSilences*s.options.Silence)
			}
			events.polled(result)
		}
		timer.Reset(silence)
	}
}

func (s *Subscriber) poll(ctx context.Context, from position) pollResult {
	result := from.poll(s.replayWithin(ctx))
	if result.behind {
		// The batch may still arrive live, and should then not count as missed.
		_ = wait.Sleep(ctx, s.options.Silence/10) // the caller checks ctx
	}
	return result
}

func receive(ctx context.Context, conn *zmq.Conn, arrivals chan<- [][]byte) error {
	for {
		frames, err := conn.Receive()
		if errors.Is(err, io.EOF) || errors.Is(err, io.ErrUnexpectedEOF) {
			return errors.New("the publisher closed the connection")
		}
		if err != nil {
			return err
		}
		select {
		case arrivals <- frames:
		case <-ctx.Done():
			return ctx.Err()
		}
	}
}

func takeLive(events *stream, frames [][]byte) {
	m, err := parseMessage(frames)
	if err == nil && m.sequence == endOfReplay {
		err = errors.New("a live message has the number that ends a replay")
	}
	if err != nil {
		events.notify(Notice{Kind: Corrupt, Sequence: events.next, Err: err})
		return
	}
	events.live(m)
}
