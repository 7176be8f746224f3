package zmq

import (
	"bytes"
	"context"
	"net"
	"slices"
	"sync"

	"github.com/warmpath/warmpath/internal/base/wait"
)

// The first byte of a message from a subscriber. A topic follows.
const unsubscribe, subscribe = 0, 1

const (
	maxTopics = 64
	// maxQueuedBytes is how far a subscriber may fall behind, plus one message.
	maxQueuedBytes = 64 << 20
)

// Pub is a PUB socket. It never waits for a subscriber: one that falls too far
// behind misses messages. It is safe for concurrent use.
type Pub struct {
	maxQueued   int
	mu          sync.Mutex
	subscribers map[*subscriber]struct{}
}

// subscriber's fields are guarded by its Pub's mutex.
type subscriber struct {
	topics      [][]byte
	queue       [][]byte
	queuedBytes int
	// queued is sent when queue has grown.
	queued wait.Signal
}

// NewPub makes a socket that queues at most maxQueued messages for each subscriber.
func NewPub(maxQueued int) *Pub {
	return &Pub{maxQueued: maxQueued, subscribers: map[*subscriber]struct{}{}}
}

// Serve takes subscribers from listener. Once ctx has ended, it closes listener
// and every connection, and returns.
func (p *Pub) Serve(ctx context.Context, listener net.Listener) {
	serve(ctx, listener, pubRole, p.handle)
}

// Send queues a message for those who have subscribed to a prefix of its topic.
func (p *Pub) Send(topic []byte, frames ...[]byte) {
	message := encodeMessage(append([][]byte{topic}, frames...))
	wanted := func(prefix []byte) bool { return bytes.HasPrefix(topic, prefix) }
	p.mu.Lock()
	defer p.mu.Unlock()
	for s := range p.subscribers {
		if len(s.queue) >= p.maxQueued || s.queuedBytes >= maxQueuedBytes || !slices.ContainsFunc(s.topics, wanted) {
			continue
		}
		s.queue, s.queuedBytes = append(s.queue, message), s.queuedBytes+len(message)
		s.queued.Send()
	}
}

// Subscribers counts the peers that have subscribed to something.
func (p *Pub) Subscribers() (count int) {
	p.mu.Lock()
	defer p.mu.Unlock()
	for s := range p.subscribers {
		count += min(1, len(s.topics))
	}
	return count
}

func (p *Pub) handle(peer *Conn) {
	s := &subscriber{queued: wait.NewSignal()}
	p.mu.Lock()
	p.subscribers[s] = struct{}{}
	p.mu.Unlock()

	var writing sync.WaitGroup
	writing.Go(func() {
		defer peer.Close()
		for range s.queued {
			for message := p.take(s); message != nil; message = p.take(s) {
				if peer.write(message) != nil {
					return
				}
			}
		}
	})
	for {
		request, err := peer.Receive()
		if err != nil {
			break
		}
		p.changeTopics(s, request[0])
	}

	p.mu.Lock()
	delete(p.subscribers, s)
	p.mu.Unlock()
	close(s.queued)
	peer.Close()
	writing.Wait()
}

// take returns the oldest queued message, or nil.
func (p *Pub) take(s *subscriber) (message []byte) {
	p.mu.Lock()
	defer p.mu.Unlock()
	if len(s.queue) > 0 {
		message, s.queue[0] = s.queue[0], nil
		s.queue, s.queuedBytes = s.queue[1:], s.queuedBytes-len(message)
	}
	return message
}

func (p *Pub) changeTopics(s *subscriber, request []byte) {
	if len(request) == 0 {
		return
	}
	p.mu.Lock()
	defer p.mu.Unlock()
	topic := request[1:]
	switch at := slices.IndexFunc(s.topics, func(known []byte) bool { return bytes.Equal(known, topic) }); {
	case request[0] == subscribe && at < 0 && len(s.topics) < maxTopics:
		s.topics = append(s.topics, topic)
	case request[0] == unsubscribe && at >= 0:
		s.topics = slices.Delete(s.topics, at, at+1)
	}
}
