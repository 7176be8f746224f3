package worker

import (
	"cmp"
	"fmt"
	"net"
	"slices"
	"strconv"

	"github.com/warmpath/warmpath/internal/cachefeed"
	"github.com/warmpath/warmpath/internal/lab/enginemodel"
)

// EventOptions says where and how a worker publishes its cache events.
type EventOptions = cachefeed.PublisherOptions

// eventSource turns the engine's changes into SGLang's events, at page size 1.
// The engine's mutex guards it.
type eventSource struct {
	options   EventOptions
	publisher *cachefeed.Publisher
	pending   []cachefeed.Event
	chain     hashChain
}

func newEventSource(options EventOptions) (*eventSource, error) {
	publisher, err := cachefeed.Listen(options)
	if err != nil {
		return nil, err
	}
	publisher.Publish(cachefeed.Event{Kind: cachefeed.Cleared})
	return &eventSource{options: options, publisher: publisher}, nil
}

func (s *eventSource) record(change *enginemodel.CacheChange) {
	if change.Kind == enginemodel.Cleared {
		s.pending = append(s.pending, cachefeed.Event{Kind: cachefeed.Cleared})
		return
	}
	var adapter, extraKey, salt string
	_, _ = fmt.Sscanf(change.Partition, partitionFormat, &adapter, &extraKey, &salt) // Request.Partition wrote it
	tokens := change.IDs()
	// The page before the run is hashed with it, to be its parent.
	first := max(0, change.From-1)
	hashes := s.chain.hashes(salt, tokens, first)
	// Workers that send arrays neither name an adapter nor hash it. An extra key without an
	// adapter is never hashed, so one hash can be stored and removed twice.
	if adapter != "" && s.options.Encoding == cachefeed.Maps {
		cachefeed.ScopeToAdapter(hashes, extraKey+adapter)
	}
	event := cachefeed.Event{Kind: cachefeed.Removed, Hashes: hashes[change.From-first:]}
	if change.Kind == enginemodel.Stored {
		event.Kind, event.Tokens, event.PageTokens = cachefeed.Stored, slices.Clone(tokens[change.From:]), 1
		event.Parent, event.HasParent = hashes[0], change.From > 0
		event.Salt, event.Adapter = salt, adapter
	}
	s.pending = append(s.pending, event)
}

// publish sends what has been recorded as one batch.
func (s *eventSource) publish() {
	if s != nil && len(s.pending) > 0 {
		s.publisher.Publish(s.pending...)
		s.pending = nil
	}
}

// describe gives kv_events and kv_events_config for /server_info.
func (s *eventSource) describe() (announced, config any) {
	if s == nil {
		return nil, nil
	}
	host, _, _ := net.SplitHostPort(s.options.Address) // it has been listened on
	host = cmp.Or(host, "*")
	sockets := object{
		"publisher": "zmq", "endpoint_host": host, "endpoint_port_base": s.publisher.Port(),
		"topic": s.options.Topic, "block_size": 1, "dp_size": 1,
	}
	flag := object{"publisher": "zmq", "endpoint": endpoint(host, s.publisher.Port()), "bind": true, "topic": s.options.Topic}
	if port := s.publisher.ReplayPort(); port != 0 {
		sockets["replay_endpoint_port_base"], flag["replay_endpoint"] = port, endpoint(host, port)
	}
	return sockets, string(mustMarshal(flag))
}

func endpoint(host string, port int) string {
	return "tcp://" + net.JoinHostPort(host, strconv.Itoa(port))
}

// hashChain keeps the digests of the last path. The next change is usually on
// the same one: a prefill's next chunk, or the parent of a leaf just evicted.
type hashChain struct {
	salt   string
	tokens []uint32
	// digests has the root's, and then one for each token.
	digests []cachefeed.Digest
}

// hashes names the pages of path from first on.
func (c *hashChain) hashes(salt string, path []uint32, first int) []int64 {
	if c.digests == nil || salt != c.salt {
		c.salt, c.tokens, c.digests = salt, c.tokens[:0], append(c.digests[:0], cachefeed.Root(salt))
	}
	shared := 0
	for shared < min(len(path), len(c.tokens)) && path[shared] == c.tokens[shared] {
		shared++
	}
	c.tokens, c.digests = append(c.tokens[:shared], path[shared:]...), c.digests[:shared+1]
	for i := shared; i < len(path); i++ {
		c.digests = append(c.digests, c.digests[i].Next(path[i:i+1]))
	}
	hashes := make([]int64, len(path)-first)
	for i := range hashes {
		hashes[i] = c.digests[first+i+1].Hash()
	}
	return hashes
}

// EventPorts are those of Options.Events, or zero where there is no socket.
func (w *Worker) EventPorts() (port, replayPort int) {
	if w.events == nil {
		return 0, 0
	}
	return w.events.publisher.Port(), w.events.publisher.ReplayPort()
}
