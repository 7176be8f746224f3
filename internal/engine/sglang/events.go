package sglang

import (
	"cmp"
	"errors"
	"fmt"
	"math"
	"net/url"
	"strings"

	"github.com/warmpath/warmpath/internal/engine"
	"github.com/warmpath/warmpath/internal/engine/wire"
)

const (
	defaultEventEndpoint = "tcp://*:5557"
	maxTopicBytes        = 1024
)

// EventSource implements engine.Control.
func (Engine) EventSource(workerURL string, info *engine.Info) (engine.EventSource, error) {
	address, err := url.Parse(workerURL)
	if err != nil {
		return engine.EventSource{}, err
	}
	server := wire.Field(info.ServerInfo)
	// Releases before 0.5.13 have only the flag's text, and before 0.5.22 only it names the replay port.
	announced, config := server.Get("kv_events"), wire.Field(strings.TrimSpace(server.Get("kv_events_config").Text()))
	switch publisher := cmp.Or(announced.Get("publisher").Text(), config.Get("publisher").Text()); publisher {
	case "", "null":
		return engine.EventSource{}, engine.ErrNoEvents
	case "zmq":
	default:
		return engine.EventSource{}, fmt.Errorf("the worker's cache events go to the publisher %.40q, not to ZeroMQ", publisher)
	}
	endpoint := cmp.Or(config.Get("endpoint").Text(), defaultEventEndpoint)
	source := engine.EventSource{
		Host:       address.Hostname(),
		Port:       cmp.Or(announced.Get("endpoint_port_base").Count(), tcpPort(endpoint)),
		ReplayPort: cmp.Or(announced.Get("replay_endpoint_port_base").Count(), tcpPort(config.Get("replay_endpoint").Text())),
		Topic:      cmp.Or(announced.Get("topic").Text(), config.Get("topic").Text()),
		Ranks:      cmp.Or(announced.Get("dp_size").Count(), max(1, info.Ranks)),
		PageTokens: announced.Get("block_size").Count(),
	}
	if rank, deployment := ownRank(info); deployment != "" && source.Port > 0 {
		source.Port, source.Ranks = source.Port+rank, 1
		if source.ReplayPort > 0 {
			source.ReplayPort += rank
		}
	}
	if source.ReplayPort > math.MaxUint16-(source.Ranks-1) {
		source.ReplayPort = 0
	}
	switch {
	case source.Port == 0 || source.Port > math.MaxUint16-(source.Ranks-1):
		return engine.EventSource{}, errors.New("the worker's cache events are not on a TCP port")
	case !binds(endpoint, config.Get("bind")):
		return engine.EventSource{}, errors.New(`the worker connects out to send its cache events, since their endpoint has no "*" and "bind" is not true`)
	case len(source.Topic) > maxTopicBytes:
		return engine.EventSource{}, fmt.Errorf("the topic of the worker's cache events is over %d bytes long", maxTopicBytes)
	}
	return source, nil
}

// tcpPort is zero for any endpoint but tcp://host:port.
func tcpPort(endpoint string) int {
	if !strings.HasPrefix(endpoint, "tcp://") {
		return 0
	}
	return wire.Field(endpoint[strings.LastIndexByte(endpoint, ':')+1:]).Count()
}

// binds follows SGLang's rule for whether a publisher listens.
func binds(endpoint string, bind wire.Field) bool {
	if bind.IsSet() {
		return bind == "true"
	}
	return strings.Contains(endpoint, "*") || strings.Contains(endpoint, "::") || strings.Contains(endpoint, "0.0.0.0")
}
