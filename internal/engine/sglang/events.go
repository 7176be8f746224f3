package sglang

import (
	"cmp"
	"errors"
	"fmt"
	"math"
	"net"
	"net/url"
	"strconv"
	"strings"
)

// EventsFlag makes a worker publish cache events that a router can follow and ask for again.
const EventsFlag = `--kv-events-config '{"publisher":"zmq","endpoint":"tcp://*:5557","replay_endpoint":"tcp://*:5558"}'`

const (
	defaultEventEndpoint = "tcp://*:5557"
	maxTopicBytes        = 1024
)

// ErrNoEvents says that a worker was not told to publish cache events.
var ErrNoEvents = errors.New("the worker publishes no cache events")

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

// EventSourceOf finds a worker's publisher. An error other than ErrNoEvents
// says why the one that it has cannot be subscribed to.
func EventSourceOf(workerURL string, info *Info) (EventSource, error) {
	address, err := url.Parse(workerURL)
	if err != nil {
		return EventSource{}, err
	}
	server := fieldOf(info.ServerInfo)
	// Releases before 0.5.13 have only the flag's text, and before 0.5.22 only it names the replay port.
	announced, config := server.get("kv_events"), field(strings.TrimSpace(server.get("kv_events_config").text()))
	switch publisher := cmp.Or(announced.get("publisher").text(), config.get("publisher").text()); publisher {
	case "", "null":
		return EventSource{}, ErrNoEvents
	case "zmq":
	default:
		return EventSource{}, fmt.Errorf("the worker's cache events go to the publisher %.40q, not to ZeroMQ", publisher)
	}
	endpoint := cmp.Or(config.get("endpoint").text(), defaultEventEndpoint)
	source := EventSource{
		Host:       address.Hostname(),
		Port:       cmp.Or(announced.get("endpoint_port_base").count(), tcpPort(endpoint)),
		ReplayPort: cmp.Or(announced.get("replay_endpoint_port_base").count(), tcpPort(config.get("replay_endpoint").text())),
		Topic:      cmp.Or(announced.get("topic").text(), config.get("topic").text()),
		Ranks:      cmp.Or(announced.get("dp_size").count(), max(1, info.Ranks)),
	}
	if source.ReplayPort > math.MaxUint16-(source.Ranks-1) {
		source.ReplayPort = 0
	}
	switch {
	case source.Port == 0 || source.Port > math.MaxUint16-(source.Ranks-1):
		return EventSource{}, errors.New("the worker's cache events are not on a TCP port")
	case !binds(endpoint, config.get("bind")):
		return EventSource{}, errors.New(`the worker connects out to send its cache events, since their endpoint has no "*" and "bind" is not true`)
	case len(source.Topic) > maxTopicBytes:
		return EventSource{}, fmt.Errorf("the topic of the worker's cache events is over %d bytes long", maxTopicBytes)
	}
	return source, nil
}

// Addresses returns where one rank publishes and, if it does, where it replays.
func (s EventSource) Addresses(rank int) (events, replay string) {
	if s.ReplayPort > 0 {
		replay = net.JoinHostPort(s.Host, strconv.Itoa(s.ReplayPort+rank))
	}
	return net.JoinHostPort(s.Host, strconv.Itoa(s.Port+rank)), replay
}

// tcpPort is zero for any endpoint but tcp://host:port.
func tcpPort(endpoint string) int {
	if !strings.HasPrefix(endpoint, "tcp://") {
		return 0
	}
	return field(endpoint[strings.LastIndexByte(endpoint, ':')+1:]).count()
}

// binds follows SGLang's rule for whether a publisher listens.
func binds(endpoint string, bind field) bool {
	if bind.isSet() {
		return bind == "true"
	}
	return strings.Contains(endpoint, "*") || strings.Contains(endpoint, "::") || strings.Contains(endpoint, "0.0.0.0")
}
