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
}

// Addresses returns where one rank publishes and, if it does, where it replays.
func (s EventSource) Addresses(rank int) (events, replay string) {
	if s.ReplayPort > 0 {
		replay = net.JoinHostPort(s.Host, strconv.Itoa(s.ReplayPort+rank))
	}
	return net.JoinHostPort(s.Host, strconv.Itoa(s.Port+rank)), replay
}
