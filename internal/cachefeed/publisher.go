package cachefeed

import (
	"cmp"
	"context"
	"encoding/binary"
	"errors"
	"net"
	"slices"
	"sync"
	"time"

	"github.com/warmpath/warmpath/internal/cachefeed/zmq"
)

const (
	// These are SGLang's defaults.
	defaultBufferBatches = 10_000
	defaultMaxQueued     = 100_000
	replayIdleTimeout    = 30 * time.Second

	// maxBufferBytes bounds the replay buffer: some 5 million tokens at page size 1.
	maxBufferBytes = 64 << 20
)

// PublisherOptions configures a Publisher. Only Address is needed.
type PublisherOptions struct {
	// Address and ReplayAddress are host:port to listen on; port 0 picks a free
	// one. Without the second, there is no replay.
	Address, ReplayAddress string
	Topic                  string
	Encoding               Encoding
	// BufferBatches is how many are kept for replay, within 64 MiB. Zero means 10,000.
	BufferBatches int
	// MaxQueued is how far a subscriber may fall behind before it misses
	// batches, within 64 MiB. Zero means 100,000.
	MaxQueued int
}

// Publisher numbers batches and sends them, as rank 0 of an SGLang worker does.
type Publisher struct {
	options          PublisherOptions
	pub              *zmq.Pub
	port, replayPort int
	stop             context.CancelFunc
	serving          sync.WaitGroup

	mu          sync.Mutex
	next        uint64
	buffer      []message
	bufferBytes int
}

// Listen binds the sockets and serves them until Close.
func Listen(options PublisherOptions) (*Publisher, error) {
	if options.Address == "" || options.BufferBatches < 0 || options.MaxQueued < 0 {
		return nil, errors.New("cache events: Address is needed, and BufferBatches and MaxQueued must not be negative")
	}
	options.BufferBatches = cmp.Or(options.BufferBatches, defaultBufferBatches)
	live, err := net.Listen("tcp", options.Address)
	if err != nil {
		return nil, err
	}
	ctx, stop := context.WithCancel(context.Background())
	p := &Publisher{options: options, pub: zmq.NewPub(cmp.Or(options.MaxQueued, defaultMaxQueued)), port: portOf(live), stop: stop}
	p.serving.Go(func() { p.pub.Serve(ctx, live) })
	if options.ReplayAddress != "" {
		replay, err := net.Listen("tcp", options.ReplayAddress)
		if err != nil {
			p.Close()
			return nil, err
		}
		p.replayPort = portOf(replay)
		p.serving.Go(func() { zmq.ServeRouter(ctx, replay, p.replay) })
	}
	return p, nil
}

func portOf(listener net.Listener) int { return listener.Addr().(*net.TCPAddr).Port }

// Port is where subscribers connect.
func (p *Publisher) Port() int { return p.port }

// ReplayPort is zero if there is no replay.
func (p *Publisher) ReplayPort() int { return p.replayPort }

// Subscribers counts those that the next batch would be sent to.
func (p *Publisher) Subscribers() int { return p.pub.Subscribers() }

// Publish sends one batch. It does not wait, and does not keep events.
func (p *Publisher) Publish(events ...Event) { p.add(events, true) }

// Drop simulates a batch that is lost on its way: only replay has it.
func (p *Publisher) Drop(events ...Event) { p.add(events, false) }

// Close cuts every connection, and waits for the goroutines. It may be called again.
func (p *Publisher) Close() {
	p.stop()
	p.serving.Wait()
}

func (p *Publisher) add(events []Event, send bool) {
	batch := Batch{UnixSeconds: float64(time.Now().UnixMicro()) / 1e6, Events: events, HasRank: true}
	payload := AppendBatch(nil, batch, p.options.Encoding)
	p.mu.Lock()
	defer p.mu.Unlock()
	if send {
		p.pub.Send([]byte(p.options.Topic), encodeSequence(p.next), payload)
	}
	if p.replayPort != 0 {
		p.buffer, p.bufferBytes = append(p.buffer, message{p.next, payload}), p.bufferBytes+len(payload)
	}
	for len(p.buffer) > p.options.BufferBatches || p.bufferBytes > maxBufferBytes && len(p.buffer) > 1 {
		p.bufferBytes -= len(p.buffer[0].payload)
		p.buffer[0], p.buffer = message{}, p.buffer[1:]
	}
	p.next++
}

func (p *Publisher) replay(peer *zmq.Conn, request [][]byte) error {
	if len(request) != 2 || len(request[1]) != sequenceBytes {
		return errors.New("not a request for replay")
	}
	defer peer.SetDeadline(time.Time{})
	send := func(topic string, m message) error {
		peer.SetDeadline(time.Now().Add(replayIdleTimeout))
		return peer.Send(nil, []byte(topic), encodeSequence(m.sequence), m.payload)
	}
	for _, m := range p.since(binary.BigEndian.Uint64(request[1])) {
		if err := send(p.options.Topic, m); err != nil {
			return err
		}
	}
	return send("", message{sequence: endOfReplay})
}

func (p *Publisher) since(start uint64) []message {
	p.mu.Lock()
	defer p.mu.Unlock()
	first, _ := slices.BinarySearchFunc(p.buffer, start, func(m message, start uint64) int { return cmp.Compare(m.sequence, start) })
	return slices.Clone(p.buffer[first:])
}
