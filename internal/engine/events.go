package engine

import (
	"net"
	"strconv"
)

// An EventSource is where a worker publishes its cache events. Rank n adds n to both ports.
type EventSource struct {
	// Host is always that of the worker's URL. The one that a worker announces
	// is not used, or it could send the router to any other.
	Host string
	Port int
	// ReplayPort is zero if missed batches cannot be asked for.
	ReplayPort int
	Topic      string
	Ranks      int
	// Dialect says what the events mean, where engines differ.
	Dialect EventDialect
	// PageTokens is the length of the pages that they name, or zero if the worker does not say.
	PageTokens int
}

// An EventDialect is one engine's way to describe its cache. All share the framing and the names of the fields.
type EventDialect uint8

// The dialects.
const (
	// SGLangEvents describe a radix tree, and name pages by hashes that a router can work out.
	SGLangEvents EventDialect = iota
	// VLLMEvents describe a pool of blocks for each group of layers, and name them by opaque hashes.
	VLLMEvents
)

// Addresses returns where one rank publishes and, if it does, where it replays.
func (s EventSource) Addresses(rank int) (events, replay string) {
	if s.ReplayPort > 0 {
		replay = net.JoinHostPort(s.Host, strconv.Itoa(s.ReplayPort+rank))
	}
	return net.JoinHostPort(s.Host, strconv.Itoa(s.Port+rank)), replay
}
